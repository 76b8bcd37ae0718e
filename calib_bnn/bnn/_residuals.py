"""Whether the last layer leaves anything for the rest of the network to learn.

Random ReLU units stand in for each hidden part. A ridge fit to the residuals of the other rows
proposes a step for each row's logits, and a score test says what those steps would gain.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from calib_bnn._core.draws import draw_stream
from calib_bnn._core.numerics import by_column, in_row_blocks, softmax
from calib_bnn._inference.variational.weights import WeightDraw
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn.bnn._architectures import SEGMENT_STARTS, segment_lengths
from calib_bnn.bnn._features import N_ROW_FEATURES
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._training_rows import TrainingRows

# Enough to show a gain of a few parts in a thousand.
_TESTED_SCORES, _MOST_TESTED_ROWS = 1 << 21, 1 << 16
_SLOPE_UNITS, _CLASS_UNITS = 32, 128
_BLOCK_UNITS, _BLOCK_SCORES = 1 << 20, 1 << 14
_RIDGE = 0.01
# Products of two probabilities stay clear of float32's slow denormals.
_LEAST_EXPONENT = -35.0
# More would overflow float32, and this much shows any pattern.
_MOST_WEIGHT = 1e9
# In standard errors, and as a share of the loss. A false alarm costs only time, so the bar is low.
_LEAST_SCORE, _LEAST_GAIN = 1.5, 2e-4


class Pattern(NamedTuple):
    gain: float  # as a share of the loss
    is_linear: bool  # whether a matrix explains it best


class _Residuals(NamedTuple):
    """Rows are the last axis."""

    proba: Floats
    errors: Floats  # the labels less the probabilities, weighted
    weights: Floats
    loss: float

    def steps(self, inputs: Floats, n_units: int, targets: Floats) -> Floats:
        """Leave-one-out ridge predictions of ``targets`` from random units, up to a factor."""
        noise = draw_stream(0).standard_normal((n_units, 1 + len(inputs))).astype(np.float32)
        units = np.empty((len(inputs) + n_units, inputs.shape[1]), np.float32)
        units[: len(inputs)], hidden = inputs, units[len(inputs) :]
        np.matmul(noise[:, 1:] * len(inputs) ** -0.5, inputs, out=hidden)
        np.add(hidden, noise[:, :1], out=hidden).clip(0, np.inf, out=hidden)
        variances = self.weights * (1 - np.einsum("kr,kr->r", self.proba, self.proba)).clip(1e-9)
        units -= (units @ (shares := variances / variances.sum()))[:, None]
        blocks = list(row_blocks(len(shares), len(units), _BLOCK_UNITS))
        weighted = (units[:, rows] * np.sqrt(shares[rows]) for rows in blocks)
        gram = sum((part @ part.T for part in weighted), np.zeros((len(units), len(units))))
        gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal().mean() + 1e-9
        whitening = dtrtri(np.linalg.cholesky(gram), lower=True)[0].astype(np.float32)
        for rows in blocks:
            units[:, rows] = whitening @ units[:, rows]
        return (targets @ units.T) @ units - np.einsum("ur,ur->r", units, units) * targets

    def gain(self, steps: Floats) -> float:
        """In nats, by the score test of moving the logits along ``steps``."""
        steps -= np.einsum("kr,kr->r", steps, self.proba)
        slope = float(np.einsum("kr,kr->r", steps, self.errors).sum(dtype=np.float64))
        curvature = np.einsum("kr,kr,kr->r", steps, steps, self.proba) @ self.weights.astype(float)
        # The slope counts each pair of rows twice, so its variance is twice the curvature, and the
        # square of its score is also the gain in nats.
        return slope**2 / (2 * curvature) if min(slope, curvature) > 0 else 0.0


def find_pattern(
    fitted: TrainingRows, last_layer: NetworkPosterior, *, by_class: bool
) -> Pattern | None:
    """What the best part of a network would gain, unless that is too little."""
    k = fitted.data.n_classes
    rows = fitted.data.sample_rows(min(_TESTED_SCORES // k, _MOST_TESTED_ROWS))
    residuals = _residuals(fitted, last_layer, rows)
    columns = np.ascontiguousarray(fitted.table[rows, : 2 * k + N_ROW_FEATURES].T)
    gaps, white_gaps, row_features = np.split(columns, [k, 2 * k])
    gains = {}
    for part, n_units in (("matrix", 0), ("classes", _CLASS_UNITS)) if by_class else ():
        gains[part] = residuals.gain(residuals.steps(white_gaps, n_units, residuals.errors))
    lengths = segment_lengths(np, gaps, SEGMENT_STARTS).swapaxes(0, 1)
    by_slope = residuals.steps(
        row_features, _SLOPE_UNITS, np.einsum("skr,kr->sr", lengths, residuals.errors)
    )
    gains["slopes"] = residuals.gain(np.einsum("sr,skr->kr", by_slope, lengths))
    if (best := max(gains.values())) <= max(_LEAST_SCORE**2, _LEAST_GAIN * residuals.loss):
        return None
    return Pattern(best / residuals.loss, is_linear=gains.get("matrix") == best)


def _residuals(
    fitted: TrainingRows, last_layer: NetworkPosterior, rows: Ints | slice
) -> _Residuals:
    _, labels, weights, *_ = fitted.data.take(rows)
    network, means = last_layer.network, last_layer.named(last_layer.weights.mean[None])
    draw = WeightDraw({name: block.astype(np.float32) for name, block in means.items()})
    logits_of = partial(network.logits, np, draw)
    [logits] = in_row_blocks(np, logits_of, fitted.table[rows], network.n_classes, _BLOCK_SCORES)
    proba = softmax(np, by_column(np, logits), overwrite=True, least=_LEAST_EXPONENT).T.copy()
    at_label = labels, np.arange(len(labels))
    errors = -proba
    errors[at_label] += 1
    weights = (weights * min(1, _MOST_WEIGHT / weights.sum())).astype(np.float32)
    loss = -float(weights @ np.log(proba[at_label]))
    return _Residuals(proba, errors * weights, weights, loss)
