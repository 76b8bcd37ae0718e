"""Ways to draw rows, by their names in survey sampling.

A simple random sample serves a step that needs only a rough answer. Its seed is fixed, so the same
rows always give the same result. The other designs favour some rows, and weights undo that.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from calib_bnn._inputs.arrays import Floats, Ints

_PROBE_SCORES, _LEAST_PROBE_ROWS = 1 << 15, 200
# A class with more expected rows than this is sure to be in the sample.
_SURE_ROWS = 5


def with_replacement(n_rows: int, size: int) -> Ints | slice:
    """``size`` rows, or all if there are no more. A stride could fall in step with the labels."""
    return slice(None) if n_rows <= size else np.random.default_rng(0).integers(n_rows, size=size)


def without_replacement(n_rows: int, size: int) -> Ints:
    """At most ``size`` distinct rows, in their order. Its cost grows with ``n_rows``."""
    return np.sort(np.random.RandomState(0).permutation(n_rows)[:size])


def probe_size(n_columns: int) -> int:
    """Enough rows to show a plain fault in the input."""
    return max(_PROBE_SCORES // n_columns, _LEAST_PROBE_ROWS)


def probe_rows(n_rows: int, n_columns: int) -> Ints | slice:
    return with_replacement(n_rows, probe_size(n_columns))


def distinct_rows(weights: Floats, size: int) -> Ints:
    """At most ``size`` rows of some weight, none twice: it would vouch for itself in a test."""
    counted, is_drawn = np.flatnonzero(weights > 0), np.zeros(len(weights), bool)
    is_drawn[counted[with_replacement(len(counted), size)]] = True
    return np.flatnonzero(is_drawn)


def systematic(chances: Floats) -> Ints:
    """Each of some shuffled rows with its own chance, by even steps through their running sum."""
    ends = np.cumsum(chances)
    return np.searchsorted(ends, np.arange(0.5, ends[-1]))


class Labelled(NamedTuple):
    """A block of a stream of rows that is too long to hold."""

    positions: Ints
    labels: NDArray[Any]
    weights: Floats

    def take(self, rows: Any) -> "Labelled":
        return Labelled(*(column[rows] for column in self))


def join(parts: Iterable[Labelled]) -> Labelled:
    return Labelled(*map(np.concatenate, zip(*parts, strict=True)))


class Census(NamedTuple):
    """The rows and the weight of each class in a stream."""

    classes: NDArray[Any]
    counts: Floats
    weights: Floats


def take_census(blocks: Iterable[Labelled]) -> Census:
    def tally(labels: NDArray[Any], *columns: Floats) -> Census:
        classes, codes = np.unique(labels, return_inverse=True)
        return Census(classes, *(np.bincount(codes, column) * 1.0 for column in columns))

    parts = [tally(labels, np.ones(len(labels)), weights) for _, labels, weights in blocks]
    return tally(*map(np.concatenate, zip(*parts, strict=True)))


def _allocate(counts: Floats, size: int) -> Floats:
    """One sampling rate for all, but for classes that it would leave under half an equal share."""
    floor = size / (2 * len(counts))

    def rates(common: float) -> Floats:
        return np.clip(floor / counts, common, 1.0)

    return rates(brentq(lambda common: rates(common) @ counts - size, 0, 1))


def stratified(blocks: Iterable[Labelled], census: Census, size: int, seed: int) -> Labelled:
    """``size`` positions of a stream in their order, weighted so that each class keeps its total.

    It is a reservoir sample, which never holds much more than twice its size.
    """
    rates, rng = _allocate(census.counts, size), np.random.RandomState(seed)
    # The least of the keys make the sample. A class that is wanted whole has keys of 0.
    stretch = np.where(rates < 1, 1 / rates, 0.0)
    held: list[Labelled] = []
    keys: list[Floats] = []
    cutoff = np.inf

    def prune() -> float:
        all_keys = np.concatenate(keys)
        least = np.sort(np.argpartition(all_keys, size - 1)[:size])
        held[:], keys[:] = [join(held).take(least)], [all_keys[least]]
        return keys[0].max()

    for block in blocks:
        drawn = rng.random(len(block.labels)) * stretch[census.classes.searchsorted(block.labels)]
        held.append(block.take(drawn < cutoff))
        keys.append(drawn[drawn < cutoff])
        if sum(map(len, keys)) > 2 * size:
            cutoff = prune()
    prune()
    sample = held[0]
    codes = census.classes.searchsorted(sample.labels)
    # Where chance misses some classes, a full weight for the others would understate them all.
    exact = census.weights[codes] / np.bincount(codes, sample.weights)[codes]
    factors = np.where((rates * census.counts)[codes] > _SURE_ROWS, exact, 1 / rates[codes])
    return sample._replace(weights=sample.weights * factors)
