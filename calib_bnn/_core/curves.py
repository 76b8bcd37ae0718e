"""Maps from a vector of scores to probabilities. Their values may have a first axis of draws."""

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import expit, log_expit
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn._inputs.binning import pool_ties

_WARP_KNOTS = 17


def find_pieces(xp: Namespace, edges: Array, scores: Array) -> Array:
    """The piece of each score. Pieces are closed on the right, and the outer two have no end."""
    return xp.searchsorted(edges[1:-1], scores)


class Steps(Map, name="steps", version=1):
    edges: Floats  # from minus to plus infinity
    values: Floats

    def apply(self, xp: Namespace, scores: Array) -> Array:
        return xp.take(self.values, find_pieces(xp, self.edges, scores), axis=-1)


class Lines(Map, name="lines", version=1):
    """Straight between the knots, and level beyond them."""

    knots: Floats  # increasing
    heights: Floats
    # Where it is straight: the value against the "score", the value against the score's
    # "probability", or the value's "log_odds" against the score. Then the heights are log-odds.
    axes: str

    def apply(self, xp: Namespace, scores: Array) -> Array:
        scores = xp.minimum(xp.maximum(scores, self.knots[:1]), self.knots[-1:])
        before = find_pieces(xp, self.knots, scores)
        after = before + 1 if self.knots.shape[0] > 1 else before
        left, right = (xp.take(self.knots, index, axis=0) for index in (before, after))
        width = xp.where(right > left, right - left, 1.0)
        if self.axes == "probability":
            # A ratio of differences of sigmoids, exact where they round to 0 or 1.
            share = xp.exp(log_expit(xp, scores) - log_expit(xp, right))
            share = share * xp.expm1(left - scores) / xp.expm1(-width)
        else:
            share = (scores - left) / width
        low, high = (xp.take(self.heights, index, axis=-1) for index in (before, after))
        heights = low + share * (high - low)
        return expit(xp, heights) if self.axes == "log_odds" else xp.clip(heights, 0.0, 1.0)


def quantile_warp(
    values: Floats, weights: Floats, linear_share: float = 0.0, n_knots: int = _WARP_KNOTS
) -> Lines:
    """Onto [0, 1] by the distribution function of the values, mixed with a straight line.

    One length scale then suits values of any size and spread, masks and ties included.
    """
    distinct, masses = pool_ties(values, weights)
    if len(distinct) == 1:
        return Lines(distinct, np.array([0.5]), "score")
    ranks = np.cumsum(masses) - masses / 2
    levels = np.linspace(0.0, 1.0, n_knots)
    knots = np.interp(ranks[0] + levels * (ranks[-1] - ranks[0]), ranks, distinct)
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    return Lines(knots, levels + linear_share * (line - levels), "score")


def inside_unit(proba: Floats) -> Floats:
    """Keep probabilities that rounding carried to 0 or 1 at finite log-odds."""
    return proba.clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
