"""Rare events, very accurate models and wild rows: rates, levels and intervals."""

from functools import cache, partial

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import binom, norm

import calib_bnn as cb
from calib_bnn import decisions, metrics, regression
from calib_bnn.exceptions import AmbiguousWeightsWarning, WeakEvidenceWarning
from tests.common import NO_BIAS, events, for_each_calibrator, loss_over_truth, with_bias


@for_each_calibrator(but=NO_BIAS)
@pytest.mark.parametrize("rare", [0, 1])
def test_a_map_expects_as_many_events_as_there_are(kind, rare):
    scores, is_event = events(8000, level=-6.5, seed=3)
    scores, labels = (scores + 1.5, is_event) if rare else (-scores - 1.5, 1 - is_event)
    proba = with_bias(kind).fit(scores, labels).predict_proba(scores)
    assert 20 < is_event.sum() < 50
    assert proba[:, rare].sum() == pytest.approx(is_event.sum(), rel=0.02)


@for_each_calibrator(but=[*NO_BIAS, "BNNCalibratorCV"])
def test_a_rare_class_among_three_keeps_its_rate(kind):
    rng = np.random.default_rng(0)
    logits = rng.normal([0, 0, -6], 1.5, (4000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    logits[:, 2] += 2
    proba = with_bias(kind).fit(logits, labels).predict_proba(logits)
    # It predicts the next batch, and a rare class has more room to drift up than down.
    tolerance = 0.05 if kind.__name__ == "OnlineCalibrator" else 0.02
    assert proba[:, 2].sum() == pytest.approx(np.sum(labels == 2), rel=tolerance)


def test_the_dirichlet_process_follows_a_rare_event():
    new = events(20_000, level=-6, seed=1)[0]
    model = cb.DirichletGPCalibrator(random_state=0).fit(*events(20_000, level=-6))
    assert loss_over_truth(model.predict_proba(new), new) < 1.03


@cache
def rare(seed):
    scores, labels = events(150, level=-6, seed=seed)
    return labels, expit(scores), {"labels": [0, 1]}


@cache
def accurate(seed):
    rng = np.random.default_rng([seed, 1])
    logits = rng.normal(0, 1, (100, 3)) + 7 * np.eye(3)[np.arange(100) % 3]
    return (logits + rng.gumbel(size=(100, 3))).argmax(axis=1), softmax(logits, axis=1), {}


def sampled(by):
    @cache
    def draw(seed):
        scores, labels = events(3000, level=-3.5, seed=seed)
        weights = np.where(labels if by == "label" else scores > -2, 1, 20)
        kept = np.random.default_rng(seed + 999).random(3000) < 1 / weights
        options = {"sample_weight": weights[kept], "weight_type": "sampling"}
        return labels[kept], expit(scores[kept]), options

    return draw


FEW = {"n_resamples": 19, "random_state": 0}
TESTS = {
    "consistency": metrics.consistency_test,
    "skce": metrics.skce_test,
    "block": partial(metrics.skce_test, estimator="block"),
    "spiegelhalter": metrics.spiegelhalter_test,
}


def rejects(test, labels, proba, options, seed=0):
    resampling = {} if test == "spiegelhalter" else FEW | {"random_state": seed}
    return TESTS[test](labels, proba, **options, **resampling).pvalue <= 0.05


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("draw", [rare, accurate, sampled("label"), sampled("score")])
def test_tests_keep_their_level(test, draw):
    rejected = sum(rejects(test, *draw(seed), seed) for seed in range(100))
    assert rejected <= binom.isf(0.005, 100, 0.05)


@pytest.mark.parametrize("test", TESTS)
def test_tests_still_see_too_many_events(test):
    scores, labels = events(2000, level=-4.5)
    assert rejects(test, labels, expit(scores - 2), {})
    labels, proba, options = sampled("label")(0)
    assert rejects(test, labels, proba / 4, options)


def test_one_rare_event_has_nearly_its_binomial_chance():
    labels, proba = [1] + [0] * 99, [0.001] * 100
    exact = binom.sf(0, 100, 0.001)
    assert metrics.spiegelhalter_test(labels, proba).pvalue == pytest.approx(2 * exact, rel=0.02)
    table = metrics.skce_test([1, 0], [0.0001] * 2, sample_weight=[2, 4998], random_state=0)
    assert table.pvalue == pytest.approx(binom.sf(1, 5000, 0.0001), abs=0.03)


@pytest.mark.parametrize(
    "function", [metrics.bootstrap_interval, metrics.consistency_test, metrics.skce_test]
)
def test_resampling_ignores_the_scale_of_sampling_weights(function):
    labels, proba, options = sampled("label")(0)
    weights = options["sample_weight"]
    first, second = (
        np.hstack(function(labels, proba, **options | FEW | {"sample_weight": scale * weights}))
        for scale in (1, 1e-3)
    )
    np.testing.assert_allclose(first, second)
    with pytest.warns(AmbiguousWeightsWarning, match="weight_type='sampling'"):
        function(labels, proba, sample_weight=weights, weight_type="counts", **FEW)


def test_a_sampled_interval_has_the_width_of_its_rows():
    scores, labels = events(400)
    losses = np.logaddexp(0, (1 - 2 * labels) * scores)
    options = {"sample_weight": np.full(400, 100), "weight_type": "sampling", "random_state": 0}
    result = metrics.bootstrap_interval(labels, expit(scores), metric="log_loss", **options)
    assert result.standard_error == pytest.approx(losses.std() / 20, rel=0.1)


def test_an_interval_that_rests_on_no_event_says_so():
    with pytest.warns(WeakEvidenceWarning, match="no event"):
        metrics.bootstrap_interval([0] * 90, [0.01] * 90, **FEW)
    with pytest.warns(WeakEvidenceWarning, match="no error"):
        metrics.compare_predictions([0, 1] * 40, [0.01, 0.99] * 40, [0, 1] * 40, **FEW)
    with pytest.warns(WeakEvidenceWarning, match="no event"):
        cb.SplineCalibrator().fit(np.linspace(0, 0.01, 90), [0] * 90)


def test_priors_are_not_stopped_by_a_crawl():
    # Two values that say little: the share of the higher one gives the prior in closed form.
    counts = 1e9 * np.array([0.51 - 0.02 * 0.8, 0.49 + 0.02 * 0.8])
    options = {"sample_weight": counts, "max_iter": 100_000, "tol": 1e-3}
    assert decisions.estimate_priors([0.49, 0.51], 0.5, **options)[1] == pytest.approx(
        0.8, abs=2e-3
    )


@pytest.mark.parametrize("proba", [[0.9, 0.2, 0.7], [0.5] * 1000, np.eye(4)])
def test_priors_from_too_little_evidence_draw_a_warning(proba):
    with pytest.warns(WeakEvidenceWarning, match="Pool more rows"):
        decisions.estimate_priors(proba, np.ones(4 if np.ndim(proba) == 2 else 2))


@pytest.mark.parametrize("wild", [-1e9, 99_999])
def test_a_wild_row_moves_no_mean_in_silence(wild):
    X, y = np.tile([0, 1], (400, 1)), np.append(norm.ppf(np.arange(1, 400) / 400), wild)
    assert abs(regression.QuantileCalibrator().fit(X, y).predict(X[:1])[0]) < 0.3
    with pytest.raises(ValueError, match=r"far beyond the other rows.*wild_rows='keep'"):
        regression.VarianceScaling().fit(X, y)
    kept = regression.VarianceScaling(wild_rows="keep").fit(X, y)
    assert kept.scale_ == pytest.approx(np.sqrt(np.mean(y**2)))
