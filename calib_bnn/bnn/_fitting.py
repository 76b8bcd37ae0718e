"""From a table of rows to as much of a network as they call for. Only training imports JAX."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_softmax

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import is_auto
from calib_bnn._variational.devices import find_devices
from calib_bnn._variational.schedule import Schedule
from calib_bnn._variational.weights import GaussianWeights, WeightDraw
from calib_bnn.bnn._architectures import (
    SEGMENT_STARTS,
    LastLayerNetwork,
    LearnedNetwork,
    Network,
    PlainNetwork,
    StructuredNetwork,
)
from calib_bnn.bnn._draw_count import log_loss_by_draws
from calib_bnn.bnn._features import MATRIX_CLASSES, N_ROW_FEATURES
from calib_bnn.bnn._learned import SlopeInputs
from calib_bnn.bnn._parameters import Settings
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._prior import GREATEST_LOG_SLOPE
from calib_bnn.bnn._residuals import leaves_a_pattern
from calib_bnn.bnn._training_rows import TrainingRows

_SLOPE_WIDTHS = (16,)
_CLASS_WIDTHS = (64,)
_GREATEST_LOG_SLOPE = 20.0
# A class network that gains this much is the main model, and no mere correction.
_PROVEN_GAIN = 1.2
# Local evidence reaches that gain alone, where the class network would only overfit.
_PROVEN_LOCAL_GAIN = 1.6
_PROBE_SCORES = 1 << 17
# On fewer rows, that gain can be overfitting, so rows that are held out must confirm it.
_SAFE_ROWS_A_WEIGHT, _FOLDS, _HELD_OUT_DRAWS = 10, 5, 16
# Local evidence has seen the labels that are held out, and the first fit leans on it more.
_LOCAL_HEAD_START = 1.25
# Ramps can form any curve, but several classes hold patterns too faint for the residuals to show.
# Prototypes are kept only where there is one, and catch a part of it.
_UNSEEN_WIDENING, _PARTLY_SEEN_WIDENING = 0.25, 0.6
# Newton's method knows this objective only.
_NEWTON_OBJECTIVE = {
    "loss": "log_loss",
    "mmce_weight": 0,
    "kl_scale": "rows",
    "prior_scale": "auto",
}


def default_settings(rows: TrainingRows, architecture: str) -> Settings:
    if architecture == "mlp":
        width = min(512, 1 << (5 * rows.data.n_classes - 1).bit_length())
        return Settings((width, width), 1.0, 0.0, "local", 1, 3000, 256, 0.003)
    plenty = len(rows.table) / max(5000, 50 * rows.data.n_classes)
    # On one curve the last layer leaves the rest little to learn, so the rest gets no head start.
    trust = 0.0 if rows.learned and rows.learned.shape.is_curve else rows.trust
    return Settings(
        hidden_layer_sizes=_SLOPE_WIDTHS if rows.keeps_order else _CLASS_WIDTHS,
        beta=1 - trust / 2,
        kl_warmup=0.6 * trust,
        sampling="weights",
        mc_samples_train=2,
        max_iter=round(700 * np.clip(plenty, 1, 16) ** 0.5),
        batch_size=128,
        learning_rate=0.04,
    )


def build_network(
    n_classes: int, widths: tuple[int, ...], architecture: str, keeps_order: bool
) -> Network:
    if architecture == "mlp":
        return PlainNetwork(n_classes, widths)
    monotone = N_ROW_FEATURES, SEGMENT_STARTS, _GREATEST_LOG_SLOPE
    if keeps_order:
        return StructuredNetwork(n_classes, widths, None, False, *monotone)
    has_matrix = n_classes <= MATRIX_CLASSES
    return StructuredNetwork(n_classes, _SLOPE_WIDTHS, widths, has_matrix, *monotone)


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
    widths = settings.hidden_layer_sizes
    network = build_network(data.n_classes, widths, architecture, rows.keeps_order)
    if rows.shortlist is not None:
        network = network.replace(has_counts=True)
    learned, constants = rows.learned, [np.asarray(params["mmce_weight"], np.float32)]
    if learned:
        network = LearnedNetwork(**vars(network), last=learned.shape)
        constants += [part.astype(np.float32) for part in vars(learned.last_layer).values()]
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
        constants=constants,
        start=learned.axes.posterior if learned else None,
        importance=rows.importance,
        device=params["device"],
        verbose=bool(params["verbose"]),
    )
    return [(_posterior(rows, network, each, params, seed), curve) for each, curve in trained]


def _posterior(
    rows: TrainingRows,
    network: Network,
    weights: GaussianWeights,
    params: dict[str, Any],
    seed: int,
) -> NetworkPosterior:
    if rows.shortlist is not None:
        network = network.replace(n_classes=rows.shortlist.edges[-1])
    # float32 is faster on many classes, but could tie two whose order must be kept.
    is_single = network.n_classes > MATRIX_CLASSES and not params["preserve_accuracy"]
    dtype = "float32" if is_single else "float64"
    if not (learned := rows.learned):
        return NetworkPosterior(network, weights, seed, dtype)
    deviation = weights.deviation.copy()
    deviation[-learned.shape.n_weights :] *= learned.axes.widening
    weights = weights.replace(deviation=deviation)
    return NetworkPosterior(network, weights, seed, dtype, learned.last_layer)


def fit_network(
    rows: TrainingRows, params: dict[str, Any], given: dict[str, Any], seed: int
) -> tuple[NetworkPosterior, Floats, Settings]:
    """One fit with the settings that the user has ``given``, and the defaults for the rest."""
    settings = default_settings(rows, params["architecture"])
    if rows.learned and not (given or _needs_training(rows, params)):
        settings = settings._replace(hidden_layer_sizes=(), beta=1.0, kl_warmup=0.0)
        return _last_layer_alone(rows, params, seed), rows.learned.axes.elbo_curve, settings
    [(fitted, curve)] = fit_networks(rows, settings._replace(**given), params, seed)
    first = rows, settings._replace(**given)
    if "beta" not in given and _is_main_model(fitted, rows):
        # The factorised posterior overstates the KL of a network that is in full use.
        second = _lightened(rows, settings, given)
        is_safe = len(rows.table) >= _SAFE_ROWS_A_WEIGHT * len(fitted.weights.mean)
        excess = _LOCAL_HEAD_START if rows.has_local_evidence else 1.0
        tried = partial(_held_out_loss, params=params, seed=seed)
        if is_safe or tried(*second) < excess * tried(*first):
            return *fit_networks(*second, params, seed)[0], second[1]
    return fitted, curve, first[1]


def _is_main_model(fitted: NetworkPosterior, rows: TrainingRows) -> bool:
    enough = _PROVEN_LOCAL_GAIN if rows.has_local_evidence else _PROVEN_GAIN
    return len(rows.table) >= _FOLDS and _class_network_gain(fitted, rows) > enough


def _lightened(
    rows: TrainingRows, settings: Settings, given: dict[str, Any]
) -> tuple[TrainingRows, Settings]:
    """For a class network that has proved to be the main model, not a correction."""
    if rows.learned:  # A last layer that starts fitted would keep work that it does worse.
        axes = rows.learned.axes
        axes = axes._replace(posterior=axes.posterior.replace(mean=0 * axes.posterior.mean))
        rows = rows._replace(learned=rows.learned._replace(axes=axes))
    return rows, settings._replace(beta=0.15, max_iter=3 * settings.max_iter)._replace(**given)


def _held_out_loss(
    rows: TrainingRows, settings: Settings, params: dict[str, Any], seed: int
) -> float:
    """Merged rows stand in the order of their hashes, so the first are a fair sample."""
    n_held = min(len(rows.table) // _FOLDS + 1, _PROBE_SCORES // rows.data.n_classes)
    held, kept = slice(n_held), slice(n_held, None)
    others = rows._replace(
        data=rows.data.take(kept), table=rows.table[kept], importance=rows.importance[kept]
    )
    [(fitted, _)] = fit_networks(others, settings, params, seed)
    tried = rows.data.take(held)._replace(logits=rows.table[held])
    return float(log_loss_by_draws(fitted, tried, [_HELD_OUT_DRAWS])[0])


def _needs_training(rows: TrainingRows, params: dict[str, Any]) -> bool:
    assert rows.learned
    if any(params[name] != default for name, default in _NEWTON_OBJECTIVE.items()):
        return True
    lacks_class_terms = not rows.keeps_order and rows.data.n_classes > MATRIX_CLASSES
    if lacks_class_terms or not rows.learned.axes.is_settled:
        return True
    return leaves_a_pattern(rows.learned, by_class=not rows.keeps_order)


def _last_layer_alone(rows: TrainingRows, params: dict[str, Any], seed: int) -> NetworkPosterior:
    assert rows.learned
    if params["device"] not in ("auto", "cpu"):
        find_devices(params["device"])  # A missing one should stop the fit, not a later prediction.
    if params["verbose"]:
        steps = len(rows.learned.axes.elbo_curve)
        print(f"Training is not needed: {steps} Newton steps fit the last layer.", file=sys.stderr)
    parts = (), None if rows.keeps_order else (), False, N_ROW_FEATURES, SEGMENT_STARTS
    network = LastLayerNetwork(
        rows.data.n_classes,
        *parts,
        GREATEST_LOG_SLOPE,
        last=rows.learned.shape,
        has_counts=rows.shortlist is not None,
    )
    weights = rows.learned.axes.posterior
    if isinstance(features := rows.learned.features, SlopeInputs):
        widening = _PARTLY_SEEN_WIDENING if features.prototypes else _UNSEEN_WIDENING
        # With few errors, the posterior is wide beside any such pattern.
        weights = weights.replace(deviation=(1 + rows.trust * widening) * weights.deviation)
    return _posterior(rows, network, weights, params, seed)


def _class_network_gain(fitted: NetworkPosterior, rows: TrainingRows) -> float:
    """The log loss without the class network and local evidence, over that with them."""
    network = fitted.network
    named = fitted.named(fitted.weights.mean[None])
    weights = {name: block.astype(np.float32) for name, block in named.items()}
    if "class_output" not in weights:
        return 1.0
    probe = slice(None, None, 1 + rows.data.logits.size // _PROBE_SCORES)
    labels, counts = rows.data.labels[probe], rows.data.weights[probe]

    def loss(weights: dict[str, Floats]) -> float:
        logits = network.logits(np, WeightDraw(weights), rows.table[probe])[0]
        # One nat more on each side keeps a near-perfect fit from making the ratio large.
        return 1 - float(counts @ log_softmax(logits, axis=1)[np.arange(len(labels)), labels])

    flexible = weights.keys() & {"class_output", "local"}
    return loss(weights | {name: 0 * weights[name] for name in flexible}) / loss(weights)
