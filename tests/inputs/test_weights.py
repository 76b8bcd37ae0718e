"""Counts and sampling weights."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn import metrics, regression
from calib_bnn.exceptions import AmbiguousWeightsWarning, SmallWeightsWarning
from tests.common import NO_BIAS, events, for_each_calibrator, loss_over_truth, make, with_bias
from tests.export.common import assert_exports_agree

SAMPLING = {"weight_type": "sampling"}


def undersampled(scores, labels, common=0, one_in=25):
    kept = (labels != common) | (np.arange(len(labels)) % one_in == 0)
    return scores[kept], labels[kept], np.where(labels[kept] == common, one_in, 1.0)


Z, Y, W = undersampled(*events(30_000, level=-4))
NEW = events(5000, level=-4, seed=1)[0]
GRADES = np.tile(np.arange(1, 11), 2), np.repeat([0, 1], 10)
RATES = expit(np.arange(1, 11) / 2 - 6)
COUNTS = np.rint(1000 * np.append(1 - RATES, RATES))


@for_each_calibrator(but=NO_BIAS)
def test_one_negative_in_25_recovers_the_truth_at_any_scale(kind):
    first, second = (
        with_bias(kind, **SAMPLING).fit(2 * Z + 1, Y, scale * W).predict_proba(2 * NEW + 1)
        for scale in (1e-7, 3e4)
    )
    assert loss_over_truth(first, NEW) < 1.05
    np.testing.assert_allclose(first, second, atol=1e-9)


@for_each_calibrator(but=[*NO_BIAS, "BNNCalibratorCV"])
def test_one_undersampled_class_among_three(kind):
    rng = np.random.default_rng(0)
    logits = rng.normal([4, 0, 0], 1.5, (16_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    model = with_bias(kind, **SAMPLING).fit(*undersampled(2 * logits[:10_000], labels[:10_000]))
    new, new_labels = logits[10_000:], labels[10_000:]
    best = log_loss(new_labels, softmax(new, axis=1))
    assert log_loss(new_labels, model.predict_proba(2 * new)) < 1.07 * best


@for_each_calibrator(but=["AutoCalibrator", "BNNCalibratorCV"])
def test_equal_sampling_weights_are_no_weights(kind):
    scores, labels = events(200)
    weighted = make(kind, **SAMPLING).fit(scores, labels, np.full(200, 0.007))
    expected = make(kind).fit(scores, labels).predict_proba(scores)
    np.testing.assert_allclose(weighted.predict_proba(scores), expected, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [cb.TemperatureScaling(), cb.BNNCalibrator(preserve_accuracy=True, max_iter=150)],
    ids=repr,
)
def test_a_map_without_a_bias_gains_none(model):
    proba = model.set_params(random_state=0, **SAMPLING).fit(2 * Z, Y, W).predict_proba(2 * NEW)
    assert loss_over_truth(proba, NEW) < 1.02
    np.testing.assert_allclose(model.predict_proba([0.0]), 0.5)


def test_all_that_a_sampled_fit_shows_is_about_the_population(tmp_path):
    platt = cb.PlattScaling(posterior="laplace", random_state=0, **SAMPLING).fit(Z, Y, W)
    assert (platt.coef_[0], platt.intercept_[0]) == pytest.approx((1, 0), abs=0.25)
    np.testing.assert_allclose(platt.sample_proba(NEW[:9]).mean(0), platt.predict_proba(NEW[:9]))
    for model in (platt, cb.VennAbersCalibrator(**SAMPLING).fit(Z, Y, W)):
        lower, upper = (end[0, 1] for end in model.predict_interval([-3.0]))
        assert expit(-3.6) < lower < upper < expit(-2.4)
    table = cb.HistogramBinning(bin_edges=[0, 0.04, 0.06, 1], **SAMPLING).fit(Z, Y, W).bin_table()
    assert table.lower[1] < 0.05 < table.upper[1] < 0.08
    cb.save(platt, tmp_path / "m.calib")
    assert_exports_agree(loaded := cb.load(tmp_path / "m.calib"), NEW[:50])
    np.testing.assert_array_equal(loaded.predict_proba(NEW), platt.predict_proba(NEW))


@for_each_calibrator()
def test_large_weights_on_distinct_scores_draw_one_warning(kind):
    with pytest.warns(AmbiguousWeightsWarning, match="weight_type='sampling'") as caught:
        make(kind, weight_type="counts").fit(*events(100), sample_weight=np.full(100, 20))
    assert len(caught) == 1


def test_small_weights_name_the_same_remedy():
    with pytest.warns(SmallWeightsWarning, match="weight_type='sampling'"):
        cb.PlattScaling(weight_type="counts").fit(Z, Y, W / W.sum())
    with pytest.raises(ValueError, match="weight_type must be one of 'auto', 'counts', 'sampling'"):
        cb.PlattScaling(weight_type="survey").fit(Z, Y)


@for_each_calibrator(but=NO_BIAS)
def test_a_table_of_grades_with_counts_in_the_billions(kind):
    model = with_bias(kind, **({"max_iter": 500} if kind is cb.GPCalibrator else {}))
    proba = model.fit(*GRADES, sample_weight=1e7 * COUNTS).predict_proba(np.arange(1, 11))
    assert loss_over_truth(proba, np.arange(1, 11) / 2 - 6) < 1.03


@pytest.mark.parametrize("kind", [cb.BNNCalibrator, cb.DirichletGPCalibrator])
def test_rounding_does_not_decide_a_fit_to_still_larger_counts(kind):
    proba = make(kind).fit(*GRADES, sample_weight=1e10 * COUNTS).predict_proba(np.arange(1, 11))
    assert loss_over_truth(proba, np.arange(1, 11) / 2 - 6) < 1.01


def test_metrics_of_counts_in_the_billions():
    table = {"y_true": GRADES[1], "y_proba": np.tile(RATES / 2, 2), "sample_weight": 1e7 * COUNTS}
    exact = metrics.squared_kernel_calibration_error(**table)
    block = metrics.squared_kernel_calibration_error(**table, estimator="block", block_size=16)
    assert block == pytest.approx(exact, rel=0.1)
    with pytest.raises(ValueError, match="sum to 10,000,000 at most"):
        metrics.bootstrap_interval(**table, metric=lambda y, proba: 0.0)


@pytest.mark.parametrize("kind", [regression.QuantileCalibrator, regression.VarianceScaling])
def test_regression_calibrators_take_sampling_weights(kind):
    X, y = np.tile([0, 1], (200, 1)), events(200)[0]
    weighted = kind(**SAMPLING).fit(X, y, np.full(200, 1e4)).predict_quantiles(X[:1], [0.01, 0.6])
    np.testing.assert_allclose(weighted, kind().fit(X, y).predict_quantiles(X[:1], [0.01, 0.6]))
