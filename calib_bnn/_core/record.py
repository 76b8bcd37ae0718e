"""The record types that a saved calibrator may hold."""

from typing import TypeVar

_Record = TypeVar("_Record", bound=type[tuple])

RECORD_TYPES: dict[str, type[tuple]] = {}


def storable(record_type: _Record) -> _Record:
    """Allow a ``NamedTuple`` in fitted state. Its name and fields join the file format."""
    if RECORD_TYPES.setdefault(record_type.__name__, record_type) is not record_type:
        raise TypeError(f"Two storable records are named {record_type.__name__}; rename one.")
    return record_type
