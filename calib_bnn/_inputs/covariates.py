"""Columns that describe a row and are no scores: finding them, and reading them as numbers."""

import datetime
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral, Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats, preview, unwrap
from calib_bnn._inputs.labels import headers_of

_MISSING = frozenset(["", "nan", "None", "<NA>", "NaT"])
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_CATEGORICAL_TYPES = ("category", "Categorical", "Enum", "dictionary")


class NamedColumns:
    """The least of a data frame. Text is a category, unless it is all ISO dates."""

    def __init__(self, columns: dict[Any, NDArray[Any]]) -> None:
        self.arrays, self.columns = columns, list(columns)
        self.shape = len(columns[self.columns[0]]), len(columns)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """A column by its name, or some rows."""
        if isinstance(key, slice | np.ndarray):
            return NamedColumns({name: column[key] for name, column in self.arrays.items()})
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
                return np.where(np.isin(column, list(_MISSING)), "nan", column).astype(np.float64)
        return column
    column = table[headers[position]]
    if str(getattr(column, "dtype", None) or column.type).startswith(_CATEGORICAL_TYPES):
        values = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
        return _convert(np.array(values, dtype=object), _spell, object)
    return np.asarray(column)


def kind_of(column: NDArray[Any]) -> str:
    """Whether it holds a "number", a "date" or a "category" for each row."""
    if column.dtype.kind in "iufM":
        return "date" if column.dtype.kind == "M" else "number"
    values = [value for value in set(column.tolist()) if _spell(value) is not None]
    if all(isinstance(value, Number) and not isinstance(value, bool) for value in values):
        return "number"
    return "date" if all(_ISO_DATE.fullmatch(str(value)) for value in values) else "category"


def categories_of(column: NDArray[Any]) -> tuple[str, ...]:
    return tuple(sorted({name for name in map(_spell, set(column.tolist())) if name is not None}))


def encode(column: NDArray[Any], name: str, kind: str, categories: Sequence[str]) -> Floats:
    """Numbers, days since 1970, or positions among the categories (-1 if new). Missing is NaN."""
    if (column.dtype.kind, kind) == ("M", "date"):
        return (column - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    if column.dtype.kind in "iuf" and kind == "number":
        return column.astype(np.float64)
    codes = {category: code for code, category in enumerate(categories)}
    takes_numbers = any(re.fullmatch(r"[-+.\de]+", category) for category in categories)

    def number(value: Any) -> float:
        if (text := _spell(value)) is None:
            return np.nan
        with suppress(ValueError, TypeError):
            if kind == "number" and column.dtype.kind != "M":
                return float(value)
            if kind == "date" and _ISO_DATE.fullmatch(text):
                moment = datetime.datetime.fromisoformat(text)
                return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() / 86400
            if text in codes or (kind == "category" and (takes_numbers or isinstance(value, str))):
                return codes.get(text, -1)
            if kind == "category" and isinstance(value, bool):
                return -1
        seen = f"categories such as {preview(categories, 3)}" if categories else f"{kind}s"
        raise ValueError(
            f"The covariate {name!r} has {value!r} in row {column.tolist().index(value)}, but fit "
            f"saw {seen} there. Pass the same kind of value, or None where it is missing."
        )

    encoded = _convert(column, number, np.float64)
    if kind == "category" and (is_new := encoded == -1).any():
        _warn_if_respelt(name, categories_of(column[is_new]), categories)
    return encoded


def _warn_if_respelt(name: str, new: Sequence[str], known: Sequence[str]) -> None:
    def gist(text: str) -> str:
        return text.strip().casefold().lstrip("0")

    alike = {gist(text): text for text in known}
    if text := next((text for text in new if gist(text) in alike), None):
        advise(
            f"The covariate {name!r} has {text!r}, which is taken for a new category, but fit saw "
            f"{alike[gist(text)]!r}. If they are one, spell them alike.",
            UserWarning,
        )


def _spell(value: Any) -> str | None:
    """A category's name. A column of whole numbers turns to floats where one is missing."""
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    text = str(int(value) if is_whole else value)
    is_missing = text in ("", "nan") if isinstance(value, str) else text in _MISSING
    return None if is_missing else text


def _convert(column: NDArray[Any], function: Any, dtype: Any) -> NDArray[Any]:
    values = column.tolist()
    converted = {value: function(value) for value in dict.fromkeys(values)}
    return np.fromiter(map(converted.get, values), dtype, len(values))
