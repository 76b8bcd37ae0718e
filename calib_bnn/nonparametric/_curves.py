"""Curves through the blocks of a tally."""

import numpy as np

from calib_bnn._core.curves import Lines, Steps
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.nonparametric._tally import Tally


def step_curve(tally: Tally, starts: Ints, values: Floats, in_probability: bool) -> Steps:
    """One value for each block, which reaches halfway to its neighbours."""
    return Steps(np.append(tally.edges_before(starts, in_probability), np.inf), values)


def ramp_curve(tally: Tally, starts: Ints, values: Floats, in_probability: bool) -> Lines:
    """One value across each block's scores, and a straight line over each gap between blocks."""
    ends, kept = np.unique(np.append(starts, tally.last_entries(starts)), return_index=True)
    axes = "probability" if in_probability else "score"
    return Lines(tally.scores[ends], np.tile(values, 2)[kept], axes)
