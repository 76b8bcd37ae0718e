"""The figures by which a risk model is validated."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from calib_bnn._evaluation.grouped import inflation
from calib_bnn._evaluation.predictions import Events, read_observations
from calib_bnn._evaluation.rates import normal_quantile, observed_rate, wilson
from calib_bnn._evaluation.recalibration import finite_logits, regress
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import pool_ties
from calib_bnn._inputs.weights import are_counts
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.metrics._curve_gaps import curve_gaps


class Estimate(NamedTuple):
    """A figure with its confidence interval. All three are NaN where the rows do not define it."""

    estimate: float  #: The figure on the rows given.
    low: float  #: The lower end of the interval.
    high: float  #: The upper end.


class RiskSummary(NamedTuple):
    """The outcome of :func:`risk_summary`. Each field is an :class:`Estimate`."""

    observed_expected: Estimate  #: Events seen over events predicted. Above 1, risks are too low.
    intercept: Estimate  #: The shift in log-odds that fits best, with the slope held at 1.
    slope: Estimate  #: The best factor on the log-odds. Below 1, the risks are too extreme.
    auc: Estimate  #: The area under the ROC curve.
    ici: Estimate  #: The mean gap between a row's risk and the smooth calibration curve.
    e50: Estimate  #: The median of those gaps.
    e90: Estimate  #: Their 90th percentile.


_UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def risk_summary(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    level: float = 0.95,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
) -> RiskSummary:
    """Observed against expected events, the intercept, the slope, the AUC, and ICI, E50 and E90.

    For two classes, of which the second is the event. No rows are resampled, so every call gives
    the same intervals. In the regressions, a probability of exactly 0 or 1 stands at half the odds
    of its nearest neighbour, and within 0.005 of its end. Noise alone makes ICI, E50 and E90
    positive: read their intervals, which allow for that and can reach 0.

    Parameters
    ----------
    y_true, y_proba, level, labels, sample_weight, weight_type, groups
        As in :func:`bootstrap_interval`.

    Examples
    --------
    >>> from calib_bnn.metrics import risk_summary
    >>> y, risk = [0, 1, 0, 1], [0.1, 0.1, 0.4, 0.4]
    >>> summary = risk_summary(y, risk, sample_weight=[850, 150, 400, 600])
    >>> print("{:.2f} ({:.2f} to {:.2f})".format(*summary.observed_expected))
    1.50 (1.43 to 1.58)
    """
    z = normal_quantile(level)
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    events = predictions.positive_events().without_zero_weights()
    expected, *observed = observed_rate(events, are_counts(events.weights), z)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = Estimate(*np.divide(observed, expected).tolist())
    if events.outcomes.all() or not events.outcomes.any():
        advise(
            f"Every label is {predictions.classes.tolist()[int(events.outcomes[0])]!r}, so only "
            "observed_expected is defined, and the other figures are NaN. Add rows.",
            WeakEvidenceWarning,
        )
        return RiskSummary(ratio, *[_UNDEFINED] * 6)
    logits = finite_logits(events.forecasts)
    gaps = (Estimate(*row) for row in curve_gaps(events, logits, level).tolist())
    intercept, slope = _intercept(events, logits, z), _slope(events, logits, z)
    return RiskSummary(ratio, intercept, slope, _auc(events, z), *gaps)


def _around(estimate: float, variance: float, z: float) -> Estimate:
    reach = z * np.sqrt(variance)
    return Estimate(float(estimate), float(estimate - reach), float(estimate + reach))


def _intercept(events: Events, logits: Floats, z: float) -> Estimate:
    # From here, the rows that turn the fit are near even odds, however extreme the rest.
    rate = np.average(events.outcomes, weights=events.weights)
    start = -np.quantile(logits, [1 - rate], weights=events.weights, method="inverted_cdf")
    fit = regress(np.ones((len(logits), 1)), logits, events, start)
    return _around(
        fit.coefficients[0], fit.variance(0), inflation(fit.influences[:, 0], events).widen(z)
    )


def _slope(events: Events, logits: Floats, z: float) -> Estimate:
    yes, no = logits[events.outcomes], logits[~events.outcomes]
    if yes.min() >= no.max() or no.min() >= yes.max():
        advise(
            "The slope is NaN, because the probabilities are all equal or separate the classes "
            "perfectly. It needs rows of both classes whose probabilities overlap.",
            WeakEvidenceWarning,
        )
        return _UNDEFINED
    scale = logits.std()
    design = np.column_stack([np.ones(len(logits)), (logits - logits.mean()) / scale])
    start = np.array([logit(np.average(events.outcomes, weights=events.weights)), 0.0])
    fit = regress(design, np.zeros(len(logits)), events, start)
    z = inflation(fit.influences[:, 1], events).widen(z)
    return _around(fit.coefficients[1] / scale, fit.variance(1) / scale**2, z)


def _auc(events: Events, z: float) -> Estimate:
    """DeLong's variance, on the log-odds scale so that the interval leans away from 1."""
    forecasts, outcomes, weights, _ = events
    factors = events.squares() / weights
    terms = outcomes, ~outcomes, factors * outcomes, factors * ~outcomes
    distinct, _, yes, no, yes_squares, no_squares = pool_ties(forecasts, weights, *terms)
    beaten = (no.cumsum() - no / 2) / no.sum()
    beaten_by = 1 - (yes.cumsum() - yes / 2) / yes.sum()
    auc = float(np.clip(np.average(beaten, weights=yes), 0, 1))
    variance = 0.0
    for places, masses, squares in (beaten, yes, yes_squares), (beaten_by, no, no_squares):
        if (spare := masses.sum() ** 2 - squares.sum()) > 0:
            variance += squares @ (places - auc) ** 2 / spare
    if min(auc, 1 - auc) < 1e-12:
        size = min(events.take(outcomes).size(), events.take(~outcomes).size())
        z = inflation(1.0 * outcomes, events).widen(z)
        return Estimate(auc, *map(float, wilson(auc, size, z)))
    if events.groups is not None:
        ties = np.searchsorted(distinct, forecasts)
        pulls = np.where(
            outcomes, (beaten[ties] - auc) / yes.sum(), (beaten_by[ties] - auc) / no.sum()
        )
        z = inflation(pulls, events).widen(z)
    _, low, high = _around(logit(auc), variance / (auc * (1 - auc)) ** 2, z)
    return Estimate(auc, float(expit(low)), float(expit(high)))
