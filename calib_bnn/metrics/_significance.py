"""Tests of the hypothesis that a model is calibrated, and what a calibrated model would score."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainc, ndtr

from calib_bnn._core.draws import central_interval
from calib_bnn._evaluation.bootstrap import start_resampling
from calib_bnn._evaluation.grouped import inflation
from calib_bnn._evaluation.null import (
    chances_in_sample,
    consistent_counts,
    expects_few_errors,
    weights_by_label,
)
from calib_bnn._evaluation.predictions import (
    Predictions,
    observe,
    read_observations,
    read_probabilities,
)
from calib_bnn._inputs.arrays import Floats, Ints, Seed
from calib_bnn._inputs.observations import Rows
from calib_bnn._inputs.params import check_choice, check_number
from calib_bnn._inputs.weights import are_counts, read_weights
from calib_bnn.metrics._names import Metric
from calib_bnn.metrics._skce import block_estimate, relabelled_sums, unbiased_estimates
from calib_bnn.metrics._statistic import Statistic

# The skewness of a count whose mean is 25.
_SKEWED = 0.2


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
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> NoiseFloor:
    """The metric that a perfect model would show, from labels drawn from the predictions.

    It needs no true labels. With them, :func:`consistency_test` gives a p-value as well, and
    a floor that allows for weights that depend on the label, and for how alike a group's rows are.
    Here they count as fully dependent, so with ``groups`` the floor is as high as it can be.

    Parameters
    ----------
    y_proba, metric, level, n_resamples, labels, sample_weight, weight_type, groups, random_state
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
    seen = observe(Rows(proba.values, None), weights, weight_type, groups)
    predictions = Predictions(proba.predicted, proba, weights, classes).observed(seen)
    statistic = Statistic(metric, predictions)
    check_number("level", level, 0, 1, strict=True)
    draws = statistic.if_calibrated(predictions, n_resamples, random_state, has_labels=False)
    return _summarise(draws, level)


def consistency_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    metric: str | Metric = "ece",
    level: float = 0.95,
    n_resamples: int = 999,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> ConsistencyTestResult:
    """Test calibration by comparing a metric with its :func:`noise_floor`.

    The p-value is exact for any number of independent rows. Large values of the metric count
    against the model, so it should be a calibration error.

    Parameters
    ----------
    y_true, y_proba, metric, n_resamples, labels, sample_weight, weight_type, groups, random_state
        As in :func:`bootstrap_interval`.
    level : float, default=0.95
        The share of the draws within the noise floor's interval.

    Examples
    --------
    >>> from calib_bnn.metrics import consistency_test
    >>> consistency_test([1] * 70 + [0] * 30, [0.95] * 100, random_state=0).pvalue
    0.001
    """
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    statistic = Statistic(metric, predictions)
    check_number("level", level, 0, 1, strict=True)
    observed = statistic(predictions)
    draws = statistic.if_calibrated(predictions, n_resamples, random_state)
    return ConsistencyTestResult(observed, _upper_tail(draws, observed), _summarise(draws, level))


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
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> CalibrationTestResult:
    """Test whether whole probability vectors are calibrated (Widmann et al. 2019).

    The statistic is the :func:`squared_kernel_calibration_error`. Where the predictions expect
    under 100 errors and under 10%, as with rare events, or rows have sampling weights, both
    approximations below would reject too often. The p-value then comes from labels drawn from the
    predictions. With ``groups``, each group's residuals flip their signs together.

    Parameters
    ----------
    estimator : {"unbiased", "block"}, default="unbiased"
        "unbiased" uses a bootstrap that flips the signs of the residuals, in O(n²) time. "block"
        uses a normal approximation, in O(n) time; smaller blocks have less power.
    bandwidth, block_size
        As in :func:`squared_kernel_calibration_error`.
    y_true, y_proba, n_resamples, labels, sample_weight, weight_type, groups, random_state
        As in :func:`bootstrap_interval`.

    Examples
    --------
    >>> from calib_bnn.metrics import skce_test
    >>> skce_test([1] * 70 + [0] * 30, [0.95] * 100, random_state=0).pvalue
    0.001
    """
    check_choice("estimator", estimator, ("unbiased", "block"))
    bandwidth = check_number("bandwidth", bandwidth, strict=True)
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    weights, size = predictions.weights, block_size if estimator == "block" else None
    is_plain = predictions.groups is None and are_counts(weights)
    is_approximate = is_plain and not expects_few_errors(predictions)
    if estimator == "block":
        estimate, error = block_estimate(predictions, bandwidth, block_size)
        pvalue = float(ndtr(-estimate / error)) if error else 1.0
    elif is_approximate:
        signed = _signed_weights(weights, n_resamples, random_state)
        values = unbiased_estimates(predictions, bandwidth, signed)
        estimate, pvalue = values[0], _upper_tail(values[1:], values[0])
    else:
        estimate = unbiased_estimates(predictions, bandwidth, weights[:, None])[0]
    if not is_approximate:
        pvalue = _relabelled_pvalue(predictions, bandwidth, size, n_resamples, random_state)
    return CalibrationTestResult(float(estimate), pvalue)


