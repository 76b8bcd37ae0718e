"""Compiled programs. JAX would keep one for every model and shape until the process ends."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from threading import Lock
from typing import Any

import jax

Options = tuple[tuple[str, Any], ...]

# Each takes about 10 MB. A search over widths and folds needs a handful at a time.
KEPT_PROGRAMS = 24
# XLA's CPU backend would also hand sums to YNNPACK, which takes several times as long over them.
_OPTIONS = (("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),)
OLDER_EMITTERS = (("xla_cpu_use_fusion_emitters", False),)
# Threads that missed the cache together would each compile a program.
_FINDING = Lock()


def run_compiled(
    function: Callable[..., Any], fixed: Hashable, *arrays: Any, options: Options = ()
) -> Any:
    """``function(fixed, *arrays)``, compiled unless it is among the programs used last."""
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arrays))
    with _FINDING:
        program = _program(function, fixed, shapes, _OPTIONS + options)
    return program(*arrays)


@lru_cache(KEPT_PROGRAMS)
def _program(
    function: Callable[..., Any], fixed: Hashable, shapes: Hashable, options: Options
) -> Any:
    # JAX holds its caches by weak references to this object, so they go when it does.
    return jax.jit(partial(function, fixed), compiler_options=dict(filter(_is_known, options)))


@cache
def _is_known(option: tuple[str, Any]) -> bool:
    """XLA's options come and go with its versions, and it refuses one that it does not know."""
    try:
        jax.jit(lambda: (), compiler_options=dict([option])).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
