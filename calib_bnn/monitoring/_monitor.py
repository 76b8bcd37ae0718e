"""An alarm for drift, which may be consulted after every row."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Floats, first_row
from calib_bnn._inputs.params import check_choice, check_number
from calib_bnn._inputs.times import as_time, read_times
from calib_bnn._inputs.weights import WEIGHT_TYPES
from calib_bnn._records.state import Versioned
from calib_bnn.monitoring._batch import (
    Batch,
    read_first,
    read_headers,
    read_later,
    read_named_groups,
    read_segments,
)
from calib_bnn.monitoring._bets import EXCESSES, SIGNS, Bets, Events, Round, fund_left
from calib_bnn.monitoring._changes import (
    Change,
    as_evidence,
    describe_changes,
    describe_place,
    list_changes,
)
from calib_bnn.monitoring._history import History
from calib_bnn.monitoring._stream import Counted, Memory, count_rows

_LARGEST_TOLERANCE = 10.0
# Of the stake of a row that has a segment.
_SEGMENT_SHARE = 0.5


class CalibrationMonitor(Versioned):
    """Raise an alarm when probabilities stop matching their labels, and say what has moved.

    Give it each batch as its labels arrive. If every row's true log-odds of each class are within
    ``tolerance`` of the predicted ones, the chance that it *ever* alarms is at most ``level``,
    however long it runs and however often you look.

    It watches for a class that is more or less common than predicted, and for over- and
    underconfidence: overall, and in each segment. Its memory is bounded, and it can be saved in
    mid-stream. After recalibrating, start a new monitor.

    Parameters
    ----------
    level : float, default=0.05
        The chance of a false alarm over the monitor's whole life, for all classes and segments
        together.
    tolerance : float, default=0.2
        The error in log-odds that is no cause for alarm. 0.2 takes a probability of 50% to 55%,
        and one of 1% to 1.2%. A shift that exceeds it by under 0.08 goes unnoticed.

    Attributes
    ----------
    alarm_ : bool
        Whether ``evidence_`` has reached ``1 / level``. It stays on.
    evidence_ : float
        The highest evidence so far, from 1 up to 1e300. Its inverse is a p-value that is valid
        whenever you stop.
    alarm_row_, alarm_time_
        The row that raised the alarm, counted from 0 over all batches, and its ``time``. None
        before an alarm.
    changes_ : list of Change
        What has moved, the strongest first: empty before an alarm. One change has echoes, since a
        class that rises makes the others fall. ``pandas.DataFrame`` accepts the list.
    summary_ : str
        The verdict and the strongest change, in words.
    classes_ : ndarray
        The class of each column.
    segments_ : tuple of str
        The segments seen so far.
    n_rows_, n_observations_ : int
        The rows given, and the independent observations that they counted for.

    See Also
    --------
    MonitorDisplay : The evidence over time.
    check_shift : A check that needs no labels.

    Notes
    -----
    The evidence is the likelihood ratio of a change against the largest tolerated one, averaged
    over kinds, sizes and starting rows. That is a test supermartingale, so Ville's inequality
    bounds the chance that it ever reaches ``1 / level``.

    A probability of exactly 0 or 1 claims certainty, so a few misses among such rows raise the
    alarm. Labels must not be selected by their value: if one class is reported sooner, wait until
    a day's labels are complete.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.special import expit
    >>> from calib_bnn.monitoring import CalibrationMonitor
    >>> rng, monitor = np.random.RandomState(0), CalibrationMonitor()
    >>> for day in np.arange("2025-01-01", "2025-03-15", dtype="datetime64[D]"):
    ...     log_odds = rng.normal(-1, 1.5, 200)
    ...     drift = 0.7 if day >= np.datetime64("2025-03-01") else 0.0
    ...     y = rng.random(200) < expit(log_odds + drift)
    ...     monitor = monitor.update(y.astype(int), expit(log_odds), time=day)
    >>> monitor.alarm_
    True
    >>> print(monitor.summary_)
    Alarm at 2025-03-0... class 1 is more common (46...% against 32...% predicted, ...).
    """

    def __init__(self, level: float = 0.05, tolerance: float = 0.2) -> None:
        self.level = level
        self.tolerance = tolerance

    def update(
        self,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        weight_type: str = "auto",
        groups: ArrayLike | None = None,
        segments: ArrayLike | None = None,
        time: Any = None,
    ) -> Self:
        """Add rows, in the order in which they came or with their times. A refusal changes nothing.

        The evidence is judged after every row, so it does not matter how the stream is cut into
        batches, as long as no cut divides a group, a table or a time, and each batch holds the
        largest weight. Rows of one time are shuffled. So is a batch without times whose labels, or
        errors, come in long runs, since it may have been sorted.

        Parameters
        ----------
        y_true : array-like of shape (n,)
            The labels. One row or one class is enough.
        y_proba : array-like of shape (n, K), or (n,) for the second of two classes
            The probabilities that were predicted before these labels were known.
        labels : array-like of shape (K,), optional
            The class of each column. The first batch needs it if it lacks a class, unless the
            classes are 0 to K - 1.
        sample_weight : array-like of shape (n,), optional
            Sampling weights, on one scale in all batches, such as 10 for a class of which a tenth
            is kept. Uneven weights slow the alarm, and weighted rows count only once a second
            class has come.
        weight_type : {"auto", "counts", "sampling"}, default="auto"
            Under "auto" a weighted row is one observation, unless the batch is a table with a
            count for each score and label. Copies of one of the last 8,192 rows do not count;
            grades and rounded scores are told from them by their labels. Under "counts" every
            row counts, as often as its weight says.
        groups : array-like of shape (n,), optional
            Identifiers of related rows, such as a patient's. A group is one observation, made
            from its rows in the first batch that has any. The last 65,536 groups are remembered.
            Copies of graded scores that are not adjacent need ``groups``.
        segments : array-like of shape (n,), or one value, optional
            Categories to watch separately too, such as regions. New ones may appear at any time,
            up to 1,000 in all.
        time : array-like of shape (n,), or one value, optional
            Numbers or dates, to say when things happened. Give it with every batch, or with none.

        Returns
        -------
        self
        """
        settings = (
            check_number("level", self.level, 0, 1, strict=True),
            check_number("tolerance", self.tolerance, 0, _LARGEST_TOLERANCE),
        )
        check_choice("weight_type", weight_type, WEIGHT_TYPES)
        if np.shape(y_true)[:1] == np.shape(y_proba)[:1] == (0,):
            return self
        # The work is done on a copy, whose attributes are replaced and never changed in place.
        state = copy.copy(self)
        if is_first := not hasattr(self, "classes_"):
            given = read_first(y_true, y_proba, labels, sample_weight)
        else:
            given = read_later(y_true, y_proba, labels, sample_weight, self.classes_)
        n_rows = len(given.codes)
        times: Floats = np.zeros(n_rows)
        time_kind, order = None, getattr(self, "date_order_", "")
        if time is not None:
            times, time_kind, order = read_times(
                time, n_rows, getattr(self, "time_kind_", None), order
            )
        state.date_order_ = order
        if is_first:
            state._start(given.classes, settings, time_kind)
        state._check_unchanged(settings, time_kind)
        state.headers_ = read_headers(y_proba, state.headers_, "y_proba")
        state.segments_, codes = read_segments(
            segments, n_rows, state.segments_, len(given.classes)
        )
        named = read_named_groups(groups, n_rows)
        batch = Batch(
            given.proba,
            given.codes,
            given.weights,
            codes,
            times,
            named,
            sample_weight is not None,
            time is not None,
        )
        counted, state.memory_ = count_rows(batch, weight_type, state.memory_, state.n_rows_)
        for block in _blocks(counted, len(given.classes)):
            state._play(batch, block)
        state.n_rows_ += n_rows
        self.__dict__.update(vars(state))
        return self

    @property
    def changes_(self) -> list[Change]:
        if not hasattr(self, "classes_"):
            raise NotFittedError("This monitor has seen no rows yet. Call update first.")
        if not self.alarm_:
            return []
        return list_changes(
            self.bets_, -math.log(self.settings_[0]), self.classes_, self.time_kind_
        )

    @property
    def summary_(self) -> str:
        if changes := self.changes_:
            assert self.alarm_row_ is not None
            place = describe_place(self.alarm_row_, self.alarm_time_)
            return f"Alarm at {place}. {describe_changes(changes)}"
        return (
            f"No alarm in {self.n_rows_:,} row{'s' * (self.n_rows_ != 1)}. The evidence has "
            f"reached {self.evidence_:.3g}, and an alarm takes {1 / self.settings_[0]:.3g}."
        )

    def _start(self, classes: Any, settings: tuple[float, float], time_kind: str | None) -> None:
        self.classes_, self.settings_, self.time_kind_ = classes, settings, time_kind
        self.headers_: tuple[str, ...] = ()
        self.segments_: tuple[str, ...] = ()
        self.n_rows_ = self.n_observations_ = 0
        self.alarm_, self.evidence_ = False, 1.0
        self.alarm_row_: int | None = None
        self.alarm_time_: Any = None
        self.bets_: dict[str | None, Bets] = {}
        self.memory_, self.history_ = Memory.blank(), History.blank()

    def _check_unchanged(self, settings: tuple[float, float], time_kind: str | None) -> None:
        if settings != self.settings_:
            raise ValueError(
                f"level and tolerance are {settings}, but the evidence so far was gathered under "
                f"{self.settings_}. Set them back, or start a new monitor."
            )
        if time_kind != self.time_kind_:
            now, before = (f"{kind or 'no time'}s" for kind in (time_kind, self.time_kind_))
            raise ValueError(
                f"This batch has {now}, but earlier ones had {before}. Pass the same kind of time "
                "with every batch."
            )

    def _play(self, batch: Batch, block: Counted) -> None:
        rows, observations, weights = block
        sizes = np.bincount(observations)
        fund = fund_left(self.n_observations_ + np.arange(len(sizes) + 1))
        stakes = (-np.diff(fund) / sizes)[observations]
        places = np.column_stack([self.n_rows_ + rows, batch.times[rows]])
        events, segments = (
            Events.of(batch.proba.rows(rows), batch.codes[rows]),
            batch.segments[rows],
        )
        whole = Round(events, observations, weights, stakes, places)
        # A segment's share of the level comes with its rows, so it may appear at any time.
        rounds: dict[str | None, Round] = {
            None: whole._replace(stakes=stakes * (1 - _SEGMENT_SHARE * (segments >= 0)))
        }
        for code in np.unique(segments[segments >= 0]):
            part = whole.take(np.flatnonzero(segments == code))
            rounds[self.segments_[code]] = part._replace(stakes=part.stakes * _SEGMENT_SHARE)

        bets = dict(self.bets_)
        idle = [each.log_total() for name, each in bets.items() if name not in rounds]
        log_evidence = np.logaddexp(np.log(fund[1:]), np.logaddexp.reduce(idle))
        for name, part in rounds.items():
            before = bets[name].log_total() if name in bets else -np.inf
            start = bets.get(name) or Bets.fresh(events.forecasts.shape[1], part.places[0])
            bets[name], played, after = start.play(part, self.settings_[1])
            latest = np.searchsorted(played, np.arange(len(sizes)), side="right")
            log_evidence = np.logaddexp(log_evidence, np.append(before, after)[latest])
        self.bets_ = bets
        self._record(places[sizes.cumsum() - 1], log_evidence)

    def _record(self, places: Floats, log_evidence: Floats) -> None:
        self.history_ = self.history_.extended(self.n_observations_, places, log_evidence)
        self.n_observations_ += len(places)
        self.evidence_ = max(self.evidence_, as_evidence(log_evidence.max()))
        if not self.alarm_ and (is_over := log_evidence >= -math.log(self.settings_[0])).any():
            row, time = places[first_row(is_over)]
            self.alarm_, self.alarm_row_ = True, int(row)
            self.alarm_time_ = as_time(time, self.time_kind_)


def _blocks(counted: Counted, n_classes: int) -> Iterator[Counted]:
    """Runs of whole observations, each numbered from 0, whose bets fit in the cache."""
    rows, observations, weights = counted
    step = max(4 * CACHE_ELEMENTS // ((n_classes + 1) * len(SIGNS) * len(EXCESSES)), 1)
    firsts = np.unique(np.searchsorted(observations, observations[::step]))
    for part in map(slice, firsts, [*firsts[1:], len(rows)]):
        yield Counted(rows[part], observations[part] - observations[part.start], weights[part])
