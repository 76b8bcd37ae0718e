"""A piecewise-linear basis along a model's confidence, from which the last layer can form steps."""

import numpy as np
from scipy.special import expit

from calib_bnn._core.curves import Lines, quantile_warp
from calib_bnn._core.maps import Map
from calib_bnn._inputs.arrays import Array, Floats, Namespace


class LinearBasis(Map, name="ramps", version=1):
    """From a vector of scores to functions that each rise by 1 over an equal share of the rows."""

    ranks: Lines
    starts: Floats

    def apply(self, xp: Namespace, scores: Array) -> Array:
        ranks = self.ranks.apply(xp, scores)[:, None]
        return xp.clip(ranks * self.starts.shape[0] - self.starts, 0.0, 1.0) - 0.5


def learn_basis(scores: Floats, log_odds: Floats, weights: Floats, count: int) -> LinearBasis:
    """Its knots stand closest where the outcome is least certain."""
    doubt = expit(-np.abs(log_odds, dtype=np.float64))
    ranks = quantile_warp(scores, weights * np.sqrt(doubt * (1 - doubt)), n_knots=count + 1)
    return LinearBasis(ranks, np.arange(float(count)))
