"""The numbers behind a reliability diagram."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from calib_bnn._core.binning import equal_width_edges
from calib_bnn._core.draws import central_interval
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.params import check_choice
from calib_bnn.metrics._binless import blur, cosine_spectrum
from calib_bnn.metrics._binned import bin_totals, event_edges
from calib_bnn.metrics._predictions import Events, Predictions, Probabilities
from calib_bnn.metrics._proper import isotonic_fit
from calib_bnn.metrics._resampling import consistent_samples

# Takes events, and returns points of predicted probability and observed frequency.
Tracer: TypeAlias = Callable[[Events], tuple[Floats, Floats]]

_HISTOGRAM_BINS = 25
_BAND_DRAWS = 200
_SMOOTH_STRIDE = 16


class ReliabilityCurve(NamedTuple):
    """One line of a reliability diagram."""

    name: str | None  #: Its entry in the legend.
    predicted: Floats  #: Predicted probabilities.
    observed: Floats  #: The observed frequency at each. NaN marks a stretch with no rows.
    band: Floats | None  #: The lower and upper ends of the consistency band at each point, stacked.
    histogram: Floats  #: The weight of the rows in bins of equal width over [0, 1].


def choose_tracer(method: str, n_bins: int, strategy: str, bandwidth: float) -> Tracer:
    tracers: dict[str, Tracer] = {
        "binned": partial(_binned, n_bins, strategy),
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
        proba = Probabilities(events.forecasts[:, None])
        problem = Predictions(events.outcomes, proba, events.weights, np.arange(2))
        samples = consistent_samples(problem, _BAND_DRAWS, random_state)
        draws = [trace(sample.class_events(1)) for sample in samples]
        known = [(x[~np.isnan(y)], y[~np.isnan(y)]) for x, y in draws]
        band = central_interval(np.array([np.interp(predicted, *draw) for draw in known]), level)
        band[:, np.isnan(observed)] = np.nan
    histogram = bin_totals(events, equal_width_edges(_HISTOGRAM_BINS))[0]
    return ReliabilityCurve(name, predicted, observed, band, histogram)


def _binned(n_bins: int, strategy: str, events: Events) -> tuple[Floats, Floats]:
    totals = bin_totals(events, event_edges(events, n_bins, strategy))
    masses, forecasts, outcomes = totals[:, totals[0] > 0]
    return forecasts / masses, outcomes / masses


def _smooth(bandwidth: float, events: Events) -> tuple[Floats, Floats]:
    """Kernel means of both coordinates, so that a calibrated model lies on the diagonal."""
    forecasts, outcomes, weights = events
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
