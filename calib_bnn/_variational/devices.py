"""Where JAX runs."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from calib_bnn._core.maps import Deferred, Map, MeanOfDraws
from calib_bnn._core.numerics import in_row_blocks
from calib_bnn._core.record import transform
from calib_bnn._core.serving import HasNumpyForm
from calib_bnn._inputs.arrays import Array, Floats, Namespace

# The most activations that one call should hold on a device.
_DEVICE_ELEMENTS = 1 << 24
_DEVICE = re.compile(r"auto|(cpu|gpu|cuda|tpu)(?::(\d+|all))?")


def check_device(device: Any) -> re.Match[str]:
    if not (isinstance(device, str) and (match := _DEVICE.fullmatch(device))):
        raise ValueError(
            "device must be 'auto', 'cpu', 'gpu' or 'tpu', or one of the last three with an index "
            f"or 'all', as in 'gpu:1' and 'gpu:all'; got {device!r}."
        )
    return match


def on_device(fitted: Map, device: str, width: int) -> Map:
    """A map as it runs under a ``device`` parameter. Only its mean over draws leaves the host."""
    if not (devices := _predicting_devices(device)):
        return fitted
    return transform(fitted, MeanOfDraws, lambda mean: OnDevice(mean, tuple(devices), width))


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


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


class OnDevice(Deferred, HasNumpyForm):
    """A map that takes and gives NumPy arrays, and runs in JAX. Its parts get no NumPy form."""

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
        from calib_bnn._variational.jax_maps import on_devices

        return _Resident(on_devices(prepared, self.devices), n_draws * self.width)


class _Resident(Map):
    run: Callable[[Floats], Floats]
    row_size: int

    def apply(self, xp: Namespace, rows: Array) -> Array:
        return in_row_blocks(np, self.run, rows, self.row_size, _DEVICE_ELEMENTS)


def find_devices(device: str) -> Sequence[Any]:
    import jax

    platform, index = check_device(device).groups()
    default: Any = jax.config.jax_default_device  # type: ignore[attr-defined]
    if platform is None and not isinstance(default, str | None):
        return [default]
    try:
        devices = jax.local_devices(backend=platform or default)
    except (RuntimeError, AssertionError) as error:  # It asserts that some platform is left.
        kind = platform.upper() if platform else "device"
        extra = "tpu" if platform == "tpu" else "cuda12"
        raise ValueError(
            f"device={device!r} was asked for, but JAX can use no {kind}. "
            f'JAX says: "{error}" If its support is missing, pip install "jax[{extra}]". Or use '
            'set_params(device="cpu"); a fitted calibrator keeps its state.'
        ) from error
    if index == "all":
        return devices
    if int(index or 0) >= len(devices):
        raise ValueError(
            f"device={device!r} was asked for, but JAX finds only {len(devices)}, counted from 0."
        )
    return [devices[int(index or 0)]]


def sharding(devices: Sequence[Any], split_axis: int | None = None) -> Any:
    """A copy on every device, or a slice of one axis on each."""
    import jax.sharding as js

    if len(devices) == 1:
        return devices[0]
    axes = [] if split_axis is None else [*[None] * split_axis, "rows"]
    return js.NamedSharding(js.Mesh(np.array(devices), ["rows"]), js.PartitionSpec(*axes))
