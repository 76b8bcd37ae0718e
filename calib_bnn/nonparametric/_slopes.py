"""Draws of bins' rates as curves. A rate holds at its bin's centre, and the truth slopes across."""

import numpy as np
from scipy.special import logit

from calib_bnn._core.curves import Lines, inside_unit
from calib_bnn._core.tally import Tally
from calib_bnn._inputs.arrays import Floats, Ints


def bin_knots(tally: Tally, starts: Ints) -> Floats:
    """The least score, the mean score of each bin, and the greatest. No bin may be empty."""
    return np.concatenate([tally.scores[:1], tally.pool(starts).scores, tally.scores[-1:]])


def sloped_lines(knots: Floats, heights: Floats, typical: Floats) -> Lines:
    """Join draws of each bin's log-odds, and go on to the outer scores.

    There they follow the slope of the whole ``typical`` map, as two bins' own is mostly noise.
    """
    slope = (typical[-1] - typical[0]) / (knots[-2] - knots[1]) if len(typical) > 1 else 0.0
    first = heights[:, :1] + slope * (knots[0] - knots[1])
    last = heights[:, -1:] + slope * (knots[-1] - knots[-2])
    return Lines(knots, np.hstack([first, heights, last]), "log_odds")


def sloped_draws(
    knots: Floats, a: Floats, b: Floats, n_draws: int, rng: np.random.RandomState
) -> Lines:
    """For bins that have Beta posteriors."""
    # Under less than Jeffreys' half a row, a bin without an event would rule events out.
    a, b = np.maximum(a, 0.5), np.maximum(b, 0.5)
    heights = logit(inside_unit(rng.beta(a, b, (n_draws, len(a)))))
    return sloped_lines(knots, heights, np.log(a) - np.log(b))


def joined(draws: list[Lines]) -> Lines:
    """Several sets of draws as one, on all their knots."""
    knots = np.unique(np.concatenate([lines.knots for lines in draws]))
    heights = [np.interp(knots, lines.knots, row) for lines in draws for row in lines.heights]
    return Lines(knots, np.array(heights), "log_odds")
