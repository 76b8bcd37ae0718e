"""``--max-error``: which rows to accept, as shown by labels that were kept out of the fit.

A calibrator holds the evidence as ``acceptance_``, which is true of its map as fitted and no other.
"""

import math
import re
from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa

from calib_bnn._core.fitted import Fitted, read_without_fitting
from calib_bnn._evaluation.predictions import Events
from calib_bnn._evaluation.selective import (
    RiskCurve,
    RiskThreshold,
    observations_needed,
    risk_curve,
    safe_threshold,
)
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.observations import Observations
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn._inputs.weights import are_counts, weights_already_judged
from calib_bnn.cli._columns.label_column import as_label
from calib_bnn.cli._columns.labelled import LabelledScores
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import outcome_names
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.exceptions import AmbiguousScoresWarning

_CONFIDENCE = 0.95
_CORRECTNESS = re.compile(r"(?<!in)(?<!not_)correct|is_?right|^right$", re.IGNORECASE)
_MOST_THRESHOLDS, _DECIMALS = 1000, 9
# These change the probabilities without a new fit.
_LATE_SETTINGS = ("smoothing", "mc_samples")


def fit_and_test(calibrator: Any, data: LabelledScores, options: Namespace) -> None:
    """Fit it to half of the observations, and keep how often it is wrong on the others.

    A refit to all of them would have other probabilities, of which the test says nothing.
    """
    if data.labels.ndim > 1:
        raise InputError(
            "--max-error is for one class a row, but --label gives several yes-or-no labels. Leave "
            "it out, or fit each label alone."
        )
    whole, seen = read_without_fitting(calibrator, data.X, data.labels, data.weights, data.groups)
    only = _accepted_class(whole.calibrator.classes_.tolist(), data, options)
    held_out = _held_out_weights(seen, options.seed)

    given = calibrator.weight_type
    train = _observed(data, seen, seen.weights - held_out)
    calibrator.set_params(weight_type=seen.inner_weight_type)
    with weights_already_judged(), already_judged(AmbiguousScoresWarning):
        calibrator.fit(train.X, train.labels, train.weights, groups=train.groups)
    calibrator.set_params(weight_type=given)
    # No row of this file may pass for a new one later, whichever half it was in.
    calibrator.weight_type_, Fitted(calibrator).digests = seen.weight_type, whole.digests

    test, fitted = _observed(data, seen, held_out), Fitted(calibrator)
    with already_judged():
        proba = fitted.predict_on_host(fitted.read(test.X))
    answers, top = _answers(proba, calibrator.input_type_, only)
    is_right = calibrator.classes_[answers] == test.labels
    curve = risk_curve(Events(top, is_right, held_out[held_out > 0], test.groups), _grid(top))
    calibrator.acceptance_ = {
        "max_error": options.max_error,
        "confidence": _CONFIDENCE,
        "only": only,
        "curve": curve._asdict(),
        "settings": _late_settings(calibrator),
    }


def _accepted_class(classes: list[Any], data: LabelledScores, options: Namespace) -> int | None:
    """Its column, where rows are accepted as one class only."""
    if options.accept == "any":
        return None
    if options.accept is not None:
        if (wanted := as_label(options.accept)) not in (
            known := [as_label(str(c)) for c in classes]
        ):
            raise InputError(
                f"--accept {options.accept} is none of the classes {listing(map(quote, classes))}. "
                "Name one of them, or any."
            )
        return known.index(wanted)
    # An answer that is surely wrong must not be accepted as a sure prediction.
    is_graded = classes == [0, 1] and _CORRECTNESS.search(options.label)
    return 1 if is_graded or (data.winners and data.winners.record()["top_label"]) else None


def _held_out_weights(seen: Observations, seed: int) -> Floats:
    """A random half, drawn without a look at the labels. A group stays whole."""
    if not (seen.is_sampled or are_counts(seen.weights)):
        raise InputError(
            "--max-error tests whole observations, but the weights are fractional counts. Give "
            "whole counts; or, if each row is one observation, add --weight-type sampling."
        )
    random = np.random.RandomState(seed)
    if seen.groups is None and not seen.is_sampled and seen.weights.max() > 1:
        held_out = 1.0 * random.binomial(seen.weights.astype(np.int64), 0.5)
    else:
        units = np.arange(len(seen.weights)) if seen.groups is None else seen.groups
        held_out = seen.weights * (random.permutation(units.max() + 1) % 2)[units]
    if not 0 < held_out.sum() < seen.weights.sum():
        raise InputError(
            "--max-error fits on half of the rows and tests on the others, but there are too few "
            "independent rows or groups to part. Add some, or leave it out."
        )
    return held_out


