"""A fitted BNN as JAX runs it: on which device, and which of its parts in float32."""

from typing import NamedTuple

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._core.on_device import on_device
from calib_bnn._core.serving import remembered
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn._records.record import holds, parts_of, transform
from calib_bnn.bnn._discriminant import Discriminant
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._prior import HiddenLayers
from calib_bnn.bnn._symmetric import Shortlist


class Build(NamedTuple):
    """What a fitted map's networks are like."""

    has_networks: bool
    keeps_order: bool  # whether none of them can reorder the classes
    width: int
    has_short_lists: bool
    suits_single: bool

    def on_device(self, current: Map, device: str, n_classes: int) -> Map:
        """``current`` is that map with its last steps. This is how it runs under ``device``."""
        # A symmetric network sorts each row, and on a CPU it is three times slower in JAX.
        jit_bulk, adapt = not self.has_short_lists, in_single if self.suits_single else None
        return on_device(
            current, device, max(n_classes, self.width), jit_bulk=jit_bulk, adapt=adapt
        )


def build_of(fitted: Map) -> Build:
    """It is remembered, since looking through the map takes as long as predicting a row."""

    def look() -> Build:
        networks = {posterior.network for posterior in parts_of(fitted, NetworkPosterior)}
        blocks = (block for one in networks for block in one.blocks() if block.name != "last")
        return Build(
            has_networks=bool(networks),
            keeps_order=all(getattr(one, "class_widths", ()) is None for one in networks),
            width=max((block.shape[1] for block in blocks), default=0),
            has_short_lists=holds(fitted, Shortlist),
            # float32 could tie two classes whose order must be kept, or blur raw logits.
            suits_single=all(getattr(one, "class_widths", None) is not None for one in networks),
        )

    return remembered(fitted, (), look, use="build")


def in_single(fitted: Map) -> Map:
    """With the products in float32. Gaps and ranks, where rounding would show, stay as they are."""
    fitted = transform(fitted, NetworkPosterior, lambda each: each.replace(dtype="float32"))
    return transform(fitted, Discriminant | HiddenLayers, _Single.of)


class _Single(Map):
    inner: Map

    @classmethod
    def of(cls, inner: Map) -> Map:
        return cls(transform(inner, np.ndarray, np.float32))

    def apply(self, xp: Namespace, x: Array) -> Array:
        return self.inner.apply(xp, xp.astype(x, xp.float32))
