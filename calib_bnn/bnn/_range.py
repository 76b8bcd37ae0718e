"""Beyond the gaps that a fit has seen, its corrections stop growing."""

import math

import numpy as np

from calib_bnn._core.maps import Around, chain
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn.bnn._features import RowSummary


class WithinRange(Around, name="within_range", version=1):
    """Around a network, which sees no wider gap than its fit did. The base map takes the rest."""

    scale: float
    bias: Floats
    widest_gap: float
    fade_gap: float  # beyond which a class's probability falls as under the base map
    mask_gap: float = math.inf  # beyond which the network knows an option for one not on offer

    def apply(self, xp: Namespace, logits: Array) -> Array:
        scaled = logits * self.scale + self.bias
        top = xp.max(scaled, axis=1, keepdims=True)
        floor = top - self.widest_gap
        is_offered = logits > xp.max(logits, axis=1, keepdims=True) - self.mask_gap
        within = xp.where((scaled < floor) & is_offered, (floor - self.bias) / self.scale, logits)
        proba = self.inner.apply(xp, within)
        proba = proba * xp.astype(
            xp.exp(xp.minimum(scaled - top + self.fade_gap, 0.0)), proba.dtype
        )
        return proba / xp.sum(proba, axis=-1, keepdims=True)


def fitted_range(summary: RowSummary, gaps: Floats, labels: Ints) -> WithinRange:
    """``gaps`` are those of the fit, as ``summary`` has compressed them."""
    bend, widest = summary.compress_above, gaps.max()
    # Only a label shows that a class so far behind can win. A stray logit or a mask does not.
    fade = min(widest, max(bend, gaps[np.arange(len(labels)), labels].max()))
    plain = (float(min(gap, bend) + np.expm1(max(float(gap) - bend, 0))) for gap in (widest, fade))
    return WithinRange(chain(), summary.scale, summary.bias, next(plain), next(plain))
