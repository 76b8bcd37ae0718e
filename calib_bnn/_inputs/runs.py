"""Whether a batch has been sorted by its outcomes, as a whole or in parts."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

_CHANCE = 1e-3


def come_in_runs(outcomes: NDArray[np.integer | np.bool_]) -> bool:
    """They change under half as often as in a random order, which chance seldom brings about."""
    codes = np.unique(outcomes, return_inverse=True)[1]
    sizes, runs = np.bincount(codes), np.bincount(codes[np.diff(codes, prepend=-1) != 0])
    if runs.sum() - 1 >= (len(codes) - sizes @ sizes / len(codes)) / 2:
        return False
    # The orders with these numbers of runs: ways to cut each class, and at most so many to join.
    cuts = gammaln(sizes) - gammaln(runs) - gammaln(sizes - runs + 1)
    joins = np.log(len(sizes)) + (runs.sum() - 1) * np.log(len(sizes) - 1)
    joins = min(joins, _log_orders(runs))
    return bool(cuts.sum() + joins - _log_orders(sizes) < np.log(_CHANCE))


def _log_orders(sizes: NDArray[np.integer]) -> float:
    return float(gammaln(sizes.sum() + 1) - gammaln(sizes + 1).sum())
