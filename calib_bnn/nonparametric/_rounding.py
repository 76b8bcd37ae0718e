"""Scores that differ only by float32's rounding are one score, in a fit and at a step's edge.

Vote shares, grades and rounded scores lie exactly on edges, and 0.3 in float32 is a little more
than 0.3 in float64.
"""

from typing import NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.reading import ScoreReader
from calib_bnn._core.reductions import Reduction
from calib_bnn._core.tally import Tally
from calib_bnn._inputs.arrays import Floats

_ROUNDING = 2.0**-24  # of float32, relative to the number
# A log-odds comes from several rounded numbers, and two of them may err in opposite ways.
_OF_LOG_ODDS = 8 * _ROUNDING
# In log-odds. Where float32 loses more than this it cannot hold the scores, which are left alone.
_MOST_REACH, _WIDEST_TIE = 2.0**-7, 2.0**-16


class Rounding(NamedTuple):
    """How far float32 can move the log-odds that a curve reads."""

    level: float  # the size of the numbers from which a log-odds of 0 is worked out
    has_complement: bool  # Whether one probability may be 1 less the other, which loses digits.

    @staticmethod
    def of(data: CalibrationSet, reader: ScoreReader, reduction: Reduction) -> "Rounding":
        is_binary = reduction.kind == "binary"
        if reader.input_type == "probabilities":
            return Rounding(1.0, is_binary)
        sizes = np.abs(data.logits.max(axis=1), dtype=np.float64)
        # A geometric mean, which a wild row hardly moves.
        weights = data.weights * (sizes > 0)
        logs = np.log(sizes, out=np.zeros_like(sizes), where=sizes > 0)
        typical = np.exp(np.average(logs, weights=weights)) if weights.any() else 0.0
        offset = 0.0 if reader.offsets is None else np.abs(reader.offsets).max()
        return Rounding(reduction.scale * float(typical + offset) + (not is_binary), False)

    def reach(self, log_odds: Floats) -> Floats:
        sizes = np.abs(log_odds)
        reach = _OF_LOG_ODDS * (sizes + self.level)
        if self.has_complement:
            reach += _ROUNDING * np.exp(np.minimum(sizes, np.log(_MOST_REACH / _ROUNDING)))
        return reach

    def clear(self, edges: Floats, scores: Floats) -> Floats:
        """Raise each edge past whatever rounds to it, but at most halfway to the next score."""
        following = np.append(scores, np.inf)[np.searchsorted(scores, edges, side="right")]
        with np.errstate(invalid="ignore"):  # The outer edges are infinite, and stay so.
            raised = np.minimum(edges + self.reach(edges), edges + (following - edges) / 2)
        return np.where(raised < following, raised, edges)

    def restore_ties(self, tally: Tally) -> Tally:
        """Pool scores that rounding has parted, as it does one vote share in different rows."""
        scores, gaps = tally.scores, np.diff(tally.scores)
        widths = np.minimum(_OF_LOG_ODDS * (np.abs(scores) + self.level), _WIDEST_TIE)
        is_tie = gaps <= widths[1:]
        # Among continuous scores, a gap is more often a little wider than that.
        if 2 * is_tie.sum() <= np.sum(gaps <= 100 * widths[1:]) or is_tie.all():
            return tally
        starts = np.flatnonzero(np.append(True, ~is_tie))
        spans = scores[tally.last_entries(starts)] - scores[starts]
        return tally.pool(starts) if np.all(spans <= 2 * widths[starts]) else tally
