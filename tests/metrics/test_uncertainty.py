from functools import cache, partial

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import log_loss

from benchmarks import simulation
from calib_bnn import metrics
from tests.metrics.common import draw

# A hundred rows at 0.8, of which 70 are right: as rows, and as two rows with counts.
FORMS = [
    ([1] * 70 + [0] * 30, [0.8] * 100, None),
    ([1, 0, 1], [0.8, 0.8, 0.1], [70, 30, 0]),
]
both_forms = pytest.mark.parametrize(("y", "proba", "weights"), FORMS, ids=["rows", "counts"])
HITS = np.arange(101)
CHANCES = stats.binom.pmf(HITS, 100, 0.8)


@both_forms
def test_noise_floor_and_pvalue_match_the_binomial(y, proba, weights):
    options = {"sample_weight": weights, "n_resamples": 3000, "random_state": 0}
    result = metrics.consistency_test(y, proba, **options)
    assert result.statistic == pytest.approx(0.1)
    assert result.pvalue == pytest.approx(CHANCES[np.abs(HITS - 80) >= 10].sum(), abs=0.006)
    assert result.noise_floor.mean == pytest.approx(CHANCES @ np.abs(HITS - 80) / 100, rel=0.05)
    assert result.noise_floor.high == pytest.approx(0.09, abs=0.011)
    few = options | {"n_resamples": 99}
    floor = metrics.consistency_test(y, proba, **few).noise_floor
    assert metrics.noise_floor(proba, **few) == floor


def test_labels_are_drawn_with_their_probabilities():
    proba = np.tile([0.0, 0.2, 0.0, 0.8, 0.0], (200, 1))
    floor = metrics.noise_floor(proba, metric="log_loss", random_state=0)
    assert floor.mean == pytest.approx(stats.entropy([0.2, 0.8]), rel=0.01)


@both_forms
def test_bootstrap_error_matches_the_binomial(y, proba, weights):
    result = metrics.bootstrap_interval(
        y, proba, metric="brier", sample_weight=weights, random_state=0
    )
    error = (1.28 - 0.08) * np.sqrt(0.7 * 0.3 / 100)
    assert result.estimate == pytest.approx(0.7 * 0.08 + 0.3 * 1.28)
    assert result.standard_error == pytest.approx(error, rel=0.08)
    assert result.high - result.low == pytest.approx(2 * 1.96 * error, rel=0.1)


@both_forms
def test_spiegelhalter_and_skce_read_counts_as_rows(y, proba, weights):
    z = (80 - 70) / np.sqrt(100 * 0.8 * 0.2)
    assert metrics.spiegelhalter_test(y, proba, sample_weight=weights) == pytest.approx(
        (z, 2 * stats.norm.sf(z))
    )
    result = metrics.skce_test(y, proba, sample_weight=weights, n_resamples=3000, random_state=0)
    assert result.statistic == pytest.approx(2 * (10**2 - 70 * 0.04 - 30 * 0.64) / (100 * 99))
    assert result.pvalue == pytest.approx(2 * stats.norm.sf(10 / np.sqrt(22)), abs=0.012)


def test_spiegelhalter_matches_the_classical_formula():
    y, proba = draw(n_classes=2)
    p = proba[:, 1]
    z = (y - p) @ (1 - 2 * p) / np.sqrt((1 - 2 * p) ** 2 @ (p * (1 - p)))
    assert metrics.spiegelhalter_test(y, p).statistic == pytest.approx(z)
    assert metrics.spiegelhalter_test([0, 1], [0.5, 0.5]) == (0, 1)
    assert metrics.spiegelhalter_test([0, 1], [0.0, 0.0]) == (np.inf, 0)


@pytest.mark.parametrize(
    "procedure",
    [
        partial(metrics.bootstrap_interval, n_resamples=49, random_state=0),
        lambda *rows, **options: metrics.consistency_test(*rows, random_state=0, **options)[:2],
        partial(metrics.skce_test, random_state=0),
        partial(metrics.skce_test, estimator="block", random_state=0),
        metrics.spiegelhalter_test,
    ],
)
def test_the_scale_of_fractional_weights_is_irrelevant(procedure):
    y, proba = draw(60)
    weights = np.linspace(0.1, 2, 60)
    assert procedure(y, proba, sample_weight=weights / weights.sum()) == pytest.approx(
        procedure(y, proba, sample_weight=weights)
    )


