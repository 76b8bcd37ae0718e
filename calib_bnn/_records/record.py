"""Immutable records, which files and pickles know by a name and a version."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from calib_bnn._records.state import RECORDS, is_ours, restore


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """A frozen dataclass. ``class Name(Record, name=..., version=...)`` lets files hold it.

    The name, the version and the fields are then the format; the class and its module are not.
    Whatever would change the result of a saved record needs a new version.
    """

    key: ClassVar[tuple[str, int] | None] = None

    def __init_subclass__(cls, name: str | None = None, version: int = 1) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        cls.key = None if name is None else (name, version)
        if cls.key is not None:
            if repr(known := RECORDS.get(cls.key, cls)) != repr(cls):  # Redefining is fine.
                raise TypeError(f"{known.__name__} is already named {name!r}; choose another name.")
            RECORDS[cls.key] = cls

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):
                vars(self)[name] = value.item()
            elif isinstance(value, list):
                vars(self)[name] = tuple(value)
            elif self.key and isinstance(value, np.ndarray) and value.flags.writeable:
                vars(self)[name] = frozen = np.array(value)
                frozen.flags.writeable = False

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.key and is_ours(type(self)):
            return restore, (self.key, dict(vars(self)))
        return super().__reduce_ex__(protocol)


def transform(tree: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested records and sequences, with ``change`` applied to each part of that kind."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, Record):
        return type(tree)(
            **{name: transform(part, kind, change) for name, part in vars(tree).items()}
        )
    if isinstance(tree, Sequence) and not isinstance(tree, str):
        return tuple(transform(item, kind, change) for item in tree)
    return tree


def parts_of(tree: Any, kind: Any) -> Iterator[Any]:
    """The outermost parts of that kind in nested records and tuples."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, Record | tuple):
        for part in vars(tree).values() if isinstance(tree, Record) else tree:
            yield from parts_of(part, kind)


def holds(tree: Any, kind: Any) -> bool:
    return any(True for _ in parts_of(tree, kind))


class _Slot(NamedTuple):
    position: int


def take_out(tree: Any, kind: Any, convert: Callable[[Any], Any]) -> tuple[Any, list[Any]]:
    """A hashable skeleton, and its parts of one kind, converted. ``put_back`` joins them."""
    parts: list[Any] = []

    def slot(part: Any) -> _Slot:
        parts.append(convert(part))
        return _Slot(len(parts) - 1)

    return transform(tree, kind, slot), parts


def put_back(skeleton: Any, parts: Sequence[Any]) -> Any:
    return transform(skeleton, _Slot, lambda slot: parts[slot.position])
