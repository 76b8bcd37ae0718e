"""Whether scores are logits or probabilities, and which values each kind allows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import first_row, preview, row_blocks
from calib_bnn.exceptions import AmbiguousScoresWarning

SCORE_TYPES = ("auto", "logits", "probabilities", "percent", "log_probabilities")
INPUT_TYPES = (*SCORE_TYPES, "top_k")

# Frameworks mask a class with the most negative float, so such sizes stand for infinity.
HUGE = 1e30
# How far arithmetic in a low precision can carry a probability outside [0, 1].
OVERSHOOT = 1e-3
UNDERSHOOT = 1e-6
# Services write -999 or -9999 for no chance, and half precision writes -65504.
_LEAST_SENTINEL = 999.0
# When candidates are compared by log loss, no probability counts as less.
LEAST_SCORED = 1e-15


def sum_tolerance(n_columns: int) -> float:
    """How far from 1 a row of probabilities can sum after rounding to two places."""
    return min(0.005 * n_columns + 1e-3, 0.25)


def sums_to(total: float, scores: NDArray[Any]) -> NDArray[np.bool_]:
    """The rows that are a share of ``total`` for each class, but for rounding."""
    sums = scores.sum(axis=1, dtype=np.float64)
    return np.abs(sums / total - 1) <= sum_tolerance(scores.shape[1])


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


def find_certainty(scores: NDArray[Any], input_type: str) -> float | None:
    """The score that stands for certainty: 1, or 100 for percentages. None for logits."""
    low = float(scores.min())
    if input_type == "percent":
        return 100.0
    if input_type == "top_k":
        return 1.0
    if input_type == "log_probabilities":
        return 1.0 if scores.shape[1] == 1 else None
    if input_type == "logits" or (input_type == "auto" and low < -UNDERSHOOT):
        return None
    is_one_column = scores.shape[1] == 1
    sums = scores.sum(axis=1, dtype=np.float64)
    tolerance = sum_tolerance(scores.shape[1])
    if not is_one_column and np.all(np.abs(sums / 100 - 1) <= tolerance):
        return 100.0
    if input_type == "auto":
        if scores.max() > 1 + OVERSHOOT or (low < 0 and scores.max() <= OVERSHOOT):
            return None
        if not is_one_column and np.any(off := np.abs(sums - 1) > tolerance):
            taken = "probabilities" if sums.any() else "logits"
            advise(
                f"Every score is within [0, 1], but row {first_row(off)} sums to "
                f"{sums[first_row(off)]:.4g}, not 1. They are read as {taken}. Set input_type to "
                "'probabilities' (each row is then divided by its sum) or 'logits' to choose.",
                AmbiguousScoresWarning,
            )
            if taken == "logits":
                return None
    return 1.0


def find_mask_level(scores: NDArray[Any], low: float, high: float) -> float:
    """Below this a logit is a mask. A tight cluster, ten times as far out as the rest, is masks.

    Logits that are only very low, as naive Bayes gives them, leave no such gap. ``low`` and
    ``high`` are the least and the greatest score.
    """
    level = -HUGE
    low = low if low >= level else _least_from(scores, level)
    while low <= -_LEAST_SENTINEL:  # Half precision and a service may each have written theirs.
        least = _least_from(scores, low / 2)
        cluster = scores[(scores >= np.float64(low)) & (scores < np.float64(low / 2))]
        is_tight = float(cluster.max()) - low <= min(high - least, -low / 10)
        # A computed score is no round number.
        is_written = len(cluster) > 1 or low.is_integer()
        leaves_a_class = scores.shape[1] == 1 or float(scores.max(axis=1).min()) >= low / 2
        if not (is_tight and is_written and leaves_a_class):
            break
        level, low = low / 2 if max(high, -least) < -low / 10 else level, least
    return level


def _least_from(scores: NDArray[Any], floor: float) -> float:
    blocks = (scores[rows].astype(np.float64) for rows in row_blocks(*scores.shape))
    return min(float(block.min(where=block >= floor, initial=np.inf)) for block in blocks)


def check_logarithms(scores: NDArray[Any], high: float, first_index: int) -> None:
    if high > OVERSHOOT:
        row = first_row(scores > np.float64(OVERSHOOT))
        raise ValueError(
            f"X is read as log-probabilities, but row {first_index + row} has the value "
            f"{scores[row].max():g}, above 0. For losses pass -X, and for logits fit with "
            "input_type='logits'; pass the same kind of score to fit and predict."
        )


def of_other_class(scores: NDArray[Any], input_type: str) -> NDArray[Any]:
    """For a lone score. What is out of range stays so."""
    if input_type == "log_probabilities":
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(scores > OVERSHOOT, scores, np.log(-np.expm1(scores.clip(max=0))))
    return {"logits": 0, "percent": 100, "probabilities": 1}[input_type] - scores


def count_classes(width: int, input_type: str) -> int:
    """How many classes so many score columns stand for."""
    return width + 1 if input_type == "top_k" else max(2, width)


def check_top_k(scores: NDArray[Any], high: float, first_index: int) -> None:
    rules = {
        "has a value above 0": scores > np.float64(OVERSHOOT) if high > OVERSHOOT else [False],
        "has probabilities that sum to more than 1": np.exp(scores.clip(max=0)).sum(axis=1)
        > 1 + sum_tolerance(scores.shape[1]),
        "is not in falling order": scores[:, 1:] > scores[:, :-1] + UNDERSHOOT,
    }
    for fault, is_bad in rules.items():
        if np.any(is_bad):
            row = first_row(is_bad)
            raise ValueError(
                f"X is read as top-k log-probabilities, but row {first_index + row} {fault}: "
                f"{preview(scores[row])}. Pass the natural logarithms of the k largest "
                "probabilities, largest first, and fill a short row with minus infinity."
            )


def check_some_class_is_left(logits: NDArray[Any], mask_below: float, first_index: int) -> None:
    if logits.shape[1] > 1 and (empty := (logits < np.float64(mask_below)).all(axis=1)).any():
        raise ValueError(
            f"Every logit in row {first_index + first_row(empty)} of X is minus infinity or a "
            "mask, which rules out every class. Drop that row or score it again."
        )


def check_probability_range(
    scores: NDArray[Any], low: float, high: float, certainty: float, first_index: int
) -> None:
    upper = certainty * (1 + OVERSHOOT)
    if low < -UNDERSHOOT or high > upper:
        outside = (scores < np.float64(-UNDERSHOOT)) | (scores > np.float64(upper))
        row = first_row(outside)
        raise ValueError(
            f"X is read as probabilities, but row {first_index + row} has the value "
            f"{scores[row][outside[row]][0]:g}, outside [0, {certainty:g}]. Fit with the "
            "input_type that these are: 'logits' (margins too), 'log_probabilities' or 'percent'. "
            "Pass the same kind of score to fit and predict."
        )
