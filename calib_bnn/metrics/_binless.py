"""Calibration errors that need no bins: smooth ECE, Kolmogorov-Smirnov and MMCE."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from calib_bnn._evaluation.curves import blur, cosine_spectrum
from calib_bnn._evaluation.predictions import Events, read_predictions
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import pool_ties
from calib_bnn._inputs.params import check_number, is_auto
from calib_bnn.metrics._multilabel import by_label


@by_label
def smooth_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    bandwidth: float | str = "auto",
    kind: str = "top_label",
    average: str | None = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """ECE with a reflected Gaussian kernel in place of bins (Błasiok and Nakkiran 2023).

    Parameters
    ----------
    y_true, y_proba, kind, average, labels, sample_weight
        As in :func:`expected_calibration_error`.
    bandwidth : float or "auto", default="auto"
        The kernel's standard deviation. "auto" finds the one that equals the resulting error.

    Examples
    --------
    >>> from calib_bnn.metrics import smooth_calibration_error
    >>> round(smooth_calibration_error([1, 1, 1, 0], [0.9, 0.9, 0.9, 0.9]), 3)
    0.15
    """
    problems = read_predictions(y_true, y_proba, labels, sample_weight).events(kind)
    return float(np.mean([_smooth_error(events, bandwidth) for events in problems]))


def _smooth_error(events: Events, bandwidth: float | str) -> float:
    forecasts, outcomes, weights, _ = events
    spectrum = cosine_spectrum(forecasts, (outcomes - forecasts) * weights / weights.sum())

    def error(width: float) -> float:
        heights = np.abs(blur(spectrum, width))
        return float((heights[1:] + heights[:-1]).mean() / 2)

    if is_auto(bandwidth):
        # The error falls as the kernel widens, and is at most 1, so they cross once.
        return error(brentq(lambda width: error(width) - width, 0.0, 2.0, xtol=1e-10))
    return error(check_number("bandwidth", bandwidth, strict=True))


@by_label
def ks_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    kind: str = "top_label",
    average: str | None = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The Kolmogorov-Smirnov error: the largest cumulative residual in order of probability.

    Tied probabilities enter together, so the order of the rows does not matter.

    The arguments are those of :func:`expected_calibration_error`.

    Examples
    --------
    >>> from calib_bnn.metrics import ks_calibration_error
    >>> round(ks_calibration_error([0, 1], [0.6, 0.9]), 3)
    0.3
    """
    problems = read_predictions(y_true, y_proba, labels, sample_weight).events(kind)
    return float(np.mean([np.abs(np.cumsum(_residuals(events)[1])).max() for events in problems]))


@by_label
def maximum_mean_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    bandwidth: float = 0.4,
    kind: str = "top_label",
    average: str | None = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The kernel calibration error MMCE (Kumar et al. 2018), exactly and in O(n log n).

    Parameters
    ----------
    y_true, y_proba, kind, average, labels, sample_weight
        As in :func:`expected_calibration_error`.
    bandwidth : float, default=0.4
        The scale of the kernel ``exp(-abs(c - c') / bandwidth)``.

    Examples
    --------
    >>> from calib_bnn.metrics import maximum_mean_calibration_error
    >>> round(maximum_mean_calibration_error([1, 1, 1, 0], [0.9, 0.9, 0.9, 0.9]), 3)
    0.15
    """
    bandwidth = check_number("bandwidth", bandwidth, strict=True)
    problems = read_predictions(y_true, y_proba, labels, sample_weight).events(kind)
    return float(np.mean([_kernel_norm(*_residuals(events), bandwidth) for events in problems]))


def _residuals(events: Events) -> tuple[Floats, Floats]:
    """The sorted distinct forecasts, and each one's share of the mean residual."""
    forecasts, masses, hits = pool_ties(events.forecasts, events.weights, events.outcomes)
    return forecasts, (hits - masses * forecasts) / masses.sum()


def _kernel_norm(positions: Floats, residuals: Floats, bandwidth: float) -> float:
    """The root of ``r @ K @ r`` for the Laplace kernel, as a sum of squares.

    With ``s_i = r_i + decay_i * s_(i-1)``, the form is ``sum(s_i**2 * (1 - decay_(i+1)**2))``.
    """
    steps = np.diff(positions) / bandwidth
    sums, decays = residuals.copy(), np.exp(-steps)
    reach = 1
    while reach < len(sums):  # Doubling the reach runs the recursion in log2(n) array steps.
        sums[reach:] += decays * sums[:-reach]
        decays = decays[reach:] * decays[:-reach]
        reach *= 2
    # A dot product would wake BLAS's threads, which can take longer than all the rest.
    return float(np.sqrt(np.sum(sums**2 * np.append(-np.expm1(-2 * steps), 1.0))))
