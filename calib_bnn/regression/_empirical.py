"""The empirical distribution of residuals, made continuous and given tails."""

from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, log_expit, logit

from calib_bnn._core import Record
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import pool_ties
from calib_bnn.regression._moments import inlier_range

_LOG_ODDS_GRID = np.linspace(-40.0, 40.0, 8001)
_SMOOTHING_GRID = np.linspace(-6.0, 6.0, 121)


def count_bins(total_weight: float) -> int:
    """The cube root balances the bias of a piecewise density against its noise."""
    return max(2, round(1.5 * total_weight ** (1 / 3)))


def logistic_logpdf(log_odds: Floats) -> Floats:
    return log_expit(log_odds) + log_expit(-log_odds)


class PiecewiseShape(Record, name="piecewise_shape", version=1):
    """The log-odds of the CDF are piecewise linear, so the tails fall exponentially."""

    knots: Floats  # rising residuals
    knot_log_odds: Floats
    slopes: Floats  # of the lower tail, of each bin, and of the upper tail

    @classmethod
    def fit(cls, residuals: Floats, weights: Floats, n_bins: int) -> Self:
        # A tail takes the mean of its rows, which one outlier would carry off.
        values, masses = pool_ties(residuals.clip(*inlier_range(residuals, weights)), weights)
        # The i-th of n rows has on average i / (n + 1) of all future rows below it.
        ranks = (np.cumsum(masses) - masses / 2 + 0.5) / (masses.sum() + 1)
        # Bins shrink towards the tails, where intervals end and the density changes fastest.
        levels = np.sin(np.pi / 2 * np.arange(1, n_bins) / n_bins) ** 2
        levels = levels.clip(ranks[0], ranks[-1])
        knots, first = np.unique(np.interp(levels, ranks, values), return_index=True)
        log_odds = logit(levels[first])

        centre = float(np.average(values, weights=masses))
        spread = float(np.average(np.abs(values - centre), weights=masses))
        spread = spread if len(values) > 1 else abs(centre) or 1.0
        lower = _tail_slope(knots[0] - values, masses, log_odds[0], spread)
        upper = _tail_slope(values - knots[-1], masses, -log_odds[-1], spread)
        return cls(knots, log_odds, np.hstack([lower, np.diff(log_odds) / np.diff(knots), upper]))

    def shape(self, means: Floats, deviations: Floats) -> Self:
        return self

    def smoothed(self, width: float) -> "PiecewiseShape":
        """With the log slope blurred over ``width`` in log-odds, which evens out the density."""
        edges = _SMOOTHING_GRID
        step = edges[1] - edges[0]
        log_slopes = np.log(self.slopes[np.searchsorted(self.knot_log_odds, edges[1:] - step / 2)])
        slopes = np.exp(gaussian_filter1d(log_slopes, width / step, mode="nearest"))
        knots = np.append(0.0, np.cumsum(step / slopes))
        knots += self.ppf(np.array(0.5)) - np.interp(0.0, edges, knots)
        return PiecewiseShape(knots, edges.copy(), np.pad(slopes, 1, mode="edge"))

    def log_odds(self, residuals: Floats) -> tuple[Floats, Floats]:
        """The log-odds of the CDF, and the log of their slope."""
        piece = np.searchsorted(self.knots, residuals)
        start, slope = np.maximum(piece - 1, 0), self.slopes[piece]
        return self.knot_log_odds[start] + slope * (residuals - self.knots[start]), np.log(slope)

    def from_log_odds(self, log_odds: Floats) -> Floats:
        piece = np.searchsorted(self.knot_log_odds, log_odds)
        start = np.maximum(piece - 1, 0)
        return self.knots[start] + (log_odds - self.knot_log_odds[start]) / self.slopes[piece]

    def cdf(self, residuals: Floats) -> Floats:
        return expit(self.log_odds(residuals)[0])

    def logpdf(self, residuals: Floats) -> Floats:
        log_odds, log_slope = self.log_odds(residuals)
        return logistic_logpdf(log_odds) + log_slope

    def ppf(self, levels: Floats) -> Floats:
        return self.from_log_odds(logit(levels))

    def moments(self) -> tuple[Floats, Floats]:
        masses = np.exp(logistic_logpdf(_LOG_ODDS_GRID))
        return moments_of(self.from_log_odds(_LOG_ODDS_GRID), masses)


def moments_of(values: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The mean and deviation along the first axis."""
    mean = np.average(values, axis=0, weights=masses)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=masses))


def _tail_slope(excess: Floats, masses: Floats, log_odds: float, spread: float) -> float:
    """The slope at which a tail of these log-odds has the mean excess of the rows in it.

    One more row at the typical spread keeps a tail of few rows from being too short.
    """
    beyond = excess > 0
    mean_excess = (masses[beyond] @ excess[beyond] + spread) / (masses[beyond].sum() + 1)
    return float(np.logaddexp(0, log_odds) / expit(log_odds) / mean_excess)
