"""From rows, weights and groups to observations: the one reading behind fits and metrics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._inputs.arrays import Flags, Floats, Ints, row_blocks, row_keys
from calib_bnn._inputs.copies import common_factors, count_originals, overdispersion, top_label
from calib_bnn._inputs.count_tables import are_surveyed, is_count_table
from calib_bnn._inputs.labels import read_groups
from calib_bnn._inputs.weights import are_counts, look_sampled, with_mean_of_one

# A sampled table gets a row for each observation. Beyond this many it counts for fewer.
_MOST_ROWS = 1 << 22
# It narrows an interval by 5%. A million float32 scores tie less than that by chance.
_HARMLESS_EFFECT = 1.1


class Observations(NamedTuple):
    """Rows that are not copies of each other. Without ``groups`` they are independent."""

    rows: Ints | slice  # among those that were given
    weights: Floats  # positive: counts or, if ``is_sampled``, one observation each with a mean of 1
    groups: Ints | None
    weight_type: str  # how the given weights were read

    @property
    def is_sampled(self) -> bool:
        """Equal sampling weights have become counts."""
        return self.weight_type == "sampling" and not are_counts(self.weights)

    @property
    def inner_weight_type(self) -> str:
        """Under which an inner fit takes these weights as they are, and does not read them anew."""
        return "sampling" if self.is_sampled else "counts"


class Rows(NamedTuple):
    """What tells rows apart."""

    scores: NDArray[Any]  # (n, K), or (n, 1) for the second of two classes
    labels: Ints | None  # columns of ``scores``, where they are known
    inputs: Sequence[NDArray[Any]] = ()  # further tables in which a tie is equal
    outcomes: Sequence[NDArray[Any]] = ()  # further tables in which only copies are sure to be

    def tie_keys(self) -> NDArray[np.uint64]:
        return _joint_keys(row_keys(self.scores), self.inputs)

    def top_label(self, rows: Ints) -> tuple[Floats, Flags]:
        assert self.labels is not None
        blocks = (rows[block] for block in row_blocks(len(rows), self.scores.shape[1]))
        parts = [top_label(self.scores[block], self.labels[block]) for block in blocks]
        confidences, is_hit = map(np.concatenate, zip(*parts, strict=True))
        return confidences, is_hit


def label_rows(scores: NDArray[Any], labels: Floats) -> Rows:
    """For yes-or-no labels: each row is judged by the label that it scores highest."""
    top = np.arange(len(scores)), scores.argmax(axis=1)
    return Rows(scores[top][:, None], (labels[top] == 1).astype(np.intp), [scores], [labels])


def find_observations(
    given: Rows, weights: Floats, weight_type: str, groups: ArrayLike | None = None
) -> Observations:
    """``weights`` come from ``read_weights``; ``groups`` are as the user gave them."""
    codes = None if groups is None else read_groups(groups, len(weights))
    kept = slice(None) if weights.all() else np.flatnonzero(weights)
    if codes is not None:
        # Rows that are alone in their groups can still be copies of each other.
        codes = np.where(np.bincount(codes[kept], minlength=len(codes))[codes] > 1, codes, -1)
    as_given = Observations(kept, weights[kept], _own_groups(codes, kept), "counts")
    if weight_type == "counts":
        return as_given
    ties = given.tie_keys()
    if weight_type == "auto" and not are_counts(weights):
        if _are_fractional_counts(given, ties, weights):
            return as_given
        weight_type = "sampling"
    if weight_type == "auto" and weights.max() > 1 and _is_plainly_a_sample(given, ties, weights):
        weight_type = "sampling"
    counts = (weights > 0) * 1.0 if weight_type == "sampling" else weights
    could_matter = _most_effect(ties[kept], counts[kept]) > _HARMLESS_EFFECT
    if could_matter and (found := _without_copies(given, ties, weights, counts, codes)):
        return found
    if weight_type == "auto":
        return as_given
    return as_given._replace(weights=with_mean_of_one(weights[kept]), weight_type="sampling")


def _most_effect(ties: NDArray[np.uint64], counts: Floats) -> float:
    """The design effect, if every tie were of copies."""
    if counts.max() == 1:  # A plain sort is several times as fast.
        ties = np.sort(ties)
        sizes: Any = np.diff(np.flatnonzero(np.r_[True, ties[1:] != ties[:-1], True]))
    else:
        sizes = np.bincount(np.unique(ties, return_inverse=True)[1], counts)
    return float(sizes @ (sizes / sizes.sum()))


def _is_plainly_a_sample(given: Rows, ties: NDArray[np.uint64], weights: Floats) -> bool:
    if given.labels is None:
        return look_sampled(weights, given.scores)
    kept = weights > 0
    codes = np.unique(ties[kept], return_inverse=True)[1]
    return are_surveyed(codes, given.labels[kept], weights[kept])


def _without_copies(
    given: Rows, ties: NDArray[np.uint64], weights: Floats, counts: Floats, groups: Ints | None
) -> Observations | None:
    """None where there are no copies. Otherwise the rows are in an order set by their values."""
    kept = np.flatnonzero(weights)
    classes = np.zeros(len(weights), np.intp) if given.labels is None else given.labels
    keys = _joint_keys(ties, [*given.outcomes, classes[:, None]])
    members, starts = _sort_into_runs(keys, kept, groups)
    first, totals = members[starts], np.add.reduceat(counts[members], starts)

    in_rows = common_factors(counts[members], classes[members])[starts]
    originals: Floats = totals / np.maximum(common_factors(totals, classes[first]), in_rows)
    if given.labels is not None:
        originals = _by_the_labels(given, first, ties[first], originals)
    if np.array_equal(originals, totals):
        return None
    if groups is not None:  # One observation goes to one group, but a tie's stay in their own.
        copies, n_members = np.ones(len(weights)), np.diff(starts, append=len(kept))
        copies[members] = np.repeat(totals / originals, n_members)
        keys[members] += row_keys(groups[members, None]) * np.repeat(originals > 1, n_members)
        members, starts = _sort_into_runs(keys, kept, groups)
        first = members[starts]
        originals = np.rint(np.add.reduceat(counts[members], starts) / copies[first]).clip(min=1)

    each = np.add.reduceat(weights[members], starts) / originals
    if np.ptp(each) <= 1e-12 * each.max():
        return Observations(first, originals, _own_groups(groups, first), "sampling")
    most = max(len(kept), _MOST_ROWS)
    repeats = np.ceil(originals * min(1.0, most / originals.sum())).astype(np.int64)
    cells = np.repeat(np.arange(len(first)), repeats)
    # Spread over the given rows, so that a splitter finds a tie where the user has put it.
    places = np.arange(len(cells)) - (repeats.cumsum() - repeats)[cells]
    rows = members[
        starts[cells] + places * np.diff(starts, append=len(kept))[cells] // repeats[cells]
    ]
    carried = with_mean_of_one((each * originals / repeats)[cells])
    return Observations(rows, carried, _own_groups(groups, rows), "sampling")


def _sort_into_runs(keys: NDArray[np.uint64], rows: Ints, groups: Ints | None) -> tuple[Ints, Ints]:
    """The rows by their keys, and where each run of equal ones starts: in a group, if any."""
    order = (
        np.argsort(keys[rows], kind="stable")
        if groups is None
        else np.lexsort([-groups[rows], keys[rows]])
    )
    keys = keys[rows := rows[order]]
    return rows, np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])


def _by_the_labels(given: Rows, distinct: Ints, ties: NDArray[np.uint64], counts: Floats) -> Floats:
    """How many observations the ``counts`` of the distinct rows are."""
    confidences, is_hit = given.top_label(distinct)
    originals = count_originals(
        np.unique(ties, return_inverse=True)[1], confidences, is_hit, counts
    )
    if given.scores.shape[1] > 2 or originals is not counts:
        return originals
    return np.rint(counts / overdispersion(confidences, is_hit, counts)).clip(min=1)


def _joint_keys(keys: NDArray[np.uint64], tables: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    for table in tables:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + row_keys(table)
    return keys


def _own_groups(codes: Ints | None, rows: Ints | slice) -> Ints | None:
    """Codes from 0, with one for each row that has none. None where no rows share a group."""
    if codes is None:
        return None
    codes = codes[rows]
    distinct, codes = np.unique(
        np.where(codes < 0, -1 - np.arange(len(codes)), codes), return_inverse=True
    )
    return None if len(distinct) == len(codes) else codes


def _are_fractional_counts(given: Rows, ties: NDArray[np.uint64], weights: Floats) -> bool:
    """As where each row, or each grade of a table, has a share for each of its classes."""
    kept = weights > 0
    codes, weights = np.unique(ties[kept], return_inverse=True)[1], weights[kept]
    totals = np.bincount(codes, weights)
    if given.labels is None or len(weights) > max(given.scores.shape[1], 2) * totals.sum() + 0.5:
        return False  # They are normalised, and no longer say how many there were.
    if weights.max() <= 1 and np.all(np.abs(totals - np.rint(totals)) < 1e-5 * totals):
        return True
    return is_count_table(codes, given.labels[kept], weights)
