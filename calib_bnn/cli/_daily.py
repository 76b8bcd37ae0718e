"""What the daily commands share: the rows' times, a ledger of the files so far, and safe state."""

import hashlib
from argparse import Namespace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import Calibrator
from calib_bnn._core.digest import Outcomes, RowDigest, digest_rows
from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.arrays import Floats, Ints, row_keys
from calib_bnn._inputs.dates import OR_AS_CATEGORIES, settle_order
from calib_bnn._inputs.labels import encode_labels
from calib_bnn._inputs.times import read_times
from calib_bnn.cli._columns.attributes import distinct_texts, find_attribute
from calib_bnn.cli._console import Console
from calib_bnn.cli._new_rows import NewRows, read_new_rows
from calib_bnn.cli._reading import load_calibrator, stamps_of
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table
from calib_bnn.online import OnlineCalibrator
from calib_bnn.persistence import save

_MOST_KEYS, _MOST_DIGESTS = 10_000, 14
_LASTING_OPTIONS = ("weight", "groups", "model")


class Day(NamedTuple):
    """One file of labelled rows."""

    rows: NewRows
    places: Ints  # of the labels among the classes
    weights: Floats
    times: NDArray[Any] | None
    date_order: str


def load_for_one_class(path: str, command: str) -> Any:
    if not isinstance(calibrator := load_calibrator(path), Calibrator):
        raise InputError(
            f"{command} is for one class a row, but {path} is for several yes-or-no labels. Fit "
            "each label alone."
        )
    return calibrator


def time_column(table: Table, options: Namespace) -> list[int]:
    return [table.require(options.time, "--time")] if options.time else []


def read_day(
    calibrator: Any, table: Table, options: Namespace, console: Console, date_order: str
) -> Day:
    """``date_order`` is that of earlier files, since one day's date seldom shows its own."""
    timed, times = time_column(table, options), None
    rows = read_new_rows(calibrator, table, options, console, timed)
    if timed and (table.names[timed[0]] in rows.names or table.find(options.label) in timed):
        raise InputError(
            f"--time {options.time} is a score or the label. Name the column of times."
        )
    if timed:
        try:
            times, date_order = _read_times(table, timed[0], rows.mark, date_order)
        except ValueError as error:
            raise InputError(str(error).replace(OR_AS_CATEGORIES, "")) from None
    weights = np.ones(len(rows.labels)) if rows.weights is None else rows.weights
    return Day(rows, encode_labels(rows.labels, calibrator.classes_), weights, times, date_order)


def _read_times(table: Table, column: int, mark: str, date_order: str) -> tuple[NDArray[Any], str]:
    whole = table.gather([column])
    found = find_attribute(table, column, whole, mark).with_date_order(date_order)
    if found.kind == "category":
        cause = "--time needs a column of dates, as in 2025-01-31, or of numbers."
        raise table.cell_error(whole.rows[0], column, cause)
    if (is_missing := np.isnan(times := found.read(whole))).any():
        cause = "the time is missing. Fill it in or remove the row."
        raise table.cell_error(whole.rows[is_missing.argmax()], column, cause)
    texts = distinct_texts(whole.columns[column])[0] if found.date_order else []
    return times, settle_order(texts, found.date_order, date_order)


class Ledger(NamedTuple):
    """The files that a model or a monitor has had. It holds none of their rows."""

    keys: tuple[str, ...] = ()
    # Of the latest files, which these also know when rounded, or with some rows more or fewer.
    digests: tuple[tuple[RowDigest, ...], ...] = ()
    periods: tuple[tuple[float, float], ...] = ()  # of the same files
    date_order: str = ""
    options: tuple[str, ...] = ()  # those of the last run that later ones must give too

    @classmethod
    def of(cls, state: Any) -> Self:
        return cls(**getattr(state, "files_", {}))

    def check_options(self, options: Namespace, state: str) -> None:
        if forgotten := [name for name in self.options if not getattr(options, name)]:
            raise InputError(
                f"The earlier files of {state} came with --{forgotten[0]}, and this one would be "
                "counted otherwise. Give that option again."
            )

    def has(self, day: Day, fitted: Fitted) -> bool:
        rows = Outcomes.of(day.rows.scores, fitted.in_columns(day.places), day.weights)
        first, last = _period(day)
        return _key(day) in self.keys or any(
            digest.is_of(rows)
            for digests, (start, end) in zip(self.digests, self.periods, strict=True)
            if start <= last and first <= end
            for digest in digests
        )

    def adding(self, day: Day, fitted: Fitted, options: Namespace) -> Self:
        digests = digest_rows(day.rows.scores, fitted.in_columns(day.places), day.weights)
        return type(self)(
            (*self.keys, _key(day))[-_MOST_KEYS:],
            (*self.digests, digests)[-_MOST_DIGESTS:],
            (*self.periods, _period(day))[-_MOST_DIGESTS:],
            day.date_order,
            tuple(name for name in _LASTING_OPTIONS if getattr(options, name)),
        )


def has_learned(model: Any, day: Day) -> bool:
    """In its fit, or in an update."""
    first = model.calibrator_ if isinstance(model, OnlineCalibrator) else model
    in_fit = Fitted(first).has_seen(day.rows.scores, day.places, day.weights)
    return in_fit or Ledger.of(model).has(day, Fitted(model))


def _times(day: Day) -> list[Floats]:
    return [] if day.times is None else [read_times(day.times, len(day.times), None, "").values]


def _period(day: Day) -> tuple[float, float]:
    times = _times(day)
    return (float(np.min(times)), float(np.max(times))) if times else (-np.inf, np.inf)


def _key(day: Day) -> str:
    """The same for the same rows, in any order and any form of file."""
    keys = row_keys(np.column_stack([day.rows.scores, day.places, day.weights, *_times(day)]))
    return hashlib.sha256(np.sort(keys).astype("<u8").tobytes()).hexdigest()[:16]


def already_counted(table: str, state: str) -> InputError:
    return InputError(
        f"{state} has already had the rows of {table}, or most of them, and would count them "
        "twice. Nothing was changed. Give new rows alone; if these are new and merely equal "
        "earlier ones, tell them apart with --time."
    )


def replace_state(state: Any, path: str, stamps: list[Any]) -> None:
    """``stamps`` are those of ``path`` from before it was read."""
    if stamps_of(path) != stamps:
        raise InputError(
            f"{path} was changed while this command ran, so nothing was written. Run it again, "
            "and only one at a time."
        )
    save(state, path)
