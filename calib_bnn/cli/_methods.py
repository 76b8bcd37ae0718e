"""Calibrators by the names that ``--method`` takes."""

import re
from argparse import ArgumentTypeError, Namespace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from calib_bnn import bnn, gp, meta, nonparametric, scaling
from calib_bnn._core import Calibrator
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.meta import MultilabelCalibrator

if TYPE_CHECKING:  # It needs pyarrow, which --help does not.
    from calib_bnn.cli._columns.labelled import LabelledScores


def _short_name(class_name: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z][a-z]+", class_name)
    return "-".join(w.lower() for w in words if w not in ("Calibrator", "Scaling", "Binning"))


METHODS: dict[str, type[Calibrator]] = {
    _short_name(name): cls
    for package in (scaling, nonparametric, bnn, gp, meta)
    for name in package.__all__
    if isinstance(cls := getattr(package, name), type) and issubclass(cls, Calibrator)
}
# As scikit-learn and the papers call them.
_ALIASES = {"sigmoid": "platt", "ts": "temperature", "sms": "structured", "none": "identity"}
_OWN_OPTIONS = {"classes", "input_type", "covariates"}


def method_name(text: str) -> str:
    """The key in ``METHODS`` for a short name or a class name, however it is spelled."""
    letters = re.sub("[^a-z]", "", text.lower())
    stem = re.sub("(calibrator|calibration|scaling|binning|regression)$", "", letters)
    for name, cls in METHODS.items():
        if _ALIASES.get(stem, stem) == name.replace("-", "") or letters == cls.__name__.lower():
            return name
    raise ArgumentTypeError(f"unknown method {text!r}; choose from {', '.join(sorted(METHODS))}")


def make_calibrator(options: Namespace, *, verbose: bool = False) -> Calibrator:
    method = options.method or "bnn"
    calibrator = METHODS[method]()
    if options.covariates and not hasattr(calibrator, "covariates"):
        raise InputError(f"--method {method} reads scores alone. With --covariates, use bnn.")
    known = calibrator.get_params().keys() - _OWN_OPTIONS
    weight_type = options.weight_type or "auto"
    offered = {"random_state": options.seed, "verbose": verbose, "weight_type": weight_type}
    offered["unseen_categories"] = options.unseen_categories or "auto"
    settings = {name: value for name, value in offered.items() if name in known}
    settings |= dict(options.settings)
    if options.preserve_accuracy and method not in ("identity", "temperature"):
        if "preserve_accuracy" not in known:
            raise InputError(
                f"--method {method} can change the predicted class. With "
                "--preserve-accuracy, use bnn, auto or temperature."
            )
        settings["preserve_accuracy"] = True
    if unknown := settings.keys() - known:
        raise InputError(
            f"--set {min(unknown)}: --method {method} has no such parameter. It has "
            f"{', '.join(sorted(known))}."
        )
    return calibrator.set_params(**settings)


def suit_to_data(calibrator: Calibrator, data: "LabelledScores", options: Namespace) -> Any:
    """The calibrator, told how to read the scores; for several labels, one that holds it."""
    if data.covariates:
        calibrator.set_params(covariates=list(data.covariates))
    if data.labels.ndim == 1:
        # A lone column was taken for logits only for want of another reading.
        is_lone = data.scores.shape[1] == 1 and (data.scores.min() < 0 or data.scores.max() > 2)
        is_assumed = is_lone and (options.input_type, data.input_type) == ("auto", "logits")
        input_type = "auto" if is_assumed else data.input_type
        return calibrator.set_params(classes=data.classes, input_type=input_type)
    if not options.method and (options.settings or options.preserve_accuracy):
        raise InputError(
            f"{'--set' if options.settings else '--preserve-accuracy'} does not apply to the "
            "pooled map of several labels. Name a --method, which is then fitted to each label."
        )
    if options.method and (is_unknown := np.isnan(data.labels).all(axis=0)).any():
        raise InputError(
            f"No row has {listing(map(quote, compress(data.classes, is_unknown)))} known, so "
            f"--method {options.method} has nothing to learn from. Leave out those labels, or "
            "leave out --method: in the pooled map they borrow the others' curve."
        )
    return MultilabelCalibrator(
        calibrator if options.method else None,
        input_type=data.input_type,
        weight_type=options.weight_type or "auto",
        random_state=options.seed,
    )


def outcome_names(calibrator: Calibrator | MultilabelCalibrator) -> list[str]:
    """What each probability is for. A label that fit has not named is named after its score."""
    if getattr(calibrator, "winner_columns_", {}).get("top_label"):
        return ["wrong", "correct"]
    names = calibrator.classes_
    if isinstance(calibrator, MultilabelCalibrator):
        names = getattr(calibrator, "label_names_", getattr(calibrator, "feature_names_in_", names))
    return list(map(format, names))
