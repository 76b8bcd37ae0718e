"""Telling copies of one observation from natural ties, such as grades and vote shares.

It goes by the total weight of each distinct row, so a whole weight equals repeated rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import pdtr

from calib_bnn._inputs.arrays import Flags, Floats, Ints

# So many counts share a factor by chance once in a billion, and tables typed by hand are shorter.
_MANY_COUNTS = 30
_FALSE_ALARM = 0.01
# The leaves of a boosted model, which are natural ties, scatter up to about this much.
_PLAIN_SCATTER = 4.0
# Equal scores that hold more than this share of the weight are a grade, not a repeated row.
GRADE_SHARE = 0.01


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
    sizes, hits = (1.0 * np.bincount(ties, each) for each in (counts, counts * is_hit))
    places = np.empty(len(sizes))
    places[ties] = confidences
    chances, is_tied = _fit_chances(places, hits / sizes), sizes > 1
    would_agree = chances**sizes + (1 - chances) ** sizes
    if not _are_copies(sizes[is_tied], hits[is_tied], chances[is_tied], float(is_tied.mean())):
        return counts
    # Beside copies there can be natural ties, whose rows are taken to have the usual copies. One
    # shows several labels, or two of these signs: a heavy row of a survey can show any one.
    usual = np.median(counts[is_tied[ties]])
    signs = are_outliers(sizes), sizes > GRADE_SHARE * sizes.sum(), would_agree > 0.5
    is_natural = (np.bincount(ties) > 1) | (np.sum(signs, axis=0) >= 2)
    return np.where(is_natural[ties], np.maximum(counts // usual, 1), 1.0)


def are_outliers(sizes: Floats) -> Flags:
    """Which ties are far larger than the others: Tukey's outer fence, on logarithms."""
    low, high = np.quantile(sizes[sizes > 1], [0.25, 0.75])
    return sizes > high * (high / low) ** 3


def _are_copies(sizes: Floats, hits: Floats, chances: Floats, tied_share: float) -> bool:
    """For the ties of two rows or more, which are ``tied_share`` of all the distinct scores."""
    n_mixed = int(np.sum((hits > 0) & (hits < sizes)))
    if n_mixed == 0 and len(sizes) >= _MANY_COUNTS and tied_share > 0.5:
        return True  # No table has so many grades without one error.
    if n_mixed and len(sizes) - n_mixed < _MANY_COUNTS:
        return False  # So few scores are grades, of which some happen to be pure.
    if pdtr(n_mixed, np.sum(1 - chances**sizes - (1 - chances) ** sizes)) > _FALSE_ALARM:
        return False
    # Each tie has one vote on the share of its pairs that disagree, or the largest would decide.
    disagreement = np.sum(hits * (sizes - hits) / (sizes * (sizes - 1)))
    # A few mixed ties among many are coincidences. Among few, they show that the ties are natural.
    return bool(disagreement < tied_share / 3 * np.sum(chances * (1 - chances)))


def overdispersion(scores: Floats, is_event: Flags, counts: Floats) -> float:
    """How many times too far the rates of many grades scatter. It is 1 unless that is plain.

    Uneven copies of graded rows show only in this. A true curve may be steep or may bend back, so
    the scatter must show both around a monotone curve and between neighbours.
    """
    codes = np.unique(scores, return_inverse=True)[1]
    sizes = np.bincount(codes, counts)
    rates = np.bincount(codes, counts * is_event) / sizes
    chances = _fit_monotone(rates, sizes)
    variances = chances * (1 - chances)
    degrees = np.count_nonzero(variances) - len(np.unique(chances[variances > 0]))
    if degrees < _MANY_COUNTS:
        return 1.0
    around_curve = (
        np.sum(sizes * (rates - chances) ** 2 / np.where(variances > 0, variances, 1)) / degrees
    )
    bends = np.diff(rates, 2) ** 2 / np.convolve(1 / sizes, [1, 4, 1], "valid")
    between_neighbours = bends.sum() / max(variances[1:-1].sum(), 1e-300)
    if min(around_curve, between_neighbours) < _PLAIN_SCATTER:
        return 1.0
    return float(max(around_curve, between_neighbours))


def _fit_chances(places: Floats, rates: Floats) -> Floats:
    """The monotone curve through the ties' rates, whichever way it runs."""
    _, codes, sizes = np.unique(places, return_inverse=True, return_counts=True)
    return _fit_monotone(np.bincount(codes, rates) / sizes, sizes)[codes]


def _fit_monotone(rates: Floats, sizes: NDArray[Any]) -> Floats:
    fits = (isotonic_regression(rates, weights=sizes, increasing=up).x for up in (True, False))
    return min(fits, key=lambda fit: sizes @ (fit - rates) ** 2).clip(0, 1)


def top_label(scores: NDArray[np.number], labels: Ints) -> tuple[Floats, Flags]:
    """A confidence for each row, and whether its event came true: class 1, or the top one."""
    scores = scores.astype(np.float64)
    if scores.shape[1] == 1:
        return scores[:, 0], labels == 1
    if scores.shape[1] == 2:
        return scores[:, 1] - scores[:, 0], labels == 1
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return first - second, labels == scores.argmax(axis=1)
