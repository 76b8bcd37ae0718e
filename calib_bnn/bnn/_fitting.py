"""Training a classification network. JAX is imported only when this runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import is_auto
from calib_bnn._variational.schedule import Schedule
from calib_bnn._variational.weights import WeightDraw, unflatten
from calib_bnn.bnn._features import MATRIX_CLASSES
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._recipe import Settings, TrainingRows, build_network, default_settings, lighten

# Under the default prior, fitting noise does not bring the class network near this gain.
_PROVEN_GAIN = 1.2
_PROBE_SCORES = 1 << 17


def fit_networks(
    rows: TrainingRows,
    settings: Settings,
    params: dict[str, Any],
    seed: int,
    betas: Sequence[float] = (),
) -> list[tuple[NetworkPosterior, Floats]]:
    """A network and its ELBO curve for ``settings.beta``, or for each of ``betas`` together.

    ``params`` are the checked parameters of a ``BNNCalibrator``.
    """
    from calib_bnn._variational.elbo import Model
    from calib_bnn._variational.training import train
    from calib_bnn.bnn._likelihood import ClassificationLoss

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
    # float32 is faster on many classes, but could tie two whose order must be kept.
    is_single = data.n_classes > MATRIX_CLASSES and not params["preserve_accuracy"]
    dtype = "float32" if is_single else "float64"
    return [(NetworkPosterior(network, weights, seed, dtype), curve) for weights, curve in trained]


def fit_network(
    rows: TrainingRows, params: dict[str, Any], given: dict[str, Any], seed: int
) -> tuple[NetworkPosterior, Floats, Settings]:
    """One fit with the settings that the user has ``given``, and the defaults for the rest."""
    settings = default_settings(rows, params["architecture"], params["preserve_accuracy"])
    [(fitted, curve)] = fit_networks(rows, settings._replace(**given), params, seed)
    if "beta" not in given and _class_network_gain(fitted, rows) > _PROVEN_GAIN:
        # The factorised posterior overstates the KL of a network that is in full use.
        settings = lighten(settings)
        [(fitted, curve)] = fit_networks(rows, settings._replace(**given), params, seed)
    return fitted, curve, settings._replace(**given)


def _class_network_gain(fitted: NetworkPosterior, rows: TrainingRows) -> float:
    """The log loss without the class network over that with it, at the posterior mean."""
    network = fitted.network
    weights = unflatten(np, network.blocks(), fitted.weights.mean[None])
    if "class_output" not in weights:
        return 1.0
    probe = slice(None, None, 1 + rows.data.logits.size // _PROBE_SCORES)
    labels, counts = rows.data.labels[probe], rows.data.weights[probe]

    def loss(weights: dict[str, Floats]) -> float:
        logits = network.logits(np, WeightDraw(weights), rows.table[probe])[0]
        # One nat more on each side keeps a near-perfect fit from making the ratio large.
        return 1 - float(counts @ log_softmax(logits, axis=1)[np.arange(len(labels)), labels])

    return loss(weights | {"class_output": 0 * weights["class_output"]}) / loss(weights)