def test_the_paired_comparison_matches_a_paired_t_test():
    y, first = draw(1000, sharpen=1.2)
    second = draw(1000, sharpen=1.0)[1]
    reference = stats.ttest_rel(*(-np.log(p[np.arange(1000), y]) for p in (first, second)))
    result = metrics.compare_predictions(y, first, second, n_resamples=3000, random_state=0)
    assert (result.first, result.second) == pytest.approx((log_loss(y, first), log_loss(y, second)))
    assert result.difference == pytest.approx(np.mean(reference.confidence_interval()))
    assert (result.low, result.high) == pytest.approx(reference.confidence_interval(), abs=6e-4)
    assert result.pvalue == pytest.approx(reference.pvalue, abs=0.03)
    assert metrics.compare_predictions(y, first, first, n_resamples=99)[:4] == (0, 0, 0, 1)


def test_the_interval_of_a_calibrated_model_is_shifted_down_and_stops_at_zero():
    # The error is 0 on these rows. On a resample it is |Binomial(100, 0.8) - 80| / 100, which has
    # the median 0.03 and the 87.5% quantile 0.06.
    result = metrics.bootstrap_interval(
        [1, 0], [0.8, 0.8], sample_weight=[80, 20], level=0.75, n_resamples=2000, random_state=0
    )
    stretch = stats.t.ppf(0.875, 19) / stats.norm.ppf(0.875) * (20 / 19) ** 0.5  # for 20 events
    assert result[:3] == pytest.approx((0, 0, (0.06 - 0.03) * stretch), abs=1e-9)


def test_the_interval_of_a_metric_that_can_be_negative_does_not_stop_at_zero():
    y, proba, _ = FORMS[0]
    options = {"metric": "skce", "n_resamples": 50, "random_state": 0}
    result = metrics.bootstrap_interval(y, np.subtract(proba, 0.1), **options)
    assert result.low < result.estimate == pytest.approx(-2 * 0.7 * 0.3 / 99)


@pytest.mark.parametrize("weights", [None, np.arange(50) % 3])
def test_a_users_function_sees_the_same_resamples_with_their_own_labels(weights):
    codes, proba = draw(50)
    names = np.array(["a", "b", "c"])
    options = {"sample_weight": weights, "n_resamples": 20, "random_state": 0}

    def plain(y, p):
        return -np.log(p[y[:, None] == names]).mean()

    def weighted(y, p, labels, sample_weight=None):
        return log_loss(y, p, labels=labels, sample_weight=sample_weight)

    expected = metrics.bootstrap_interval(codes, proba, metric="log_loss", **options)
    for metric in (plain, weighted, log_loss):
        result = metrics.bootstrap_interval(names[codes], proba, metric=metric, **options)
        assert result == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be"),
        ({"n_resamples": 0}, "n_resamples must be"),
        ({"metric": "accuracy"}, "Unknown metric"),
        ({"metric": lambda y, p: np.nan}, "must be finite"),
        ({"metric": lambda y, p: 0.0, "sample_weight": [0.5, 1.5]}, "ignore the weights"),
        ({"metric": partial(metrics.ks_calibration_error, labels=[1, 0])}, "beside the metric"),
    ],
)
@pytest.mark.parametrize("procedure", [metrics.bootstrap_interval, metrics.consistency_test])
def test_bad_options_are_refused(procedure, options, message):
    with pytest.raises(ValueError, match=message):
        procedure([0, 1], [0.3, 0.6], **options)


def test_one_row_or_mismatched_classes_are_refused():
    with pytest.raises(ValueError, match="at least two rows"):
        metrics.bootstrap_interval([1], [0.7])
    with pytest.raises(ValueError, match="same classes"):
        metrics.compare_predictions([0, 1], [0.3, 0.6], np.eye(3)[:2])


class SharedSetting(simulation.Setting):
    """Draws each trial once, for all the tests."""

    draw = cache(simulation.Setting.draw)


@pytest.mark.parametrize("test", simulation.TESTS)
def test_size_and_power(test):
    small = SharedSetting(n_classes=3, n_rows=100, n_trials=600, n_resamples=19)
    assert 0.03 <= simulation.rejection_rate(test, small, overconfident=False) <= 0.07
    large = small._replace(n_rows=2000, n_trials=4)
    assert simulation.rejection_rate(test, large, overconfident=True) == 1
