"""How good predictive distributions are."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import roots_legendre

from calib_bnn._inputs.arrays import Floats, first_row
from calib_bnn._inputs.weights import read_weights
from calib_bnn.regression._base import interval_levels
from calib_bnn.regression._distribution import PredictiveDistribution, ScaledNormal
from calib_bnn.regression._moments import read_levels, read_moments, read_targets

DEFAULT_LEVELS = np.arange(1, 20) / 20
_CRPS_NODES = 24
_EPSILON = 1e-15


class Forecasts(NamedTuple):
    """Checked targets, their predicted distributions, and weights."""

    targets: Floats
    distribution: Any
    ranks: Floats  # each target's CDF value
    weights: Floats

    def average(self, values: Floats) -> float:
        kept = self.weights > 0
        return float(np.average(values[kept], weights=self.weights[kept]))

    def share_below(self, levels: Floats) -> Floats:
        """The share of the targets that are at or below their quantile of each level."""
        return np.array([self.average(self.ranks <= level) for level in levels])

    def share_inside(self, level: float) -> float:
        lower, upper = interval_levels(level)
        return self.average((lower <= self.ranks) & (self.ranks <= upper))


def read_forecasts(y_true: ArrayLike, y_pred: Any, sample_weight: ArrayLike | None) -> Forecasts:
    if not hasattr(y_pred, "cdf"):
        y_pred = PredictiveDistribution(*read_moments(y_pred, "y_pred"), ScaledNormal())
    # A distribution with scalar parameters stands for every row.
    shape = np.shape(y_pred.cdf(0.0))
    if len(shape) > 1:
        raise ValueError(f"y_pred has parameters of shape {shape}; pass one for each row.")
    targets = read_targets(y_true, shape[0] if shape else None, "y_true")
    ranks = y_pred.cdf(targets)
    if (bad := np.isnan(ranks)).any():
        raise ValueError(
            f"y_pred has no distribution in row {first_row(bad)}. Its deviation there may be "
            "zero, negative or NaN; it must be positive."
        )
    return Forecasts(targets, y_pred, ranks, read_weights(sample_weight, len(targets)))


def quantile_calibration_error(
    y_true: ArrayLike,
    y_pred: Any,
    *,
    quantiles: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean gap between a quantile's level and the share of the targets at or below it.

    A forecast that ignores the features can score 0, so read it beside :func:`crps`.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        The targets.
    y_pred : distribution, or array-like of shape (n, 2)
        The result of ``predict_distribution``, a frozen continuous ``scipy.stats`` distribution,
        or the mean and standard deviation of a normal distribution for each row.
    quantiles : array-like, optional
        The levels; 0.05, 0.10, ..., 0.95 by default.
    sample_weight : array-like of shape (n,), optional

    Examples
    --------
    >>> from calib_bnn.regression import quantile_calibration_error
    >>> quantile_calibration_error([-1, 1, 2, 3], [[0, 1]] * 4, quantiles=[0.5])
    0.25
    """
    levels = DEFAULT_LEVELS if quantiles is None else read_levels(quantiles)
    observed = read_forecasts(y_true, y_pred, sample_weight).share_below(levels)
    return float(np.abs(observed - levels).mean())


def interval_coverage(
    y_true: ArrayLike, y_pred: Any, *, level: float = 0.9, sample_weight: ArrayLike | None = None
) -> float:
    """The share of the targets inside their central interval. It should be near ``level``.

    The other arguments are those of :func:`quantile_calibration_error`.

    Examples
    --------
    >>> from calib_bnn.regression import interval_coverage
    >>> interval_coverage([-1, 0, 1, 2], [[0, 1]] * 4, level=0.9)
    0.75
    """
    return read_forecasts(y_true, y_pred, sample_weight).share_inside(level)


def pinball_loss(
    y_true: ArrayLike,
    y_pred: Any,
    *,
    quantiles: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The pinball loss of the predicted quantiles, averaged over rows and levels.

    The arguments are those of :func:`quantile_calibration_error`.

    Examples
    --------
    >>> from calib_bnn.regression import pinball_loss
    >>> pinball_loss([3], [[0, 1]], quantiles=[0.5])
    1.5
    """
    levels = DEFAULT_LEVELS if quantiles is None else read_levels(quantiles)
    forecasts = read_forecasts(y_true, y_pred, sample_weight)
    return float(np.mean([forecasts.average(_pinball(forecasts, level)) for level in levels]))


def crps(y_true: ArrayLike, y_pred: Any, *, sample_weight: ArrayLike | None = None) -> float:
    """The mean continuous ranked probability score, in the units of the target. Lower is better.

    It is twice the pinball loss integrated over all levels, here by Gaussian quadrature. The
    arguments are those of :func:`quantile_calibration_error`.

    Examples
    --------
    >>> from calib_bnn.regression import crps
    >>> round(crps([0], [[0, 1]]), 4)
    0.2337
    """
    forecasts = read_forecasts(y_true, y_pred, sample_weight)
    nodes, masses = roots_legendre(_CRPS_NODES)
    # This change of variable crowds the nodes at the ends, where quantiles grow without bound.
    shares, masses = (1 + np.sin(np.pi / 2 * nodes)) / 2, masses * np.cos(np.pi / 2 * nodes)
    scores = np.zeros(len(forecasts.targets))
    # The loss has a kink at the target's own level, so each side gets its own rule.
    for start, width in ((0.0, forecasts.ranks), (forecasts.ranks, 1 - forecasts.ranks)):
        for share, mass in zip(shares, masses / masses.sum(), strict=True):
            levels = np.clip(start + share * width, _EPSILON, 1 - _EPSILON)
            scores += 2 * mass * width * _pinball(forecasts, levels)
    return forecasts.average(scores)


def log_loss(y_true: ArrayLike, y_pred: Any, *, sample_weight: ArrayLike | None = None) -> float:
    """Minus the mean log density of the targets. Lower is better, and it can be negative.

    The arguments are those of :func:`quantile_calibration_error`.

    Examples
    --------
    >>> from calib_bnn.regression import log_loss
    >>> round(log_loss([0], [[0, 1]]), 4)
    0.9189
    """
    forecasts = read_forecasts(y_true, y_pred, sample_weight)
    return -forecasts.average(forecasts.distribution.logpdf(forecasts.targets))


def _pinball(forecasts: Forecasts, levels: Floats) -> Floats:
    errors = forecasts.targets - forecasts.distribution.ppf(levels)
    return errors * (levels - (errors < 0))
