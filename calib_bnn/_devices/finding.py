"""The JAX devices that a ``device`` parameter names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

_DEVICE = re.compile(r"auto|(cpu|gpu|cuda|tpu)(?::(\d+|all))?")


def check_device(device: Any) -> re.Match[str]:
    if not (isinstance(device, str) and (match := _DEVICE.fullmatch(device))):
        raise ValueError(
            "device must be 'auto', 'cpu', 'gpu' or 'tpu', or one of the last three with an index "
            f"or 'all', as in 'gpu:1' and 'gpu:all'; got {device!r}."
        )
    return match


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


def has_float64(device: Any) -> bool:
    return device.platform != "tpu"


def find_devices(device: str) -> Sequence[Any]:
    import jax

    platform, index = check_device(device).groups()
    default: Any = jax.config.jax_default_device  # type: ignore[attr-defined]
    if platform is None and not isinstance(default, str | None):
        return [default]
    try:
        if platform == "cpu":
            # The first call starts every backend, and fails with any of them. The CPU's is then up.
            with suppress(RuntimeError):
                jax.local_devices(backend="cpu")
        devices = jax.local_devices(backend=platform or default)
    except (RuntimeError, AssertionError) as error:  # It asserts that some platform is left.
        raise ValueError(
            f"device={device!r} was asked for, but JAX can use no "
            f'{platform.upper() if platform else "device"}. JAX says: "{error}" {_remedy(platform)}'
        ) from error
    if index == "all":
        return devices
    if int(index or 0) >= len(devices):
        raise ValueError(
            f"device={device!r} was asked for, but JAX finds only {len(devices)}, counted from 0."
        )
    return [devices[int(index or 0)]]


def _remedy(platform: str | None) -> str:
    if platform in (None, "cpu"):
        return "Start Python with JAX_PLATFORMS=cpu, so that JAX starts the CPU's backend alone."
    extra = "tpu" if platform == "tpu" else "cuda13"
    return (
        f'If its support is missing, pip install "jax[{extra}]". Or use set_params(device="cpu"); '
        "a fitted calibrator keeps its state."
    )


def sharding(devices: Sequence[Any], split_axis: int | None = None) -> Any:
    """A copy on every device, or a slice of one axis on each."""
    import jax.sharding as js

    if len(devices) == 1:
        return devices[0]
    axes = [] if split_axis is None else [*[None] * split_axis, "rows"]
    return js.NamedSharding(js.Mesh(np.array(devices), ["rows"]), js.PartitionSpec(*axes))
