"""A fitted map as it runs under a ``device`` parameter."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from calib_bnn._core.maps import Deferred, Map, MeanOfDraws
from calib_bnn._core.numerics import in_row_blocks
from calib_bnn._devices.finding import check_device, find_devices, is_accelerator
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn._records.record import transform

# The most activations that one call should hold: on an accelerator, and in a CPU's cache.
_DEVICE_ELEMENTS, _CPU_ELEMENTS = 1 << 24, 1 << 18
_LEAST_PADDED_ROWS = 64
# For a block of fewer scores, NumPy is done long before JAX has compiled.
_BULK_SCORES = 1 << 15


def on_device(fitted: Map, device: str, width: int, *, jit_bulk: bool = False) -> Map:
    """A map as it runs under a ``device`` parameter. Only its mean over draws leaves the host.

    With ``jit_bulk``, ``"auto"`` gives large batches to JAX even without an accelerator.
    """
    if devices := _predicting_devices(device):
        return transform(fitted, MeanOfDraws, lambda mean: OnDevice(mean, tuple(devices), width))
    if jit_bulk and device == "auto":
        return transform(fitted, MeanOfDraws, lambda mean: JittedInBulk(mean, width))
    return fitted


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

    def prepared(self) -> Map:
        return self._send(self.fitted.prepared(), self.averaged_draws() or 1)

    def draws(self, n_draws: int) -> Map:
        return self._send(self.fitted.draws(n_draws), n_draws)

    def averaged_draws(self) -> int | None:
        return self.fitted.averaged_draws()

    def _send(self, prepared: Map, n_draws: int) -> Map:
        from calib_bnn._core.jax_maps import on_devices

        elements = _DEVICE_ELEMENTS if is_accelerator(self.devices[0]) else _CPU_ELEMENTS
        block_rows = 1 << (elements // (n_draws * self.width)).bit_length()
        # On a CPU every call gets the one shape.
        least_rows = (
            min(_LEAST_PADDED_ROWS, block_rows) if is_accelerator(self.devices[0]) else block_rows
        )
        return _Resident(on_devices(prepared, self.devices, least_rows), block_rows)


class _Resident(Map):
    run: Callable[[Floats], Floats]
    block_rows: int

    def apply(self, xp: Namespace, rows: Array) -> Array:
        return in_row_blocks(np, self.run, rows, 1, self.block_rows)


class JittedInBulk(Deferred):
    """A map that JAX runs on large batches, if JAX is there. NumPy runs it on the rest."""

    fitted: Map
    width: int

    def prepared(self) -> Map:
        on_host = self.fitted.prepared()

        @cache
        def jitted() -> Map:
            try:
                devices = tuple(find_devices("auto"))
            except (ImportError, ValueError):  # A loaded model needs no JAX, nor a working device.
                return on_host
            return OnDevice(self.fitted, devices, self.width).prepared()

        return _BySize(on_host, jitted)

    def draws(self, n_draws: int) -> Map:
        # Draws come in smaller blocks, and are seldom worth a program of their own.
        return self.fitted.draws(n_draws)

    def averaged_draws(self) -> int | None:
        return self.fitted.averaged_draws()


class _BySize(Map):
    small: Map
    large: Callable[[], Map]

    def apply(self, xp: Namespace, rows: Array) -> Array:
        return (self.small if rows.size < _BULK_SCORES else self.large()).apply(np, rows)
