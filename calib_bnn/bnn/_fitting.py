"""From ``BNNCalibrator``'s parameters and rows to a trained network. Only training imports JAX."""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map, chain
from calib_bnn._core.record import parts_of, transform
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._core.threads import using_cores
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn._inputs.params import check_choice, check_count, check_flag, check_number, is_auto
from calib_bnn._variational.devices import check_device, find_devices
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
from calib_bnn.bnn._features import (
    MATRIX_CLASSES,
    N_ROW_FEATURES,
    NetworkInputs,
    RowSummary,
    counted,
    fit_base_map,
    learn_features,
)
from calib_bnn.bnn._learned import Learned, add_prior
from calib_bnn.bnn._monotone import Centre, rising
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._prior import GREATEST_LOG_SLOPE
from calib_bnn.bnn._residuals import leaves_a_pattern
from calib_bnn.bnn._symmetric import SYMMETRIC_ABOVE, Shortlist, WholeRow, shorten
from calib_bnn.bnn._thinning import distinct_rows
from calib_bnn.exceptions import NoEffectWarning

_SLOPE_WIDTHS = (16,)
_CLASS_WIDTHS = (64,)
_GREATEST_LOG_SLOPE = 20.0
# At this much log loss for each class, in nats, the data and the prior count about equally.
_HALF_EVIDENCE = 15.0
# Under the default prior, fitting noise does not bring the class network near this gain.
_PROVEN_GAIN = 1.2
# Local evidence reaches that gain alone, where the class network would only overfit.
_PROVEN_LOCAL_GAIN = 1.6
_PROBE_SCORES = 1 << 17
# With fewer, the class network overfits under a lighter prior or a longer run.
_ROWS_A_CLASS = 50
# Newton's method knows this objective only.
_NEWTON_OBJECTIVE = {
    "loss": "log_loss",
    "mmce_weight": 0,
    "kl_scale": "rows",
    "prior_scale": "auto",
}


class TrainingRows(NamedTuple):
    """The distinct calibration rows, as one architecture reads them."""

    data: CalibrationSet
    features: Map
    table: Floats
    importance: Floats
    trust: float  # from 0, with no evidence beyond the base map, to 1 with plenty
    learned: Learned | None = None
    keeps_order: bool = False
    shortlist: Shortlist | None = None  # where the rows are short lists, with bins for labels
    rising_on: CalibrationSet | None = None  # the rows that place a monotone curve's knots

    def source(self, posterior: NetworkPosterior) -> Map:
        """From logits to the draws of a network that was trained on these rows."""
        features = self.features
        if isinstance(posterior.network, LastLayerNetwork):  # It reads no whitened gaps.
            features = transform(features, NetworkInputs, lambda part: part.replace(whitening=None))
        source = chain(features, posterior)
        return rising(source, self.rising_on) if self.rising_on else source


class Settings(NamedTuple):
    """The parameters that may be "auto". Each becomes a fitted attribute."""

    hidden_layer_sizes: tuple[int, ...]
    beta: float
    kl_warmup: float
    sampling: str
    mc_samples_train: int
    max_iter: int
    batch_size: int
    learning_rate: float


def check_parameters(params: dict[str, Any]) -> dict[str, Any]:
    """Check them all, and return the settings that the user gave."""
    check_choice("architecture", params["architecture"], ("structured", "mlp"))
    check_choice("prior", params["prior"], ("learned", "generic"))
    check_flag("monotone", params["monotone"])
    check_choice("kl_scale", params["kl_scale"], ("rows", "none"))
    check_choice("loss", params["loss"], ("log_loss", "brier"))
    check_choice("sampling", params["sampling"], ("auto", "weights", "local"))
    check_number("mmce_weight", params["mmce_weight"])
    check_device(params["device"])
    if not isinstance(params["verbose"], bool):
        check_count("verbose", params["verbose"], minimum=0)
    if not is_auto(params["mc_samples"]):
        check_count("mc_samples", params["mc_samples"])
    if not is_auto(params["prior_scale"]):
        check_number("prior_scale", params["prior_scale"], strict=True)
    keeps_order = check_flag("preserve_accuracy", params["preserve_accuracy"])
    if not is_auto(params["symmetric"]) and not isinstance(params["symmetric"], bool | np.bool_):
        raise ValueError(f"symmetric must be True, False or 'auto'; got {params['symmetric']!r}.")
    if params["architecture"] == "mlp" and is_symmetric(params, 0):
        raise ValueError(
            "symmetric=True needs architecture='structured': the plain network has weights for "
            "each class."
        )
    if keeps_order and params["architecture"] == "mlp":
        raise ValueError(
            "preserve_accuracy=True needs architecture='structured': the plain network can "
            "reorder the classes."
        )
    checks: dict[str, Callable[[str, Any], Any]] = {
        "hidden_layer_sizes": check_widths,
        "beta": check_number,
        "kl_warmup": lambda name, value: check_number(name, value, 0, 1),
        "sampling": lambda _, value: value,
        "learning_rate": lambda name, value: check_number(name, value, strict=True),
    }
    given = {
        name: checks.get(name, check_count)(name, params[name])
        for name in Settings._fields
        if not is_auto(params[name])
    }
    if given.get("beta") == 0:
        idle = {"prior_scale": "auto", "kl_warmup": "auto", "kl_scale": "rows"}
        for name in (name for name, default in idle.items() if params[name] != default):
            message = f"{name} has no effect with beta=0, which removes the KL term."
            warnings.warn(message, NoEffectWarning, stacklevel=3)
    return given


