"""Many binnings of one tally at once, at a cost set by their bins and not by the rows."""

from typing import NamedTuple

import numpy as np

from calib_bnn._core.binning import CUT_ROUNDING
from calib_bnn._inputs.types import Floats, Ints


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
