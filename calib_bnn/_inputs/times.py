"""When rows were scored: numbers in any unit, or dates."""

from typing import Any, NamedTuple

import numpy as np

from calib_bnn._inputs.arrays import Floats, first_row, unwrap
from calib_bnn._inputs.covariates import date_order, encode, encode_dates, kind_of
from calib_bnn._inputs.dates import OR_AS_CATEGORIES, settle_order
from calib_bnn._inputs.quoting import quote

_SECONDS_A_DAY = 86_400


class Times(NamedTuple):
    values: Floats  # dates are in days since 1970
    kind: str  # "number" or "date"
    date_order: str = ""  # where they were written as 31/01/2025 is


def read_times(time: Any, n_rows: int, usual_kind: str | None, usual_order: str) -> Times:
    """One time for all the rows, or one for each. What is usual is that of earlier batches."""
    column = np.asarray(unwrap(time, "time"))
    if column.shape not in ((), (n_rows,), (n_rows, 1)):
        raise ValueError(
            f"time has shape {column.shape}, but there are {n_rows} rows. Pass one time for each "
            "row, or one for them all."
        )
    is_scalar, column = not column.ndim, column.ravel()
    column = column if usual_kind == "number" else _spell_compact_dates(column)
    kind, order = "category" if column.dtype.kind == "m" else kind_of(column), usual_order
    if kind == "category":
        raise ValueError(
            f"time holds values such as {quote(str(column[0]))}, which are not all numbers or all "
            "dates. Pass numbers in any one unit, or dates as in 2025-01-31."
        )
    try:
        if kind == "date":
            order = date_order(column, "time", usual_order)
            values = encode_dates(column, "time", order)
            if order and column.dtype.kind != "M":
                order = settle_order(list(map(str, set(column.tolist()))), order, usual_order)
        else:
            values = encode(column, "time", kind, ())
    except ValueError as error:
        message = str(error).replace("The covariate 'time'", "time").replace(OR_AS_CATEGORIES, "")
        raise ValueError(message) from None
    if (is_missing := ~np.isfinite(values)).any():
        raise ValueError(
            f"time is missing, NaN or infinite in row {first_row(is_missing)}. Give every row the "
            "time at which it was scored, or drop the row."
        )
    return Times(values.repeat(n_rows) if is_scalar else values, kind, order)


def as_time(time: float, kind: str | None) -> Any:
    if kind != "date":
        return None if kind is None else float(time)
    days, seconds = divmod(round(time * _SECONDS_A_DAY), _SECONDS_A_DAY)
    return np.datetime64(days, "D") + np.timedelta64(seconds, "s" if seconds else "D")


def write_time(time: float, kind: str) -> str:
    return str(as_time(time, kind)) if kind == "date" else f"{time:.15g}"


def _spell_compact_dates(column: Any) -> Any:
    """As numbers, 20250131 and 20250201 would be 70 apart."""
    if column.dtype.kind not in "iuf" or not np.all((column > 19e6) & (column < 22e6)):
        return column
    numbers, places = np.unique(column, return_inverse=True)
    try:
        texts = [f"{x // 10000:.0f}-{x // 100 % 100:02.0f}-{x % 100:02g}" for x in numbers]
        return np.array(texts, "datetime64[D]")[places]
    except ValueError:
        return column
