"""A map as a JAX function.

Only float64 puts a score on the same side of a step as NumPy does, and most programs have it
switched off. So the float64 program is lowered apart, and the user's transformations never look
inside it: ``vmap`` gives it more rows, and ``grad`` traces the map again in the scores' precision.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from calib_bnn._core.jax_maps import NARROW, WIDE, precision
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import Patched
from calib_bnn._records.record import put_back, take_out
from calib_bnn.export._portable import Layout, on_rows
from calib_bnn.export._precision import refuse_float32

_PLATFORMS_WITH_FLOAT64 = ("cpu", "cuda", "rocm")


def _astype(x: jax.Array, dtype: Any, copy: bool = False) -> jax.Array:
    """XLA would flush the least float32 numbers to 0, and naive Bayes gives such probabilities."""
    if (x.dtype, dtype) != (np.float32, np.float64):
        return x.astype(dtype)
    bits = jax.lax.bitcast_convert_type(x, np.uint32)
    return jnp.where(bits < 1 << 23, bits.astype(dtype) * 2.0**-149, x.astype(dtype))


def _select(
    find: Any, plain: Any, x: jax.Array, axis: Any = None, keepdims: bool = False
) -> jax.Array:
    if not isinstance(axis, int):
        return plain(x, axis, keepdims=keepdims)
    chosen = jnp.take_along_axis(x, find(x, axis, keepdims=True), axis)
    return chosen if keepdims else chosen.squeeze(axis)


# JAX sends the gradient of a maximum to the entries that equal it. Under jit an entry can be worked
# out twice and rounded in two ways, which loses the gradient. These choose instead of comparing.
_SELECTIONS = {
    "max": partial(_select, jnp.argmax, jnp.max),
    "min": partial(_select, jnp.argmin, jnp.min),
}


def build_function(portable: Map, layout: Layout) -> Callable[[Any], jax.Array]:
    skeleton, arrays = take_out(portable, np.ndarray, lambda array: array)

    def run(xp: Any, rows: jax.Array) -> jax.Array:
        with precision(is_wide=xp.float64 == np.float64):
            typed = (a.astype(jax.dtypes.canonicalize_dtype(a.dtype), copy=False) for a in arrays)
            fitted = put_back(skeleton, [jnp.asarray(array) for array in typed])
            return fitted.apply(xp, rows).astype(rows.dtype)

    wide, narrow = (jax.jit(partial(run, Patched(xp, **_SELECTIONS))) for xp in (WIDE, NARROW))

    @lru_cache(maxsize=32)
    def lowered(shape: tuple[int, ...]) -> Callable[[jax.Array], jax.Array]:
        program = jax.jit(partial(run, Patched(WIDE, astype=_astype)))
        with precision(is_wide=True):
            lower = jax.export.export(program, platforms=_PLATFORMS_WITH_FLOAT64)
            return lower(jax.ShapeDtypeStruct(shape, np.float32)).call

    @custom_vmap
    def sealed(rows: jax.Array) -> jax.Array:
        return lowered(rows.shape)(rows)

    sealed.def_vmap(
        lambda _, __, batches: (on_rows(jnp, sealed, batches, Layout(layout.width)), True)
    )
    exact = jax.custom_jvp(lambda rows: sealed(rows))
    exact.defjvp(lambda rows, changes: (exact(*rows), jax.jvp(narrow, rows, changes)[1]))

    def calibrate(scores: Any) -> jax.Array:
        scores = jnp.asarray(scores)
        if scores.dtype == np.float64:
            return on_rows(jnp, wide, scores, layout)
        refuse_float32(layout.need_float64, "Pass float64 arrays, under jax_enable_x64.")
        function = narrow if jax.default_backend() == "tpu" else exact
        return on_rows(jnp, function, scores.astype(np.float32), layout)

    return calibrate
