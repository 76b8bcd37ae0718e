"""A fitted BNN as JAX runs it: on which device, and which of its parts in float32."""

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._core.on_device import on_device
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn._records.record import holds, parts_of, transform
from calib_bnn.bnn._discriminant import Discriminant
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._prior import HiddenLayers
from calib_bnn.bnn._symmetric import Shortlist


def network_on_device(fitted: Map, device: str, n_classes: int) -> Map:
    """The map as it runs under a ``device`` parameter."""
    networks = {posterior.network for posterior in parts_of(fitted, NetworkPosterior)}
    widths = [block.shape[1] for one in networks for block in one.blocks() if block.name != "last"]
    # float32 could tie two classes whose order must be kept, or blur a plain network's raw logits.
    is_single = all(getattr(network, "class_widths", None) is not None for network in networks)
    # A symmetric network sorts each row, and on a CPU it is three times slower in JAX.
    jit_bulk = not holds(fitted, Shortlist)
    adapt = in_single if is_single else None
    return on_device(fitted, device, max([n_classes, *widths]), jit_bulk=jit_bulk, adapt=adapt)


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
