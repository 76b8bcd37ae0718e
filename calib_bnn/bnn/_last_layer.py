"""Fitting the last layer alone: to a table of features, or to a set too large for one."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._devices.threads import map_blocks
from calib_bnn._inference.variational.weights import GaussianWeights
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn.bnn._architectures import SEGMENT_STARTS, LastLayer, LastLayerNetwork
from calib_bnn.bnn._features import N_ROW_FEATURES
from calib_bnn.bnn._laplace import Expansion, LastLayerFit, fit_laplace
from calib_bnn.bnn._placing import in_single
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._prior import GREATEST_LOG_SLOPE
from calib_bnn.bnn._training_rows import Design, TrainingRows


def fit_tight_layer(rows: TrainingRows, design: Design) -> LastLayerFit:
    return _fit_tight(_expanding(rows, design), design)


def fit_last_layers(
    rows: TrainingRows, design: Design, starts: Sequence[LastLayerFit] = ()
) -> list[LastLayerFit]:
    """Under the tight prior, and then the loose one. ``starts`` are such fits to similar rows."""
    assert design.prior
    expand, priors = _expanding(rows, design), design.prior.both_groups
    if starts:
        return fit_laplace(expand, priors, np.array([start.mean for start in starts]))
    tight = _fit_tight(expand, design)
    return [tight, *fit_laplace(expand, priors[1:], tight.mean[None])]


def _fit_tight(expand: Callable[[Floats], list[Expansion]], design: Design) -> LastLayerFit:
    assert design.prior
    return fit_laplace(expand, [design.prior.groups], np.zeros((1, design.prior.size)))[0]


def _expanding(rows: TrainingRows, design: Design) -> Callable[[Floats], list[Expansion]]:
    objective = _objective(design, rows.data.weights.max())
    chunks = list(objective.in_chunks(rows.table, rows.data.labels, rows.data.weights))
    return partial(objective.expand, chunks)


def refit_last_layers(
    data: CalibrationSet, subsample: TrainingRows, design: Design, tight: LastLayerFit
) -> list[LastLayerFit]:
    """The same on all of ``data``, with the features of its subsample. No table of it is kept."""
    from calib_bnn.bnn._expansion import CHUNK_FEATURES

    assert design.prior
    objective, features = _objective(design, data.weights.max()), in_single(subsample.features)

    def chunks_of(rows: slice) -> list[Any]:
        logits, labels, weights, *_ = data.take(rows)
        table = features.apply(np, logits.astype(np.float64)).astype(np.float32)
        return list(objective.in_chunks(table, labels, weights))

    def expand(weights: Floats) -> list[Expansion]:
        blocks = row_blocks(len(data.labels), subsample.table.shape[1], CHUNK_FEATURES)
        return objective.expand(chain.from_iterable(map_blocks(chunks_of, blocks)), weights)

    # The subsample's loose fit strays where it has few rows, and would be slow to come back.
    return fit_laplace(expand, design.prior.both_groups, np.array([tight.mean] * 2))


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
    return Objective(_network(design), design.prior, design.device, heaviest_row)
