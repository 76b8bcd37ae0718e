"""The error among the most confident rows, and the thresholds at which it is provably low."""

from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, btdtrib

from calib_bnn._evaluation.predictions import Events
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.params import check_number
from calib_bnn._inputs.weights import are_counts


class RiskThreshold(NamedTuple):
    """Which rows to accept. Where no threshold is safe, it is infinite and the rest are 0."""

    threshold: float  #: Accept a row where its top probability is at least this.
    coverage: float  #: The share of the labelled rows that it accepts.
    error: float  #: The share of those whose most probable class was wrong.
    error_bound: float  #: Clopper and Pearson's upper bound on it, which is at most ``max_error``.


class RiskCurve(NamedTuple):
    """The rows that each threshold accepts, from the strictest threshold down."""

    thresholds: Floats  #: On the top probability.
    coverage: Floats  #: The share of the rows that are accepted.
    error: Floats  #: The share of those whose most probable class is wrong.
    n_observations: Floats  #: How many independent observations the accepted rows are worth.


def risk_curve(events: Events, thresholds: Floats | None = None) -> RiskCurve:
    """Of confidences, and whether each was right. By default each one is a threshold.

    Weights are positive. Given ``thresholds`` fall, and each accepts a row.
    """
    events = events.take(np.argsort(-events.forecasts, kind="stable"))
    if thresholds is None:
        thresholds = np.unique(events.forecasts)[::-1]
    last = np.searchsorted(-events.forecasts, -thresholds, side="right") - 1
    accepted, wrong = events.weights.cumsum(), (events.weights * ~events.outcomes).cumsum()
    coverage, error = accepted[last] / accepted[-1], wrong[last] / accepted[last]
    return RiskCurve(thresholds, coverage, error, _running_sizes(events)[last])


def _running_sizes(events: Events) -> Floats:
    """The effective number of observations in the first row, the first two, and so on."""
    _, is_right, weights, groups = events
    if groups is None and are_counts(weights):
        return weights.cumsum()
    weights = weights / weights.max()
    totals, squares = weights.cumsum(), (weights**2).cumsum()
    # Kish's number. A group is one observation: a few errors cannot show that its rows fail apart.
    by_group = squares if groups is None else _running_squares(weights, groups)
    # Where a class is undersampled, the error that the sample lacks would be a heavy row. So the
    # accepted rows count as no lighter than all the rows are, or all the errors.
    heavy = max(each @ each / each.sum() for each in (weights, weights[~is_right]) if each.size)
    return totals**2 / by_group * np.minimum(squares / totals / heavy, 1)


def _running_squares(weights: Floats, groups: Ints) -> Floats:
    """The sum of the groups' squared totals, as the rows join them one by one."""
    order = np.argsort(groups, kind="stable")
    before = weights[order].cumsum() - weights[order]
    earlier = np.empty(len(weights))
    earlier[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return np.cumsum(weights * (weights + 2 * earlier))


def check_guarantee(max_error: float | None, confidence: float) -> None:
    if max_error is not None and not 0 < check_number("max_error", max_error) < 1:
        raise ValueError(
            f"max_error is {max_error:g}, but must be a share above 0 and below 1, such as 0.02 "
            "for 2%. No number of labels can show an error of 0."
        )
    if not 0.5 <= check_number("confidence", confidence) < 1:
        raise ValueError(
            f"confidence is {confidence:g}, but must be at least 0.5 and below 1. It is the chance "
            "that the limit holds, such as 0.95."
        )


def error_bounds(error: Floats, sizes: Floats, confidence: float) -> Floats:
    """Clopper and Pearson's, one-sided, for each error rate separately."""
    return np.where(error < 1, betaincinv(sizes * error + 1, sizes * (1 - error), confidence), 1.0)


def observations_needed(max_error: float, level: float, n_errors: int = 0) -> float:
    """Among how many so few errors pass the binomial test at this level."""
    return n_errors + float(btdtrib(n_errors + 1, 1 - level, max_error))


def safe_threshold(curve: RiskCurve, max_error: float, confidence: float) -> RiskThreshold:
    """The lowest threshold that passes a fixed sequence of binomial tests with several starts.

    Each start adds its part of the level to the scan. A scan that fails loses what it had, and
    waits for the next start. So each part is at stake on one unsafe threshold only, the first
    after its start, and the chance of passing any is at most the sum of the parts.
    """
    sizes, error = curve.n_observations, curve.error
    pvalues = np.where(error < 1, betainc(sizes * (1 - error), sizes * error + 1, 1 - max_error), 1)
    parts, needed = _plan_starts(sizes.max(), max_error, 1 - confidence)
    starts = np.searchsorted(np.maximum.accumulate(sizes), needed)
    level, passed = 0.0, None
    for part, start, stop in zip(parts, starts, np.append(starts, len(sizes))[1:], strict=True):
        level += part
        failures = np.flatnonzero(pvalues[start:stop] > level)
        if failures.size:
            level, stop = 0.0, start + failures[0]
        if stop > start:
            passed = stop - 1
    if passed is None:
        return RiskThreshold(np.inf, 0.0, 0.0, 0.0)
    bound = error_bounds(error[passed], sizes[passed], confidence)
    found = curve.thresholds[passed], curve.coverage[passed], error[passed], bound
    return RiskThreshold(*map(float, found))


def _plan_starts(size: float, max_error: float, level: float) -> tuple[list[float], list[float]]:
    """Each start's part of the level, and how many observations it lies at.

    They lie where 0, 1, 4, 13, ... errors can first pass, as far as ``size`` allows. The earlier
    get more, in the ratio 1 : 1/2 : 1/3 ..., since a scan that lives carries their parts along.
    """
    plan: tuple[list[float], list[float]] = [], []
    for n_starts in count(1):
        shares = 1 / np.arange(1, n_starts + 1)
        parts = (level * shares / shares.sum()).tolist()
        needed = [observations_needed(max_error, part, 3**i // 2) for i, part in enumerate(parts)]
        if not needed[-1] <= size:
            break
        plan = parts, needed
    return plan
