"""Choosing M, the number of draws that a prediction averages."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import DRAW_ELEMENTS, Map
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn._inputs.scores import LEAST_SCORED

DRAW_COUNTS = (2, 4, 8, 16, 32, 64, 128, 256)
# A change in log loss below this share of it does not count as an improvement.
_TOLERANCE = 1e-3
_PROBE_SCORES = 1 << 15


def log_loss_by_draws(fitted: Map, data: CalibrationSet, counts: Sequence[int]) -> Floats:
    """The log loss of the mean of the first M draws, for each M, from one pass."""
    sizes: Ints = np.array(counts)
    drawn, losses = fitted.draws(max(counts)), np.zeros(len(sizes))
    for rows in row_blocks(len(data.labels), max(counts) * data.n_classes, DRAW_ELEMENTS):
        draws = drawn.apply(np, data.logits[rows].astype(np.float64))
        of_label = draws[:, np.arange(draws.shape[1]), data.labels[rows]]
        means = of_label.cumsum(axis=0)[sizes - 1] / sizes[:, None]
        losses -= np.log(np.maximum(means, LEAST_SCORED)) @ data.weights[rows]
    return losses / data.total_weight


def draws_by_validation(fitted: Map, validation: CalibrationSet) -> int:
    """The least M beyond which the validation log loss stops improving."""
    losses = log_loss_by_draws(fitted, validation, DRAW_COUNTS)
    return DRAW_COUNTS[int(np.argmax(losses <= losses.min() * (1 + _TOLERANCE)))]


def draws_by_error(fitted: Map, data: CalibrationSet) -> int:
    """The least M whose Monte Carlo error is expected to add a negligible log loss."""
    probe = data.take(slice(None, None, 1 + data.logits.size // _PROBE_SCORES))
    draws = fitted.draws(DRAW_COUNTS[-1]).apply(np, probe.logits.astype(np.float64))
    pairs = (draws[::2] + draws[1::2]) / 2
    mean = np.maximum(pairs.mean(axis=0), LEAST_SCORED)
    # To second order, an error e in the probabilities p adds sum(e² / p) / 2 to the log loss.
    excess_of_one_pair = probe.weights @ (pairs.var(axis=0) / mean).sum(axis=1) / 2
    allowed = _TOLERANCE * (probe.weights @ entr(mean).sum(axis=1))
    enough = (count for count in DRAW_COUNTS if excess_of_one_pair <= allowed * count / 2)
    return next(enough, DRAW_COUNTS[-1])
