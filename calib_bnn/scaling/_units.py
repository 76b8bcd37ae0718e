"""Putting any model's logits in common units, so that one prior and one solver serve all."""

from typing import NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._core.temperature import MASK_GAP, fit_temperature, row_maxima
from calib_bnn._inputs.arrays import Array, Namespace, row_blocks

# The best temperature of useless or reversed scores is infinite, which would erase them.
_LEAST_MARGIN = 0.3
# The floor lies well beyond the gaps that fit saw, and where a probability is lost in rounding.
_HEADROOM = 1.5
_LEAST_FLOOR_GAP = 36.0


class Floor(Map, name="floor", version=1):
    """Raise masks such as -1e9, which any weight on them would turn into nonsense."""

    gap: float

    def apply(self, xp: Namespace, logits: Array) -> Array:
        return xp.maximum(logits, xp.max(logits, axis=1, keepdims=True) - self.gap)


class Units(NamedTuple):
    scale: float  # the inverse temperature
    floor: Floor  # in the scores' own units
    mask_gap: float  # beyond this lie masks; infinite if fit saw some


def learn_units(data: CalibrationSet) -> Units:
    best = fit_temperature(data)
    scale = best.inverse_temperature
    if best.typical_margin:
        scale = max(scale, _LEAST_MARGIN / best.typical_margin)
    widest, mask_gap = 0.0, MASK_GAP / float(scale)
    for rows in row_blocks(*data.logits.shape):
        logits = data.logits[rows]
        gaps = row_maxima(logits)[:, None] - logits
        if gaps.max() * scale > MASK_GAP:
            gaps[gaps * scale > MASK_GAP] = 0
            mask_gap = np.inf
        widest = max(widest, float(gaps.max()))
    floor_gap = max(_HEADROOM * widest, _LEAST_FLOOR_GAP / float(scale))
    return Units(float(scale), Floor(floor_gap), max(mask_gap, floor_gap))
