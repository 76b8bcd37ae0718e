"""The rows that the classification processes are fitted on, and the scale of their inputs."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._core.record import storable
from calib_bnn._core.reductions import one_vs_rest_log_odds
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.types import Floats
from calib_bnn.gp._inducing import QuantileWarp

# A masked class stays negligible, and within the precision of float32.
_WIDEST_GAP = 100.0


def merge_repeats(data: CalibrationSet) -> CalibrationSet:
    """Distinct float64 rows in a fixed order, so that weights and repeats give one fit."""
    rows, weights = data.distinct_rows()
    return CalibrationSet(data.logits[rows].astype(np.float64), data.labels[rows], weights)


@storable
class ScoreScale(NamedTuple):
    """The input of a process: a class's log-odds at the best temperature, warped onto [0, 1]."""

    inverse_temperature: float
    warp: QuantileWarp

    @classmethod
    def fit(cls, data: CalibrationSet) -> Self:
        """Spread out the values that decide the loss: those of each label and of its best rival.

        Half of the scale goes to the rows in equal parts, and half in proportion to their errors,
        which an accurate model would otherwise crowd into a corner.
        """
        inverse_temperature = float(fit_temperature(data).inverse_temperature)
        log_odds = one_vs_rest_log_odds(data.logits * inverse_temperature)
        at_label = np.arange(len(log_odds)), data.labels
        own = log_odds[at_label]
        log_odds[at_label] = -np.inf
        errors = data.weights * expit(-own)
        weights = data.weights / data.total_weight + errors / (errors.sum() + 1)
        deciding = np.concatenate([own, log_odds.max(axis=1)])
        return cls(inverse_temperature, QuantileWarp.fit(deciding, np.tile(weights, 2)))

    def positions(self, logits: Floats) -> Floats:
        return self.warp(one_vs_rest_log_odds(logits * self.inverse_temperature))

    def scaled_gaps(self, logits: Floats) -> Floats:
        """The logits of temperature scaling, with 0 for the top class."""
        gaps = (logits - logits.max(axis=1, keepdims=True)) * self.inverse_temperature
        return np.maximum(gaps, -_WIDEST_GAP)