def _relabelled_pvalue(
    predictions: Predictions, bandwidth: float, size: int | None, n_resamples: int, seed: Seed
) -> float:
    """Of the SKCE, against labels drawn from the predictions or signs flipped by group."""
    groups, observed = predictions.groups, predictions.class_weights()

    def against(tables: Iterable[Floats]) -> float:
        tables = chain([observed], tables)
        sums = relabelled_sums(predictions, bandwidth, tables, size, groups is not None)
        return _upper_tail(sums[1:], sums[0])

    drawn = consistent_counts(predictions, n_resamples, seed)
    if groups is None:
        return against(drawn)
    pvalue = against(_signed_groups(observed, groups, n_resamples, seed))
    if expects_few_errors(predictions):
        total = predictions.weights.sum()
        pvalue = max(pvalue, against(table * total / table.sum() for table in drawn))
    return pvalue


def _signed_weights(weights: Floats, n_resamples: int, random_state: Seed) -> Floats:
    """The counts, then one column a resample in which each observation has a random sign."""
    generator, counts = start_resampling(n_resamples, random_state), weights.astype(np.int64)
    columns = np.empty((1 + int(n_resamples), len(weights)))
    columns[0] = weights
    for column in columns[1:]:
        column[:] = 2 * generator.binomial(counts, 0.5) - counts
    return columns.T


def _signed_groups(
    table: Floats, groups: Ints, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    """The weight of each class in each row, with a random sign for each group."""
    generator = start_resampling(n_resamples, random_state)
    for _ in range(n_resamples):
        yield table * generator.choice([-1.0, 1.0], groups.max() + 1)[groups, None]


def spiegelhalter_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
) -> CalibrationTestResult:
    """Spiegelhalter's two-sided z-test: is the Brier score what the predictions expect it to be?

    A positive statistic means over-confidence. More than two classes use the same ratio with the
    multiclass Brier score. Errors of opposite sign can cancel and go unseen. Where errors are rare
    and few are expected, the p-value comes from a Poisson tail, since a normal one is too thin.

    The arguments are those of :func:`bootstrap_interval`.

    Examples
    --------
    >>> from calib_bnn.metrics import spiegelhalter_test
    >>> round(spiegelhalter_test([1] * 70 + [0] * 30, [0.8] * 100).statistic, 2)
    2.5
    """
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    by_label, weights = weights_by_label(predictions), predictions.weights
    own, variance, third_moment = np.empty(len(weights)), 0.0, 0.0
    for rows, proba in predictions.proba.blocks():
        # Half of what the Brier score would exceed its expectation by, under each label.
        surprises = (proba**2).sum(axis=1, keepdims=True) - proba
        surprises[np.abs(surprises) < 1e-15] = 0.0
        own[rows] = surprises[np.arange(len(proba)), predictions.codes[rows]]
        chances: Floats
        if by_label is None:
            chances = proba * weights[rows, None]
        else:
            chances, surprises = (
                chances_in_sample(proba, by_label[rows]),
                surprises * by_label[rows],
            )
        variance += float((chances * surprises**2).sum())
        third_moment += float((chances * surprises**3).sum())
    excess = float(weights @ own)
    # Predictions that are all certain or uniform allow one Brier score only.
    z = excess / variance**0.5 if variance else np.inf if excess else 0.0
    pvalue = float(2 * ndtr(-abs(z)))
    skew = third_moment / variance / variance**0.5 if variance else 0.0
    if z > 0 and skew > _SKEWED and (by_label is not None or expects_few_errors(predictions)):
        pvalue = min(max(pvalue, 2 * _skewed_tail(z, skew)), 1.0)
    grouping = inflation(own, predictions.class_events(0))
    return CalibrationTestResult(z / grouping.effect**0.5, grouping.weaken(pvalue))


def _skewed_tail(z: float, skew: float) -> float:
    """The chance of a deviation as large as ``z``, for the Poisson count that has this skewness."""
    mean = skew**-2
    return float(gammainc(mean + z * mean**0.5, mean))


def _summarise(draws: Floats, level: float) -> NoiseFloor:
    return NoiseFloor(float(draws.mean()), *central_interval(draws, level).tolist())


def _upper_tail(draws: Floats, observed: float) -> float:
    """The observed value counts as a draw, and so does a tie that rounding has hidden."""
    n_as_large = np.count_nonzero(draws >= observed - 1e-12 * max(abs(observed), draws.max()))
    return (int(n_as_large) + 1) / (len(draws) + 1)
