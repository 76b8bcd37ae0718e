"""How many independent observations a calibration set is worth."""

import numpy as np

from calib_bnn._core.base_map import fit_base_map
from calib_bnn._core.design_effect import mean_effect
from calib_bnn._core.margins import platt_line
from calib_bnn._core.numerics import by_column, softmax
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.temperature import MASK_GAP
from calib_bnn._inputs.arrays import Ints, row_blocks
from calib_bnn._inputs.observations import Observations
from calib_bnn._inputs.weights import split_by_class

# The residuals need only a rough map, and the commonest classes show how they go together.
_FITTED_SCORES, _FITTED_ROWS = 1 << 19, 500
_MOST_BIASES, _MOST_CLASSES = 20, 1000


def effective_rows(labels: Ints, seen: Observations) -> float:
    """Before groups: the sum of the counts, or Kish's effective size of each class of a sample."""
    if not seen.is_sampled:
        return float(seen.weights.sum())
    return float(split_by_class(seen.weights, labels, labels.max() + 1)[0].sum())


def tempered(data: CalibrationSet) -> CalibrationSet:
    """With its counts divided by the mean design effect of a scale and the classes' biases."""
    if data.groups is None:
        return data
    has_bias = data.n_classes <= _MOST_CLASSES
    line = platt_line(data) if data.n_classes == 2 else None
    moved = data if line is None else data._replace(logits=line.apply(np, data.logits))
    sample = moved.take(moved.sample_rows(max(_FITTED_SCORES // data.n_classes, _FITTED_ROWS)))
    scale, bias = fit_base_map(sample, with_bias=has_bias)

    common = np.argsort(-data.class_weights(), kind="stable")[: _MOST_BIASES * has_bias]
    gradients = np.empty((len(data.labels), 1 + len(common)))
    for rows in row_blocks(*data.logits.shape):
        logits = by_column(np, moved.logits[rows].astype(np.float64)) * scale
        residuals = -softmax(np, logits + bias)
        residuals[np.arange(len(logits)), data.labels[rows]] += 1
        gaps = (logits - logits.max(axis=1, keepdims=True)).clip(min=-MASK_GAP)
        gradients[rows, 0] = np.einsum("ij,ij->i", residuals, gaps * (gaps > -MASK_GAP))
        gradients[rows, 1:] = residuals[:, common]
    return data._replace(weights=data.weights / mean_effect(gradients, data.weights, data.groups))