def check_widths(name: str, value: Any) -> tuple[int, ...]:
    widths = [value] if isinstance(value, Integral) else value
    if isinstance(widths, str) or not isinstance(widths, Iterable):
        raise ValueError(f"{name} must be 'auto' or widths such as (64, 64); got {value!r}.")
    return tuple(check_count(f"Each of {name}", width) for width in widths)


def is_symmetric(params: dict[str, Any], n_classes: int) -> bool:
    if is_auto(params["symmetric"]):
        return n_classes > SYMMETRIC_ABOVE and params["architecture"] != "mlp"
    return bool(params["symmetric"])


@using_cores()
def prepare_rows(data: CalibrationSet, params: dict[str, Any]) -> TrainingRows:
    """``params`` are the checked parameters of a ``BNNCalibrator``."""
    if params["monotone"]:
        if data.n_classes > 2:
            raise ValueError(
                f"monotone=True is for two classes, but there are {data.n_classes}. To keep the "
                "order of the classes within each row, set preserve_accuracy=True."
            )
        data = data._replace(logits=Centre().apply(np, data.logits.astype(np.float64)))
    if params["architecture"] == "mlp":
        data = data.merged()
        rows = TrainingRows(
            data, chain(), data.logits.astype(np.float32), np.ones(len(data.labels)), 1.0
        )
    elif is_symmetric(params, data.n_classes):
        rows = _read_short_lists(data, params)
    else:
        data, keeps_order = distinct_rows(data), params["preserve_accuracy"]
        base_map = fit_base_map(data, with_bias=not keeps_order)
        rows = _read_rows(data, base_map, params["prior"], keeps_order)
    return rows._replace(rising_on=data) if params["monotone"] else rows


def _read_short_lists(data: CalibrationSet, params: dict[str, Any]) -> TrainingRows:
    shortlist, short = shorten(data, is_chosen=not is_auto(params["symmetric"]))
    values, counts = np.hsplit(short.logits, 2)
    short = short._replace(logits=values)
    scale = fit_temperature(short, counts=counts).inverse_temperature
    rows = _read_rows(short, (scale, np.zeros(1)), params["prior"], True, counts)
    [summary] = parts_of(rows.features, RowSummary)
    return rows._replace(features=WholeRow(shortlist, summary, rows.features), shortlist=shortlist)


def _read_rows(
    data: CalibrationSet,
    base_map: tuple[float, Floats],
    prior: str,
    keeps_order: bool,
    counts: Floats | None = None,
) -> TrainingRows:
    weights = data.weights
    features, table = learn_features(data, *base_map, counts)
    losses = np.empty(len(weights))
    for block in row_blocks(*data.logits.shape):
        gaps = table[block, : data.n_classes]
        own_gaps = gaps[np.arange(len(gaps)), data.labels[block]]
        odds = counted(np.exp(-gaps), None if counts is None else counts[block])
        losses[block] = own_gaps + np.log(np.einsum("ij->i", odds))
    evidence = weights @ losses / data.n_classes
    trust = float(evidence**2 / (evidence**2 + _HALF_EVIDENCE**2))
    # Rows that the base map gets wrong carry nearly all the gradient, so they are drawn more often.
    errors = -np.expm1(-losses)
    importance = errors + np.average(errors, weights=weights) / 2 + 1e-3
    if prior == "generic":
        return TrainingRows(data, features, table, importance, trust, None, keeps_order)
    learned = add_prior(data, features, table, importance, keeps_order, counts)
    return TrainingRows(
        data, learned.features, learned.table, importance, trust, learned, keeps_order
    )


def default_settings(rows: TrainingRows, architecture: str) -> Settings:
    if architecture == "mlp":
        width = min(512, 1 << (5 * rows.data.n_classes - 1).bit_length())
        return Settings((width, width), 1.0, 0.0, "local", 1, 3000, 256, 0.003)
    plenty = len(rows.table) / max(5000, _ROWS_A_CLASS * rows.data.n_classes)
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


def lighten(settings: Settings) -> Settings:
    """The defaults for a class network that has proved to be the main model, not a correction."""
    return settings._replace(beta=0.15, max_iter=3 * settings.max_iter)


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
    enough = _PROVEN_LOCAL_GAIN if rows.learned and rows.learned.shape.n_local else _PROVEN_GAIN
    can_lighten = "beta" not in given and len(rows.table) >= _ROWS_A_CLASS * rows.data.n_classes
    if can_lighten and _class_network_gain(fitted, rows) > enough:
        # The factorised posterior overstates the KL of a network that is in full use.
        settings = lighten(settings)
        if rows.learned:  # A last layer that starts fitted would keep work that it does worse.
            axes = rows.learned.axes
            axes = axes._replace(posterior=axes.posterior.replace(mean=0 * axes.posterior.mean))
            rows = rows._replace(learned=rows.learned._replace(axes=axes))
        [(fitted, curve)] = fit_networks(rows, settings._replace(**given), params, seed)
    return fitted, curve, settings._replace(**given)


@using_cores()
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
    return _posterior(rows, network, rows.learned.axes.posterior, params, seed)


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
