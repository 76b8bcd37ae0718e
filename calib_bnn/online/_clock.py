"""A stream's time, whether rows or the user's times tell it, and the steps of a batch."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from calib_bnn._core import Record
from calib_bnn._inputs.arrays import Floats, Ints, first_row
from calib_bnn._inputs.times import Times, read_times, write_time

TICK_ROWS = 100.0
# Each step leaves this share of a batch's rows for the next, which are the latest.
_LEFT_BY_A_STEP, _LEAST_STEP_ROWS = 0.25, 20
_LATE_DAYS, _LATE_UNITS, _LONGEST_GAP = 365.0, 90.0, 4000.0
_MOST_SLIPS = 5


class Clock(Record, name="online_clock", version=1):
    """Until the user gives times, a row's time is the number of observations before it."""

    kind: str = "rows"  # or "number", or "date"
    date_order: str = ""
    first: float = 0.0
    latest: float = 0.0  # of any labelled row
    position: float = 0.0  # where the filters stand: in the middle of the last step
    now: float = 0.0  # the latest time that was given, with labels or without
    n_rows: float = 0.0  # from the first to the latest
    last_step: float = 0.0  # in observations
    mean_lag: float = 0.0  # in ticks, by which rows have come behind the position
    last_batches: tuple[float, float] = (TICK_ROWS, TICK_ROWS)

    @property
    def usual_batch(self) -> float:
        """One large batch is a history, and says nothing of those to come."""
        return min(self.last_batches)

    def ticks(self, duration: Any) -> Any:
        """At the stream's mean pace."""
        if self.kind == "rows":
            return duration / TICK_ROWS
        return duration * self.n_rows / (self.latest - self.first or 1.0) / TICK_ROWS

    def ticks_to_next_batch(self) -> float:
        return (min(self.last_step, self.usual_batch) + self.usual_batch) / 2 / TICK_ROWS

    def timeliness(self, lag: float) -> float:
        """1 for rows that are no later than usual, and less for others."""
        usual = self.mean_lag + self.usual_batch / TICK_ROWS
        return usual / max(lag, usual)

    def read(self, time: Any, n_rows: int) -> Times:
        times = read_times(time, n_rows, self.kind, self.date_order)
        if self.kind not in ("rows", times.kind):
            raise ValueError(
                f"time holds {times.kind}s, but the earlier times were {self.kind}s, up to "
                f"{write_time(self.latest, self.kind)}. Pass the same kind of time."
            )
        return times

    def check(self, given: Times, max_delay: float | None) -> None:
        if self.kind == "rows":
            return
        times = given.values
        if self.kind == "date" and times.max() > self.latest + max(_LONGEST_GAP, max_delay or 0):
            raise ValueError(
                f"time leaps ahead: row {times.argmax()} has {write_time(times.max(), 'date')}, "
                f"but the stream has only reached {write_time(self.latest, 'date')}. Correct the "
                "date; or, after so long a pause, fit afresh."
            )
        if max_delay is None:
            length = self.latest - self.first
            max_delay = _LATE_DAYS if self.kind == "date" else max(length, _LATE_UNITS)
        if (is_too_late := times < self.latest - max_delay).any():
            row, unit = first_row(is_too_late), " days" * (self.kind == "date")
            raise ValueError(
                f"time runs backwards: row {row} has {write_time(times[row], self.kind)}, but the "
                f"stream has reached {write_time(self.latest, self.kind)}, and a label may be "
                f"{max_delay:g}{unit} late at most. Correct the time or drop the row; or, if "
                "labels come so late, raise max_delay (--max-delay in the shell). If the "
                "earlier time was the wrong one, go back to a copy from before it."
            )

    def count_off(self, weights: Floats, *, in_order: bool) -> Times:
        """The times of rows that have none."""
        if self.kind != "rows":
            raise ValueError(
                f"The earlier batches had times, up to {write_time(self.latest, self.kind)}, but "
                "this one has none. Say when each row was scored, with time (--time in the shell)."
            )
        if in_order:
            return Times(self.latest + weights.cumsum() - weights / 2, "rows")
        moment = max(weights.sum() / 2, weights.sum() - self.usual_batch / 2)
        return Times(np.full(len(weights), self.latest + moment), "rows")

    def without_slips(self, times: Times) -> Times:
        """The clock cannot be turned back, so a few stray rows do not move its ends."""
        if times.kind == "rows":
            return times
        values, n_stray = np.sort(times.values), min(len(times.values) // 4, _MOST_SLIPS)
        low, high = values[n_stray], values[-1 - n_stray]
        if self.kind != "rows":
            low, high = -np.inf, max(high, self.latest)
        return times._replace(values=times.values.clip(low, high))

    def started(self, times: Times) -> Self:
        """The first times that the user gives set the clock."""
        if times.kind == self.kind:
            return self.replace(date_order=times.date_order)
        starts = dict.fromkeys(["first", "latest", "position", "now"], float(times.values.min()))
        return self.replace(kind=times.kind, date_order=times.date_order, n_rows=0.0, **starts)

    def including(self, times: Floats, n_rows: float) -> Self:
        latest = self.latest + n_rows if self.kind == "rows" else max(self.latest, times.max())
        first = min(self.first, times.min())
        return self.replace(
            first=first,
            latest=latest,
            now=max(self.now, latest),
            # The rows of one moment show no pace.
            n_rows=self.n_rows + n_rows if latest > first else TICK_ROWS,
            last_batches=(self.last_batches[1], n_rows),
        )


def steps(times: Floats, weights: Floats, position: float) -> Iterator[Ints]:
    """The rows of each step. Steps shorten towards the present, and rows of one time share one."""
    order = np.argsort(times, kind="stable")
    times, ends = times[order], weights[order].cumsum()
    # Late rows go apart from the others.
    cuts, left = [np.searchsorted(times, position)], ends[-1] * _LEFT_BY_A_STEP
    while left >= _LEAST_STEP_ROWS:
        row = min(np.searchsorted(ends, ends[-1] - left, side="right"), len(ends) - 1)
        cuts.append(np.searchsorted(times, times[row]))
        left *= _LEFT_BY_A_STEP
    return (rows for rows in np.split(order, np.unique(cuts)) if len(rows))
