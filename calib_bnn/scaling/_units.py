"""Putting any model's logits in common units, so that one prior and one solver serve all."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._core.record import storable
from calib_bnn._core.temperature import MASK_GAP, fit_temperature, row_maxima
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Floats

# The best temperature of useless or reversed scores is infinite, which would erase them.
_LEAST_MARGIN = 0.3
# The floor lies well beyond the gaps that fit saw, and where a probability is lost in rounding.
_HEADROOM = 1.5
_LEAST_FLOOR_GAP = 36.0


@storable
class LogitUnits(NamedTuple):
    scale: float  # the inverse temperature
    floor_gap: float  # in the scores' own units
    mask_gap: float = np.inf  # beyond this lie masks, if fit saw none

    def floor(self, logits: Floats, axis: int) -> Floats:
        """Raise masks such as -1e9, which any weight on them would turn into nonsense."""
        return np.maximum(logits, logits.max(axis=axis, keepdims=True) - self.floor_gap)

    def unseen_masks(self, logits: Floats) -> NDArray[np.bool_]:
        """Where columns of logits hold a mask about which the fit has learned nothing."""
        return logits.max(axis=0) - logits > self.mask_gap


def learn_units(data: CalibrationSet) -> LogitUnits:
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
    return LogitUnits(float(scale), floor_gap, max(mask_gap, floor_gap))
