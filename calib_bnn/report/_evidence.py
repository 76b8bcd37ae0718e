"""The figures of a report, as plain dicts and lists."""

from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.metrics import (
    bootstrap_interval,
    compare_predictions,
    consistency_test,
    expected_calibration_error,
    segment_table,
)
from calib_bnn.report._held_out import HeldOut

LEVEL = 0.95
UNCALIBRATED = "No calibration"
_WORST_CLASSES = 10
# With more rows the intervals are narrow, and their last digit is not worth five times the wait.
_MANY_ROWS = 20_000


def _accuracy(is_right: Ints, is_alike: Floats, sample_weight: Floats | None = None) -> float:
    """Of predictions that are as right as some others where ``is_alike``, and else the opposite."""
    return float(np.average(is_right == is_alike, weights=sample_weight))


class Evidence:
    def __init__(self, rows: HeldOut, seed: int) -> None:
        self._rows = rows
        self._sides = {"before": rows.before, "after": rows.after}
        self._sampling: dict[str, Any] = {
            "level": LEVEL,
            "n_resamples": count_resamples(rows),
            **rows.weighing(),
            "random_state": seed,
        }
        self._is_binary = len(rows.classes) == 2
        self._errors = {"ece": "top_label"} | (
            {"positive_ece": "positive"} if self._is_binary else {}
        )

    def figures(self, predictions: Iterable[tuple[str, Floats]]) -> dict[str, Any]:
        """``predictions`` are those of every method, by name."""
        return {
            "metrics": self.metrics(),
            "confidence": self.confidence(),
            "worst_classes": self.worst_classes(),
            "methods": self.methods(predictions),
        } | ({"events": self.events()} if self._is_binary else {})

    def metrics(self) -> dict[str, Any]:
        """Each metric before and after, and its paired change; for ECE, the noise floor too."""
        found = {}
        for name in ("log_loss", "brier", *self._errors, "accuracy"):
            sides = {side: self._interval(name, proba) for side, proba in self._sides.items()}
            found[name] = sides | {"change": self._change(name, self._rows.after)[1]}
        for name, (side, proba) in product(self._errors, self._sides.items()):
            test = consistency_test(self._rows.labels, proba, metric=name, **self._sampling)
            found[name][side] |= {"noise_floor": test.noise_floor._asdict(), "pvalue": test.pvalue}
        return found

    def confidence(self) -> dict[str, float]:
        """The mean probability of the predicted class."""
        return {side: self._mean(proba.max(axis=1)) for side, proba in self._sides.items()}

    def events(self) -> dict[str, Any]:
        """For two classes: the observed and the expected share of the second."""
        return {
            "class": plain_label(self._rows.classes[1]),
            "observed": self._mean(self._rows.labels == 1),
            "expected": {side: self._mean(proba[:, 1]) for side, proba in self._sides.items()},
        }

    def count_events(self) -> float:
        """The observations that carry the evidence: errors, or a rare one of two classes."""
        labels = self._rows.labels
        kinds = [labels != self._rows.before.argmax(axis=1)]
        if self._is_binary:
            kinds += [labels == 0, labels == 1]
        return min(count_observations(self._rows, kind) for kind in kinds)

    def worst_classes(self) -> list[dict[str, Any]]:
        """The classes whose own probability was furthest off before, each against the rest."""
        n_classes = len(self._rows.classes)
        errors = [self._class_error(self._rows.before, column) for column in range(n_classes)]
        worst = np.argsort(np.negative(errors), kind="stable")[:_WORST_CLASSES]
        return [self._describe_class(int(column)) for column in worst]

    def methods(self, predictions: Iterable[tuple[str, Floats]]) -> list[dict[str, Any]]:
        """Each method's figures, best first. ``change`` is in log loss, against no calibration."""
        table = []
        for name, proba in predictions:
            log_loss, change = self._change("log_loss", proba)
            score = partial(expected_calibration_error, sample_weight=self._rows.weights)
            errors = {
                key: score(self._rows.labels, proba, kind=k) for key, k in self._errors.items()
            }
            accuracy = self._mean(proba.argmax(axis=1) == self._rows.labels)
            table.append(
                {
                    "name": name,
                    "log_loss": log_loss,
                    "change": change,
                    **errors,
                    "accuracy": accuracy,
                }
            )
        return sorted(table, key=lambda row: row["log_loss"])

    def _problem(self, name: str, *probas: Floats) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of a resampling function. For accuracy it needs only who was right."""
        labels = self._rows.labels
        if name != "accuracy":
            return [labels, *probas], self._sampling | {"metric": name}
        right = [proba.argmax(axis=1) == labels for proba in probas]
        alike = [(each == right[-1]).astype(float) for each in right]
        options = {"metric": _accuracy, "labels": [0, 1]}
        return [right[-1].astype(int), *alike], self._sampling | options

    def _interval(self, name: str, proba: Floats) -> dict[str, Any]:
        labels = self._rows.labels
        if name == "accuracy":  # A rate has Wilson's interval, which stays within 0 and 1.
            is_right, alike = (proba.argmax(axis=1) == labels) * 1, np.full(len(labels), 0.5)
            [rate] = segment_table(is_right, alike, alike, level=LEVEL, **self._rows.weighing())
            return {"estimate": rate.observed, "low": rate.low, "high": rate.high}
        result = bootstrap_interval(labels, proba, metric=name, **self._sampling)
        return {"estimate": result.estimate, "low": result.low, "high": result.high}

    def _change(self, name: str, proba: Floats) -> tuple[float, dict[str, Any]]:
        arrays, options = self._problem(name, proba, self._rows.before)
        result = compare_predictions(*arrays, **options)
        return result.first, {"estimate": result.difference, "low": result.low, "high": result.high}

    def _mean(self, values: Any) -> float:
        return float(np.average(values, weights=self._rows.weights))

    def _class_error(self, proba: Floats, column: int) -> float:
        is_class, weights = self._rows.labels == column, self._rows.weights
        return expected_calibration_error(
            is_class, proba[:, column], kind="positive", sample_weight=weights
        )

    def _describe_class(self, column: int) -> dict[str, Any]:
        is_class = self._rows.labels == column
        # Only the mean is shown, and few draws settle that.
        sampling: dict[str, Any] = self._sampling | {"metric": "positive_ece", "n_resamples": 99}
        floors = {
            s: consistency_test(is_class, p[:, column], **sampling).noise_floor.mean
            for s, p in self._sides.items()
        }
        return {
            "class": plain_label(self._rows.classes[column]),
            "column": column,
            "n_rows": count_observations(self._rows, is_class),
            "share": self._mean(is_class),
            "predicted_share": {s: self._mean(p[:, column]) for s, p in self._sides.items()},
            "ece": {side: self._class_error(proba, column) for side, proba in self._sides.items()},
            "noise_floor": floors,
        }


def ece_key(figures: dict[str, Any]) -> str:
    """For two classes the error that is shown is that of the event's probability."""
    return "positive_ece" if "events" in figures else "ece"


def count_resamples(rows: HeldOut) -> int:
    return 999 if len(rows.labels) < _MANY_ROWS else 199


def count_observations(rows: HeldOut, is_counted: Any) -> float:
    is_sampled = rows.weight_type == "sampling"
    return plain_count(is_counted.sum() if is_sampled else rows.weights @ is_counted)


def plain_label(label: Any) -> Any:
    """A label as JSON can hold it."""
    value = label.item() if isinstance(label, np.generic) else label
    return value if isinstance(value, str | int | float) else str(value)


def plain_count(total_weight: Any) -> float:
    return int(total_weight) if total_weight == int(total_weight) else float(total_weight)
