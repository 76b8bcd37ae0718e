"""Training a classification network. JAX is imported only when this runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calib_bnn._params import is_auto
from calib_bnn._typing import Floats
from calib_bnn.bnn._prediction import FittedNetwork
from calib_bnn.bnn._recipe import Settings, TrainingRows, build_network
from calib_bnn.bnn._schedule import Schedule


def fit_networks(
    rows: TrainingRows,
    settings: Settings,
    params: dict[str, Any],
    seed: int,
    betas: Sequence[float] = (),
) -> list[tuple[FittedNetwork, Floats]]:
    """A network and its ELBO curve for ``settings.beta``, or for each of ``betas`` together.

    ``params`` are the checked parameters of a ``BNNCalibrator``.
    """
    from calib_bnn.bnn._elbo import Model
    from calib_bnn.bnn._likelihood import ClassificationLoss
    from calib_bnn.bnn._training import train

    data, architecture = rows.data, params["architecture"]
    network = build_network(
        data.n_classes, settings.hidden_layer_sizes, architecture, params["preserve_accuracy"]
    )
    model = Model(
        network.blocks(None if is_auto(params["prior_scale"]) else float(params["prior_scale"])),
        ClassificationLoss(network, params["loss"], has_mmce=params["mmce_weight"] > 0),
        settings.sampling,
        settings.mc_samples_train,
        antithetic=architecture == "structured",
    )
    kl_divisor = data.total_weight if params["kl_scale"] == "rows" else 1.0
    schedule = Schedule(
        settings.max_iter,
        settings.batch_size,
        settings.learning_rate,
        tuple(beta / kl_divisor for beta in betas or [settings.beta]),
        settings.kl_warmup,
    )
    trained = train(
        model,
        (rows.table, data.labels.astype(np.int32)),
        data.weights,
        schedule,
        seed=seed,
        constants=np.float32(params["mmce_weight"]),
        importance=rows.importance,
        device=params["device"],
        verbose=bool(params["verbose"]),
    )
    return [
        (FittedNetwork(network, rows.features, posterior, seed), curve)
        for posterior, curve in trained
    ]
