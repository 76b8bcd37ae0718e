"""Which segment each row is in, from a column of categories, numbers or dates."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._inputs.arrays import Flags, Floats, Ints, check_length, unwrap
from calib_bnn._inputs.binning import assign_bins, equal_mass_edges
from calib_bnn._inputs.covariates import has_categorical_type
from calib_bnn._inputs.dates import DateError, are_dates, find_order, read_dates
from calib_bnn._inputs.missing import PRINTED_NULLS, is_blank

MISSING = "(missing)"

# Up to this many distinct numbers are codes or grades, not measurements.
_FEW_VALUES = 25


class Segments(NamedTuple):
    names: list[str]  # in their natural order, with the missing values last
    codes: Ints  # each row's place in names, or -1 for a row with no weight


def read_segments(by: ArrayLike, weights: Floats, n_quantiles: int) -> Segments:
    values = _read_column(by, len(weights))
    is_categorical = has_categorical_type(by)
    if values.dtype.kind in "OU" and not is_categorical:
        values = _with_dates_read(values)
    missing, kept = _is_missing(values), weights > 0
    known = kept & ~missing
    codes = np.full(len(values), -1)
    names: list[str] = []
    if known.any():
        given = values[known]
        given = _narrow(given) if given.dtype.kind in "OU" else given
        if given.dtype.kind in "fium":
            names, codes[known] = _numbers(given, weights[known], n_quantiles, is_categorical)
        else:
            given = given.astype("datetime64[M]") if given.dtype.kind == "M" else given
            distinct, codes[known] = np.unique(given, return_inverse=True)
            names = distinct.astype(str).tolist()
            listed = (
                list(map(str, getattr(getattr(by, "dtype", None), "categories", ())))
                if str(getattr(by, "dtype", "")) == "category"
                else []
            )
            if set(names) <= set(listed):  # A pandas category has an order of its own.
                order = np.argsort([listed.index(name) for name in names])
                names, codes[known] = [names[i] for i in order], np.argsort(order)[codes[known]]
    if (kept & missing).any():
        codes[kept & missing] = len(names)
        names.append(MISSING)
    return Segments(names, codes)


def _read_column(by: Any, n_rows: int) -> NDArray[Any]:
    if getattr(getattr(by, "dtype", None), "time_zone", None):
        by = by.to_list()  # polars would hand NumPy the times in UTC.
    # NumPy would turn a NaN among strings into text.
    given = np.array(by, dtype=object) if isinstance(by, list | tuple) else unwrap(by, "by")
    values = np.asarray(given)
    if values.ndim == 0:
        raise ValueError(f"by is {by!r}. Pass the column itself, with one value for each row.")
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"by has shape {values.shape}, but takes one value a row. Call once for each column, "
            "or join the columns into one name for each combination."
        )
    check_length("by", len(values), n_rows)
    return values.ravel().astype(object) if values.dtype.kind == "T" else values.ravel()


def _is_missing(values: NDArray[Any]) -> Flags:
    if values.dtype.kind in "fmM":
        return np.isnan(values)
    if values.dtype.kind == "O":
        return np.array([is_blank(value) for value in values], dtype=bool)
    return values == "" if values.dtype.kind == "U" else np.zeros(len(values), dtype=bool)


def _with_dates_read(values: NDArray[Any]) -> NDArray[Any]:
    """Dates of every library print in ISO form, and in their own time zone."""
    distinct, codes = np.unique(values.astype(str), return_inverse=True)
    texts = ["" if text in PRINTED_NULLS else text for text in distinct.tolist()]
    if not are_dates(texts):
        return values
    try:
        return read_dates(texts, find_order(texts), on_clock=True)[codes]
    except DateError as error:
        raise ValueError(f"by holds dates, but {error}") from None


def _narrow(values: NDArray[Any]) -> NDArray[Any]:
    """Objects as numbers or as text."""
    items = values.tolist()
    kinds = set(map(type, items))
    if all(issubclass(kind, Real) or kind.__name__ == "Decimal" for kind in kinds):
        numbers = np.array(items)
        return numbers.astype(np.float64) if numbers.dtype.kind == "O" else numbers
    return np.array(list(map(str, items)))


def _numbers(
    values: NDArray[Any], weights: Floats, n_quantiles: int, is_categorical: bool
) -> tuple[list[str], Ints]:
    distinct, ranks = np.unique(values, return_inverse=True)
    if is_categorical or len(distinct) <= _FEW_VALUES:
        return _print_apart(distinct), ranks
    # Ranks have no infinities, and no integers too long for a float.
    edges = equal_mass_edges(ranks.astype(np.float64), weights, n_quantiles)
    bins = assign_bins(np.arange(len(distinct), dtype=np.float64), edges)
    firsts = np.flatnonzero(np.diff(bins, prepend=-1))
    lasts = np.append(firsts[1:], len(distinct)) - 1
    ends = np.union1d(firsts, lasts)
    text = dict(zip(ends, _print_apart(distinct[ends]), strict=True))
    names = [
        text[first] if first == last else f"{text[first]} to {text[last]}"
        for first, last in zip(firsts, lasts, strict=True)
    ]
    return names, bins[ranks]


def _print_apart(distinct: NDArray[Any]) -> list[str]:
    """With as few digits as tell the numbers apart."""
    if distinct.dtype.kind != "f":
        return list(map(str, distinct))
    for digits in range(4, 18):
        names = [
            f"{value:.0f}" if 10**digits <= abs(value) < 1e16 else f"{value:.{digits}g}"
            for value in distinct.tolist()
        ]
        if len(set(names)) == len(names):
            break
    return names
