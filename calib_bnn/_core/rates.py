"""Keeping the rate of a rare class, which pseudo-rows and priors pull upward."""

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import by_column
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Floats, row_blocks

# A class is rare below this share of an equal part.
RARE = 0.2
# With fewer events, a map's prior knows more about the rate than the count does.
_LEAST_EVENTS = 10
# Unless they are this rare: the pseudo-rows of so many others would then outweigh them.
_VERY_RARE, _FEWEST_EVENTS = 0.02, 3
_ROUNDS, _TOLERANCE = 100, 1e-9


def rare_classes(data: CalibrationSet) -> NDArray[np.bool_]:
    counts = data.class_weights()
    least = np.where(counts < _VERY_RARE * counts.mean(), _FEWEST_EVENTS, _LEAST_EVENTS)
    return (counts >= least) & (counts < RARE * counts.mean())


def levelling_factors(fitted: Map, data: CalibrationSet, inputs: Floats) -> Floats:
    """The factors for the classes with which a map expects as many rare events as there are."""
    is_rare, fitted = rare_classes(data), fitted.prepared()
    rare = np.empty((len(data.labels), np.count_nonzero(is_rare)))
    for rows in row_blocks(*data.logits.shape):
        rare[rows] = fitted.apply(np, by_column(np, inputs[rows].astype(np.float64)))[:, is_rare]
    rest, observed = (1 - rare.sum(axis=1)).clip(min=0), data.class_weights()[is_rare]
    found = np.ones(len(observed))
    for _ in range(_ROUNDS):
        expected = found * ((data.weights / (rest + rare @ found)) @ rare)
        ratios = np.divide(observed, expected, out=np.ones_like(found), where=expected > 0)
        found *= ratios
        if np.abs(ratios - 1).max() < _TOLERANCE:
            break
    factors = np.ones(data.n_classes)
    factors[is_rare] = found
    return factors
