"""A map as a JAX function.

Only float64 puts a score on the same side of a step as NumPy does. JAX allows it inside a block of
code, but ``vmap`` and ``grad`` would rewrite that block from outside, so each gets a rule.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from calib_bnn._core.maps import Map
from calib_bnn._core.record import put_back, take_out
from calib_bnn._variational.jax_maps import NARROW, WIDE, precision
from calib_bnn.export._portable import on_rows


def build_function(portable: Map, width: int) -> Callable[[Any], jax.Array]:
    skeleton, arrays = take_out(portable, np.ndarray, lambda array: array)

    @partial(jax.jit, static_argnames="is_wide")
    def run(rows: jax.Array, is_wide: bool) -> jax.Array:
        fitted = put_back(skeleton, [jnp.asarray(array) for array in arrays])
        return fitted.apply(WIDE if is_wide else NARROW, rows).astype(rows.dtype)

    @custom_vmap
    def exact(rows: jax.Array) -> jax.Array:
        with precision(is_wide := jax.default_backend() != "tpu"):
            return run(rows, is_wide)

    @exact.def_vmap
    def stacked(_: int, __: list[bool], batches: jax.Array) -> tuple[jax.Array, bool]:
        return on_rows(jnp, exact, batches, width), True

    def differentiable(rows: jax.Array) -> jax.Array:
        with precision(is_wide := rows.dtype == np.float64):
            return run(rows, is_wide)

    calibrate_rows = jax.custom_jvp(lambda rows: exact(rows))
    calibrate_rows.defjvp(
        lambda rows, changes: (calibrate_rows(*rows), jax.jvp(differentiable, rows, changes)[1])
    )

    def calibrate(scores: Any) -> jax.Array:
        scores = jnp.asarray(scores)
        scores = scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
        return on_rows(jnp, calibrate_rows, scores, width)

    return calibrate
