"""Whether the probabilities in use are miscalibrated. The checks share 5% of false alarms."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtr, ndtri

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.quoting import quote
from calib_bnn.metrics import Segment, segment_table
from calib_bnn.report._evidence import ece_key
from calib_bnn.report._held_out import LEVEL, HeldOut

# The standard error, in log-odds, beyond which a fit's own noise is a reason to refit.
_TOLERATED_ERROR = 0.1
_SUSPECT_CLASSES = 10
# Each segment is tested for a shift and for a tilt.
_TESTS_EACH = 2

# The segments of each column of ``by``, under its name.
SegmentTables: TypeAlias = dict[str, list[Segment]]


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


def segment_tables(rows: HeldOut, side: str, by: dict[str, Any]) -> SegmentTables:
    tables = {}
    for name, column in by.items():
        try:
            proba = getattr(rows, side)
            tables[name] = segment_table(rows.labels, proba, column, level=LEVEL, **rows.weighing())
        except ValueError as error:
            raise (ValueError(f"Column {quote(name)}: {error}") if name else error) from None
    return tables


def check(
    figures: dict[str, Any], rows: HeldOut, tables: dict[str, SegmentTables], noise: FitNoise
) -> dict[str, Any]:
    """``tables`` are by side. In use are the scores as they are, or a calibrator not refitted."""
    side = "before" if figures["refit"] else "after"
    checks = _Checks(rows, side, tables[side], noise)
    results = checks.results(figures)
    found: dict[str, Any] = {"miscalibrated": "failed" in results.values(), "checks": results}
    if tables[side]:
        found["segments"] = segments = checks.segments()
        if figures["refit"]:
            calibrated = _Checks(rows, "after", tables["after"], noise).segments()
            for segment, after in zip(segments, calibrated, strict=True):
                shared = "column", "segment", "rows"
                segment["after"] = {k: v for k, v in after.items() if k not in shared}
    return found


class _Checks:
    """Of one side of the rows. Without ``FitNoise`` they are plain tests."""

    def __init__(self, rows: HeldOut, side: str, tables: SegmentTables, noise: FitNoise) -> None:
        self._rows, self._side, self._tables, self._noise = rows, side, tables, noise
        self._proba: Floats = getattr(rows, side)
        if rows.is_matrix:
            self._names = ["labels"]
        else:
            self._names = ["overall", "curve"]
            self._names += ["classes"] * (len(rows.classes) > 2) + ["segments"] * bool(tables)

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
            parts, n_parts = [self._as_one_segment(self._rows.labels, self._proba)], 1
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
        if self._rows.is_matrix:
            return self._rows.known_columns()
        labels, weights = self._rows.labels, self._rows.weights
        expected = weights @ self._proba
        gaps = np.abs(np.sqrt(np.bincount(labels, weights, len(expected))) - np.sqrt(expected))
        return np.argsort(gaps)[-_SUSPECT_CLASSES:]

    def _column(self, column: int) -> Segment:
        known, applies = self._rows.against_rest(column)
        return self._as_one_segment(applies, self._proba[:, column], known)

    def _as_one_segment(self, y: Any, proba: Floats, known: Any = slice(None)) -> Segment:
        y, proba, weighing = y[known], proba[known], self._rows.weighing(known)
        return segment_table(y, proba, np.zeros(len(y)), level=LEVEL, **weighing)[0]
