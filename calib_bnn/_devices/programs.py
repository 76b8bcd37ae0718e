"""Compiled programs. JAX would keep one for every model and shape until the process ends."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from threading import Lock
from typing import Any

import jax

# Each takes about 10 MB. A search over widths and folds needs a handful at a time.
KEPT_PROGRAMS = 24
# XLA's CPU backend would also hand sums to YNNPACK, which takes several times as long over them.
_PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# Threads that missed the cache together would each compile a program.
_FINDING = Lock()


def run_compiled(function: Callable[..., Any], fixed: Hashable, *arrays: Any) -> Any:
    """``function(fixed, *arrays)``, compiled unless it is among the programs used last."""
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arrays))
    with _FINDING:
        program = _program(function, fixed, shapes)
    return program(*arrays)


@lru_cache(KEPT_PROGRAMS)
def _program(function: Callable[..., Any], fixed: Hashable, shapes: Hashable) -> Any:
    # JAX holds its caches by weak references to this object, so they go when it does.
    return jax.jit(partial(function, fixed), compiler_options=_compiler_options())


@cache
def _compiler_options() -> dict[str, str]:
    """XLA's options come and go with its versions, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: (), compiler_options=_PRODUCTS_ONLY).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _PRODUCTS_ONLY
