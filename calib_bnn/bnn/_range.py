"""Beyond the gaps that a fit has seen, its corrections stop growing."""

import math

import numpy as np

from calib_bnn._core.maps import Around, chain
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn.bnn._features import RowSummary
from calib_bnn.bnn._symmetric import is_offered


class WithinRange(Around, name="within_range", version=1):
    """Around a network, which sees no wider gap than its fit did. The base map takes the rest."""

    scale: float
    bias: Floats
    widest_gap: float
    fade_gap: float  # beyond which a class's probability falls as under the base map
    mask_gap: float = math.inf  # beyond which an option is not on offer, and is left as it is

    def apply(self, xp: Namespace, logits: Array) -> Array:
        scaled = logits * self.scale + self.bias
        top = xp.max(scaled, axis=1, keepdims=True)
        floor = top - self.widest_gap
        is_beyond = (scaled < floor) & is_offered(xp, logits, self.mask_gap)
        proba = self.inner.apply(xp, xp.where(is_beyond, (floor - self.bias) / self.scale, logits))
        fading = xp.exp(xp.minimum(scaled - top + self.fade_gap, 0.0))
        proba = proba * xp.astype(fading, proba.dtype)
        return proba / xp.sum(proba, axis=-1, keepdims=True)


def fitted_range(summary: RowSummary, gaps: Floats, labels: Ints) -> WithinRange:
    """``gaps`` are those of the fit, as ``summary`` has compressed them."""
    widest, of_labels = gaps.max(), gaps[np.arange(len(labels)), labels].max()
    # Only a label shows that a class so far behind can win. A stray logit or a mask does not.
    fade = min(widest, max(summary.compress_above, of_labels))
    widest_gap, fade_gap = (summary.uncompressed(float(gap)) for gap in (widest, fade))
    return WithinRange(chain(), summary.scale, summary.bias, widest_gap, fade_gap)
