"""A row's level: its mean logit, which neither its gaps nor a softmax show."""

import math

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks
from calib_bnn.bnn._features import RowSummary


class WithLevel(Map, name="with_level", version=1):
    """The columns of ``features``, and then the level after the base map."""

    features: Map
    scale: float
    bias: Floats
    lowest: float
    highest: float
    centre: float
    spread: float

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.features.apply(xp, logits)
        return xp.concat([table, self.level(xp, logits, table)], axis=1)

    def level(self, xp: Namespace, logits: Array, table: Array) -> Array:
        # The table's gaps are compressed, so one hopeless class cannot drag the level down.
        top = xp.max(logits * self.scale + self.bias, axis=1, keepdims=True)
        level = top - xp.mean(table[:, : self.bias.shape[0]], axis=1, keepdims=True)
        return (xp.clip(level, self.lowest, self.highest) - self.centre) / self.spread


def add_level(
    data: CalibrationSet, summary: RowSummary, features: Map, table: Floats
) -> tuple[Map, Floats]:
    """``table`` holds the ``features`` of the rows. Returns both with the further column."""
    raw = WithLevel(features, summary.scale, summary.bias, -math.inf, math.inf, 0.0, 1.0)
    blocks = row_blocks(*data.logits.shape)
    levels = np.vstack([raw.level(np, data.logits[at].astype(float), table[at]) for at in blocks])
    centre = np.average(levels[:, 0], weights=data.weights)
    # The 1 keeps a level that hardly varies from being blown up.
    spread = np.sqrt(1 + np.average((levels[:, 0] - centre) ** 2, weights=data.weights))
    found = raw.replace(lowest=levels.min(), highest=levels.max(), centre=centre, spread=spread)
    return found, np.hstack([table, (levels - centre) / spread], dtype=np.float32)
