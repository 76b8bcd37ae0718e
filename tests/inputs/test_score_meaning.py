"""Scorecards, percentages, log-probabilities, and scores of another kind than the fit saw."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.multioutput import MultiOutputClassifier

import calib_bnn as cb
from calib_bnn.exceptions import AmbiguousScoresWarning
from tests.common import (
    NO_BIAS,
    events,
    for_each_calibrator,
    loss_over_truth,
    make,
    overconfident,
    with_bias,
)
from tests.export.common import assert_exports_agree

Z, Y = events(1500, level=-2)
NEW = events(3000, level=-2, seed=1)[0]
LOGITS, LABELS, _ = overconfident(600, 4)


def scorecard(log_odds):
    return 720 - 40 * log_odds


@for_each_calibrator(but=NO_BIAS)
@pytest.mark.parametrize("form", [scorecard, lambda z: 1e6 + z], ids=["falling", "offset"])
def test_a_map_with_a_bias_recovers_the_truth_from_any_line(kind, form):
    proba = with_bias(kind).fit(form(Z), Y).predict_proba(form(NEW))
    assert loss_over_truth(proba, NEW) < 1.04


@given(st.floats(-3, 3), st.sampled_from([-1, 1]), st.floats(-50, 50))
def test_any_line_gives_nearly_one_answer(log_slope, sign, offset):
    def form(z):
        return sign * 10**log_slope * (z + offset)

    model = cb.StructuredScaling(input_type="logits").fit(form(Z), Y)
    assert loss_over_truth(model.predict_proba(form(NEW)), NEW) < 1.005


def test_a_falling_decile_gets_the_rate_of_each():
    decile = 10 - np.searchsorted(np.quantile(Z, np.arange(1, 10) / 10), Z)
    proba = cb.IsotonicCalibrator(smoothing=False).fit(decile, Y).predict_proba([1, 2, 3])
    np.testing.assert_allclose(proba[:, 1], [Y[decile == d].mean() for d in (1, 2, 3)])


@pytest.mark.parametrize(
    "model", [cb.VectorScaling(), cb.MatrixScaling(), cb.PlattScaling(penalty="l2")], ids=repr
)
def test_coefficients_are_in_the_units_of_the_scorecard(model):
    model = model.set_params(smoothing=False).fit(scorecard(Z), Y)
    points = scorecard(NEW[:20])
    if isinstance(model, cb.PlattScaling):
        by_hand = expit(model.coef_ * points + model.intercept_)
    else:
        coef = model.coef_ if model.coef_.ndim == 2 else np.diag(model.coef_)
        by_hand = softmax(np.outer(points, [-0.5, 0.5]) @ coef.T + model.intercept_, axis=1)[:, 1]
    np.testing.assert_allclose(model.predict_proba(points)[:, 1], by_hand, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        cb.TemperatureScaling(),
        cb.BetaCalibrator(variant="ab"),
        cb.BNNCalibrator(preserve_accuracy=True, max_iter=20),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("sign", "message"), [(-1, "cannot turn"), (1, "even odds near 7")])
def test_a_map_without_a_bias_refuses_a_scorecard(model, sign, message):
    with pytest.raises(ValueError, match=message):
        model.fit(720 + sign * 40 * Z, Y)


def test_the_wrong_class_s_probability_is_turned_round_with_a_warning():
    with pytest.warns(AmbiguousScoresWarning, match="has turned that round"):
        model = cb.IsotonicCalibrator().fit(expit(-Z), Y)
    assert loss_over_truth(model.predict_proba(expit(-NEW)), NEW) < 1.03


def test_distances_in_place_of_scores_are_refused():
    with pytest.raises(ValueError, match="lowest score"):
        cb.TemperatureScaling().fit(20 - LOGITS, LABELS)


@for_each_calibrator(but=[*NO_BIAS, "BNNCalibratorCV", "AutoCalibrator"])
def test_a_map_with_a_bias_turns_distances_round(kind):
    logits, labels, _ = overconfident(600)
    with pytest.warns(AmbiguousScoresWarning, match="has turned that round"):
        model = with_bias(kind).fit(20 - logits, labels)
    assert model.score(20 - logits, labels) > np.mean(logits.argmax(axis=1) == labels) - 0.05


def test_fixed_bins_that_miss_the_scores_are_refused():
    with pytest.raises(ValueError, match=r"one bin.*strategy='quantile'"):
        cb.HistogramBinning(n_bins=10, strategy="uniform").fit(scorecard(Z), Y)


@for_each_calibrator(but=["BNNCalibratorCV"])
@pytest.mark.parametrize(
    ("input_type", "form"),
    [("percent", lambda p: 100 * p), ("log_probabilities", np.log)],
    ids=["percent", "log"],
)
def test_other_forms_of_a_probability_give_its_result(kind, input_type, form):
    proba = np.clip(np.rint(64 * expit(Z[:300] + 2)) / 64, 1 / 64, 1)
    model = make(kind, input_type=input_type).fit(form(proba), Y[:300])
    expected = make(kind).fit(proba, Y[:300]).predict_proba(proba)
    assert model.input_type_ == input_type
    # Rounding changes the order in which a random fit sees its rows.
    tolerance = 0.03 if kind.__name__ in ("BNNCalibrator", "GPCalibrator") else 1e-3
    assert np.abs(model.predict_proba(form(proba)) - expected).mean() < tolerance


def test_the_identity_shows_what_each_form_stands_for():
    def read(input_type, scores):
        model = cb.IdentityCalibrator(input_type=input_type)
        return model.fit(scores, [0, 1]).predict_proba(scores)

    np.testing.assert_allclose(read("percent", [0.5, 80]), [[0.995, 0.005], [0.2, 0.8]])
    np.testing.assert_allclose(read("log_probabilities", [-np.inf, 0]), np.eye(2), atol=1e-300)
    np.testing.assert_allclose(read("log_probabilities", [-1e-20, -50])[0, 0], 1e-20)
    np.testing.assert_allclose(read("log_probabilities", np.log([[0.3, 0.7]] * 2))[:, 1], 0.7)


@pytest.mark.parametrize(
    ("input_type", "scores", "message"),
    [
        ("percent", [50, 101], "row 1 has the value 101, outside .0, 100"),
        ("log_probabilities", [-1, 0.5], "row 1 has the value 0.5, above 0"),
        ("log_probabilities", [[-1, -1], [-1, 2]], "row 1 has the value 2, above 0"),
    ],
)
def test_values_that_a_form_cannot_have_are_refused(input_type, scores, message):
    with pytest.raises(ValueError, match=message):
        cb.TemperatureScaling(input_type=input_type).fit(scores, [0, 1])


@pytest.mark.parametrize(
    ("level", "signal", "form", "input_type"),
    [
        (0, 2.5, lambda z: (100 * expit(z)).round().clip(1, 99), "percent"),
        (-3, 0.6, lambda z: (100 * expit(z)).round().clip(1, 99), "logits"),
        (1, 1.5, log_expit, "log_probabilities"),
        (1, 1.5, lambda z: log_expit(3 * z), "log_probabilities"),
        (0, 1.5, lambda z: z - z.max(), "logits"),
        (0, 1.5, lambda z: (z - z.max()) / 10, "logits"),
        (-2, 1.5, lambda z: 40 - 5 * z, "logits"),
    ],
)
def test_the_labels_show_what_a_lone_column_holds(level, signal, form, input_type):
    z, y = events(2000, level, signal=signal)
    for model, scores, labels in (
        (cb.PlattScaling(), form(z), y),
        (cb.MultilabelCalibrator(), form(z).reshape(-1, 2), y.reshape(-1, 2)),
    ):
        with warnings.catch_warnings(action="ignore", category=AmbiguousScoresWarning):
            proba = model.fit(scores, labels).predict_proba(scores)
        assert model.input_type_ == input_type
        assert np.abs(proba[:, labels.ndim % 2 :].ravel() - expit(z)).mean() < 0.025


@pytest.mark.parametrize(
    ("fitted", "labels", "input_type", "served", "message"),
    [
        (LOGITS, LABELS, "auto", softmax(LOGITS, axis=1), "like probabilities"),
        (log_softmax(LOGITS, axis=1), LABELS, "auto", 100 * softmax(LOGITS, axis=1), "percentages"),
        (Z, Y, "auto", expit(Z), "like probabilities"),
        (100 * expit(Z), Y, "percent", expit(Z), "like probabilities"),
        (Z, Y, "auto", 100 * expit(Z), "far from the usual"),
        (scorecard(Z), Y, "auto", Z, "far from the usual"),
    ],
)
def test_a_batch_of_another_kind_is_refused(fitted, labels, input_type, served, message):
    model = cb.PlattScaling(input_type=input_type).fit(fitted, labels)
    with pytest.raises(ValueError, match=message):
        model.predict_proba(served[: 60 if "far" in message else 32])
    model.predict_proba(served[:9])
    model.predict_proba(np.sort(fitted, axis=0)[-100:])


@pytest.mark.parametrize("seed", range(10))
def test_weak_log_odds_that_stay_below_zero_pass_in_silence(seed):
    assert cb.PlattScaling().fit(*events(1000, -2.6, seed, signal=0.8)).input_type_ == "logits"


def test_margins_that_happen_to_lie_within_0_and_1_can_be_vouched_for():
    model, grid = cb.PlattScaling().fit(Z, Y), np.linspace(0, 1, 50)
    np.testing.assert_allclose(model.predict_proba(grid)[:, 1], expit(grid), atol=0.07)
    chosen = NEW[(NEW > 0) & (NEW < 1)]
    with pytest.raises(ValueError, match="input_type='logits'"):
        model.predict_proba(chosen)
    with pytest.warns(AmbiguousScoresWarning, match="like probabilities"):
        proba = model.set_params(input_type="logits").predict_proba(chosen)
    np.testing.assert_allclose(proba[:, 1], expit(chosen), atol=0.07)


@pytest.mark.parametrize("seed", range(5))
def test_few_small_percentages_are_no_margins_to_a_map_without_a_bias(seed):
    z, y = events(100, -2, seed, signal=0.6)
    assert cb.TemperatureScaling().fit(100 * expit(z), y).input_type_ == "percent"


def test_probabilities_that_were_fitted_as_logits_may_be_served():
    proba = softmax(LOGITS, axis=1)
    assert cb.TemperatureScaling(input_type="logits").fit(proba, LABELS).score(proba, LABELS) > 0.6


@pytest.mark.parametrize("n_targets", [2, 3, 6])
def test_several_targets_at_once_are_refused(n_targets):
    scores, labels = np.transpose([events(300, seed=seed) for seed in range(n_targets)], (1, 2, 0))
    with pytest.raises(ValueError, match="each column alone"):
        MultiOutputClassifier(cb.TemperatureScaling()).fit(scores, labels.astype(int))


@pytest.mark.parametrize(
    ("model", "scores"),
    [
        (cb.BNNCalibrator(max_iter=50, mc_samples=4), scorecard(Z)),
        (cb.VennAbersCalibrator(input_type="percent"), (100 * expit(Z)).round()),
        (cb.BetaCalibrator(input_type="log_probabilities"), log_expit(Z)),
    ],
    ids=["scorecard", "percent", "log"],
)
def test_the_reading_is_saved_and_exported(model, scores, tmp_path):
    scores = scores.astype(np.float32)
    cb.save(model.fit(scores, Y), tmp_path / "m.calib")
    loaded = cb.load(tmp_path / "m.calib")
    np.testing.assert_array_equal(loaded.predict_proba(scores), model.predict_proba(scores))
    assert_exports_agree(loaded, scores)
