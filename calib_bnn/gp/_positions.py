"""The rows that the classification processes are fitted on, and the scale of their inputs."""

from typing import Self

import numpy as np
from scipy.special import expit

from calib_bnn._core.curves import Lines
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import EventLogOdds
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn.gp._kernel import quantile_warp

# The draws that a prediction averages.
PREDICTION_DRAWS = 32


def merge_repeats(data: CalibrationSet) -> CalibrationSet:
    """Distinct float64 rows in a fixed order, so that weights and repeats give one fit."""
    rows, weights = data.distinct_rows()
    return CalibrationSet(data.logits[rows].astype(np.float64), data.labels[rows], weights)


class Positions(Map, name="positions", version=1):
    """The input of a process: a class's log-odds at the best temperature, warped onto [0, 1]."""

    log_odds: EventLogOdds
    warp: Lines

    @classmethod
    def fit(cls, data: CalibrationSet) -> Self:
        """Spread out the values that decide the loss: those of each label and of its best rival.

        Half of the scale goes to the rows in equal parts, and half in proportion to their errors,
        which an accurate model would otherwise crowd into a corner.
        """
        at_best = EventLogOdds("ovr", fit_temperature(data).inverse_temperature)
        log_odds = at_best.apply(np, data.logits)
        at_label = np.arange(len(log_odds)), data.labels
        own = log_odds[at_label]
        log_odds[at_label] = -np.inf
        errors = data.weights * expit(-own)
        weights = data.weights / data.total_weight + errors / (errors.sum() + 1)
        deciding = np.concatenate([own, log_odds.max(axis=1)])
        return cls(at_best, quantile_warp(deciding, np.tile(weights, 2)))

    def apply(self, xp: Namespace, logits: Array) -> Array:
        log_odds = xp.reshape(self.log_odds.apply(xp, logits), (-1,))
        return xp.reshape(self.warp.apply(xp, log_odds), (-1, logits.shape[1]))
