"""Columns that describe a row and are no scores: finding them, and reading them as numbers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from numbers import Integral, Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from calib_bnn._inputs.arrays import Floats, preview, unwrap
from calib_bnn._inputs.dates import DateError, are_dates, find_order, read_dates
from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.missing import PRINTED_NULLS, is_blank, reads_as_missing

_CATEGORICAL_TYPES = ("category", "Categorical", "Enum", "dictionary")


class NamedColumns:
    """The least of a data frame. Text is a category, unless it is all dates.

    The columns that are named in ``coded`` are categories, whatever they hold.
    """

    def __init__(self, columns: dict[Any, NDArray[Any]], coded: Sequence[Any] = ()) -> None:
        self.arrays, self.columns, self.coded = columns, list(columns), coded
        self.shape = len(columns[self.columns[0]]), len(columns)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """A column by its name, or some rows."""
        if isinstance(key, slice | np.ndarray):
            rows = {name: column[key] for name, column in self.arrays.items()}
            return NamedColumns(rows, self.coded)
        return self.arrays[key]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(np.column_stack(list(self.arrays.values())), dtype)


def as_table(X: Any) -> Any:
    """Something with ``shape`` (rows, columns), from which ``column_of`` can read."""
    X = unwrap(X, "X")
    if not (headers_of(X) or issparse(X)):
        # Among text, NumPy would turn a list's numbers into text too.
        X = np.asarray(X, dtype=None if hasattr(X, "shape") else object)
    if len(X.shape) != 2 or not X.shape[0]:
        raise ValueError(
            f"X has shape {X.shape}; expected (rows, columns), with the covariates among them."
        )
    if len(set(headers := headers_of(X))) < len(headers):
        raise ValueError(f"X has two columns of one name, in {preview(headers)}. Rename one.")
    return X.tocsc() if issparse(X) else X


def listed(covariates: Any) -> list[Any]:
    """The ``covariates`` parameter as a list, which is empty if there are none."""
    if covariates is None:
        return []
    is_list = isinstance(covariates, Iterable) and not isinstance(covariates, str)
    entries = list(covariates) if is_list else [covariates]
    if any(isinstance(one, bool) or not isinstance(one, str | Integral) for one in entries):
        raise ValueError(f"covariates must be column names or positions; got {covariates!r}.")
    return entries


def find_columns(table: Any, covariates: Sequence[Any]) -> list[int]:
    headers, width, positions = headers_of(table), table.shape[1], []
    for wanted in covariates:
        if not (wanted in headers if isinstance(wanted, str) else -width <= wanted < width):
            seen = f"the columns {preview(headers)}" if headers else f"{width} unnamed columns"
            raise ValueError(
                f"covariates names {wanted!r}, but X has {seen}. Give a data frame's column names, "
                "or positions from 0."
            )
        positions.append(headers.index(wanted) if isinstance(wanted, str) else int(wanted) % width)
    if len(set(positions)) < len(positions):
        raise ValueError(f"covariates is {list(covariates)}, which names a column twice.")
    return positions


def column_of(table: Any, position: int) -> NDArray[Any]:
    """One column. If its type declares it categorical, then as text."""
    if issparse(table):
        return table[:, [position]].toarray().ravel()
    if not (headers := headers_of(table)):
        column = table[:, position]
        if table.dtype.kind == "U":  # Numbers that were stacked beside text.
            with suppress(ValueError):
                return np.where(np.isin(column, PRINTED_NULLS), "nan", column).astype(np.float64)
        return column
    column = table[headers[position]]
    if has_categorical_type(column):
        values = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
        return _convert(np.array(values, dtype=object), _spell, object)
    return np.asarray(column)


def has_categorical_type(column: Any) -> bool:
    kind = column.dtype if hasattr(column, "dtype") else getattr(column, "type", "")
    return str(kind).startswith(_CATEGORICAL_TYPES)


def is_coded(table: Any, position: int) -> bool:
    """Whether the table declares this column categorical."""
    if not (headers := headers_of(table)):
        return False
    name = headers[position]
    return name in table.coded if type(table) is NamedColumns else has_categorical_type(table[name])


def kind_of(column: NDArray[Any]) -> str:
    """Whether it holds a "number", a "date" or a "category" for each row."""
    if column.dtype.kind in "iufM":
        return "date" if column.dtype.kind == "M" else "number"
    values = [value for value in set(column.tolist()) if _spell(value) is not None]
    if all(isinstance(value, Number) and not isinstance(value, bool) for value in values):
        return "number"
    return "date" if are_dates(map(str, values)) else "category"


@contextmanager
def _naming_row(column: NDArray[Any], name: str) -> Iterator[None]:
    try:
        yield
    except DateError as error:
        row = list(map(str, column.tolist())).index(error.text)
        raise ValueError(f"The covariate {name!r} holds dates, but in row {row} {error}") from None


def date_order(column: NDArray[Any], name: str, usual: str = "") -> str:
    if column.dtype.kind == "M":
        return usual
    with _naming_row(column, name):
        return find_order(map(str, dict.fromkeys(column.tolist())), usual)


def encode_dates(column: NDArray[Any], name: str, usual_order: str) -> Floats:
    """Days since 1970. Missing is NaN."""
    if column.dtype.kind != "M":
        order, listed_values = date_order(column, name, usual_order), column.tolist()
        values = list(dict.fromkeys(listed_values))
        with _naming_row(column, name):
            dates = read_dates(["" if is_blank(value) else str(value) for value in values], order)
        places = {value: place for place, value in enumerate(values)}
        column = dates[[places[value] for value in listed_values]]
    return (column - np.datetime64(0, "D")) / np.timedelta64(1, "D")


def categories_of(column: NDArray[Any]) -> tuple[str, ...]:
    return tuple(sorted({name for name in map(_spell, set(column.tolist())) if name is not None}))


def encode(column: NDArray[Any], name: str, kind: str, categories: Sequence[str]) -> Floats:
    """Numbers, or positions among the categories (-1 if new). Missing is NaN."""
    if column.dtype.kind in "iuf" and kind == "number":
        return column.astype(np.float64)
    codes = {category: code for code, category in enumerate(categories)}
    takes_numbers = any(re.fullmatch(r"[-+.\de]+", category) for category in categories)

    def number(value: Any) -> float:
        if (text := _spell(value)) is None or (kind == "number" and reads_as_missing(text)):
            return np.nan
        with suppress(ValueError, TypeError):
            if kind == "number" and column.dtype.kind != "M":
                return float(value)
            if text in codes or (kind == "category" and (takes_numbers or isinstance(value, str))):
                return codes.get(text, -1)
            if kind == "category" and isinstance(value, bool):
                return -1
        seen = f"categories such as {preview(categories, 3)}" if categories else f"{kind}s"
        raise ValueError(
            f"The covariate {name!r} has {value!r} in row {column.tolist().index(value)}, but fit "
            f"saw {seen} there. Pass the same kind of value, or None where it is missing."
        )

    return _convert(column, number, np.float64)


def _spell(value: Any) -> str | None:
    """A category's name. A column of whole numbers turns to floats where one is missing."""
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    return None if is_blank(value) else str(int(value) if is_whole else value)


def _convert(column: NDArray[Any], function: Any, dtype: Any) -> NDArray[Any]:
    values = column.tolist()
    converted = {value: function(value) for value in dict.fromkeys(values)}
    return np.fromiter(map(converted.get, values), dtype, len(values))
