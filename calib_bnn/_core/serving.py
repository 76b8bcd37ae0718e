"""Applying a fitted map quickly in NumPy: prepared once, and on several cores."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from calib_bnn._core.maps import Map
from calib_bnn._core.record import Record, transform

# Beyond this many, the threads would mostly wait for the interpreter.
_MOST_THREADS = 4
# Outside the estimators, so that predicting changes neither their state nor their pickles.
_PREPARED: WeakKeyDictionary[Any, tuple[Map, Any]] = WeakKeyDictionary()
_CORES = Lock()


class HasNumpyForm(Map):
    def for_numpy(self) -> Map:
        """The same function to within rounding, in a form that only NumPy runs."""
        return self


def numpy_form(fitted: Map) -> Map:
    return transform(fitted, HasNumpyForm, lambda part: part.for_numpy())


def remembered(owner: Any, current: Map, prepare: Callable[[Map], Any]) -> Any:
    """``prepare(current)``, which is kept while the owner lives and its map stays the same."""
    kept = _PREPARED.get(owner)
    if kept is None or not _is_same(kept[0], current):
        kept = _PREPARED[owner] = current, prepare(current)
    return kept[1]


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Record):
        return all(map(_is_same, vars(one).values(), vars(other).values()))
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return isinstance(one, np.ndarray | str | int | float) and np.array_equal(one, other)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def run_in_threads(work: Callable[..., None], calls: Iterable[tuple[Any, ...]]) -> None:
    """On the cores that BLAS may use, which is how users and joblib's workers limit them."""
    # The limit on BLAS holds for the whole process, so only one caller at a time may set it.
    if not _CORES.acquire(blocking=False):
        return run_in_turn(work, calls)
    try:
        allowed = [library["num_threads"] for library in _blas().info()] or [cpu_count()]
        if (n_threads := min(*allowed, _MOST_THREADS)) == 1:
            return run_in_turn(work, calls)
        waiting: deque[Future[None]] = deque()
        with _blas().limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
            for arguments in calls:
                waiting.append(pool.submit(copy_context().run, work, *arguments))
                if len(waiting) > 2 * n_threads:
                    waiting.popleft().result()
        for future in waiting:
            future.result()
    finally:
        _CORES.release()


def run_in_turn(work: Callable[..., None], calls: Iterable[tuple[Any, ...]]) -> None:
    for arguments in calls:
        work(*arguments)