def _observed(data: LabelledScores, seen: Observations, weights: Floats) -> LabelledScores:
    kept = weights > 0
    rows = np.arange(len(data.labels))[seen.rows][kept]
    return data._replace(
        scores=data.scores[rows],
        labels=data.labels[rows],
        weights=weights[kept],
        covariates={name: values[rows] for name, values in data.covariates.items()},
        groups=None if seen.groups is None else seen.groups[kept],
    )


def _answers(proba: Floats, input_type: str, only: int | None) -> tuple[Ints, Floats]:
    """The column of each row's answer, and its probability. "The model is wrong" is none."""
    if only is not None:
        return np.full(len(proba), only), proba[:, only]
    listed = proba[:, :-1] if input_type == "top_k" else proba
    return listed.argmax(axis=1), listed.max(axis=1)


def _grid(top: Floats) -> Floats:
    """Thresholds, densest among the surest rows.

    Each lies a little below a row's probability, so a tie stays whole whatever its last bits are.
    """
    ranks = np.linspace(0, 1, _MOST_THRESHOLDS) ** 2 * (len(top) - 1)
    picked = np.sort(top)[::-1][ranks.round().astype(np.intp)]
    return np.unique((picked - 10.0**-_DECIMALS).round(_DECIMALS))[::-1]


def _late_settings(calibrator: Any) -> dict[str, Any]:
    return {name: getattr(calibrator, name) for name in _LATE_SETTINGS if hasattr(calibrator, name)}


class Acceptance:
    """The threshold of a calibrator that has ``acceptance_``; by default for its fit's limit."""

    def __init__(self, calibrator: Any, max_error: float | None = None) -> None:
        saved = calibrator.acceptance_
        self._kind = calibrator.input_type_, saved["only"]
        self._judged = "top probability"
        if saved["only"] is not None:
            self._judged = f"probability of {quote(outcome_names(calibrator)[saved['only']])}"
        self._curve = RiskCurve(**saved["curve"])
        self.max_error: float = max_error or saved["max_error"]
        self.confidence: float = saved["confidence"]
        self.found: RiskThreshold = safe_threshold(self._curve, self.max_error, self.confidence)
        self._counts: list[int] = []  # Threads may append to a list.

    @property
    def n_accepted(self) -> int:
        return sum(self._counts)

    def mark(self, proba: Floats) -> pa.Array:
        is_accepted = _answers(proba, *self._kind)[1] >= self.found.threshold
        self._counts.append(int(is_accepted.sum()))
        return pa.array(["referred", "accepted"]).take(is_accepted.astype(np.int8))

    def tell(self, console: Console) -> None:
        found, size = self.found, self._curve.n_observations[-1]
        limit, sure = f"{100 * self.max_error:g}%", f"{100 * self.confidence:g}% confidence"
        if found.coverage:
            console.note(
                f"Accepting rows whose {self._judged} is at least {found.threshold}: "
                f"{found.coverage:.1%} of {size:,.0f} held-out observations. With {sure}, at most "
                f"{limit} of such rows are wrong."
            )
            return
        needed = math.ceil(observations_needed(self.max_error, 1 - self.confidence))
        console.warn(
            f"No threshold keeps the error within {limit} with {sure}, so every row is referred. "
            f"That takes at least {needed:,} confident observations without an error, and "
            f"{size:,.0f} were held out in all. Fit on more labelled rows, or raise --max-error."
        )

    def summary(self) -> dict[str, Any]:
        threshold = self.found.threshold if self.found.coverage else None  # JSON has no infinity.
        limit = {"max_error": self.max_error, "confidence": self.confidence}
        return limit | self.found._asdict() | {"threshold": threshold}


def acceptance_to_apply(calibrator: Any, options: Namespace) -> Acceptance | None:
    """None where neither the fit nor the options ask for one."""
    if not hasattr(calibrator, "acceptance_"):
        if options.max_error is None:
            return None
        raise InputError(
            f"--max-error needs labels that were kept out of the fit, and {options.model} has no "
            "record of any. Fit it again with --max-error, for one class a row; any limit can "
            "then be applied."
        )
    if (tested := calibrator.acceptance_["settings"]) != _late_settings(calibrator):
        raise InputError(
            f"The error of {options.model} was tested under {tested}, but it now has "
            f"{_late_settings(calibrator)}. Set them back, or fit it again with --max-error."
        )
    is_lenient = options.unseen_categories == "common" and Fitted(calibrator).covariates
    if is_lenient and calibrator.unseen_categories != "common":
        raise InputError(
            "--unseen-categories common gives renamed categories a curve under which the error of "
            f"{options.model} was not tested. Restore their names, or fit on the new ones."
        )
    return Acceptance(calibrator, options.max_error)
