"""Bins of scores, shared by the binning calibrators and the binned metrics.

Edges include both ends. A bin is closed on the right, and the first also holds its left edge.
"""

from typing import NamedTuple

import numpy as np

from calib_bnn._inputs.arrays import Floats, Ints

BIN_STRATEGIES = ("uniform", "quantile")

# Keeps a mass that falls exactly on a cut on one side of it, however the weights were summed.
CUT_ROUNDING = 1e-9
_FEW_EDGES = 32


class Binnings(NamedTuple):
    """The bins of every binning in one list. Each is a non-empty range of the tally's entries."""

    owners: Ints  # which binning, in order
    starts: Ints
    stops: Ints

    @staticmethod
    def from_starts(counts: Ints, starts: Ints, n_entries: int) -> "Binnings":
        stops = np.roll(starts, -1)
        stops[counts.cumsum() - 1] = n_entries
        kept = starts < stops
        return Binnings(np.arange(len(counts)).repeat(counts)[kept], starts[kept], stops[kept])


def equal_mass_binnings(masses: Floats, counts: Ints) -> Binnings:
    """For each count of bins, the cuts that ``edges_between_groups`` makes."""
    cumulative = masses.cumsum()
    positions = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    cuts = (positions + CUT_ROUNDING) * (cumulative[-1] / counts).repeat(counts)
    starts = np.where(positions > 0, np.searchsorted(cumulative - masses / 2, cuts), 0)
    return Binnings.from_starts(counts, starts, len(masses))


def equal_width_edges(n_bins: int) -> Floats:
    # Unlike linspace, a division gives the very float that a user means by 0.3 or 0.7.
    return np.arange(n_bins + 1) / n_bins


def equal_mass_edges(scores: Floats, weights: Floats, n_bins: int) -> Floats:
    """Edges of at most ``n_bins`` bins of about equal weight. Ties share a bin; none is empty."""
    values, masses = pool_ties(scores, weights)
    return edges_between_groups(values, values, masses, n_bins)


def edges_between_groups(lows: Floats, highs: Floats, masses: Floats, n_bins: int) -> Floats:
    """Equal-mass edges that split none of the sorted groups of scores, which span lows to highs.

    A group goes to the bin that holds the middle of its mass. Edges lie midway between groups.
    """
    cumulative = np.cumsum(masses)
    bins = ((cumulative - masses / 2) * (n_bins / cumulative[-1]) - CUT_ROUNDING).astype(np.intp)
    last_of_bin = np.flatnonzero(np.diff(bins))
    below, above = highs[last_of_bin], lows[last_of_bin + 1]
    middle = below + (above - below) / 2
    # Between neighbouring floats the middle can round up, onto the score it should exclude.
    return np.concatenate([lows[:1], np.where(middle < above, middle, below), highs[-1:]])


def assign_bins(scores: Floats, edges: Floats) -> Ints:
    """The bin of each score. Scores beyond the outer edges join the first or the last bin."""
    inner = edges[1:-1]
    if len(inner) > _FEW_EDGES:
        return np.searchsorted(inner, scores, side="left")
    # Comparing with every edge is several times quicker than a search, whose turns are a guess.
    not_passed = np.greater_equal.outer(inner, scores).view(np.uint8).sum(axis=0, dtype=np.uint8)
    return (len(inner) - not_passed).astype(np.intp)


def pool_ties(scores: Floats, weights: Floats, *values: Floats) -> tuple[Floats, ...]:
    """The sorted distinct scores, the weight of each, and its weighted sum of each of ``values``.

    Scores with no weight are left out.
    """
    distinct, groups = np.unique(scores, return_inverse=True)
    masses = np.bincount(groups, weights)
    sums = (np.bincount(groups, weights * value) for value in values)
    return tuple(part[masses > 0].astype(np.float64) for part in (distinct, masses, *sums))
