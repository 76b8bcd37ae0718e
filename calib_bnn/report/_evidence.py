"""The figures of a report, as plain dicts and lists."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from calib_bnn._evaluation.bootstrap import Bootstrap
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.metrics import (
    bootstrap_interval,
    compare_predictions,
    consistency_test,
    expected_calibration_error,
    segment_table,
)
from calib_bnn.report._held_out import LEVEL, SIDES, HeldOut
from calib_bnn.report._label_metrics import FEW_DRAWS, label_tests, resample_labels

UNCALIBRATED = "No calibration"
_WORST_CLASSES = 10
# With more rows the intervals are narrow, and their last digit is not worth five times the wait.
_MANY_ROWS = 20_000


class Evidence:
    """For a label matrix, a figure of the whole is the mean over the labels that some row knows."""

    def __init__(self, rows: HeldOut, seed: int) -> None:
        self._rows, self._sides = rows, {side: getattr(rows, side) for side in SIDES}
        n_resamples = count_resamples(rows)
        self._sampling: dict[str, Any] = rows.weighing()
        self._sampling |= {"level": LEVEL, "n_resamples": n_resamples, "random_state": seed}
        self._errors = {"ece": "top_label"}
        if rows.is_binary:
            self._errors["positive_ece"] = "positive"
        # Resamples cannot show the events that the rows could have missed. The metrics can.
        self._is_resampled_here = rows.is_matrix and bool(np.any(rows.labels == 1))
        if rows.is_matrix:
            self._sampling |= {"average": "macro", "n_resamples": FEW_DRAWS}
            self._bootstrap = Bootstrap(
                rows.labels, rows.weights, rows.groups, LEVEL, n_resamples, seed
            )
            sides = self._sides.items()
            self._by_label = {s: resample_labels(rows, p, self._bootstrap) for s, p in sides}
            self._tests = {side: label_tests(rows, proba, seed) for side, proba in sides}

    def figures(self, method: str, rivals: Iterable[tuple[str, Floats]]) -> dict[str, Any]:
        """``method`` names the calibrator, and ``rivals`` are the other methods' predictions."""
        rows = self._rows
        found: dict[str, Any] = {"metrics": self._metrics()}
        if rows.is_matrix:
            found["labels"] = [self._label(*each) for each in enumerate(rows.known_columns())]
        else:
            found["confidence"] = {s: self._mean(p.max(axis=1)) for s, p in self._sides.items()}
            found["worst_classes"] = self._worst_classes()
        methods = [self._method(UNCALIBRATED, rows.before), self._method(method, rows.after)]
        methods += [self._method(name, proba) for name, proba in rivals]
        found["methods"] = sorted(methods, key=lambda row: row["log_loss"])
        if rows.is_binary:
            event = self._shares(1)
            found["events"] = {
                "class": plain_label(rows.classes[1]),
                "observed": event["share"],
                "expected": event["predicted_share"],
            }
        return found

    def count_events(self) -> float:
        """The observations that carry the evidence: errors, or those with the rarer outcome."""
        rows, labels = self._rows, self._rows.labels
        kinds = [] if rows.is_matrix else [labels != rows.before.argmax(axis=1)]
        if rows.is_matrix or rows.is_binary:
            kinds += [np.any(labels.reshape(len(labels), -1) == one, axis=1) for one in (0, 1)]
        return min(count_observations(rows, kind) for kind in kinds)

    def _metrics(self) -> dict[str, Any]:
        """Each metric before and after, and its paired change; for ECE, the noise floor too."""
        found, others = {}, [] if self._rows.is_matrix else ["accuracy"]
        for name in ("log_loss", "brier", *self._errors, *others):
            if self._is_resampled_here:
                means = {side: _over_labels(self._by_label[side][name]) for side in SIDES}
                intervals = {side: self._bootstrap.interval(means[side]) for side in SIDES}
                change: Any = self._bootstrap.difference(means["after"], means["before"])[0]
            else:
                intervals = {s: self._interval(name, proba) for s, proba in self._sides.items()}
                change = self._compare(name, self._rows.after)
            found[name] = {s: _ends(intervals[s]) for s in SIDES} | {"change": _ends(change)}
        for name, side in product(self._errors, SIDES):
            self._add_noise_floor(found[name][side], name, side)
        return found

    def _add_noise_floor(self, error: dict[str, Any], name: str, side: str) -> None:
        if self._rows.is_matrix:
            floors = [test.noise_floor for test in self._tests[side]]
            # A bin of one row, or of no event, has noise that resampling does not see.
            least = error["estimate"] - float(np.mean([floor.high for floor in floors]))
            error["low"] = max(min(error["low"], least), 0.0)
            error["noise_floor"] = {"mean": float(np.mean([floor.mean for floor in floors]))}
            error["pvalue"] = min(test.pvalue for test in self._tests[side])
        else:
            labels, proba = self._rows.labels, self._sides[side]
            test = consistency_test(labels, proba, metric=name, **self._sampling)
            error |= {"noise_floor": test.noise_floor._asdict(), "pvalue": test.pvalue}

    def _method(self, name: str, proba: Floats) -> dict[str, Any]:
        """``change`` is in log loss, against no calibration."""
        rows = self._rows
        if rows.is_matrix:
            done = (self._by_label[side] for side in SIDES if self._sides[side] is proba)
            scores = next(done, None) or resample_labels(rows, proba, self._bootstrap)
            losses = _over_labels(scores["log_loss"])
            before = _over_labels(self._by_label["before"]["log_loss"])
            change: Any = self._bootstrap.difference(losses, before)[0]
            log_loss, others = float(losses[0]), {"ece": float(scores["ece"][0].mean())}
        else:
            log_loss = (change := self._compare("log_loss", proba)).first
            others = {key: self._ece(rows.labels, proba, k) for key, k in self._errors.items()}
            others["accuracy"] = self._mean(proba.argmax(axis=1) == rows.labels)
        return {"name": name, "log_loss": log_loss, "change": _ends(change), **others}

    def _interval(self, name: str, proba: Floats) -> Any:
        labels = self._rows.labels
        if name != "accuracy":
            return bootstrap_interval(labels, proba, metric=name, **self._sampling)
        # A rate has Wilson's interval, which stays within 0 and 1.
        is_right, alike = (proba.argmax(axis=1) == labels) * 1, np.full(len(labels), 0.5)
        [rate] = segment_table(is_right, alike, alike, level=LEVEL, **self._rows.weighing())
        return rate.observed, rate.low, rate.high

    def _compare(self, name: str, proba: Floats) -> Any:
        """With no calibration. For accuracy it needs only who was right."""
        labels, before = self._rows.labels, self._rows.before
        if name != "accuracy":
            return compare_predictions(labels, proba, before, metric=name, **self._sampling)
        is_right, was_right = (each.argmax(axis=1) == labels for each in (proba, before))
        alike = (is_right == was_right) * 1.0, np.ones(len(labels))
        options: dict[str, Any] = self._sampling | {"metric": _accuracy, "labels": [0, 1]}
        return compare_predictions(was_right * 1, *alike, **options)

    def _worst_classes(self) -> list[dict[str, Any]]:
        """The classes whose own probability was furthest off before, each against the rest."""
        rows = self._rows
        errors = [self._ece(rows.labels == k, own) for k, own in enumerate(rows.before.T)]
        worst = np.argsort(np.negative(errors), kind="stable")[:_WORST_CLASSES]
        return list(map(self._class, worst.tolist()))

    def _class(self, column: int) -> dict[str, Any]:
        is_class = self._rows.labels == column
        own = {side: proba[:, column] for side, proba in self._sides.items()}
        sampling: dict[str, Any] = self._sampling | {
            "metric": "positive_ece",
            "n_resamples": FEW_DRAWS,
        }
        tests = {side: consistency_test(is_class, own[side], **sampling) for side in SIDES}
        return {
            "class": plain_label(self._rows.classes[column]),
            "column": column,
            **self._shares(column),
            "ece": {side: self._ece(is_class, own[side]) for side in SIDES},
            "noise_floor": {side: test.noise_floor.mean for side, test in tests.items()},
        }

    def _label(self, place: int, column: int) -> dict[str, Any]:
        """``place`` counts only the labels that are known."""
        tests = {side: self._tests[side][place] for side in SIDES}
        return {
            "label": plain_label(self._rows.classes[column]),
            "column": column,
            "n_known": count_observations(self._rows, self._rows.against_rest(column)[0]),
            **self._shares(column),
            **{
                name: {side: float(self._by_label[side][name][0, place]) for side in SIDES}
                for name in self._by_label["before"]
            },
            "noise_floor": {side: test.noise_floor.mean for side, test in tests.items()},
            "flagged": {side: test.pvalue < 1 - LEVEL for side, test in tests.items()},
        }

    def _shares(self, column: int) -> dict[str, Any]:
        """How often one class or label was observed, and how often it was expected."""
        known, applies = self._rows.against_rest(column)
        return {
            "n_rows": count_observations(self._rows, applies),
            "share": self._mean(applies, known),
            "predicted_share": {s: self._mean(p[:, column], known) for s, p in self._sides.items()},
        }

    def _mean(self, values: Any, known: Any = True) -> float:
        return float(np.average(values, weights=self._rows.weights * known))

    def _ece(self, y: Any, proba: Floats, kind: str = "positive") -> float:
        return expected_calibration_error(y, proba, kind=kind, sample_weight=self._rows.weights)


def _accuracy(is_right: Ints, is_alike: Floats, sample_weight: Floats | None = None) -> float:
    """Of predictions that are as right as some others where ``is_alike``, and else the opposite."""
    return float(np.average(is_right == is_alike, weights=sample_weight))


def _over_labels(scores: Floats) -> Floats:
    """A resample may lack some."""
    return np.nanmean(scores, axis=1)


def _ends(interval: Any) -> dict[str, Any]:
    return dict(zip(("estimate", "low", "high"), interval[:3], strict=True))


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
