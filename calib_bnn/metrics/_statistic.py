"""A metric, given by name or as a function, as resampling calls it."""

from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

from calib_bnn._evaluation.losses import ROW_LOSSES
from calib_bnn._evaluation.null import consistent_samples
from calib_bnn._evaluation.predictions import Predictions
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn.metrics._names import METRICS, Metric, metric_name

_MOST_REPEATED_ROWS = 10_000_000


class Statistic:
    """A metric for resamples of ``rows``: predictions of classes, or of a label matrix."""

    def __init__(self, metric: str | Metric, rows: Any) -> None:
        if metric is log_loss:
            metric = "log_loss"
        self._function = metric if callable(metric) else METRICS[metric_name(metric)]
        self._bound = getattr(self._function, "keywords", {})
        if bound := {"labels", "sample_weight"} & self._bound.keys():
            raise ValueError(f"Pass {min(bound)} beside the metric, not bound inside it.")
        self._parameters = _parameters(self._function)
        self._weights, self._unit = rows.weights, rows.unit
        names = {name for name, ours in METRICS.items() if _unwrap(ours) == _unwrap(self._function)}
        self._is_ours = bool(names)
        # Whether it is one of ours that a right model would bring to 0, given endless rows.
        self.is_calibration_error = bool(names - ROW_LOSSES.keys())

    def __call__(self, sample: Predictions) -> float:
        if self._is_ours:
            return float(self._function(sample.codes, sample.proba, sample_weight=sample.weights))
        return self._call_as_scikit_learn(sample)

    def if_calibrated(
        self, rows: Predictions, n_draws: int, random_state: Seed, *, has_labels: bool = True
    ) -> Floats:
        """Its values on labels drawn from the probabilities."""
        # Most metrics judge the top label, as the ECE does.
        is_top = len(rows.classes) > 2 or (self._is_ours and "kind" in self._parameters)
        kind = self._bound.get("kind") or ("top_label" if is_top else "positive")
        samples = consistent_samples(rows, n_draws, random_state, kind=kind, has_labels=has_labels)
        return np.array(list(map(self, samples)))

    def _call_as_scikit_learn(self, sample: Predictions) -> float:
        """``function(y_true, y_proba)``, with repeated rows if it takes no weights."""
        options: dict[str, Any] = {}
        unit, takes_weights = self._unit, "sample_weight" in self._parameters
        can_repeat = unit is not None and unit * self._weights.sum() <= _MOST_REPEATED_ROWS
        if np.isin(self._weights, (0, 1)).all() or (can_repeat and not takes_weights):
            # A tie's observations may share its rows unevenly, so the running total is rounded.
            repeats = np.diff(np.rint(np.cumsum(sample.weights * (unit or 1.0))), prepend=0)
            sample = sample.take(np.repeat(np.arange(len(repeats)), repeats.astype(int)))
        elif takes_weights:
            options["sample_weight"] = sample.weights
        else:
            raise ValueError(
                f"The metric {self._function!r} has no sample_weight argument, so it would ignore "
                "the weights. Add one, or pass whole-number weights that sum to "
                f"{_MOST_REPEATED_ROWS:,} at most."
            )
        if "labels" in self._parameters:
            options["labels"] = sample.classes
        proba = sample.proba.values
        given = proba[:, 0] if proba.shape[1] == 1 else proba
        value = float(self._function(sample.classes[sample.codes], given, **options))
        if not np.isfinite(value):
            raise ValueError(
                f"The metric {self._function!r} returned {value}. It must be finite on every "
                "resample, including those that lack a rare class."
            )
        return value


def _unwrap(function: Any) -> Any:
    return function.func if isinstance(function, partial) else function


def _parameters(function: Metric) -> set[str]:
    try:
        return set(signature(function).parameters)
    except ValueError:  # Some compiled functions have no signature.
        return set()
