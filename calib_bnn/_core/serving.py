"""Preparing a fitted map once for many predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._records.record import Record


def remembered(fitted: Map, key: Any, prepare: Callable[[], Any], *, use: str = "") -> Any:
    """``prepare()``, which stays with the fitted map for as long as that use's key is the same."""
    kept = getattr(fitted, "_served", {})
    if use not in kept or not _is_same(kept[use][0], key):
        object.__setattr__(fitted, "_served", kept := kept | {use: (key, prepare())})
    return kept[use][1]


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Record):
        return all(map(_is_same, vars(one).values(), vars(other).values()))
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return isinstance(one, np.ndarray | str | int | float) and np.array_equal(one, other)
