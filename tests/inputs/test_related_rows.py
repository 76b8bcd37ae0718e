"""Groups, copies and weights in a calibrator's fit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn import regression
from tests.common import events, for_each_calibrator, make, near_copies, overconfident

Z, Y = events(400)
NEW = np.linspace(-3, 3, 13)


def read(*rows, **options):
    fitted = cb.PlattScaling().fit(*rows, **options)
    return fitted.weight_type_, fitted.n_observations_


def kish(weights, labels):
    return sum(w.sum() ** 2 / (w @ w) for w in (weights[labels == k] for k in np.unique(labels)))


@for_each_calibrator()
def test_ten_copies_of_each_row_give_the_fit_to_the_rows(kind):
    copied = make(kind).fit(np.repeat(Z, 10), np.repeat(Y, 10))
    assert (copied.weight_type_, copied.total_weight_) == ("sampling", 400)
    expected = make(kind).fit(Z, Y).predict_proba(NEW)
    np.testing.assert_allclose(copied.predict_proba(NEW), expected, atol=1e-6)


@given(st.integers(0, 1000), st.integers(3, 30), st.sampled_from([2, 4]))
def test_whole_weights_are_copies_and_count_as_kish_has_it(seed, most, n_classes):
    logits, labels, _ = overconfident(300, n_classes, seed)
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, most + 1, 300)
    rows = rng.permutation(np.repeat(np.arange(300), weights))
    weighted, repeated = (
        cb.VectorScaling().fit(*given)
        for given in [(logits, labels, weights), (logits[rows], labels[rows])]
    )
    np.testing.assert_allclose(weighted.predict_proba(logits), repeated.predict_proba(logits))
    assert weighted.n_observations_ == pytest.approx(kish(weights, labels))


@given(st.integers(0, 1000), st.sampled_from([0, 1, 2, 3]), st.sampled_from([-4.0, 0.0]))
def test_rounded_scores_and_their_table_are_no_copies(seed, decimals, level):
    scores, labels = events(3000, level, seed)
    scores = scores.round(decimals)
    table, counts = np.unique(np.c_[scores, labels], axis=0, return_counts=True)
    assert read(scores, labels) == read(*table.T, counts) == ("counts", 3000)


def test_a_table_by_segment_is_counts_but_a_survey_of_the_same_grades_is_not():
    rng = np.random.default_rng(0)
    grades, sizes = np.tile(np.arange(-3.0, 3), 40), rng.integers(100, 5000, 240)
    bad = rng.binomial(sizes, expit(grades))
    table = np.tile(grades, 2), np.repeat([1, 0], 240), np.r_[bad, sizes - bad]
    assert read(*table) == ("counts", sizes.sum())
    weights = rng.integers(100, 5000, 400)
    assert read(Z.round(), Y, weights) == ("sampling", pytest.approx(kish(weights, Y)))


def test_one_non_event_in_25_is_found_on_graded_scores_too():
    for scores in (Z, Z.round()):
        assert read(scores, Y, np.where(Y, 1, 25)) == ("sampling", pytest.approx(400))


@pytest.mark.parametrize("seed", range(3))
def test_uneven_weights_on_rounded_scores_show_in_the_scatter_of_the_rates(seed):
    scores, labels = events(2000, seed=seed)
    weights = np.random.default_rng(seed).integers(1, 25, 2000)
    found = read(expit(scores).round(2), labels, weights)
    assert found == ("sampling", pytest.approx(kish(weights, labels), rel=0.35))


@pytest.mark.parametrize("curve", [lambda x: x, lambda x: x**2 - 2, lambda x: 4 * (x > 0) - 2])
def test_a_long_table_is_counts_whatever_its_curve(curve):
    grades = np.linspace(-2, 2, 200)
    bad = np.random.default_rng(0).binomial(100_000, expit(curve(grades)))
    assert read(np.tile(grades, 2), np.repeat([1, 0], 200), np.r_[bad, 100_000 - bad]) == (
        "counts",
        2e7,
    )


def test_repeated_images_count_once():
    logits, labels, _ = overconfident(384)
    images = logits.reshape(6, 64, 3), labels.reshape(6, 64)
    once, tenfold = (
        cb.DenseCalibrator(cb.TemperatureScaling()).fit(
            *(part.repeat(n, axis=0) for part in images)
        )
        for n in (1, 10)
    )
    assert tenfold.calibrator_.n_observations_ == pytest.approx(once.calibrator_.n_observations_)


def test_every_method_counts_the_same_observations():
    fits = (
        kind().fit(Z, Y, np.where(Y, 10, 1)) for kind in (cb.TemperatureScaling, cb.PlattScaling)
    )
    assert [fit.n_observations_ for fit in fits] == pytest.approx([400, 400])


def test_a_large_tie_at_certainty_is_not_one_heavy_copy():
    weights = np.random.default_rng(0).integers(2, 7, 400)
    scores, labels = np.r_[Z, np.full(500, 30.0)], np.r_[Y, np.ones(500)]
    _, evidence = read(scores, labels, np.r_[weights, np.full(500, 4)])
    assert evidence == pytest.approx(900, rel=0.1)


def test_survey_weights_on_rows_without_an_error():
    weights = np.random.default_rng(0).integers(100, 200, 400)
    assert read(Z, Z > 0, weights) == ("sampling", pytest.approx(kish(weights, Z > 0)))


def test_a_stated_type_overrules_the_reading():
    weights = np.full(400, 3)
    assert cb.PlattScaling(weight_type="counts").fit(Z, Y, weights).total_weight_ == 1200
    table = [1.0, 1.0, -1.0, -1.0], [1, 0, 1, 0], [70, 70, 70, 70]
    assert cb.PlattScaling(weight_type="sampling").fit(*table).total_weight_ == 4


def test_a_table_may_hold_fractional_counts():
    rates = expit(np.arange(-3.0, 3))
    table = np.tile(np.arange(6.0), 2), np.repeat([1, 0], 6), 333.3 * np.r_[rates, 1 - rates]
    assert read(*table) == ("counts", pytest.approx(6 * 333.3))


def test_a_few_pure_grades_are_no_copies():
    grades = np.repeat(np.arange(20), 20)
    labels = (grades % 3 == 0) | ((grades == 4) & (np.arange(400) % 2 == 0))
    assert read(1.0 * grades, labels) == ("counts", 400)


def test_a_row_of_soft_labels_counts_once():
    logits, _, shares = overconfident(100)
    rows, labels = np.nonzero(shares)
    fitted = cb.TemperatureScaling().fit(logits[rows], labels, shares[rows, labels])
    assert fitted.total_weight_ == pytest.approx(100)


@for_each_calibrator()
def test_visits_that_share_an_outcome_count_as_one_patient(kind):
    scores, labels, groups = near_copies(Z[:200], Y[:200])
    assert make(kind).fit(scores, labels, groups=groups).total_weight_ == pytest.approx(
        200, rel=0.06
    )


def test_independent_rows_in_groups_lose_little():
    scores, labels = events(5000)
    assert read(scores, labels, groups=np.arange(5000) // 5)[1] > 4500


def test_groups_temper_a_posterior_to_the_width_of_the_patients():
    def width(*rows, **options):
        platt = cb.PlattScaling(posterior="laplace", random_state=0).fit(*rows, **options)
        return np.diff(logit(platt.predict_interval(NEW))[..., 1], axis=0).mean()

    *rows, groups = near_copies(Z, Y)
    assert width(*rows, groups=groups) == pytest.approx(width(Z, Y), rel=0.05)


def test_intervals_from_twenty_images_cover_the_truth():
    truth, held = expit(NEW[:, None] + np.random.default_rng(0).normal(0, 0.7, 9999)).mean(1), []
    for rng in map(np.random.default_rng, range(12)):
        scores = rng.normal(0, 2, (20, 300))
        masks = rng.logistic(size=scores.shape) < scores + rng.normal(0, 0.7, (20, 1))
        dense = cb.DenseCalibrator(cb.PlattScaling(posterior="laplace"), random_state=0)
        ends = dense.fit(scores[..., None], masks).predict_interval(NEW[None, :, None])
        held.append((ends[0].ravel() <= truth) & (truth <= ends[1].ravel()))
    assert np.mean(held) > 0.85


@pytest.mark.parametrize("n_images", [1, 8])
@pytest.mark.parametrize("inner", [None, [cb.IsotonicCalibrator(), cb.TemperatureScaling()]])
def test_neighbouring_pixels_are_not_learned_by_heart(n_images, inner):
    logits, labels, truth = overconfident(3000, 5)
    scores, masks, _ = near_copies(logits[:80], labels[:80], 16)
    dense = cb.DenseCalibrator(inner and cb.AutoCalibrator(inner), random_state=0)
    dense.fit(scores.reshape(n_images, -1, 5), masks.reshape(n_images, -1))
    assert log_loss(labels, dense.predict_proba(logits[None])[0]) < 1.1 * log_loss(labels, truth)


def test_a_search_over_the_bnn_takes_its_strongest_prior_for_one_group():
    search = make(cb.BNNCalibratorCV, betas=(0.0, 1.0)).fit(Z, Y, groups=np.zeros(400))
    assert search.best_params_["beta"] == 1


def test_covariates_stay_with_their_rows_when_copies_are_merged():
    region = np.where(np.arange(400) % 2, "north", "south")
    table = pd.DataFrame({"score": Z + 2 * (region == "north"), "region": region})
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(400), 3))
    fits = (
        make(cb.BNNCalibrator, covariates=["region"]).fit(table.iloc[each], Y[each])
        for each in (rows, slice(None))
    )
    np.testing.assert_allclose(*(fit.predict_proba(table) for fit in fits), atol=0.01)


def test_labels_and_regressions_count_groups_and_copies_too():
    logits, _, truth = overconfident(200)
    labels = np.random.default_rng(0).random(truth.shape) < softmax(logits / 2, axis=1)
    moments = np.c_[Z[:200], np.ones(200)]
    for model, X, y in (
        (cb.MultilabelCalibrator(), logits, labels),
        (regression.QuantileCalibrator(), moments, Z[:200] + events(200, seed=1)[0]),
    ):
        *rows, groups = near_copies(X, y)
        assert model.fit(*rows, groups=groups).total_weight_ == pytest.approx(200, rel=0.06)
        assert model.fit(X[groups], y[groups]).total_weight_ == 200


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], r"shape \(2,\), but \(400,\) was expected"),
        (["a"] * 399 + [None], "missing value in row 399. Give a row"),
        (np.r_[np.nan, np.ones(399)], "missing value in row 0"),
        (["a"] * 399 + [1], "mixes types"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        cb.IsotonicCalibrator().fit(Z, Y, groups=groups)
