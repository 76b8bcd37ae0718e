"""The Hosmer–Lemeshow test."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from calib_bnn._evaluation.curves import event_edges
from calib_bnn._evaluation.grouped import binned_effects
from calib_bnn._evaluation.predictions import read_observations
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.binning import assign_bins
from calib_bnn._inputs.params import check_count
from calib_bnn._inputs.weights import are_counts
from calib_bnn.metrics._residuals import Residuals
from calib_bnn.metrics._significance import CalibrationTestResult

# A bin that expects fewer events than this makes the statistic far from chi-squared.
_FEW_EXPECTED = 1.0
_N_DRAWS = 9999


def hosmer_lemeshow_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    n_bins: int = 10,
    ddof: int = 0,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
) -> CalibrationTestResult:
    """The chi-squared test of observed against expected events in bins of equal mass.

    For two classes. Where a bin expects less than one row of a class, the statistic is not
    chi-squared, and the p-value comes from 9,999 draws of the bins' counts, the same on every call.

    Parameters
    ----------
    y_true, y_proba, labels, sample_weight, weight_type, groups
        As in :func:`bootstrap_interval`.
    n_bins : int, default=10
        The number of bins. Tied probabilities share a bin, so there may be fewer. Up to this many
        distinct ones, such as rating grades, each have their own.
    ddof : int, default=0
        The degrees of freedom are the number of bins less this. Keep 0 for rows that the model has
        not seen, and pass 2 for the rows on which a logistic regression was fitted.

    Examples
    --------
    >>> from calib_bnn.metrics import hosmer_lemeshow_test
    >>> round(hosmer_lemeshow_test([1] * 70 + [0] * 30, [0.8] * 100).statistic, 2)
    6.25
    """
    n_bins, ddof = check_count("n_bins", n_bins), check_count("ddof", ddof, minimum=0)
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    events = predictions.positive_events().without_zero_weights()
    bins: Ints
    grades, bins = np.unique(events.forecasts, return_inverse=True)
    if len(grades) > n_bins:
        bins = assign_bins(events.forecasts, event_edges(events, n_bins, "quantile"))
    terms = 1, events.forecasts, events.outcomes
    masses, expected, observed = (1.0 * np.bincount(bins, events.weights * term) for term in terms)
    residuals = Residuals.of(events, is_counted := are_counts(events.weights))
    if is_counted:
        variances = expected * (1 - expected / masses)
    else:
        variances = np.bincount(bins, residuals.variances)

    vary = variances > 0
    if (observed != expected)[~vary].any():  # What was called impossible has happened.
        return CalibrationTestResult(np.inf, 0.0)
    if vary.sum() <= ddof:
        raise ValueError(
            f"The probabilities between 0 and 1 fill {vary.sum()} bins, which with ddof={ddof} "
            "leaves no degree of freedom. Lower ddof, or use consistency_test."
        )
    with np.errstate(over="ignore"):
        statistic = float(np.sum((observed - expected)[vary] ** 2 / variances[vary]))
    mean, variance = float(vary.sum() - ddof), 2.0 * (vary.sum() - ddof)
    effects = binned_effects(events, bins)
    effect = max(float(effects.mean()), 1.0)
    if events.groups is not None:
        variance *= np.mean(effects**2) / max(effects.mean(), 1e-300) ** 2
    if events.groups is not None or not is_counted:
        # A bin that rests on a few heavy rows, or on the events of a few groups, has long tails.
        kurtoses = np.bincount(bins, residuals.fourth_cumulants)[vary] / variances[vary] ** 2
        variance += effect * max(kurtoses.sum(), 0)
    # Satterthwaite's chi-squared, which has that mean and variance.
    statistic, scale = statistic / effect, variance / mean / 2
    pvalue = float(chdtrc(mean / scale, statistic / scale))
    sizes = np.bincount(bins, residuals.counts)[vary]
    rates = np.bincount(bins, residuals.counts * residuals.chances)[vary] / sizes
    if np.min(sizes * np.minimum(rates, 1 - rates)) < _FEW_EXPECTED:
        drawn = _drawn_pvalue(statistic + ddof, sizes, rates)
        # The draws know nothing of groups and heavy rows, nor Satterthwaite of lone events.
        pvalue = drawn if is_counted and events.groups is None else max(drawn, pvalue)
    return CalibrationTestResult(statistic, pvalue)


def _drawn_pvalue(statistic: float, sizes: Floats, rates: Floats) -> float:
    generator, draws = np.random.RandomState(0), np.zeros(_N_DRAWS)
    for size, rate in zip(sizes, rates, strict=True):
        if variance := size * rate * (1 - rate):
            with np.errstate(over="ignore"):
                draws += (
                    generator.binomial(int(size), rate, _N_DRAWS) - size * rate
                ) ** 2 / variance
    return (int(np.count_nonzero(draws >= statistic * (1 - 1e-9))) + 1) / (_N_DRAWS + 1)
