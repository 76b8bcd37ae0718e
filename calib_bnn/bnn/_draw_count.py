"""Choosing M, the number of draws that a prediction averages."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr, rel_entr

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map, MeanOfDraws
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn._inputs.scores import LEAST_SCORED
from calib_bnn._records.record import transform

DRAW_COUNTS = (2, 4, 8, 16, 32, 64, 128, 256)
# A change in log loss below this share of it does not count as an improvement.
_TOLERANCE = 1e-3
_PROBE_SCORES = 1 << 15


def log_loss_by_draws(fitted: Map, data: CalibrationSet, counts: Sequence[int]) -> Floats:
    """The log loss of a map that holds a mean of M draws, for each M."""
    losses = np.zeros(len(counts))
    for index, count in enumerate(counts):
        mean = _with_draws(fitted, count)
        for rows in row_blocks(*data.logits.shape):
            logits, labels, weights, *_ = data.take(rows)
            proba = mean.apply(np, logits.astype(np.float64))[np.arange(len(labels)), labels]
            losses[index] -= np.log(np.maximum(proba, LEAST_SCORED)) @ weights
    return losses / data.total_weight


def draws_by_validation(fitted: Map, validation: CalibrationSet) -> int:
    """The least M beyond which the validation log loss stops improving."""
    losses = log_loss_by_draws(fitted, validation, DRAW_COUNTS)
    return DRAW_COUNTS[int(np.argmax(losses <= losses.min() * (1 + _TOLERANCE)))]


def draws_by_error(fitted: Map, data: CalibrationSet) -> int:
    """The least M whose Monte Carlo error adds a negligible log loss."""
    probe = data.take(slice(None, None, 1 + data.logits.size // _PROBE_SCORES))

    def mean_of(count: int) -> Floats:
        return _with_draws(fitted, count).apply(np, probe.logits.astype(np.float64))

    best = mean_of(DRAW_COUNTS[-1])
    allowed = _TOLERANCE * (probe.weights @ entr(best).sum(axis=1))
    for count in DRAW_COUNTS[:-1]:
        if probe.weights @ rel_entr(best, mean_of(count)).sum(axis=1) <= allowed:
            return count
    return DRAW_COUNTS[-1]


def _with_draws(fitted: Map, count: int) -> Map:
    return transform(fitted, MeanOfDraws, lambda mean: mean.replace(n_draws=count)).prepared()
