"""Checking ``BNNCalibrator``'s parameters."""

import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core import Traits
from calib_bnn._devices.finding import check_device
from calib_bnn._inputs.params import check_choice, check_count, check_flag, check_number, is_auto
from calib_bnn.bnn._symmetric import SYMMETRIC_ABOVE
from calib_bnn.exceptions import NoEffectWarning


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


# What the attributes say where no network was trained.
UNTRAINED = Settings((), 1.0, 0.0, "weights", 2, 700, 128, 0.04)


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


def names_one_network(params: dict[str, Any]) -> bool:
    """Whether they ask for an architecture or an objective that the other members do not share."""
    usual = {
        "architecture": "structured",
        "loss": "log_loss",
        "mmce_weight": 0,
        "kl_scale": "rows",
        "prior_scale": "auto",
    }
    return any(params[name] != value for name, value in usual.items())


def traits_for(params: dict[str, Any], n_classes: int) -> Traits:
    return Traits(
        has_bias=not (params["preserve_accuracy"] or is_symmetric(params, n_classes)),
        rises=True,
        is_centred=True,
        may_reverse=not params["monotone"],
    )
