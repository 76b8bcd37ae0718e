"""What a monitor has found, as a table and in words."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.quoting import quote
from calib_bnn._inputs.times import as_time
from calib_bnn.monitoring._bets import SIGNS, USUAL_MARGIN, Bets, watched_columns

_LARGEST_EVIDENCE = 1e300


class Change(NamedTuple):
    """One row of :attr:`CalibrationMonitor.changes_ <CalibrationMonitor>`.

    The figures cover the rows from the start of the change to where its evidence was highest.
    """

    segment: str | None  #: None for all the rows together.
    #: "up" or "down", for a class that is more or less common than predicted; or "overconfident"
    #: or "underconfident".
    kind: str
    label: Any  #: The class. None for a change of confidence.
    #: For a class, the shift in its log-odds. For confidence, the slope: the factor that the
    #: log-odds need, or 1 / temperature. A shift beyond about 3 is understated.
    size: float
    observed: float  #: The class's rate, or the accuracy.
    expected: float  #: Its mean probability, or the mean confidence.
    since_row: int  #: About where it began, counting all the rows that the monitor was given.
    since: Any  #: The ``time`` of that row, or None.
    evidence: float  #: The most that this change alone has added to the monitor's evidence.


def as_evidence(log_evidence: float) -> float:
    return math.exp(min(log_evidence, math.log(_LARGEST_EVIDENCE)))


def list_changes(
    bets: dict[str | None, Bets], least: float, classes: NDArray[Any], time_kind: str | None
) -> list[Change]:
    """Those whose log evidence has reached ``least``, or else the nearest; the strongest first."""
    least = min(least, max(each.log_peaks.max() for each in bets.values()))
    labels = classes[watched_columns(len(classes)).start :].tolist()

    def found() -> Iterator[tuple[float, Change]]:
        for segment, each in bets.items():
            for event, direction in np.argwhere(each.log_peaks >= least):
                row, time, size, observed, expected = each.at_peaks[:, event, direction].tolist()
                rises, peak = SIGNS[direction] > 0, each.log_peaks[event, direction]
                if event < len(labels):
                    what = "up" if rises else "down", labels[event], size
                else:
                    kind = "underconfident" if rises else "overconfident"
                    what = kind, None, 1 + size / USUAL_MARGIN
                since = int(row), as_time(time, time_kind)
                yield peak, Change(segment, *what, observed, expected, *since, as_evidence(peak))

    return [change for _, change in sorted(found(), key=lambda pair: -pair[0])]


def describe_place(row: int, time: Any) -> str:
    if time is None:
        return f"row {row:,}"
    return f"time {time:.12g}" if isinstance(time, float) else str(time)


def describe_changes(changes: Sequence[Change]) -> str:
    """The strongest in full. The others are often its echoes, in other classes or overall."""
    first = changes[0]
    where = "" if first.segment is None else f" in segment {quote(first.segment)}"
    rates = f"{100 * first.observed:.3g}% against {100 * first.expected:.3g}% predicted"
    if first.label is None:
        what = f"the probabilities are {first.kind} (accuracy {rates}, slope {first.size:.2f})"
    else:
        label = quote(first.label) if isinstance(first.label, str) else first.label
        more = "more" if first.kind == "up" else "less"
        what = f"class {label} is {more} common ({rates}, {first.size:+.2f} in log-odds)"
    start = f"The strongest of {len(changes)} findings: from" if len(changes) > 1 else "From"
    return f"{start} about {describe_place(first.since_row, first.since)}{where}, {what}."
