"""Training whole networks by Adam, several at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._inference.variational.schedule import Schedule
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import is_auto
from calib_bnn.bnn._architectures import (
    SEGMENT_STARTS,
    LearnedNetwork,
    Network,
    PlainNetwork,
    StructuredNetwork,
)
from calib_bnn.bnn._features import MATRIX_CLASSES, N_ROW_FEATURES
from calib_bnn.bnn._laplace import LastLayerFit
from calib_bnn.bnn._last_layer import along_axes
from calib_bnn.bnn._parameters import Settings
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._training_rows import Design, TrainingRows

_SLOPE_WIDTHS = (16,)
_CLASS_WIDTHS = (64,)
_GREATEST_LOG_SLOPE = 20.0


class Job(NamedTuple):
    """One network to train. Jobs that go together may differ only in β and its warm-up."""

    rows: TrainingRows
    last_layer: LastLayerFit | None  # its start, under the learned prior
    settings: Settings
    seed: int


def default_settings(rows: TrainingRows, design: Design) -> Settings:
    if design.architecture == "mlp":
        width = min(512, 1 << (5 * rows.data.n_classes - 1).bit_length())
        return Settings((width, width), 1.0, 0.0, "local", 1, 3000, 256, 0.003)
    relative_size = len(rows.table) / max(5000, 50 * rows.data.n_classes)
    # Two classes' last layer leaves the rest little to learn, so their KL term gets full weight.
    data_share = 0.0 if design.prior and design.prior.shape.is_curve else rows.data_share
    return Settings(
        hidden_layer_sizes=_SLOPE_WIDTHS if design.keeps_order else _CLASS_WIDTHS,
        beta=1 - data_share / 2,
        kl_warmup=0.6 * data_share,
        sampling="weights",
        mc_samples_train=2,
        max_iter=round(700 * np.clip(relative_size, 1, 16) ** 0.5),
        batch_size=128,
        learning_rate=0.04,
    )


def build_network(widths: tuple[int, ...], design: Design) -> Network:
    n_classes = design.n_columns
    if design.architecture == "mlp":
        return PlainNetwork(n_classes, widths)
    monotone = N_ROW_FEATURES, SEGMENT_STARTS, _GREATEST_LOG_SLOPE
    if design.keeps_order:
        has_counts = design.shortlist is not None
        network = StructuredNetwork(
            n_classes, widths, None, False, *monotone, has_counts=has_counts
        )
    else:
        parts = _SLOPE_WIDTHS, widths, n_classes <= MATRIX_CLASSES
        network = StructuredNetwork(n_classes, *parts, *monotone, has_level=True)
    return LearnedNetwork(**vars(network), last=design.prior.shape) if design.prior else network


def train_networks(
    jobs: Sequence[Job], design: Design, params: dict[str, Any]
) -> list[tuple[NetworkPosterior, Floats]]:
    """Each network with its ELBO curve. ``params`` are those of a ``BNNCalibrator``."""
    from calib_bnn._inference.variational.elbo import Model
    from calib_bnn._inference.variational.training import Run, train
    from calib_bnn.bnn._likelihood import ClassificationLoss

    shared = jobs[0].settings
    network = build_network(shared.hidden_layer_sizes, design)
    model = Model(
        network.blocks(None if is_auto(params["prior_scale"]) else float(params["prior_scale"])),
        ClassificationLoss(network, params["loss"], has_mmce=params["mmce_weight"] > 0),
        shared.sampling,
        shared.mc_samples_train,
        antithetic=design.architecture == "structured",
    )
    runs, last_layers = [], []
    for rows, laplace, settings, seed in jobs:
        kl_weight = settings.beta / (rows.data.total_weight if params["kl_scale"] == "rows" else 1)
        schedule = Schedule(
            shared.max_iter, shared.batch_size, shared.learning_rate, kl_weight, settings.kl_warmup
        )
        last_layer, start, constants = None, None, [np.float32(params["mmce_weight"])]
        if laplace:
            last_layer, start = along_axes(laplace, design)
            constants += [part.astype(np.float32) for part in vars(last_layer).values()]
        table = rows.table, rows.data.labels.astype(np.int32)
        runs.append(
            Run(table, rows.data.weights, schedule, seed, constants, rows.importance, start)
        )
        last_layers.append(last_layer)
    trained = train(model, runs, device=params["device"], verbose=bool(params["verbose"]))
    return [
        (NetworkPosterior(network, weights, job.seed, design.dtype, last_layer), curve)
        for job, last_layer, (weights, curve) in zip(jobs, last_layers, trained, strict=True)
    ]
