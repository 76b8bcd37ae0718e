"""A sample of the labelled positions that keeps rare classes, drawn without holding them all."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from calib_bnn._inputs.arrays import Floats, Ints

_SURE_ROWS = 5


class Labelled(NamedTuple):
    positions: Ints
    labels: NDArray[Any]
    weights: Floats

    def take(self, rows: Any) -> "Labelled":
        return Labelled(*(column[rows] for column in self))


def join(parts: Iterable[Labelled]) -> Labelled:
    return Labelled(*map(np.concatenate, zip(*parts, strict=True)))


class Census(NamedTuple):
    classes: NDArray[Any]
    counts: Floats
    weights: Floats


def take_census(blocks: Iterable[Labelled]) -> Census:
    def tally(labels: NDArray[Any], *columns: Floats) -> Census:
        classes, codes = np.unique(labels, return_inverse=True)
        return Census(classes, *(np.bincount(codes, column) * 1.0 for column in columns))

    parts = [tally(labels, np.ones(len(labels)), weights) for _, labels, weights in blocks]
    return tally(*map(np.concatenate, zip(*parts, strict=True)))


def sampling_rates(counts: Floats, size: int) -> Floats:
    """One rate for all, but for classes that it would leave under half an equal share."""
    floor = size / (2 * len(counts))

    def rates(common: float) -> Floats:
        return np.clip(floor / counts, common, 1.0)

    return rates(brentq(lambda common: rates(common) @ counts - size, 0, 1))


def thin(
    blocks: Callable[[], Iterable[Labelled]], census: Census, size: int, seed: int
) -> Labelled:
    """``size`` positions in their order, weighted so that each class keeps its total weight."""
    rates, rng = sampling_rates(census.counts, size), np.random.RandomState(seed)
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

    for block in blocks():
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
