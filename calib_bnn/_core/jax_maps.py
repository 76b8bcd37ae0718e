"""Maps in JAX: the namespace that they get there, and running them on devices."""

import math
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
from calib_bnn._core.rows_last import RowsLast, WithRowsLast, in_usual_order
from calib_bnn._devices.finding import has_float64, is_accelerator, sharding
from calib_bnn._devices.programs import run_compiled
from calib_bnn._inputs.arrays import Array, Floats
from calib_bnn._records.record import put_back, take_out

# Up to this many, comparing with each beats a binary search.
_FEW_EDGES = 64
_LEAST_PADDED_ROWS = 64


def _round(x: Array) -> Array:
    """Maps round only to make ties exact, which should not stop a gradient."""
    return x + jax.lax.stop_gradient(jnp.round(x) - x)


def _maximum(x: Array, low: Array) -> Array:
    """A choice is one instruction, and keeps the gradient that rounding could take from a tie."""
    return jnp.where(x < low, low, x)


def _minimum(x: Array, high: Array) -> Array:
    return jnp.where(x > high, high, x)


def _clip(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


def _searchsorted(edges: Array, x: Array, **options: Any) -> Array:
    method = "compare_all" if len(edges) <= _FEW_EDGES else "scan"
    return jnp.searchsorted(edges, x, method=method, **options)


WIDE = Patched(
    jnp,
    round=_round,
    maximum=_maximum,
    minimum=_minimum,
    clip=_clip,
    searchsorted=_searchsorted,
    take=partial(jnp.take, mode="clip"),
    over_draws=jax.vmap,
)
NARROW = Patched(WIDE, float64=jnp.float32, int64=jnp.int32)


def precision(is_wide: bool) -> ExitStack:
    """Full float32 products, and float64 or none, for this thread and this block only."""
    stack = ExitStack()
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # It moved in JAX 0.8.
    stack.enter_context(home.enable_x64(is_wide))
    stack.enter_context(jax.default_matmul_precision("highest"))
    return stack


def on_devices(
    prepared: Map, devices: Sequence[Any], block_rows: int, n_blocks: int
) -> Callable[[Floats], Floats]:
    """Move the map's numbers to the devices once.

    The result shares its rows among them. Each takes up to ``n_blocks`` blocks, in one call.
    """
    is_wide = has_float64(devices[0])
    with precision(is_wide):
        place = partial(jax.device_put, device=sharding(devices))
        skeleton, numbers = take_out(prepared, np.ndarray | float, place)

    def apply(rows: Floats) -> Floats:
        rows_each, shape = -(-len(rows) // len(devices)), (n_blocks, block_rows)
        if is_accelerator(devices[0]):  # Its blocks are vast, so it gets a few smaller shapes too.
            padded_rows = 1 << (max(rows_each, _LEAST_PADDED_ROWS) - 1).bit_length()
            shape = max(padded_rows // block_rows, 1), min(padded_rows, block_rows)
        n_used = np.int32(-(-rows_each // shape[1]))
        filler = [(0, len(devices) * math.prod(shape) - len(rows)), (0, 0)]
        blocks = np.pad(rows, filler).reshape(shape[0], len(devices) * shape[1], -1)
        with precision(is_wide):
            placed = jax.device_put(blocks, sharding(devices, split_axis=1))
            result = run_compiled(_apply, skeleton, numbers, n_used, placed)
        found = jax.device_get(result)
        return found.reshape(*found.shape[:-3], -1, found.shape[-1])[..., : len(rows), :]

    return apply


def _apply(
    skeleton: Map, numbers: list[jax.Array], n_used: jax.Array, blocks: jax.Array
) -> jax.Array:
    """From (blocks, rows, columns) to (..., blocks, rows, K). Unused blocks cost nothing."""
    is_wide = blocks.dtype == np.float64
    fitted, xp = put_back(skeleton, numbers), WithRowsLast(WIDE if is_wide else NARROW)

    @jax.jit  # So that it is traced once.
    def of_block(rows: jax.Array) -> jax.Array:
        return in_usual_order(fitted.apply(xp, RowsLast(rows.T)))

    def fill(index: jax.Array, results: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_index_in_dim(results, of_block(blocks[index]), index, -3)

    one = jax.eval_shape(of_block, blocks[0])
    results = jnp.zeros((*one.shape[:-2], len(blocks), *one.shape[-2:]), one.dtype)
    return jax.lax.fori_loop(np.int32(0), n_used, fill, results)
