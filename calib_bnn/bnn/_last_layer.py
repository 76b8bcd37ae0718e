"""Fitting the last layer alone: to several folds together, or to a set too large for one table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._devices.finding import find_devices
from calib_bnn._inference.variational.weights import GaussianWeights
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn.bnn._architectures import SEGMENT_STARTS, LastLayer, LastLayerNetwork
from calib_bnn.bnn._features import N_ROW_FEATURES
from calib_bnn.bnn._laplace import LastLayerFit, fit_laplace
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._prior import GREATEST_LOG_SLOPE
from calib_bnn.bnn._training_rows import Design, TrainingRows


def fit_last_layers(
    folds: Sequence[TrainingRows], design: Design, starts: Sequence[LastLayerFit] = ()
) -> list[LastLayerFit]:
    from calib_bnn.bnn._expansion import Rows

    objective = _objective(design, max(fold.data.weights.max() for fold in folds))
    chunks = list(
        objective.in_chunks([Rows(f.table, f.data.labels, f.data.weights) for f in folds])
    )
    means = [start.mean for start in starts] or np.zeros((len(folds), objective.prior.size))
    priors = [objective.prior.groups] * len(folds)
    return fit_laplace(lambda weights: objective.expand(chunks, weights), priors, np.array(means))


def refit_last_layers(
    data: CalibrationSet, subsample: TrainingRows, designs: Sequence[Design], starts: Floats
) -> list[LastLayerFit]:
    """Under each design's prior, on all of ``data``, with the features of its subsample.

    No table of all the rows is kept.
    """
    from calib_bnn.bnn._expansion import CHUNK_FEATURES, Chunk, Rows

    objective = _objective(designs[0], data.weights.max())

    def chunks() -> Iterator[Chunk]:
        for rows in row_blocks(len(data.labels), subsample.table.shape[1], CHUNK_FEATURES):
            logits, labels, weights, *_ = data.take(rows)
            table = subsample.features.apply(np, logits.astype(np.float64)).astype(np.float32)
            yield from objective.in_chunks([Rows(table, labels, weights)] * len(designs))

    priors = [design.prior.groups for design in designs if design.prior]
    return fit_laplace(lambda weights: objective.expand(chunks(), weights), priors, starts)


def along_axes(fit: LastLayerFit, design: Design) -> tuple[LastLayer, GaussianWeights]:
    """Models and training keep independent Gaussians, so the layer is turned to where they hold."""
    assert design.prior
    layer = design.prior.layer(_network(design).last_blocks())
    axes, posterior = fit.along_axes()
    return layer.replace(directions=axes @ layer.directions), posterior


def last_layer_posterior(fit: LastLayerFit, design: Design, seed: int) -> NetworkPosterior:
    layer, weights = along_axes(fit, design)
    return NetworkPosterior(_network(design), weights, seed, design.dtype, layer)


def _network(design: Design) -> LastLayerNetwork:
    assert design.prior
    shape, class_widths = design.prior.shape, None if design.keeps_order else ()
    return LastLayerNetwork(
        design.n_columns,
        *((), class_widths, False, N_ROW_FEATURES, SEGMENT_STARTS, GREATEST_LOG_SLOPE),
        last=shape,
        has_counts=design.shortlist is not None,
        has_level=shape.is_curve or shape.has_class_terms,
    )


def _objective(design: Design, heaviest_row: float) -> Any:
    from calib_bnn.bnn._expansion import Objective

    assert design.prior
    return Objective(_network(design), design.prior, find_devices(design.device)[0], heaviest_row)
