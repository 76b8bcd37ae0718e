"""Piecewise-linear bases with knots at quantiles, from which the last layer forms a free curve."""

import numpy as np
from scipy.special import expit

from calib_bnn._core import CalibrationSet
from calib_bnn._core.curves import Lines, quantile_warp
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import EventLogOdds
from calib_bnn._inputs.arrays import Array, Floats, Namespace

_SAMPLED_SCORES = 1 << 18  # plenty for a few quantiles
_ONE_VS_REST = EventLogOdds("ovr", 1.0)


class LinearBasis(Map, name="ramps", version=1):
    """From a vector of scores to functions that each rise by 1 over an equal share of the rows."""

    ranks: Lines  # from a score to its quantile, between 0 and 1
    starts: Floats  # 0, 1, 2, ...: one for each function

    def apply(self, xp: Namespace, scores: Array) -> Array:
        ranks = self.ranks.apply(xp, scores)[:, None]
        return xp.clip(ranks * self.starts.shape[0] - self.starts, 0.0, 1.0) - 0.5


class ClassRanks(Map, name="class_ranks", version=1):
    """From logits to the rank of each class's log-odds, among those of all classes in the fit."""

    ranks: Lines
    log_odds: Map = _ONE_VS_REST

    def apply(self, xp: Namespace, logits: Array) -> Array:
        ranks = self.ranks.apply(xp, xp.reshape(self.log_odds.apply(xp, logits), (-1,)))
        return xp.reshape(ranks, (-1, logits.shape[1]))


def learn_basis(scores: Floats, log_odds: Floats, weights: Floats, count: int) -> LinearBasis:
    """A row counts by its outcome's deviation, so the knots crowd where that is least certain."""
    lesser = expit(-np.abs(log_odds, dtype=np.float64))
    ranks = quantile_warp(scores, weights * np.sqrt(lesser * (1 - lesser)), n_knots=count + 1)
    return LinearBasis(ranks, np.arange(float(count)))


def learn_class_ranks(data: CalibrationSet, gaps: Floats, count: int) -> ClassRanks:
    """It ranks the scores as they were given, since a classifier's own jumps lie along those."""
    rows = data.sample_rows(1 + _SAMPLED_SCORES // data.n_classes)
    given, after_base_map = (
        _ONE_VS_REST.apply(np, logits.astype(np.float64)).ravel()
        for logits in (data.logits[rows], -gaps[rows])
    )
    weights = np.repeat(data.weights[rows], data.n_classes)
    return ClassRanks(learn_basis(given, after_base_map, weights, count).ranks)
