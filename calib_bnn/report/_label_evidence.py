"""The figures of a report on a label matrix. Those of the whole are means over the labels."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import false_discovery_control

from calib_bnn._core.draws import central_interval
from calib_bnn._evaluation.predictions import Predictions, Probabilities
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import assign_bins, equal_width_edges
from calib_bnn.metrics import (
    ConsistencyTestResult,
    bootstrap_interval,
    compare_predictions,
    consistency_test,
)
from calib_bnn.metrics._interval_ends import noise_bias
from calib_bnn.metrics._intervals import bootstrap_degrees, recentre
from calib_bnn.metrics._proper import ROW_LOSSES
from calib_bnn.metrics._resampling import bootstrap_weights
from calib_bnn.report._evidence import LEVEL, count_observations, count_resamples, plain_label
from calib_bnn.report._held_out import HeldOut

_N_BINS = 15
_FIRST_DRAWS = 99


class LabelEvidence:
    """Labels that are known in no row are left out."""

    def __init__(self, rows: HeldOut, seed: int) -> None:
        self._rows, self._seed = rows, seed
        self._columns = np.flatnonzero(~np.isnan(rows.labels).all(axis=0))
        truth = rows.labels[:, self._columns]
        self._known, self._applies = ~np.isnan(truth), truth == 1
        self._sides = {"before": rows.before, "after": rows.after}
        self._scores = {side: self._score(proba) for side, proba in self._sides.items()}
        self._tests = {side: self._test(proba) for side, proba in self._sides.items()}

    def figures(self, predictions: Iterable[tuple[str, Floats]]) -> dict[str, Any]:
        labels = [self._describe_label(place) for place in range(len(self._columns))]
        return {"metrics": self._metrics(), "labels": labels, "methods": self._methods(predictions)}

    def count_events(self) -> float:
        """The rows that have some label, or those that lack some if they are fewer."""
        kinds = self._applies, self._known & ~self._applies
        return min(count_observations(self._rows, cells.any(axis=1)) for cells in kinds)

    def _metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in self._scores["before"]:
            means = {side: _mean(scores[name]) for side, scores in self._scores.items()}
            bias = {side: noise_bias(values[1:], values[0]) for side, values in means.items()}
            found[name] = {
                side: _interval(values, self._rows, bias[side], least=0.0)
                for side, values in means.items()
            }
            found[name]["change"] = _interval(
                means["after"] - means["before"], self._rows, bias["after"] - bias["before"]
            )
            if not self._applies.any():
                found[name] = self._without_events(name)
        for side, tests in self._tests.items():
            ece, floor = found["ece"][side], np.mean([test.noise_floor.high for test in tests])
            ece["low"] = max(min(ece["low"], ece["estimate"] - float(floor)), 0.0)
            ece |= {
                "noise_floor": {"mean": float(np.mean([test.noise_floor.mean for test in tests]))},
                "pvalue": min(test.pvalue for test in tests),
            }
        return found

    def _without_events(self, name: str) -> dict[str, Any]:
        """These intervals allow for the events that the rows could have missed."""
        options: dict[str, Any] = {
            "metric": name,
            "level": LEVEL,
            "n_resamples": _FIRST_DRAWS,
            "average": "macro",
        }
        options |= self._rows.weighing() | {"random_state": self._seed}
        labels, before, after = self._rows.labels, *self._sides.values()
        results: dict[str, Any] = {
            side: bootstrap_interval(labels, proba, **options)
            for side, proba in self._sides.items()
        }
        results["change"] = compare_predictions(labels, after, before, **options)
        keys = "estimate", "low", "high"
        return {side: dict(zip(keys, each[:3], strict=True)) for side, each in results.items()}

    def _methods(self, predictions: Iterable[tuple[str, Floats]]) -> list[dict[str, Any]]:
        table: list[dict[str, Any]] = []
        before = _mean(self._scores["before"]["log_loss"])
        for name, proba in predictions:
            done = (self._scores[side] for side, known in self._sides.items() if known is proba)
            scores = next(done, None) or self._score(proba)
            losses, ece = _mean(scores["log_loss"]), float(scores["ece"][0].mean())
            change = _interval(losses - before, self._rows)
            table.append({"name": name, "log_loss": float(losses[0]), "change": change, "ece": ece})
        return sorted(table, key=lambda row: row["log_loss"])

    def _describe_label(self, place: int) -> dict[str, Any]:
        column, known = int(self._columns[place]), self._known[:, place]
        tests = {side: found[place] for side, found in self._tests.items()}

        def mean(values: Any) -> float:
            return float(np.average(values, weights=self._rows.weights * known))

        return {
            "label": plain_label(self._rows.classes[column]),
            "column": column,
            "n_known": count_observations(self._rows, known),
            "n_rows": count_observations(self._rows, self._applies[:, place]),
            "share": mean(self._applies[:, place]),
            "predicted_share": {side: mean(p[:, column]) for side, p in self._sides.items()},
            **{
                name: {side: float(found[name][0, place]) for side, found in self._scores.items()}
                for name in self._scores["before"]
            },
            "noise_floor": {side: test.noise_floor.mean for side, test in tests.items()},
            "flagged": {side: test.pvalue < 1 - LEVEL for side, test in tests.items()},
        }

    def _score(self, proba: Floats) -> dict[str, Floats]:
        """Each metric of each label: on the rows as they are, and then on each resample.

        All are sums over the rows, so one product serves every label. ``bootstrap_interval`` goes
        label by label, and would take minutes for a few hundred.
        """
        proba, (rows, places) = proba[:, self._columns], np.nonzero(self._known)
        forecasts, outcomes = proba[self._known], self._applies[self._known].astype(int)
        cells = Predictions(outcomes, Probabilities(forecasts[:, None]), np.ones(0), np.arange(2))
        n_rows, n_labels = proba.shape
        bins = places * _N_BINS + assign_bins(forecasts, equal_width_edges(_N_BINS))
        gaps = csr_array((outcomes - forecasts, (bins, rows)), (n_labels * _N_BINS, n_rows))
        terms = np.zeros((1 + len(ROW_LOSSES), n_labels, n_rows))
        terms[:, places, rows] = [np.ones(len(rows)), *(f(cells) for f in ROW_LOSSES.values())]

        def score(weights: Floats) -> Floats:
            totals, *sums = terms @ weights
            sums.append(np.abs(gaps @ weights).reshape(n_labels, _N_BINS).sum(axis=1))
            return np.array(sums) / np.where(totals > 0, totals, np.nan)

        weights = self._rows.weights
        resamples = bootstrap_weights(
            weights, self._rows.groups, count_resamples(self._rows), self._seed
        )
        scores = np.stack([score(weights), *map(score, resamples)], axis=1)
        return dict(zip([*ROW_LOSSES, "ece"], scores, strict=True))

    def _test(self, proba: Floats) -> list[ConsistencyTestResult]:
        """Each label's test, with its p-value corrected by Benjamini and Hochberg's rule.

        A test of the mean ECE would have to know how the labels go together.
        """
        n_labels, n_draws = len(self._columns), _FIRST_DRAWS
        tests: dict[int, ConsistencyTestResult] = {}
        undecided = list(range(n_labels))
        while undecided:
            tests |= {place: self._test_label(proba, place, n_draws) for place in undecided}
            # Labels that no draw has reached may need more draws for a p-value small enough.
            undecided = [place for place in undecided if tests[place].pvalue < 1 / n_draws]
            needed = math.ceil(n_labels / (1 - LEVEL) / max(len(undecided), 1))
            if needed <= n_draws:
                break
            n_draws = 2 * needed
        pvalues = false_discovery_control([test.pvalue for test in tests.values()])
        return [tests[place]._replace(pvalue=float(p)) for place, p in enumerate(pvalues)]

    def _test_label(self, proba: Floats, place: int, n_draws: int) -> ConsistencyTestResult:
        known = self._known[:, place]
        return consistency_test(
            self._applies[known, place],
            proba[known, self._columns[place]],
            metric="positive_ece",
            n_resamples=n_draws,
            **self._rows.weighing(known),
            random_state=np.random.RandomState([self._seed, place]),
        )


def _mean(scores: Floats) -> Floats:
    """Over the labels, of which a resample may lack some."""
    return np.nanmean(scores, axis=1)


def _interval(
    values: Floats, rows: HeldOut, bias: float = 0.0, least: float = -math.inf
) -> dict[str, float]:
    degrees = bootstrap_degrees(rows.labels, rows.weights, rows.groups)
    low, high = central_interval(recentre(values[1:], values[0], degrees, LEVEL), LEVEL)
    low, high = low - max(bias, 0.0), high - min(bias, 0.0)
    return {"estimate": float(values[0]), "low": max(float(low), least), "high": float(high)}
