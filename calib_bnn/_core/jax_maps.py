"""Maps in JAX: the namespace that they get there, and running them on devices."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import Patched
from calib_bnn._devices.finding import sharding
from calib_bnn._devices.programs import run_compiled
from calib_bnn._inputs.arrays import Array, Floats
from calib_bnn._records.record import put_back, take_out


def _round(x: Array) -> Array:
    """Maps round only to make ties exact, which should not stop a gradient."""
    return x + jax.lax.stop_gradient(jnp.round(x) - x)


WIDE = Patched(jnp, round=_round, over_draws=jax.vmap)
NARROW = Patched(WIDE, float64=jnp.float32, int64=jnp.int32)


def precision(is_wide: bool) -> ExitStack:
    """Full float32 products, and float64 or none, for this thread and this block only."""
    stack = ExitStack()
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # It moved in JAX 0.8.
    stack.enter_context(home.enable_x64(is_wide))
    stack.enter_context(jax.default_matmul_precision("highest"))
    return stack


def on_devices(
    prepared: Map, devices: Sequence[Any], least_rows: int
) -> Callable[[Floats], Floats]:
    """Move the map's numbers to the devices once. The result shares its rows among them."""
    is_wide = devices[0].platform != "tpu"
    with precision(is_wide):
        place = partial(jax.device_put, device=sharding(devices))
        skeleton, numbers = take_out(prepared, np.ndarray | float, place)

    def apply(rows: Floats) -> Floats:
        # Padding to a power of two on each device keeps the compiled shapes few.
        n_rows = max(len(rows), least_rows)
        rows_each = 1 << ((n_rows - 1) // len(devices)).bit_length()
        padded = np.pad(rows, [(0, rows_each * len(devices) - len(rows)), (0, 0)])
        with precision(is_wide):
            placed = jax.device_put(padded, sharding(devices, 0))
            result = run_compiled(_apply, skeleton, numbers, placed)
        return np.asarray(result)[..., : len(rows), :]

    return apply


def _apply(skeleton: Map, numbers: list[jax.Array], rows: jax.Array) -> jax.Array:
    return put_back(skeleton, numbers).apply(WIDE if rows.dtype == np.float64 else NARROW, rows)
