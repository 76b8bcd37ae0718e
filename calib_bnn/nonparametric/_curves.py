"""Functions from a score to a probability. Their ``values`` may have a leading axis of draws."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

from calib_bnn._core.binning import assign_bins
from calib_bnn._core.record import storable
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.nonparametric._tally import Tally


@storable
class StepCurve(NamedTuple):
    edges: Floats  # from minus to plus infinity; bins are closed on the right
    values: Floats

    def predict(self, scores: Floats) -> Floats:
        return self.values[..., assign_bins(scores, self.edges)]


@storable
class LinearCurve(NamedTuple):
    """Straight between the knots, and level beyond them."""

    knots: Floats  # increasing
    values: Floats
    # The axes on which it is straight: the value against the "score", the value against the
    # score's "probability", or the value's "log_odds" against the score.
    axes: str

    def predict(self, scores: Floats) -> Floats:
        if len(self.knots) == 1:
            return self.values.repeat(len(scores), axis=-1)
        scores = scores.clip(self.knots[0], self.knots[-1])
        segments = assign_bins(scores, self.knots)
        left, right = self.knots[segments], self.knots[segments + 1]
        if self.axes == "probability":
            # A ratio of differences of sigmoids, exact where they round to 0 or 1.
            share = np.exp(log_expit(scores) - log_expit(right))
            share *= np.expm1(left - scores) / np.expm1(left - right)
        else:
            share = (scores - left) / (right - left)
        heights = logit(self.values) if self.axes == "log_odds" else self.values
        heights = heights[..., segments] + share * np.diff(heights)[..., segments]
        return expit(heights) if self.axes == "log_odds" else heights.clip(0, 1)


def step_curve(tally: Tally, starts: Ints, values: Floats, in_probability: bool) -> StepCurve:
    """One value for each block, which reaches halfway to its neighbours."""
    return StepCurve(np.append(tally.edges_before(starts, in_probability), np.inf), values)


def ramp_curve(tally: Tally, starts: Ints, values: Floats, in_probability: bool) -> LinearCurve:
    """One value across each block's scores, and a straight line over each gap between blocks."""
    ends, kept = np.unique(np.append(starts, tally.last_entries(starts)), return_index=True)
    axes = "probability" if in_probability else "score"
    return LinearCurve(tally.scores[ends], np.tile(values, 2)[kept], axes)


def inside_unit(proba: Floats) -> Floats:
    """Keep probabilities that rounding carried to 0 or 1 at finite log-odds."""
    return proba.clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
