"""Telling copies of one observation from natural ties, such as grades and vote shares.

It goes by the total weight of each distinct row, so a whole weight equals repeated rows.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import pdtr

from calib_bnn._inputs.arrays import Flags, Floats, Ints

# So many counts share a factor by chance once in a billion, and tables typed by hand are shorter.
_MANY_COUNTS = 30
_FALSE_ALARM = 0.01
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
    low, usual, high = np.quantile(counts[is_tied[ties]], [0.25, 0.5, 0.75])
    is_outlier = sizes > high * (high / low) ** 3  # Tukey's outer fence, on logarithms
    signs = is_outlier, sizes > GRADE_SHARE * sizes.sum(), would_agree > 0.5
    is_natural = (np.bincount(ties) > 1) | (np.sum(signs, axis=0) >= 2)
    return np.where(is_natural[ties], np.maximum(counts // usual, 1), 1.0)


def _are_copies(sizes: Floats, hits: Floats, chances: Floats, tied_share: float) -> bool:
    """For the ties of two rows or more, which are ``tied_share`` of all the distinct scores."""
    n_mixed = int(np.sum((hits > 0) & (hits < sizes)))
    if n_mixed == 0 and len(sizes) >= _MANY_COUNTS and tied_share > 0.5:
        return True  # No table has so many grades without one error.
    if not too_few(n_mixed, np.sum(1 - chances**sizes - (1 - chances) ** sizes)):
        return False
    # Each tie has one vote on the share of its pairs that disagree, or the largest would decide.
    disagreement = np.sum(hits * (sizes - hits) / (sizes * (sizes - 1)))
    # A few mixed ties among many are coincidences. Among few, they show that the ties are natural.
    return bool(disagreement < tied_share / 3 * np.sum(chances * (1 - chances)))


def are_surveyed(ties: Ints, labels: Ints, weights: Floats) -> bool:
    """Whether rows of tied scores are single observations, though their weights are large.

    A table has a row for each label that occurs often, in every one of its segments. In a sample
    the likelier label has more rows. This alone looks at the rows as they were given.
    """
    _, first, cells = np.unique(
        ties * (labels.max() + 1) + labels, return_index=True, return_inverse=True
    )
    n_rows = np.bincount(cells)
    is_heavy = np.bincount(cells, weights) > _MANY_COUNTS * n_rows
    ties, n_rows = ties[first][is_heavy], n_rows[is_heavy]
    if not len(ties):
        return False
    starts = np.flatnonzero(np.diff(ties, prepend=-1))
    has_rival = np.diff(starts, append=len(ties)) > 1
    fewest, most = (f.reduceat(n_rows, starts)[has_rival].sum() for f in (np.minimum, np.maximum))
    return bool(most >= _MANY_COUNTS and fewest < 2 / 3 * most)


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
