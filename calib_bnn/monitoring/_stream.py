"""From a stream's rows to independent observations, in bounded memory.

``find_observations`` judges a whole set by its labels. A test that may stop at any row cannot: here
whether a row counts is settled by the rows before it, also across the cuts between batches.
"""

from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Flags, Floats, Ints, row_keys
from calib_bnn._inputs.count_tables import is_count_table
from calib_bnn._inputs.runs import come_in_runs
from calib_bnn._inputs.weights import are_counts
from calib_bnn._records.record import Record
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.monitoring._batch import Batch

ROWS_REMEMBERED, GROUPS_REMEMBERED = 8192, 65_536
# Samples of this size stand for a larger table of counts, and for a larger group.
_LARGEST_TABLE, _LARGEST_GROUP = 100_000, 100
# Observations over which the memory of the largest weight fades by a factor of e.
_WEIGHT_MEMORY = 2000
# In log-probability: what chance does not bring about.
_PLAIN = 20.0
_FEW_SCORES, _MANY_ROWS = 24, 100
_GOLDEN = (5**0.5 - 1) / 2


class Counted(NamedTuple):
    """The rows of a batch that count, in the order of their observations."""

    rows: Ints
    observations: Ints  # from 0
    weights: Floats  # at most 1


class Memory(Record, name="monitor_memory", version=1):
    """What later rows are compared with. Rows and groups are kept as hashes."""

    scores: NDArray[np.uint64]  # of the latest rows
    labels: Ints  # of the same rows
    # How often a row's label was not that of the last row with its scores, and how often it would
    # have been among independent rows.
    disagreements: float
    expected_disagreements: float
    groups: NDArray[np.uint64]
    log_largest_weight: float
    first_labels: tuple[int, ...] = ()  # the first two distinct ones

    @classmethod
    def blank(cls) -> Self:
        scores = np.arange(ROWS_REMEMBERED, dtype=np.uint64) + np.uint64(1)  # They match no row.
        return cls(scores, np.zeros(len(scores), np.int32), 0.0, 0.0, scores[:0], -np.inf)


def count_rows(
    batch: Batch, weight_type: str, memory: Memory, n_earlier: int
) -> tuple[Counted, Memory]:
    rows: Ints = np.flatnonzero(batch.weights)
    values, weights = batch.proba.values, batch.weights
    keys = row_keys(values[:, -1:] + 0.0 if values.shape[1] <= 2 else values)
    rng = np.random.default_rng(n_earlier)
    are_counted = weight_type == "counts" or (
        weight_type == "auto" and _is_table(batch, keys, rows)
    )
    if is_unfolded := are_counted and weights.max() > 1:
        rows, weights = _unfold(weights, rng), np.ones(len(weights))
    if is_unfolded or _is_sorted_by_outcome(batch, keys, rows):
        rows = _shuffle(rows, batch.times, rng)
    if not are_counted:
        rows, memory = _once_scale_is_known(batch, rows, memory)
    if not are_counted and len(rows):
        counts, memory = _find_originals(batch, keys, rows, memory, n_earlier)
        rows = rows[counts]
    if batch.has_times:  # Only now, since the copies of grades are known by being adjacent.
        rows = _shuffle(rows, batch.times, rng)
    observations: Ints = np.arange(len(rows))
    if batch.groups is not None and len(rows):
        rows, observations, memory = _gather_groups(batch.groups, rows, memory, rng)
    # Light rows must not count in full just because they came before a heavy one.
    log_largest = max(memory.log_largest_weight, float(np.log(weights.max())))
    n_new = len(np.unique(observations))
    faded = max(log_largest - n_new / _WEIGHT_MEMORY, float(np.log(weights.max())))
    scaled = (weights[rows] / np.exp(log_largest)).clip(max=1)
    return Counted(rows, observations, scaled), memory.replace(log_largest_weight=faded)


def _once_scale_is_known(batch: Batch, rows: Ints, memory: Memory) -> tuple[Ints, Memory]:
    """While only one class has come, its sampling weight has nothing to be compared with."""
    seen = tuple(dict.fromkeys([*memory.first_labels, *np.unique(batch.codes[rows]).tolist()]))[:2]
    return rows[:0] if batch.has_weights and len(seen) < 2 else rows, memory.replace(
        first_labels=seen
    )


def _is_table(batch: Batch, keys: NDArray[np.uint64], rows: Ints) -> bool:
    """Whether there is one row for each score and label, with its count."""
    weights = batch.weights[rows]
    if weights.max() <= 1 or not are_counts(weights):
        return False
    cells = keys + row_keys(np.column_stack([batch.segments, batch.times]))
    ties, labels = np.unique(cells[rows], return_inverse=True)[1], batch.codes[rows]
    is_each_once = len(np.unique(ties * batch.proba.n_classes + labels)) == len(rows)
    return is_each_once and is_count_table(ties, labels, weights)


