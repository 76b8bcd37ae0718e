"""Tests of the hypothesis that a model is calibrated, and what a calibrated model would score."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from calib_bnn._core.draws import central_interval
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.params import check_choice, check_number
from calib_bnn._inputs.weights import read_weights
from calib_bnn.metrics._names import Metric
from calib_bnn.metrics._predictions import Predictions, read_predictions, read_probabilities
from calib_bnn.metrics._resampling import as_statistic, consistent_samples, signed_weights
from calib_bnn.metrics._skce import block_estimate, own_weights, unbiased_estimates


class NoiseFloor(NamedTuple):
    """What a metric shows on this many rows when the predictions are exactly right."""

    mean: float  #: The mean over the label draws.
    low: float  #: The lower end of their central interval.
    high: float  #: The upper end.


class CalibrationTestResult(NamedTuple):
    """The outcome of a test. A small p-value is evidence of miscalibration."""

    statistic: float  #: The test statistic.
    pvalue: float  #: The chance of a statistic at least this extreme if the model is calibrated.


class ConsistencyTestResult(NamedTuple):
    """The outcome of :func:`consistency_test`."""

    statistic: float  #: The metric on the true labels.
    pvalue: float  #: The chance of a metric at least this large if the model is calibrated.
    noise_floor: NoiseFloor  #: The metric on the drawn labels.


def noise_floor(
    y_proba: ArrayLike,
    *,
    metric: str | Metric = "ece",
    level: float = 0.95,
    n_resamples: int = 999,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
) -> NoiseFloor:
    """The metric that a perfect model would show, from labels drawn from the predictions.

    It needs no true labels. With them, :func:`consistency_test` gives a p-value as well.

    Parameters
    ----------
    y_proba, metric, level, n_resamples, labels, sample_weight, random_state
        As in :func:`bootstrap_interval`.

    Examples
    --------
    >>> from calib_bnn.metrics import noise_floor
    >>> round(noise_floor([0.8] * 100, random_state=0).mean, 2)
    0.03
    """
    proba = read_probabilities(y_proba)
    classes = proba.classes(labels)
    weights = read_weights(sample_weight, len(proba))
    predictions = Predictions(proba.predicted, proba, weights, classes)
    return _draw_floor(predictions, metric, level, n_resamples, random_state)[0]


def consistency_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    metric: str | Metric = "ece",
    level: float = 0.95,
    n_resamples: int = 999,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
) -> ConsistencyTestResult:
    """Test calibration by comparing a metric with its :func:`noise_floor`.

    The p-value is exact for any number of rows. Large values of the metric count against the
    model, so it should be a calibration error.

    Parameters
    ----------
    y_true, y_proba, metric, n_resamples, labels, sample_weight, random_state
        As in :func:`bootstrap_interval`.
    level : float, default=0.95
        The share of the draws within the noise floor's interval.

    Examples
    --------
    >>> from calib_bnn.metrics import consistency_test
    >>> consistency_test([1] * 70 + [0] * 30, [0.95] * 100, random_state=0).pvalue
    0.001
    """
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    observed = float(as_statistic(metric, predictions)(predictions))
    floor, draws = _draw_floor(predictions, metric, level, n_resamples, random_state)
    return ConsistencyTestResult(observed, _upper_tail(draws, observed), floor)


def skce_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    estimator: str = "unbiased",
    bandwidth: float = 0.4,
    block_size: int = 256,
    n_resamples: int = 999,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
) -> CalibrationTestResult:
    """Test whether whole probability vectors are calibrated (Widmann et al. 2019).

    The statistic is the :func:`squared_kernel_calibration_error`.

    Parameters
    ----------
    estimator : {"unbiased", "block"}, default="unbiased"
        "unbiased" uses a bootstrap that flips the signs of the residuals, in O(n²) time. "block"
        uses a normal approximation, in O(n) time; smaller blocks have less power.
    bandwidth, block_size
        As in :func:`squared_kernel_calibration_error`.
    y_true, y_proba, n_resamples, labels, sample_weight, random_state
        As in :func:`bootstrap_interval`.

    Examples
    --------
    >>> from calib_bnn.metrics import skce_test
    >>> skce_test([1] * 70 + [0] * 30, [0.95] * 100, random_state=0).pvalue
    0.001
    """
    check_choice("estimator", estimator, ("unbiased", "block"))
    bandwidth = check_number("bandwidth", bandwidth, strict=True)
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    if estimator == "block":
        estimate, error = block_estimate(predictions, bandwidth, block_size)
        return CalibrationTestResult(estimate, float(ndtr(-estimate / error)) if error else 1.0)
    multipliers = signed_weights(predictions.weights, n_resamples, random_state)
    values = unbiased_estimates(predictions, bandwidth, multipliers)
    return CalibrationTestResult(float(values[0]), _upper_tail(values[1:], values[0]))


def spiegelhalter_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> CalibrationTestResult:
    """Spiegelhalter's two-sided z-test: is the Brier score what the predictions expect it to be?

    A positive statistic means over-confidence. More than two classes use the same ratio with the
    multiclass Brier score. Errors of opposite sign can cancel and go unseen.

    The arguments are those of :func:`bootstrap_interval`.

    Examples
    --------
    >>> from calib_bnn.metrics import spiegelhalter_test
    >>> round(spiegelhalter_test([1] * 70 + [0] * 30, [0.8] * 100).statistic, 2)
    2.5
    """
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    excess = variance = 0.0
    squared_weights = own_weights(predictions.weights)
    for rows, proba in predictions.proba.blocks():
        # Half of what the Brier score would exceed its expectation by, under each label.
        surprises = (proba**2).sum(axis=1, keepdims=True) - proba
        surprises[np.abs(surprises) < 1e-15] = 0.0
        seen = surprises[np.arange(len(proba)), predictions.codes[rows]]
        excess += float(predictions.weights[rows] @ seen)
        variance += float(squared_weights[rows] @ (proba * surprises**2).sum(axis=1))
    # Predictions that are all certain or uniform allow one Brier score only.
    z = excess / variance**0.5 if variance else np.inf if excess else 0.0
    return CalibrationTestResult(z, float(2 * ndtr(-abs(z))))


def _draw_floor(
    predictions: Predictions, metric: str | Metric, level: float, n_resamples: int, seed: Seed
) -> tuple[NoiseFloor, Floats]:
    check_number("level", level, 0, 1, strict=True)
    statistic = as_statistic(metric, predictions)
    draws = np.array(list(map(statistic, consistent_samples(predictions, n_resamples, seed))))
    low, high = central_interval(draws, level)
    return NoiseFloor(float(draws.mean()), float(low), float(high)), draws


def _upper_tail(draws: Floats, observed: float) -> float:
    """The observed value counts as a draw, and so does a tie that rounding has hidden."""
    n_as_large = np.count_nonzero(draws >= observed - 1e-12 * max(abs(observed), draws.max()))
    return (int(n_as_large) + 1) / (len(draws) + 1)
