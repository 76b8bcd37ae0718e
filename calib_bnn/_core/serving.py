"""Preparing a fitted map once for many predictions."""

from collections.abc import Callable
from typing import Any
from weakref import finalize

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._records.record import Record

# Outside the estimators, so that predicting changes neither their state nor their pickles.
# They are found by identity, since a subclass need not be hashable.
_PREPARED: dict[int, tuple[Map, Any]] = {}


def remembered(owner: Any, current: Map, prepare: Callable[[Map], Any]) -> Any:
    """``prepare(current)``, which is kept while the owner lives and its map stays the same."""
    if (kept := _PREPARED.get(id(owner))) is None:
        finalize(owner, _PREPARED.pop, id(owner), None).atexit = False
    if kept is None or not _is_same(kept[0], current):
        kept = _PREPARED[id(owner)] = current, prepare(current)
    return kept[1]


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Record):
        return all(map(_is_same, vars(one).values(), vars(other).values()))
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return isinstance(one, np.ndarray | str | int | float) and np.array_equal(one, other)