def _unfold(counts: Floats, rng: np.random.Generator) -> Ints:
    """A row for each count."""
    counts = counts * min(1.0, max(_LARGEST_TABLE, len(counts)) / counts.sum())
    return np.repeat(np.arange(len(counts)), (counts + rng.random(len(counts))).astype(np.intp))


def _shuffle(rows: Ints, times: Floats, rng: np.random.Generator) -> Ints:
    """For rows that do not say in which order they came, except by their times."""
    return rows[np.lexsort([rng.random(len(rows)), times[rows]])]


def _is_sorted_by_outcome(batch: Batch, keys: NDArray[np.uint64], rows: Ints) -> bool:
    """Each class, or the errors, would seem to surge in turn. Copies and groups are no runs."""
    labels = batch.codes[rows]
    if np.count_nonzero(np.diff(labels)) < len(np.unique(labels)) and come_in_runs(labels):
        return True
    is_head = np.r_[True, (np.diff(keys[rows]) != 0) | (np.diff(labels) != 0)]
    if batch.groups is not None:
        is_head[1:] &= np.diff(batch.groups[1][rows]) != 0
    outcomes = labels, labels == batch.proba.predicted[rows]
    return any(come_in_runs(each[is_head]) for each in outcomes)


def _find_originals(
    batch: Batch, keys: NDArray[np.uint64], rows: Ints, memory: Memory, n_earlier: int
) -> tuple[Flags, Memory]:
    """Which of ``rows`` are no copies.

    Natural ties, such as grades, differ in their labels as often as their probabilities say, and
    copies never do. The ratio so far is the share of tied rows that count.
    """
    scores = np.concatenate([memory.scores, keys[rows]])
    labels = np.concatenate([memory.labels, batch.codes[rows]], dtype=np.int32)
    after = memory.replace(scores=scores[len(rows) :], labels=labels[len(rows) :])
    counts = np.ones(len(rows), dtype=bool)
    if np.diff(np.sort(scores)).all():  # A plain sort is many times as fast.
        return counts, after
    order = np.argsort(scores, kind="stable")
    is_tied = np.diff(scores[order]) == 0
    previous = np.full(len(scores), -1)
    previous[order[1:][is_tied]] = order[:-1][is_tied]
    tied = np.flatnonzero(previous[len(memory.scores) :] >= 0)
    earlier = labels[previous[len(memory.scores) :][tied]]

    asked = np.zeros(len(keys), np.intp)
    asked[rows[tied]] = earlier
    seen = np.cumsum(np.r_[memory.disagreements, earlier != batch.codes[rows[tied]]])
    expected = np.cumsum(
        np.r_[memory.expected_disagreements, 1 - batch.proba.of(asked)[rows[tied]]]
    )
    shares = (seen + 2 * np.sqrt(seen)) / expected.clip(min=1e-100)  # less what chance explains
    n_scores = len(np.unique(scores[scores > ROWS_REMEMBERED]))
    # So few scores are grades, whose labels can only all agree because the grades are wrong.
    if not (seen[-1] == 0 and n_scores <= _FEW_SCORES and expected[-1] > _PLAIN * n_scores):
        counts[tied] = (n_earlier + tied) * _GOLDEN % 1 < shares[:-1]  # evenly spread
    return counts, after.replace(disagreements=seen[-1], expected_disagreements=expected[-1])


def _gather_groups(
    groups: tuple[list[str], Ints], rows: Ints, memory: Memory, rng: np.random.Generator
) -> tuple[Ints, Ints, Memory]:
    """The rows of new groups, each group where it first appears; and their observations."""
    names, codes = groups
    digests = (blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in names)
    keys = np.frombuffer(b"".join(digests), "<u8")
    is_new = ~np.isin(keys, memory.groups)[codes[rows]]
    if len(rows) >= _MANY_ROWS and not is_new.any():
        advise(
            "Every group of this batch was counted in an earlier one, so the batch adds no "
            "evidence. If a group's later outcomes are independent of its earlier ones, make the "
            "day a part of its identifier.",
            WeakEvidenceWarning,
        )
    rows = rows[is_new]
    present, firsts, codes = np.unique(codes[rows], return_index=True, return_inverse=True)
    by_arrival = np.argsort(firsts)
    observations = np.argsort(by_arrival)[codes]
    order = np.lexsort([rng.random(len(rows)), observations])
    ranks = np.arange(len(rows)) - np.searchsorted(observations[order], observations[order])
    kept = np.sort(order[ranks < _LARGEST_GROUP])
    kept = kept[np.argsort(observations[kept], kind="stable")]
    known = np.concatenate([memory.groups, keys[present[by_arrival]]])[-GROUPS_REMEMBERED:]
    return rows[kept], observations[kept], memory.replace(groups=known)
