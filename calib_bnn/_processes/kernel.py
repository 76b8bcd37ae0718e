"""Gaussian processes as linear models: inputs put on the unit scale, and inducing points there."""

from typing import Any, Self

import numpy as np
from scipy.special import expit

from calib_bnn._core import CalibrationSet, Record
from calib_bnn._core.curves import Lines, quantile_warp
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import EventLogOdds
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn._inputs.memory import check_memory
from calib_bnn._inputs.params import check_count

# The draws that a prediction averages.
PREDICTION_DRAWS = 32
# Bounds the whitening matrix, whose products cancel in float32 during training.
_JITTER = 1e-5
# Length scales to try. The longest is nearly a straight line over the unit interval.
LENGTH_SCALES = (0.08, 0.16, 0.32, 0.8)


def check_inducing(n_inducing: Any, n_processes: int = 1) -> int:
    count = check_count("n_inducing", n_inducing, minimum=2)
    check_memory(
        f"{n_processes:,} Gaussian process{'es' * (n_processes > 1)} of {count:,} inducing points",
        64.0 * n_processes * count**2,
        "Lower n_inducing, or use TemperatureScaling.",
    )
    return count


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


class InducingPoints(Record, name="inducing_points", version=1):
    """A function is a weighted sum of RBF kernels at these points."""

    points: Floats  # (m, inputs)
    length_scales: Floats  # (inputs,)

    @classmethod
    def on_grid(cls, n_points: int, length_scale: float) -> Self:
        return cls(np.linspace(0.0, 1.0, n_points)[:, None], np.array([length_scale]))

    @classmethod
    def among(cls, positions: Floats, n_points: int, length_scales: Floats) -> Self:
        """Cover the rows greedily: each point is the row furthest from those before it."""
        scaled = positions / length_scales
        distances = np.full(len(scaled), np.inf)
        chosen = [int(scaled.sum(axis=1).argmin())]
        while len(chosen) < n_points:
            distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(axis=1))
            chosen.append(int(distances.argmax()))
        return cls(positions[chosen], length_scales)

    def kernel(self, positions: Array, xp: Any = np) -> Array:
        """From positions of shape (..., inputs) to features of shape (..., m)."""
        steps = [
            (positions[..., axis, None] - self.points[:, axis]) / self.length_scales[axis]
            for axis in range(self.points.shape[1])
        ]
        return xp.exp(-0.5 * sum(step * step for step in steps))

    def whitening(self) -> Floats:
        """Turns standard normal weights into the kernel weights of a draw from the unit prior."""
        variances, axes = np.linalg.eigh(self.kernel(self.points))
        return (axes / np.sqrt(variances + _JITTER)) @ axes.T
