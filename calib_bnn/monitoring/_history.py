"""The course of a monitor's evidence, thinned to a bounded number of points."""

from typing import Self

import numpy as np

from calib_bnn._inputs.arrays import Floats
from calib_bnn._records.record import Record

_MOST_POINTS = 1024


class History(Record, name="monitor_history", version=1):
    """A point for each ``stride`` observations: where they ended, and their highest evidence."""

    rows: Floats
    times: Floats
    log_evidence: Floats
    stride: int

    @classmethod
    def blank(cls) -> Self:
        return cls(np.zeros(0), np.zeros(0), np.zeros(0), 1)

    def extended(self, n_earlier: int, places: Floats, log_evidence: Floats) -> "History":
        stride, n_after = self.stride, n_earlier + len(places)
        while n_after > stride * _MOST_POINTS:
            stride *= 2
        numbers = np.r_[np.arange(0, n_earlier, self.stride), np.arange(n_earlier, n_after)]
        firsts = np.flatnonzero(np.diff(numbers // stride, prepend=-1))
        columns = zip(
            (self.rows, self.times, self.log_evidence), (*places.T, log_evidence), strict=True
        )
        rows, times, highest = (np.maximum.reduceat(np.concatenate(c), firsts) for c in columns)
        return History(rows, times, highest, stride)
