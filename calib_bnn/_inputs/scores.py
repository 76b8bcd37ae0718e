"""Reading a model's scores as logits: decided once in ``fit``, then the same for every row."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.record import storable
from calib_bnn._inputs.arrays import first_row
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.exceptions import AmbiguousScoresWarning

INPUT_TYPES = ("auto", "logits", "probabilities")

# Frameworks mask a class with the most negative float, so such sizes stand for infinity.
HUGE = 1e30
# How far arithmetic in a low precision can carry a probability outside [0, 1].
OVERSHOOT = 1e-3
UNDERSHOOT = 1e-6
# Without a zero among the calibration rows, nothing says that small values are unreliable.
_LEAST_WITHOUT_ZEROS = 1e-12
LEAST_NORMAL = float(np.finfo(np.float64).tiny)


def sum_tolerance(n_columns: int) -> float:
    """How far from 1 a row of probabilities can sum after rounding to two places."""
    return min(0.005 * n_columns + 1e-3, 0.25)


@storable
class ScoreReader(NamedTuple):
    """All that ``fit`` learned about the form of the scores."""

    input_type: str
    # Probabilities: the value of certainty (1, or 100 for percentages), and the value below which
    # they are squeezed together, so that 0 becomes half of it.
    certainty: float = 1.0
    least_probability: float = LEAST_NORMAL
    # Logits: how far below its row's maximum minus infinity is put.
    floor_gap: float = -float(np.log(LEAST_NORMAL))
    # The score column of each class, where they are not in sorted order.
    column_order: Ints | None = None

    def logits(self, scores: NDArray[Any], first_index: int = 0) -> Floats:
        """Finite logits with a column per class. They may share memory with ``scores``."""
        low, high = check_values(scores, first_index)
        if self.input_type == "probabilities":
            _check_probability_range(scores, low, high, self.certainty, first_index)
            proba = _normalise(scores, self.certainty)
            # Unlike a clip this keeps the order of the values, and so the predicted class.
            np.maximum(proba, (proba + self.least_probability) / 2, out=proba)
            logits = np.log(proba, out=proba)
        else:
            logits = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
            if low < -HUGE:
                logits = _floor_logits(logits, self.floor_gap, first_index)
            if logits.shape[1] == 1:
                logits = logits * np.array([-0.5, 0.5])
        return logits if self.column_order is None else logits[:, self.column_order]


def check_values(scores: NDArray[Any], first_index: int = 0) -> tuple[float, float]:
    """Refuse NaN and plus infinity; return the least and greatest score."""
    low, high = float(scores.min()), float(scores.max())
    if np.isnan(high):
        raise ValueError(
            f"X contains NaN, first in row {first_index + first_row(np.isnan(scores))}. The model "
            "gave no score there: drop those rows or score them again."
        )
    if high > HUGE:
        row = first_row(scores > np.float64(HUGE))
        raise ValueError(
            f"X contains plus infinity or a value too large to use ({scores[row].max()}), first in "
            f"row {first_index + row}. If it is the logit of a probability of 1, pass the "
            "probabilities instead."
        )
    return low, high


def learn_reader(scores: NDArray[Any], input_type: str) -> ScoreReader:
    """Decide how to read scores like these, which have passed :func:`check_values`."""
    low = float(scores.min())
    if input_type == "logits" or (input_type == "auto" and low < -UNDERSHOOT):
        return _logit_reader(scores, low)
    is_one_column = scores.shape[1] == 1
    within_unit = scores.max() <= 1 + OVERSHOOT
    sums = scores.sum(axis=1, dtype=np.float64)
    tolerance = sum_tolerance(scores.shape[1])
    if not is_one_column and np.all(np.abs(sums / 100 - 1) <= tolerance):
        return _probability_reader(scores, 100.0)
    if input_type == "auto":
        if not within_unit or (low < 0 and scores.max() <= OVERSHOOT):
            return _logit_reader(scores, low)
        if not is_one_column and np.any(off := np.abs(sums - 1) > tolerance):
            taken = "probabilities" if sums.any() else "logits"
            warnings.warn(
                f"Every score is within [0, 1], but row {first_row(off)} sums to "
                f"{sums[first_row(off)]:.4g}, not 1. They are read as {taken}. Set input_type to "
                "'probabilities' (each row is then divided by its sum) or 'logits' to choose.",
                AmbiguousScoresWarning,
                stacklevel=4,
            )
            if taken == "logits":
                return _logit_reader(scores, low)
    return _probability_reader(scores, 1.0)


def _probability_reader(scores: NDArray[Any], certainty: float) -> ScoreReader:
    least, has_zero = 1.0, False
    for rows in row_blocks(*scores.shape):
        proba = _normalise(scores[rows], certainty)
        least = min(least, float(proba.min(where=proba > 0, initial=1.0)))
        has_zero |= not proba.all()
    if not has_zero:
        least = min(least, _LEAST_WITHOUT_ZEROS)
    return ScoreReader("probabilities", certainty, max(least, LEAST_NORMAL))


def _logit_reader(scores: NDArray[Any], low: float) -> ScoreReader:
    if low >= -HUGE:
        spread = max(float(scores.max()), 0.0) - min(low, 0.0)
        widest = max(spread, -float(np.log(_LEAST_WITHOUT_ZEROS)))
    elif scores.shape[1] == 1:
        widest = float(np.abs(scores).max(where=_is_usable(scores), initial=0.0))
    else:
        lowest = scores.min(axis=1, where=_is_usable(scores), initial=np.inf)
        widest = float((scores.max(axis=1) - lowest).max(initial=0.0))
    return ScoreReader("logits", floor_gap=widest + float(np.log(2)))


def _is_usable(logits: NDArray[Any]) -> NDArray[np.bool_]:
    return logits >= np.float64(-HUGE)


def _floor_logits(logits: Floats, floor_gap: float, first_index: int) -> Floats:
    usable = _is_usable(logits)
    if logits.shape[1] == 1:
        return np.where(usable, logits, -floor_gap)
    if (empty := ~usable.any(axis=1)).any():
        raise ValueError(
            f"Every logit in row {first_index + first_row(empty)} of X is minus infinity, which "
            "rules out every class. Drop that row or score it again."
        )
    lowest = logits.min(axis=1, keepdims=True, where=usable, initial=np.inf)
    floor = np.minimum(logits.max(axis=1, keepdims=True) - floor_gap, lowest - np.log(2))
    return np.where(usable, logits, floor)


def _normalise(scores: NDArray[Any], certainty: float) -> Floats:
    proba = np.clip(scores.astype(np.float64, copy=False), 0.0, certainty)
    if proba.shape[1] == 1:
        return np.hstack([1.0 - proba, proba])
    sums = proba.sum(axis=1, keepdims=True)
    return np.divide(proba, sums, out=proba, where=sums > 0)


def _check_probability_range(
    scores: NDArray[Any], low: float, high: float, certainty: float, first_index: int
) -> None:
    upper = certainty * (1 + OVERSHOOT)
    if low < -UNDERSHOOT or high > upper:
        outside = (scores < np.float64(-UNDERSHOOT)) | (scores > np.float64(upper))
        row = first_row(outside)
        raise ValueError(
            f"X is read as probabilities, but row {first_index + row} has the value "
            f"{scores[row][outside[row]][0]:g}, outside [0, {certainty:g}]. If these are logits or "
            "margins, fit with input_type='logits'; pass the same kind of score to fit and predict."
        )
