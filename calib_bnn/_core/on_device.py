"""A fitted map as it runs under a ``device`` parameter."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from calib_bnn._core.maps import Around, Deferred, Map, MeanOfDraws
from calib_bnn._core.numerics import in_row_blocks
from calib_bnn._devices.finding import check_device, find_devices, has_float64, is_accelerator
from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Array, Floats, Namespace
from calib_bnn._records.record import transform

# For fewer scores, NumPy is done long before JAX has compiled.
BULK_SCORES = 1 << 15
# The most activations that a block of rows should hold, and the blocks in one call.
_DEVICE_ELEMENTS, _DEVICE_BLOCKS = 1 << 24, 32
# On a CPU a block stays in the cache. At a power of two its columns would evict each other.
_CPU_ELEMENTS, _CPU_ROWS = 1 << 22, 240


def on_device(
    fitted: Map,
    device: str,
    width: int,
    *,
    jit_bulk: bool = False,
    adapt: Callable[[Map], Map] | None = None,
) -> Map:
    """A map as it runs under a ``device`` parameter. JAX gets the map that ``adapt`` makes of it.

    With ``jit_bulk``, ``"auto"`` gives large batches to JAX even without an accelerator.
    """
    if not (devices := tuple(_predicting_devices(device))):
        return JittedInBulk(fitted, width, adapt) if jit_bulk and device == "auto" else fitted
    return OnDevice(fitted, devices, width, adapt).as_far_as_exact()


def _predicting_devices(device: str) -> Sequence[Any]:
    """None at all, where NumPy predicts."""
    if check_device(device)[0] not in ("auto", "cpu"):
        return find_devices(device)
    if device == "cpu" or sys.modules.get("jax") is None:
        return []
    try:
        return [found for found in find_devices(device) if is_accelerator(found)]
    except ValueError:  # No device was asked for, so a broken one must not stop a prediction.
        return []


class OnDevice(Deferred):
    """A map that takes and gives NumPy arrays, and runs in JAX."""

    fitted: Map
    devices: tuple[Any, ...]
    width: int  # about how many numbers one draw holds for a row
    adapt: Callable[[Map], Map] | None

    def prepared(self) -> "Resident":
        return self._send(self._adapted().prepared(), self.averaged_draws() or 1, is_mean=True)

    def draws(self, n_draws: int) -> Map:
        return self._send(self._adapted().draws(n_draws), n_draws, is_mean=False)

    def averaged_draws(self) -> int | None:
        return self.fitted.averaged_draws()

    def as_far_as_exact(self) -> Map:
        """The steps around the mean keep ties and orders, so they need float64 or the host."""
        if has_float64(self.devices[0]):
            return self
        return transform(self.fitted, MeanOfDraws, lambda mean: self.replace(fitted=mean))

    def _adapted(self) -> Map:
        return self.adapt(self.fitted) if self.adapt else self.fitted

    def _send(self, prepared: Map, n_draws: int, *, is_mean: bool) -> "Resident":
        from calib_bnn._core.jax_maps import on_devices

        if is_accelerator(self.devices[0]):
            block_rows = 1 << (_DEVICE_ELEMENTS // (n_draws * self.width)).bit_length()
            n_blocks = _DEVICE_BLOCKS
        else:  # The calls are shared among the cores.
            block_rows = min(_CPU_ELEMENTS // (n_draws * self.width), _CPU_ROWS) or 1
            n_blocks = -(-CACHE_ELEMENTS // (block_rows * self.width))
        n_blocks = n_blocks if is_mean else 1  # Draws come back whole.
        run = on_devices(prepared, self.devices, block_rows, n_blocks)
        return Resident(run, block_rows * n_blocks * len(self.devices))


class Resident(Map):
    """A map whose numbers are on the devices."""

    run: Callable[[Floats], Floats]
    call_rows: int

    def apply(self, xp: Namespace, rows: Array) -> Array:
        return in_row_blocks(np, self.run, rows, 1, self.call_rows)


class JittedInBulk(Around):
    """Around a map that NumPy runs, unless ``in_bulk`` gives it to JAX."""

    width: int
    adapt: Callable[[Map], Map] | None

    def apply(self, xp: Namespace, x: Array) -> Array:
        return self.inner.apply(xp, x)


def in_bulk(current: Map) -> Map:
    """The map for a large batch."""

    def jitted(part: JittedInBulk) -> Map:
        try:
            devices = tuple(find_devices("auto"))
        except (ImportError, ValueError):  # A loaded model needs no JAX, nor a working device.
            return part
        return OnDevice(part.inner, devices, part.width, part.adapt).as_far_as_exact()

    return transform(current, JittedInBulk, jitted)
