"""Calibration within each segment of the rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, xlog1py, xlogy

from calib_bnn._evaluation.curves import bin_totals, event_edges
from calib_bnn._evaluation.grouped import binned_effects, inflation
from calib_bnn._evaluation.predictions import Events, observe, read_predictions
from calib_bnn._evaluation.rates import normal_quantile, observed_rate
from calib_bnn._evaluation.recalibration import finite_logits
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import assign_bins
from calib_bnn._inputs.observations import Rows
from calib_bnn._inputs.params import check_count
from calib_bnn._inputs.segments import read_segments
from calib_bnn._inputs.weights import are_counts
from calib_bnn.metrics._residuals import Residuals

_ERROR_BINS = 10
# More segments than this, of about one row each, are identifiers.
_MANY_SEGMENTS = 100


class Segment(NamedTuple):
    """One row of :func:`segment_table`."""

    segment: str  #: The category, range or month, or "(missing)".
    rows: int  #: The number of observations: the rows less copies, or the sum of their counts.
    observed: float  #: The rate of events. With more than two classes, the accuracy.
    expected: float  #: The mean predicted probability. With more classes, the mean confidence.
    low: float  #: The lower end of the interval of ``observed``, for this segment taken alone.
    high: float  #: The upper end.
    error: float  #: The expected calibration error, in ten bins of equal mass.
    noise_floor: float  #: The mean of that error for a calibrated model on these rows.
    pvalue: float  #: For "this segment is calibrated", multiplied by the number of segments.
    flagged: bool  #: Whether ``pvalue`` is below ``1 - level``.


def segment_table(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    by: ArrayLike,
    *,
    n_quantiles: int = 5,
    level: float = 0.95,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
) -> list[Segment]:
    """Observed against expected in each segment, with a flag on those that are off.

    A segment is flagged if its probabilities are too high or too low, or too extreme or too timid.
    With more than two classes, the probability of the predicted class is judged.

    Parameters
    ----------
    y_true, y_proba, labels, sample_weight, weight_type, groups
        As in :func:`bootstrap_interval`.
    by : array-like of shape (n,)
        Categories, numbers or dates. Dates, also as text such as "2025-03-31", go by month.
        Numbers are cut at quantiles, unless they take at most 25 values or are a pandas category.
        Missing values are a segment of their own.
    n_quantiles : int, default=5
        The number of ranges into which numbers are cut. Ties share a range.
    level : float, default=0.95
        The level of the intervals, and the least chance that a calibrated model gets no flag.

    Returns
    -------
    list of Segment
        In sorted order, with the missing values last. ``pandas.DataFrame`` accepts the list.

    Examples
    --------
    >>> from calib_bnn.metrics import segment_table
    >>> y, region = [0, 1, 0, 1], ["north", "north", "south", "south"]
    >>> for row in segment_table(y, [0.1] * 4, region, sample_weight=[450, 50, 400, 100]):
    ...     print(f"{row.segment} {row.observed:.2f} {row.expected:.2f} {row.flagged}")
    north 0.10 0.10 False
    south 0.20 0.10 True
    """
    z, n_quantiles = normal_quantile(level), check_count("n_quantiles", n_quantiles)
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    names, codes = read_segments(by, predictions.weights, n_quantiles)
    given = Rows(predictions.proba.values, predictions.codes, [codes[:, None]])
    seen = observe(given, predictions.weights, weight_type, groups)
    kind, codes = "positive" if len(predictions.classes) == 2 else "top_label", codes[seen.rows]
    (events,) = predictions.observed(seen).events(kind)
    is_counted = are_counts(events.weights)
    counts = events.weights if is_counted else events.weights > 0
    if len(names) > max(_MANY_SEGMENTS, counts.sum() / 2):
        raise ValueError(
            f"by has {len(names):,} categories for {counts.sum():,.0f} rows, such as {names[0]!r}. "
            "If these are numbers or dates, convert them from text; otherwise group them."
        )

    table = []
    order = np.argsort(codes, kind="stable")
    members = np.split(order, np.searchsorted(codes[order], np.arange(len(names))))[1:]
    for name, rows in zip(names, members, strict=True):
        part = events.take(rows)
        residuals = Residuals.of(part, is_counted)
        expected, observed, low, high = observed_rate(part, is_counted, z)
        pvalue = min(len(names) * _pvalue(part, residuals), 1.0)
        figures = observed, expected, low, high, *_error_and_floor(part, residuals), pvalue
        table.append(Segment(name, int(counts[rows].sum()), *figures, bool(pvalue < 1 - level)))
    return table


def _pvalue(events: Events, residuals: Residuals) -> float:
    """Of a shift and of a tilt in the log-odds, corrected for making both tests."""

    def test(factors: Floats | float) -> float:
        terms = (events.outcomes - events.forecasts) * factors
        return inflation(terms, events).weaken(residuals.pvalue(factors))

    logits = finite_logits(events.forecasts)
    if np.ptp(logits) < 1e-9:
        return test(1.0)
    centred = logits - np.average(logits, weights=residuals.variances + 1e-300)
    return 2 * min(test(1.0), test(centred))


def _error_and_floor(events: Events, residuals: Residuals) -> tuple[float, float]:
    edges = event_edges(events, _ERROR_BINS, "quantile")
    masses, expected, observed = bin_totals(events, edges)
    bins = assign_bins(events.forecasts, edges)
    variances = np.bincount(bins, residuals.variances) * max(binned_effects(events, bins).mean(), 1)
    error = np.abs(observed - expected).sum() / masses.sum()

    # De Moivre's mean absolute deviation, of the binomial that has each bin's mean and variance.
    rates = np.minimum(expected, masses - expected) / masses
    vary = (variances > 0) & (rates > 0)
    rates, weights = rates[vary], masses[vary]
    sizes = rates * (1 - rates) / variances[vary] * weights**2
    above = np.floor(sizes * rates) + 1
    below = sizes - above + 1
    deviations = 2 * np.exp(xlogy(above, rates) + xlog1py(below, -rates) - betaln(above, below))
    return float(error), float(weights @ (deviations / sizes) / masses.sum())
