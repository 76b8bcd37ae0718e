"""A base distribution under beta calibration maps that differ by row, averaged over draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp, ndtr

from calib_bnn._inputs.arrays import Array, Floats, row_blocks
from calib_bnn._processes.kernel import InducingPoints
from calib_bnn.regression._empirical import PiecewiseShape, logistic_logpdf, moments_of

N_FUNCTIONS = 3  # ln a, ln b and c
_MAX_STEPS = 100
_TOLERANCE = 1e-10
# Moments come from the quantiles at these normal scores, by the trapezoid rule. Saved
# calibrators depend on them, so a finer rule needs a new version of the record.
_NORMAL_SCORES = np.linspace(-5.0, 5.0, 41)


def features(inducing: InducingPoints, positions: Array, xp: Any = np) -> Array:
    """Of shape (n, m + 1): the RBF kernels, then a constant."""
    return xp.concatenate([inducing.kernel(positions, xp), xp.ones_like(positions[:, :1])], axis=1)


def latent_values(
    inducing: InducingPoints, coefficients: Array, positions: Array, xp: Any = np
) -> Array:
    """``ln a``, ``ln b`` and ``c``, of shape (3, n), or (3, draws, n) for rows of coefficients."""
    by_function = xp.stack(xp.split(coefficients, N_FUNCTIONS, axis=-1))
    return by_function @ features(inducing, positions, xp).T


class BetaMaps:
    """Maps of the log-odds of a CDF value F to ``a ln F - b ln(1 - F) + c``.

    ``latent`` holds ``ln a``, ``ln b`` and ``c``, each of shape (draws, n). Arguments are (..., n).
    """

    def __init__(self, latent: Floats) -> None:
        self.a, self.b, self.c = np.exp(latent[0]), np.exp(latent[1]), latent[2]

    def apply(self, log_odds: Floats) -> tuple[Floats, Floats]:
        """The new log-odds and their slope, of shape (..., draws, n)."""
        old = log_odds[..., None, :]
        new = self.a * log_expit(old) - self.b * log_expit(-old) + self.c
        return new, self.a * expit(-old) + self.b * expit(old)

    def mean_log_odds(self, log_odds: Floats) -> Floats:
        """The log-odds of the mean of the new CDF values."""
        return _mix(self.apply(log_odds)[0], 0.0)

    def logpdf(self, log_odds: Floats) -> Floats:
        """The log density of the old log-odds under the mean map."""
        return logsumexp(_logpdf(*self.apply(log_odds)), axis=-2) - np.log(len(self.a))

    def left_out_log_odds(self, log_odds: Floats) -> Floats:
        """The mean map as it would be had the fit not seen this row, by importance sampling."""
        new, slope = self.apply(log_odds)
        return _mix(new, -_logpdf(new, slope))

    def invert(self, goal: Floats) -> Floats:
        """The inverse of :meth:`mean_log_odds`, by Newton steps kept inside a bracket."""
        is_finite = np.isfinite(goal)
        target = np.where(is_finite, goal, 0.0)
        # Each map is within |a - b| ln 2 of two straight lines, which bounds its inverse.
        margin = (np.abs(self.c) + np.abs(self.a - self.b)).max(axis=0) + 1
        high = (np.abs(target) + margin) / np.minimum(self.a, self.b).min(axis=0)
        low = -high
        centred = target - self.c.mean(axis=0)
        point = centred / np.where(centred < 0, self.a.mean(axis=0), self.b.mean(axis=0))
        for _ in range(_MAX_STEPS):
            new, slope = self.apply(point)
            below, above = expit(new), expit(-new)
            mass_below, mass_above = below.sum(axis=-2), above.sum(axis=-2)
            # Far from the answer a mass underflows; the step is then NaN, and bisection takes over.
            with np.errstate(all="ignore"):
                excess = np.log(mass_below) - np.log(mass_above) - target
                density = (below * above * slope).sum(axis=-2)
                proposal = point - excess / (density / mass_below + density / mass_above)
            low, high = np.where(excess < 0, point, low), np.where(excess < 0, high, point)
            is_close = np.abs(proposal - point) <= _TOLERANCE * (1 + np.abs(point))
            is_inside = (low < proposal) & (proposal < high)
            point = np.where(is_inside | is_close, proposal, (low + high) / 2)
            if is_close.all():
                break
        return np.where(is_finite, point, goal)


def _logpdf(new: Floats, slope: Floats) -> Floats:
    return logistic_logpdf(new) + np.log(slope)


def _mix(new: Floats, log_weights: Floats | float) -> Floats:
    below, above = (logsumexp(log_expit(side) + log_weights, axis=-2) for side in (new, -new))
    return below - above


class RowMaps(NamedTuple):
    """The beta maps of the rows at ``positions``, under each row of coefficients in ``draws``."""

    inducing: InducingPoints
    draws: Floats
    positions: Floats

    def evaluate(self, method: Callable[[BetaMaps, Floats], Floats], values: Floats) -> Floats:
        """Call a method of the maps a block of rows at a time."""
        n_rows = len(self.positions)
        shape = np.broadcast_shapes(np.shape(values), (n_rows,))
        table = np.broadcast_to(values, shape).reshape(-1, n_rows)
        results = np.empty(table.shape)
        for rows in row_blocks(n_rows, len(table) * len(self.draws)):
            latent = latent_values(self.inducing, self.draws, self.positions[rows])
            results[:, rows] = method(BetaMaps(latent), table[:, rows])
        return results.reshape(shape)


class BetaShape:
    """A base CDF, passed through each row's mean beta map and then a quantile map for all."""

    def __init__(self, base: PiecewiseShape, maps: RowMaps, finish: PiecewiseShape) -> None:
        self._base = base
        self._maps = maps
        self._finish = finish

    def cdf(self, residuals: Floats) -> Floats:
        log_odds = self._base.log_odds(residuals)[0]
        return self._finish.cdf(self._maps.evaluate(BetaMaps.mean_log_odds, log_odds))

    def logpdf(self, residuals: Floats) -> Floats:
        is_finite = np.isfinite(residuals)
        log_odds, log_slope = self._base.log_odds(np.where(is_finite, residuals, 0.0))
        mapped = self._maps.evaluate(BetaMaps.mean_log_odds, log_odds)
        log_slope = log_slope + self._maps.evaluate(BetaMaps.logpdf, log_odds)
        log_slope -= logistic_logpdf(mapped)
        return np.where(is_finite, self._finish.logpdf(mapped) + log_slope, -np.inf)

    def ppf(self, levels: Floats) -> Floats:
        mapped = self._finish.ppf(levels)
        return self._base.from_log_odds(self._maps.evaluate(BetaMaps.invert, mapped))

    def moments(self) -> tuple[Floats, Floats]:
        return self._moments

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        quantiles = self.ppf(ndtr(_NORMAL_SCORES)[:, None])
        return moments_of(quantiles, np.exp(-(_NORMAL_SCORES**2) / 2))
