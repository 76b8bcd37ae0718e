"""Beyond the gaps that a fit has seen, its corrections stop growing."""

import math

import numpy as np

from calib_bnn._core.maps import Around, chain
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn.bnn._features import RowSummary


class WithinRange(Around, name="within_range", version=1):
    """Around a network, which sees no wider gap than its fit did. The base map takes the rest."""

    scale: float
    bias: Floats
    widest_gap: float
    mask_gap: float = math.inf  # beyond which the network knows an option for one not on offer

    def apply(self, xp: Namespace, logits: Array) -> Array:
        scaled = logits * self.scale + self.bias
        floor = xp.max(scaled, axis=1, keepdims=True) - self.widest_gap
        is_offered = logits > xp.max(logits, axis=1, keepdims=True) - self.mask_gap
        within = xp.where((scaled < floor) & is_offered, (floor - self.bias) / self.scale, logits)
        proba = self.inner.apply(xp, within)
        proba = proba * xp.astype(xp.exp(xp.minimum(scaled - floor, 0.0)), proba.dtype)
        return proba / xp.sum(proba, axis=-1, keepdims=True)


def fitted_range(summary: RowSummary, gaps: Floats) -> WithinRange:
    """``gaps`` are those of the fit, as ``summary`` has compressed them."""
    widest, bend = float(gaps.max()), summary.compress_above
    widest = min(widest, bend) + float(np.expm1(max(widest - bend, 0)))
    return WithinRange(chain(), summary.scale, summary.bias, widest)
