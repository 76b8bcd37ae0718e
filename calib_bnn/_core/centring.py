"""Rising curves through the centres of blocks, which are closer to a smooth truth than steps."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from calib_bnn._core.curves import Lines, inside_unit
from calib_bnn._core.tally import Tally
from calib_bnn._inputs.arrays import Floats, Ints

# A count of none makes up to about this many expected rows plausible.
_SURPLUS_ROWS = 2.0


def smoothed_blocks(tally: Tally, starts: Ints, prior: float) -> tuple[Ints, Floats]:
    """Add a pseudo-row to each isotonic block and restore the order: the new starts and values."""
    blocks = tally.pool(starts).add_pseudo_row(prior)
    kept = blocks.isotonic_starts()
    return starts[kept], blocks.pool(kept).rates


def centred_curve(tally: Tally, starts: Ints, values: Floats) -> Lines:
    """Join rising ``values`` at the blocks' mean scores, by lines in log-odds."""
    knots, values = tally.pool(starts).scores, inside_unit(values)
    if len(starts) > 1:
        heights = logit(values)
        first, last = slice(starts[1]), slice(None, starts[-1] - 1, -1)
        lower = _end_knot(tally.scores[first], tally.weights[first], knots[:2], heights[:2])
        upper = _end_knot(
            -tally.scores[last], tally.weights[last], -knots[:-3:-1], -heights[:-3:-1]
        )
        knots[0], knots[-1] = lower, -upper
    return Lines(knots, logit(values), "log_odds")


def _end_knot(scores: Floats, weights: Floats, knots: Floats, heights: Floats) -> float:
    """The knot of the lowest block, given the two lowest knots and their log-odds.

    A long tail puts the block's mean far out, and a line from there would expect many more events
    than the block had. The knot then moves inward until it does not.
    """

    def surplus(share: float) -> float:
        line = np.interp(scores, [knot_at(share), knots[1]], heights)
        return weights @ (expit(line) - expit(heights[0])) - _SURPLUS_ROWS

    def knot_at(share: float) -> float:
        return min(knots[0] * (1 - share) + scores[-1] * share, scores[-1])

    return knots[0] if surplus(0.0) <= 0 else knot_at(brentq(surplus, 0.0, 1.0))


def informative_mass(tally: Tally, prior: float) -> Floats:
    """Each entry's weight times the deviation of its outcome: where a map needs its detail.

    Knots at quantiles of the rows alone would pass over a rare class.
    """
    curve = centred_curve(tally, *smoothed_blocks(tally, tally.isotonic_starts(), prior))
    proba = inside_unit(expit(np.interp(tally.scores, curve.knots, curve.heights)))
    return tally.weights * np.sqrt(proba * (1 - proba))
