"""Whether the probabilities in use are miscalibrated. The checks share 5% of false alarms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from calib_bnn._inputs.arrays import Floats
from calib_bnn.metrics import Segment, segment_table
from calib_bnn.report._evidence import LEVEL, ece_key
from calib_bnn.report._held_out import HeldOut
from calib_bnn.report._segment_columns import in_column

# The standard error, in log-odds, beyond which a fit's own noise is a reason to refit.
_TOLERATED_ERROR = 0.1
_SUSPECT_CLASSES = 10
# Each segment is tested for a shift and for a tilt.
_TESTS_EACH = 2


class FitNoise(NamedTuple):
    """A calibrator is off by the sampling error of its own rows, though nothing has drifted.

    A plain test would find that error again month after month.
    """

    ratio: float = 0.0  # of the new rows to those of the fit
    is_by_segment: bool = False  # whether each segment rests on its own rows of the fit

    def widening(self, rows: Segment, share: float = 1.0) -> float:
        """The factor on the standard errors of these rows, which are a ``share`` of all."""
        information = rows.rows * rows.expected * (1 - rows.expected)
        most = max(1.0, information * _TOLERATED_ERROR**2)
        return float(np.sqrt(1 + min(self.ratio * (1 if self.is_by_segment else share), most)))


def check(
    figures: dict[str, Any], rows: HeldOut, by: dict[str, Any], noise: FitNoise
) -> dict[str, Any]:
    """In use are the scores as they are, or else the calibrator that is not refitted."""
    checks = _Checks(rows, "before" if figures["refit"] else "after", by, noise)
    results = checks.results(figures)
    found: dict[str, Any] = {"miscalibrated": "failed" in results.values(), "checks": results}
    if by:
        found["segments"] = segments = checks.segments()
        if figures["refit"]:
            calibrated = _Checks(rows, "after", by, noise).segments()
            for segment, after in zip(segments, calibrated, strict=True):
                shared = "column", "segment", "rows"
                segment["after"] = {k: v for k, v in after.items() if k not in shared}
    return found


class _Checks:
    """Of one side of the rows. Without ``FitNoise`` they are plain tests."""

    def __init__(self, rows: HeldOut, side: str, by: dict[str, Any], noise: FitNoise) -> None:
        self._rows, self._side, self._noise = rows, side, noise
        self._proba: Floats = getattr(rows, side)
        if rows.labels.ndim == 2:
            self._names = ["labels"]
        else:
            self._names = ["overall", "curve"]
            self._names += ["classes"] * (len(rows.classes) > 2) + ["segments"] * bool(by)
        self._tables: dict[str, list[Segment]] = {}
        for name, column in by.items():
            try:
                self._tables[name] = self._table(rows.labels, self._proba, column)
            except ValueError as error:
                raise in_column(name, error) from None

    def results(self, figures: dict[str, Any]) -> dict[str, str]:
        """A check is borderline if only the noise of the fit excuses it."""
        found = {}
        for name in self._names:
            fails = self._check(name, figures)
            excused = "borderline" if fails(FitNoise()) else "passed"
            found[name] = "failed" if fails(self._noise) else excused
        return found

    def segments(self) -> list[dict[str, Any]]:
        pvalues = self._segment_pvalues(self._noise)
        found = (
            ({"column": name} if len(self._tables) > 1 else {}) | segment._asdict()
            for name, table in self._tables.items()
            for segment in table
        )
        return [
            segment | {"pvalue": pvalue, "flagged": pvalue < 1 - LEVEL}
            for segment, pvalue in zip(found, pvalues, strict=True)
        ]

    def _check(self, name: str, figures: dict[str, Any]) -> Callable[[FitNoise], bool]:
        if name == "segments":
            return lambda noise: min(self._segment_pvalues(noise)) < 1 - LEVEL
        if name in ("classes", "labels"):
            parts, n_parts = list(map(self._column, self._suspects())), self._proba.shape[1]
        else:
            parts, n_parts = self._table(self._rows.labels, self._proba), 1
        if name == "curve":
            ece = figures["metrics"][ece_key(figures)][self._side]
            is_off = ece["pvalue"] * len(self._names) < 1 - LEVEL
            floor = ece["noise_floor"]["high"]
            return lambda noise: is_off and ece["estimate"] > floor * noise.widening(parts[0])
        return lambda noise: any(
            self._corrected(part.pvalue * n_parts, n_parts, noise.widening(part)) < 1 - LEVEL
            for part in parts
        )

    def _segment_pvalues(self, noise: FitNoise) -> list[float]:
        """The columns share the chance of a false flag equally."""
        pvalues = []
        for table in self._tables.values():
            n_rows = sum(each.rows for each in table)
            for each in table:
                widening = noise.widening(each, each.rows / n_rows)
                pvalue = self._corrected(each.pvalue, len(table), widening)
                pvalues.append(min(pvalue * len(self._tables), 1.0))
        return pvalues

    def _corrected(self, pvalue: float, n_parts: int, widening: float) -> float:
        """``pvalue`` allows for the parts already; this allows for the fit and the other checks."""
        n_tests = _TESTS_EACH * n_parts
        z = ndtri(min(pvalue, 1.0) / n_tests / 2) / widening
        return float(min(2 * ndtr(z) * n_tests * len(self._names), 1.0))

    def _suspects(self) -> Any:
        """Every label; but of thousands of classes, only those whose count is furthest off."""
        labels, weights = self._rows.labels, self._rows.weights
        if labels.ndim == 2:
            return np.flatnonzero(weights @ ~np.isnan(labels))
        expected = weights @ self._proba
        gaps = np.abs(np.sqrt(np.bincount(labels, weights, len(expected))) - np.sqrt(expected))
        return np.argsort(gaps)[-_SUSPECT_CLASSES:]

    def _column(self, column: int) -> Segment:
        labels, proba = self._rows.labels, self._proba[:, column]
        if labels.ndim == 1:
            return self._table(labels == column, proba)[0]
        return self._table(labels[:, column] == 1, proba, known=~np.isnan(labels[:, column]))[0]

    def _table(
        self, y: Any, proba: Floats, by: Any = None, known: Any = slice(None)
    ) -> list[Segment]:
        """Without ``by``, all the rows that are ``known`` are one segment."""
        by = np.zeros(len(y))[known] if by is None else by
        return segment_table(y[known], proba[known], by, level=LEVEL, **self._rows.weighing(known))
