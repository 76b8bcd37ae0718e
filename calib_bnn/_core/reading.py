"""Reading a model's scores as logits: decided once in ``fit``, then the same for every row."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.maps import Around, Map
from calib_bnn._core.numerics import possibly
from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Array, Floats, Ints, Namespace, row_blocks
from calib_bnn._inputs.other_kinds import Fitted, check_kind, share_like_probabilities
from calib_bnn._inputs.scores import (
    HUGE,
    check_logarithms,
    check_probability_range,
    check_some_class_is_left,
    check_top_k,
    check_values,
    find_certainty,
    find_mask_level,
)

# Without a zero among the calibration rows, nothing says that small values are unreliable.
_LEAST_WITHOUT_ZEROS = 1e-12
_FLOAT32_ROUNDING = 1e-7
LEAST_NORMAL = float(np.finfo(np.float64).tiny)


class ScoreReader(Map, name="reader", version=1):
    """From scores in the form that ``fit`` saw to finite float64 logits, one for each class."""

    input_type: str
    # Probabilities: the value of certainty (1, or 100 for percentages), and the value below which
    # they are squeezed together, so that 0 becomes half of it.
    certainty: float = 1.0
    least_probability: float = LEAST_NORMAL
    # Logits: how far below its row's maximum a mask is put, and what counts as one.
    floor_gap: float = -float(np.log(LEAST_NORMAL))
    mask_below: float = -HUGE
    # The score column of each class, where they are not in sorted order.
    column_order: Ints | None = None
    # Whether the scores are the logarithms of probabilities.
    is_logarithm: bool = False
    # The least and the greatest score of the fit, by which another kind of score is noticed.
    fitted_range: tuple[float, float] = (-math.inf, math.inf)
    # A last straight line, for scores that are no log-odds.
    slope: float = 1.0
    offsets: Floats | None = None
    # For logarithms of the largest probabilities only: all the rest becomes a last class. Below
    # this, rounding has lost the rest, which is then taken to be as large as the last score.
    rest_rounding: float | None = None
    # Whether a mask gives its class a probability of exactly 0, whatever the map says.
    rules_out: bool = False
    # The share of the fit's rows that could have been probabilities.
    unit_share: float = 0.5

    def apply(self, xp: Namespace, scores: Array) -> Array:
        if self.input_type == "probabilities":
            logits = self._logarithm(xp, self.normalise(xp, scores))
        else:
            logits = self._without_masks(xp, scores)
            if scores.shape[1] == 1:
                logits = xp.concat([-0.5 * logits, 0.5 * logits], axis=1)
        if self.column_order is not None:
            logits = xp.take(logits, self.column_order, axis=1)
        if self.slope != 1:
            logits = logits * self.slope
        return logits if self.offsets is None else logits + self.offsets

    def normalise(self, xp: Namespace, scores: Array) -> Array:
        """Probabilities in any of their forms, as rows that sum to 1."""
        scores = xp.astype(scores, xp.float64, copy=False)
        if self.is_logarithm:
            logs = xp.minimum(scores, 0.0)
            proba, rest = xp.exp(logs), -xp.expm1(logs[:, :1])
            if self.rest_rounding is None:
                return xp.concat([rest, proba], axis=1)
            if scores.shape[1] > 1:
                rest = rest - xp.sum(proba[:, 1:], axis=1, keepdims=True)
            rest = xp.maximum(rest, xp.minimum(proba[:, -1:], self.rest_rounding))
            scores = xp.concat([proba, rest], axis=1)
        proba = xp.clip(scores, 0.0, self.certainty)
        if scores.shape[1] == 1:
            return xp.concat([self.certainty - proba, proba], axis=1) / self.certainty
        sums = xp.sum(proba, axis=1, keepdims=True)
        return proba / xp.where(sums > 0, sums, 1.0)

    def in_column_order(self, classes: NDArray[Any]) -> NDArray[Any]:
        return classes if self.column_order is None else classes[np.argsort(self.column_order)]

    def check(self, scores: NDArray[Any], first_index: int = 0) -> float:
        """Refuse values that this kind of score cannot have, and return the least."""
        low, high = check_values(scores, first_index)
        if self.rest_rounding is not None:
            check_top_k(scores, high, first_index)
        elif self.is_logarithm:
            check_logarithms(scores, high, first_index)
        elif self.input_type == "probabilities":
            check_probability_range(scores, low, high, self.certainty, first_index)
        return low

    def check_kind(self, scores: NDArray[Any], input_type: str, is_stated: bool) -> None:
        """For a batch of new scores. ``is_stated``: the user said that they are ``input_type``."""
        check_kind(scores, Fitted(input_type, is_stated, *self.fitted_range, self.unit_share))

    def logits(self, scores: NDArray[Any], first_index: int = 0) -> Floats:
        """Check the scores and read them. Plain logits keep their memory, and stay float32."""
        low = self.check(scores, first_index)
        if low < self.mask_below:
            check_some_class_is_left(scores, self.mask_below, first_index)
        scores = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
        is_plain = self.input_type == "logits" and self.slope == 1 and self.offsets is None
        if is_plain and low >= self.mask_below and scores.shape[1] > 1:
            return scores if self.column_order is None else scores[:, self.column_order]
        if scores.size <= CACHE_ELEMENTS:
            return self.apply(np, scores)
        logits = np.empty((len(scores), self.apply(np, scores[:1]).shape[1]))
        for rows in row_blocks(*scores.shape):
            logits[rows] = self.apply(np, scores[rows])
        return logits

    def _logarithm(self, xp: Namespace, proba: Array) -> Array:
        # Unlike a clip this keeps the order of the values, and so the predicted class.
        proba = xp.maximum(proba, (proba + self.least_probability) / 2)
        if not possibly(xp, is_lost := proba <= 0):
            return xp.log(proba)
        # JAX flushes the least numbers to 0.
        floor = math.log(self.least_probability / 2)
        return xp.where(is_lost, floor, xp.log(xp.where(is_lost, 1.0, proba)))

    def _without_masks(self, xp: Namespace, scores: Array) -> Array:
        def wide(values: Array) -> Array:
            return xp.astype(values, xp.float64, copy=False)

        if not possibly(xp, masked := scores < self.mask_below):
            return wide(scores)
        # The floor is rounded as a score is, so that it meets a step's edge as it did in the fit.
        if scores.shape[1] == 1:
            return wide(xp.where(masked, -self.floor_gap, scores))
        floor = wide(xp.max(scores, axis=1, keepdims=True) - self.floor_gap)
        lowest = wide(xp.min(xp.where(masked, math.inf, scores), axis=1, keepdims=True))
        return xp.where(masked, xp.minimum(floor, lowest - math.log(2)), wide(scores))


class RuleOut(Around, name="rule_out", version=1):
    """Around a map of raw scores: exactly 0 for each class that is masked."""

    columns: Ints  # of each class's score
    mask_below: float

    def apply(self, xp: Namespace, scores: Array) -> Array:
        return self.mend(xp, scores, self.inner.apply(xp, scores))

    def mend(self, xp: Namespace, scores: Array, proba: Array) -> Array:
        if not possibly(xp, is_masked := xp.astype(scores, xp.float64) < self.mask_below):
            return proba
        is_masked = xp.take(is_masked, self.columns, axis=1)
        # A map without smoothing may have left nothing to the other classes.
        kept = xp.where(is_masked, 0.0, proba + 1e-30)
        kept = kept / xp.sum(kept, axis=-1, keepdims=True)
        return xp.where(xp.any(is_masked, axis=1, keepdims=True), kept, proba)


def with_mask_rule(reader: ScoreReader, scores: NDArray[Any], labels: Ints) -> ScoreReader:
    """Masks rule their class out, unless a label under one shows that they only mean unlikely."""
    if reader.input_type != "logits" or scores.shape[1] == 1:
        return reader
    columns = labels if reader.column_order is None else reader.column_order[labels]
    if np.any(scores[np.arange(len(labels)), columns] < np.float64(reader.mask_below)):
        return reader
    return reader.replace(rules_out=True)


def learn_reader(scores: NDArray[Any], input_type: str) -> ScoreReader:
    """Decide how to read scores like these, which have passed ``check_values``."""
    certainty = find_certainty(scores, input_type)
    reader = ScoreReader(
        "logits" if certainty is None else "probabilities",
        certainty or 1.0,
        is_logarithm=input_type in ("log_probabilities", "top_k"),
        rest_rounding=_FLOAT32_ROUNDING if input_type == "top_k" else None,
        fitted_range=(float(scores.min()), float(scores.max())),
        unit_share=share_like_probabilities(scores),
    )
    if certainty is None:
        level = find_mask_level(scores, *reader.fitted_range)
        return reader.replace(mask_below=level, floor_gap=_widest_gap(scores, level) + math.log(2))
    least, has_zero = 1.0, False
    for rows in row_blocks(*scores.shape):
        proba = reader.normalise(np, scores[rows])
        least = min(least, float(proba.min(where=proba > 0, initial=1.0)))
        has_zero |= not proba.all()
    if not has_zero:
        least = min(least, _LEAST_WITHOUT_ZEROS)
    return reader.replace(least_probability=max(least, LEAST_NORMAL))


def _widest_gap(logits: NDArray[Any], mask_below: float) -> float:
    if (low := float(logits.min())) >= mask_below:
        spread = max(float(logits.max()), 0.0) - min(low, 0.0)
        return max(spread, -float(np.log(_LEAST_WITHOUT_ZEROS)))
    usable = logits >= np.float64(mask_below)
    if logits.shape[1] == 1:
        return float(np.abs(logits).max(where=usable, initial=0.0))
    lowest = logits.min(axis=1, where=usable, initial=np.inf)
    return float((logits.max(axis=1) - lowest).max(initial=0.0))
