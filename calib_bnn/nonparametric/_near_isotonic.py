"""The whole path of nearly-isotonic regression (Tibshirani, Hoefling and Tibshirani).

It minimises ``sum(w * (v - y)**2) / 2 + penalty * sum(max(v[i] - v[i + 1], 0))``. As the penalty
grows, peaks sink and valleys rise at constant speeds, and blocks that meet stay together.
"""

from heapq import heappop, heappush
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.nonparametric._tally import Tally, run_starts

# Blocks whose values are this close have met.
_LEVEL = 1e-12
_CLEAR_RISE = 1e-9


class NearIsotonicPath(NamedTuple):
    """Boundary ``i`` stands before run ``i``. The first and last are the ends, and never close."""

    starts: Ints  # the tally's entry at which each run of equal rates begins
    # At each boundary: the positives and weight before it, and whether the fit falls there.
    positives: Floats
    weights: Floats
    falls: NDArray[np.int8]
    # The penalty at which each boundary closes, and the open ones on either side of it just then.
    closes_at: Floats
    before: Ints
    after: Ints

    def blocks(self, bounds: Ints, penalty: float) -> tuple[Floats, Floats, Floats]:
        """The positives, weight and fitted value of the blocks between the open boundaries."""
        positives, weights = np.diff(self.positives[bounds]), np.diff(self.weights[bounds])
        values = (positives - penalty * np.diff(self.falls[bounds])) / weights
        return positives, weights, values.clip(0, 1)


def near_isotonic_path(tally: Tally) -> NearIsotonicPath:
    """Follow the path in O(n log n), from a penalty of 0 to isotonic regression."""
    starts = run_starts(tally.rates)
    positives = np.append(0, np.add.reduceat(tally.positives, starts).cumsum())
    weights = np.append(0, np.add.reduceat(tally.weights, starts).cumsum())
    # A run too light to move the running total cannot be told from no run.
    seen = np.append(True, np.diff(weights) > 0)
    positives, weights, starts = positives[seen], weights[seen], starts[seen[1:]]
    starts[0] = 0
    rates = np.diff(positives) / np.diff(weights)
    falls = np.pad(rates[:-1] > rates[1:], 1).astype(np.int8)
    bounds = np.arange(len(falls))
    path = NearIsotonicPath(
        starts, positives, weights, falls, np.full(len(falls), inf), bounds - 1, bounds + 1
    )
    # No merge crosses a rise of the isotonic fit, and the stretches between rises fit in cache.
    isotonic = isotonic_regression(rates, weights=np.diff(weights)).x
    rises = np.flatnonzero(np.diff(isotonic, prepend=-1, append=2) > _CLEAR_RISE)
    for first, last in pairwise(rises.tolist()):
        _merge(path, first, last)
    return path


def _merge(path: NearIsotonicPath, first: int, last: int) -> None:
    """Close the boundaries between two that stay open, in order, and record it in ``path``."""
    # Views give Python numbers, which are far quicker one at a time than NumPy's.
    views: list[Any] = [field.data for field in path[1:]]
    positives, weights, falls, closes_at, before, after = views
    # Whole-number counts meet at few distinct penalties, so the heap holds each penalty once.
    penalties: list[float] = []
    due: dict[float, list[int]] = {}

    def schedule(bound: int, now: float) -> None:
        low, high = before[bound], after[bound]
        left, right = weights[bound] - weights[low], weights[high] - weights[bound]
        gap = (positives[bound] - positives[low]) * right
        gap -= (positives[high] - positives[bound]) * left
        speed = (falls[bound] - falls[low]) * right - (falls[high] - falls[bound]) * left
        if speed:
            penalty = gap / speed
            if penalty < now * (1 + _LEVEL):
                penalty = now
        else:
            penalty = now if (gap if falls[bound] else -gap) <= _LEVEL * left * right else inf
        closes_at[bound] = penalty
        if penalty in due:
            due[penalty].append(bound)
        elif penalty < inf:
            due[penalty] = [bound]
            heappush(penalties, penalty)

    for bound in range(first + 1, last):
        schedule(bound, 0.0)
    while penalties:
        now = heappop(penalties)
        # The list grows while it is read, as one merge brings on another at the same penalty.
        for bound in due[now]:
            if closes_at[bound] == now and after[low := before[bound]] == bound:
                high = after[bound]
                after[low], before[high] = high, low
                if low > first:
                    schedule(low, now)
                if high < last:
                    schedule(high, now)
        del due[now]
