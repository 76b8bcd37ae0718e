"""The columns of ``by``, each of which divides the rows into segments."""

from collections.abc import Mapping
from typing import Any

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.quoting import quote
from calib_bnn._inputs.segments import read_segments


def segment_columns(by: Any) -> dict[str, Any]:
    """By name. A bare array has the name ""."""
    if by is None:
        return {}
    names = list(by) if isinstance(by, Mapping) else headers_of(by)
    if not names and not isinstance(by, Mapping):
        return {str(getattr(by, "name", None) or ""): by}
    if len(set(map(str, names))) < len(names):
        raise ValueError("by has two columns of the same name. Rename one, or leave it out.")
    return {str(name): by[name] for name in names}


def check_columns(columns: dict[str, Any], weights: Floats) -> None:
    for name, column in columns.items():
        try:
            read_segments(column, weights, 1)
        except ValueError as error:
            raise in_column(name, error) from None


def in_column(name: str, error: ValueError) -> ValueError:
    return ValueError(f"Column {quote(name)}: {error}") if name else error
