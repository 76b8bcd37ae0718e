"""Where JAX runs."""

import re
from collections.abc import Sequence
from typing import Any

_DEVICE = re.compile(r"auto|(cpu|gpu|cuda|tpu)(?::(\d+|all))?")


def check_device(device: Any) -> re.Match[str]:
    if not (isinstance(device, str) and (match := _DEVICE.fullmatch(device))):
        raise ValueError(
            "device must be 'auto', 'cpu', 'gpu' or 'tpu', or one of the last three with an index "
            f"or 'all', as in 'gpu:1' and 'gpu:all'; got {device!r}."
        )
    return match


def predicts_with_numpy(device: str) -> bool:
    return check_device(device)[0] in ("auto", "cpu")


def find_devices(device: str) -> Sequence[Any]:
    import jax

    platform, index = check_device(device).groups()
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        extra = "tpu" if platform == "tpu" else "cuda12"
        raise ValueError(
            f"device={device!r} was asked for, but JAX finds no {platform.upper()}. Install its "
            f'support with pip install "jax[{extra}]", or use set_params(device="cpu"); a fitted '
            "calibrator keeps its state."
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
    import numpy as np

    if len(devices) == 1:
        return js.SingleDeviceSharding(devices[0])
    axes = [] if split_axis is None else [*[None] * split_axis, "rows"]
    return js.NamedSharding(js.Mesh(np.array(devices), ["rows"]), js.PartitionSpec(*axes))
