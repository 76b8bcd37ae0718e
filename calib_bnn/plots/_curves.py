"""The numbers behind a reliability diagram."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit

from calib_bnn._core.draws import central_interval
from calib_bnn._evaluation.curves import (
    bin_totals,
    blur,
    cosine_spectrum,
    event_edges,
    isotonic_fit,
)
from calib_bnn._evaluation.null import consistent_samples
from calib_bnn._evaluation.predictions import Events
from calib_bnn._evaluation.rates import normal_quantile
from calib_bnn._evaluation.recalibration import finite_logits, smooth_curve
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.binning import equal_width_edges
from calib_bnn._inputs.params import check_choice

# Takes events, and returns points of predicted probability and observed frequency.
Tracer: TypeAlias = Callable[[Events], tuple[Floats, Floats]]

_HISTOGRAM_BINS = 25
_BAND_DRAWS = 200
_SMOOTH_STRIDE = 16
_SPLINE_POINTS = 101
# The share of the rows that may lie beyond the scale, in the tail that has no events to show.
_UNSHOWN_TAIL = 0.002


class ReliabilityCurve(NamedTuple):
    """One line of a reliability diagram."""

    name: str | None  #: Its entry in the legend.
    predicted: Floats  #: Predicted probabilities.
    observed: Floats  #: The observed frequency at each. NaN marks a stretch with no rows.
    band: Floats | None  #: The lower and upper ends of the consistency band at each point, stacked.
    histogram: Floats  #: The weight of the rows in bins of equal width over [0, 1].


class LogitCurve(NamedTuple):
    """The same for logit axes, with two more fields."""

    name: str | None
    predicted: Floats
    observed: Floats
    band: Floats | None
    histogram: Floats
    edges: Floats  # of the histogram's bins, from 0 to 1
    bins: Floats | None  # the predicted and observed values of the dots beside a smooth curve


def choose_tracer(method: str, n_bins: int, strategy: str, bandwidth: float, scale: str) -> Tracer:
    merge = (scale, strategy) == ("logit", "quantile")
    tracers: dict[str, Tracer] = {
        "binned": partial(_binned, n_bins, strategy, merge),
        "smooth": partial(_smooth, bandwidth),
        "isotonic": _isotonic,
    }
    check_choice("method", method, tracers)
    return tracers[method]


def reliability_curve(
    name: str | None, events: Events, trace: Tracer, level: float | None, random_state: Seed
) -> ReliabilityCurve:
    predicted, observed = trace(events)
    band = None
    if level is not None:
        problem = events.as_predictions()
        samples = consistent_samples(problem, _BAND_DRAWS, random_state, kind="positive")
        draws = [trace(sample.class_events(1)) for sample in samples]
        known = [(x[~np.isnan(y)], y[~np.isnan(y)]) for x, y in draws]
        band = central_interval(np.array([np.interp(predicted, *draw) for draw in known]), level)
        band[:, np.isnan(observed)] = np.nan
    histogram = bin_totals(events, equal_width_edges(_HISTOGRAM_BINS))[0]
    return ReliabilityCurve(name, predicted, observed, band, histogram)


def on_logit_axes(curve: ReliabilityCurve, events: Events, bins: Floats | None) -> LogitCurve:
    """The histogram's first and last bins hold what is as good as 0 or 1."""
    low, high = _logit_range(events)
    logits = logit(events.forecasts)
    folded = np.where(
        np.abs(logits) <= _reach(events), expit(logits.clip(low, high)), events.forecasts
    )
    margin = max(0.5 - (high - low), 1e-6) / 2
    edges = np.r_[0.0, expit(np.linspace(low - margin, high + margin, _HISTOGRAM_BINS + 1)), 1.0]
    histogram = bin_totals(events._replace(forecasts=folded), edges)[0]
    return LogitCurve(
        curve.name, curve.predicted, curve.observed, curve.band, histogram, edges, bins
    )


def spline_curve(
    name: str | None, events: Events, trace_bins: Tracer, level: float | None
) -> LogitCurve:
    """The curve behind ``risk_summary``. A kernel would find no events at most small risks."""
    events = events.without_zero_weights()
    fit = smooth_curve(events, finite_logits(events.forecasts))
    grid = np.linspace(*_logit_range(events), _SPLINE_POINTS)
    observed, band = fit.log_odds(grid), None
    if level is not None:
        band = expit(
            observed + np.outer([-1, 1], normal_quantile(level) * fit.standard_errors(grid))
        )
    curve = ReliabilityCurve(name, expit(grid), expit(observed), band, np.empty(0))
    return on_logit_axes(curve, events, np.array(trace_bins(events)))


def _logit_range(events: Events) -> tuple[float, float]:
    forecasts, _, weights, _ = events.without_zero_weights()
    logits = logit(forecasts)
    if not (inside := np.abs(logits) <= _reach(events)).any():
        return 0.0, 0.0
    is_rare = np.average(forecasts, weights=weights) < 0.5
    shares = [_UNSHOWN_TAIL, 1] if is_rare else [0, 1 - _UNSHOWN_TAIL]
    low, high = np.quantile(logits[inside], shares, weights=weights[inside], method="inverted_cdf")
    return low, high


def _reach(events: Events) -> float:
    """The log-odds beyond which these rows could never tell a forecast from 0 or 1."""
    return float(np.log(np.clip(10 * events.size(), 1e5, 1e8)))


def _binned(n_bins: int, strategy: str, merge: bool, events: Events) -> tuple[Floats, Floats]:
    totals = bin_totals(events, event_edges(events, n_bins, strategy))
    if merge:
        # Between large ties a few rows can get a bin, whose rate of 0 would span the diagram.
        ends = np.flatnonzero(totals[0] >= totals[0].sum() / n_bins / 4)
        totals = np.add.reduceat(totals, np.r_[0, ends[:-1] + 1], axis=1)
    masses, forecasts, outcomes = totals[:, totals[0] > 0]
    return forecasts / masses, outcomes / masses


def _smooth(bandwidth: float, events: Events) -> tuple[Floats, Floats]:
    """Kernel means of both coordinates, so that a calibrated model lies on the diagonal."""
    forecasts, outcomes, weights, _ = events
    density, predicted, observed = (
        blur(cosine_spectrum(forecasts, weights * term), bandwidth)[::_SMOOTH_STRIDE]
        for term in (1.0, forecasts, outcomes)
    )
    # Far from every row, the ratio of two kernel tails would be an invention.
    one_row = min(weights[weights > 0].mean(), 1.0) / (bandwidth * np.sqrt(2 * np.pi))
    density = np.where(density >= min(one_row, density.max()) / 2, density, np.nan)
    return predicted / density, np.clip(observed / density, 0.0, 1.0)


def _isotonic(events: Events) -> tuple[Floats, Floats]:
    forecasts, _, frequencies = isotonic_fit(events)
    steps = np.flatnonzero(np.diff(frequencies))
    # The corners define the curve; the grid gives the band points along the flat stretches.
    grid = np.linspace(forecasts[0], forecasts[-1], 101)
    points = np.unique(np.concatenate([forecasts[steps], forecasts[steps + 1], grid]))
    return points, np.interp(points, forecasts, frequencies)
