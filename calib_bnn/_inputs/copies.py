"""Telling copies of one observation from natural ties, such as grades and vote shares.

Only the total weight of each distinct row is looked at, so a whole weight equals repeated rows.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import pdtr

from calib_bnn._inputs.arrays import Flags, Floats, Ints

# So many counts share a factor by chance once in a billion, and tables typed by hand are shorter.
_MANY_COUNTS = 30
_FALSE_ALARM = 0.01


def common_factors(counts: Floats, classes: Ints) -> Floats:
    """For each count, the number that divides all those of its class, if that is no accident."""
    whole = counts.clip(max=2**53).astype(np.int64)
    sizes = np.bincount(classes)
    factors = np.zeros(len(sizes), np.int64)
    np.gcd.at(factors, classes, whole)
    overall = np.gcd.reduce(factors) if len(counts) >= _MANY_COUNTS else 1
    return np.where(sizes >= _MANY_COUNTS, factors, overall)[classes].astype(np.float64)


def count_originals(ties: Ints, confidences: Floats, is_hit: Flags, counts: Floats) -> Floats:
    """How many independent observations each distinct row holds, of its ``counts``.

    Rows of equal scores have the same code in ``ties``. Independent ones hold both hits and misses
    as often as their confidence leads one to expect, and copies never do.
    """
    sizes, hits = np.bincount(ties, counts), np.bincount(ties, counts * is_hit)
    places = np.empty(len(sizes))
    places[ties] = confidences
    chances = _fit_chances(places, hits / sizes)
    would_agree = chances**sizes + (1 - chances) ** sizes
    is_mixed, is_tied = (hits > 0) & (hits < sizes), sizes > 1
    doubts = chances * (1 - chances)
    # Each tie has one vote on the share of its pairs that disagree, or the largest would decide.
    disagreement = np.sum((hits * (sizes - hits))[is_tied] / (sizes * (sizes - 1))[is_tied])
    are_rare = too_few(int(is_mixed.sum()), np.sum(1 - would_agree[is_tied]))
    if not (are_rare and disagreement < doubts[is_tied].sum() / 2):
        return counts
    # Beside copies there can be natural ties, as at certainty. Their rows have the usual copies.
    is_single = np.bincount(ties) == 1
    usual = np.average(sizes, weights=sizes * doubts * is_single + 1e-300)
    is_copied = (is_single & (would_agree < 0.5))[ties]
    return np.where(is_copied, 1.0, np.maximum(counts // usual, 1))


def too_few(seen: int, expected: float) -> bool:
    """Whether chance is no likely reason for so low a count."""
    return bool(pdtr(seen, expected) < _FALSE_ALARM)


def _fit_chances(places: Floats, rates: Floats) -> Floats:
    """The monotone curve through the ties' rates, whichever way it runs."""
    _, codes, sizes = np.unique(places, return_inverse=True, return_counts=True)
    means = np.bincount(codes, rates) / sizes
    fits = (isotonic_regression(means, weights=sizes, increasing=up).x for up in (True, False))
    return min(fits, key=lambda fit: sizes @ (fit - means) ** 2)[codes].clip(0, 1)


def top_label(scores: NDArray[np.number], labels: Ints) -> tuple[Floats, Flags]:
    """A confidence for each row, and whether its event came true: class 1, or the top one."""
    scores = scores.astype(np.float64)
    if scores.shape[1] == 1:
        return scores[:, 0], labels == 1
    if scores.shape[1] == 2:
        return scores[:, 1] - scores[:, 0], labels == 1
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return first - second, labels == scores.argmax(axis=1)
