"""Observed frequency against forecast: in bins, by isotonic regression, or under a kernel."""

import numpy as np
from scipy.fft import dct, idct
from scipy.optimize import isotonic_regression

from calib_bnn._evaluation.predictions import Events
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import assign_bins, equal_mass_edges, equal_width_edges, pool_ties

# The kernel's density is found at this many evenly spaced points of [0, 1].
_N_POINTS = 4097


def event_edges(events: Events, n_bins: int, strategy: str) -> Floats:
    if strategy == "uniform":
        return equal_width_edges(n_bins)
    return equal_mass_edges(events.forecasts, events.weights, n_bins)


def bin_totals(events: Events, edges: Floats, *extra: Floats) -> Floats:
    """Each bin's weight, and its weighted sums of forecasts, of outcomes and of each ``extra``."""
    forecasts, outcomes, weights, _ = events
    bins = assign_bins(forecasts, edges)
    terms = weights, *(weights * values for values in (forecasts, outcomes, *extra))
    return np.array([np.bincount(bins, term, minlength=len(edges) - 1) for term in terms])


def isotonic_fit(events: Events) -> tuple[Floats, Floats, Floats]:
    """The sorted distinct forecasts, their weights and their monotone observed frequencies."""
    forecasts, masses, hits = pool_ties(events.forecasts, events.weights, events.outcomes)
    return forecasts, masses, isotonic_regression(hits / masses, weights=masses).x


def cosine_spectrum(positions: Floats, masses: Floats) -> Floats:
    """The cosine transform of point masses in [0, 1], each shared between two grid points."""
    n_cells = _N_POINTS - 1
    cells = np.minimum((positions * n_cells).astype(np.intp), n_cells - 1)
    upper = masses * (positions * n_cells - cells)
    shared = np.bincount(cells, masses - upper, _N_POINTS)
    shared += np.bincount(cells + 1, upper, _N_POINTS)
    shared[[0, -1]] *= 2  # A mass at an end meets its own reflection.
    return dct(shared * n_cells, type=1)


def blur(spectrum: Floats, width: float) -> Floats:
    """The density on the grid under a Gaussian kernel that is reflected at 0 and 1."""
    exponents = np.minimum((np.pi * width * np.arange(_N_POINTS)) ** 2 / 2, 100.0)
    return idct(spectrum * np.exp(-exponents), type=1)
