"""An export cannot raise an error for one row, so it answers NaN where Python would refuse."""

import math

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn._inputs.scores import HUGE, OVERSHOOT, UNDERSHOOT, sum_tolerance


def _in_any_column(xp: Namespace, flags: Array) -> Array:
    return xp.sum(xp.astype(flags, xp.int64), axis=1, keepdims=True) > 0


class BadScores(Map):
    """From a table to a column of flags: ``ScoreReader.check``, in a form that can be traced."""

    columns: Ints
    least: float
    most: float
    mask_below: float  # A row needs a score of at least this.
    is_top_k: bool

    @staticmethod
    def of(reader: ScoreReader, columns: Ints, *, one_class_a_row: bool) -> "BadScores":
        least, most = -math.inf, HUGE
        if reader.is_logarithm:
            most = OVERSHOOT
        elif reader.input_type == "probabilities":
            least, most = -UNDERSHOOT, reader.certainty * (1 + OVERSHOOT)
        mask_below = reader.mask_below if one_class_a_row and len(columns) > 1 else -math.inf
        return BadScores(columns, least, most, mask_below, reader.rest_rounding is not None)

    def apply(self, xp: Namespace, table: Array) -> Array:
        scores = xp.astype(xp.take(table, self.columns, axis=1), xp.float64)
        # NaN fails both comparisons.
        is_bad = _in_any_column(xp, ~((scores >= self.least) & (scores <= self.most)))
        is_bad = is_bad | ~_in_any_column(xp, scores >= self.mask_below)
        if self.is_top_k and (width := self.columns.shape[0]) > 1:
            total = xp.sum(xp.exp(xp.minimum(scores, 0.0)), axis=1, keepdims=True)
            rises = _in_any_column(xp, scores[:, 1:] > scores[:, :-1] + UNDERSHOOT)
            is_bad = is_bad | rises | (total > 1 + sum_tolerance(width))
        return is_bad


class BadCodes(Map):
    """Flags a category that is neither a position among the known ones, nor -1, nor missing."""

    columns: Ints
    n_categories: Floats

    def apply(self, xp: Namespace, table: Array) -> Array:
        codes = xp.astype(xp.take(table, self.columns, axis=1), xp.float64)
        is_outside = (codes < -1) | (codes >= self.n_categories)
        return _in_any_column(xp, is_outside | (xp.floor(codes) < codes))


class Checked(Map):
    """NaN for each row that a check flags, and ``inner`` for the others."""

    inner: Map
    checks: tuple[Map, ...]

    def apply(self, xp: Namespace, table: Array) -> Array:
        is_bad, *others = (check.apply(xp, table) for check in self.checks)
        for flags in others:
            is_bad = is_bad | flags
        # Any map can take a row of zeros, while NaN could become an index or reach a gradient.
        proba = self.inner.apply(xp, xp.where(is_bad, 0.0, table))
        return xp.where(is_bad, np.nan, proba)
