"""Whether scores are logits or probabilities, and which values each kind allows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import first_row, preview
from calib_bnn.exceptions import AmbiguousScoresWarning

SCORE_TYPES = ("auto", "logits", "probabilities", "percent", "log_probabilities")
INPUT_TYPES = (*SCORE_TYPES, "top_k")

# Frameworks mask a class with the most negative float, so such sizes stand for infinity.
HUGE = 1e30
# How far arithmetic in a low precision can carry a probability outside [0, 1].
OVERSHOOT = 1e-3
UNDERSHOOT = 1e-6
# When candidates are compared by log loss, no probability counts as less.
LEAST_SCORED = 1e-15
# So many scores are hardly all on one side of 0 by chance.
_TELLING_ROWS = 10
# Rating scales seldom have more grades, and log-odds are seldom larger.
_MOST_GRADES = 25
# A smaller batch could look like another kind of score by chance.
LARGE_BATCH = 50


def sum_tolerance(n_columns: int) -> float:
    """How far from 1 a row of probabilities can sum after rounding to two places."""
    return min(0.005 * n_columns + 1e-3, 0.25)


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


def warn_if_column_is_ambiguous(scores: NDArray[Any]) -> None:
    """For one column that is read as logits only because it is not within [0, 1]."""
    low, high = float(scores.min()), float(scores.max())
    if len(scores) < _TELLING_ROWS:
        return
    if low >= 0 and high <= 100:
        starts_at_zero = low < high / 50 and np.any(scores != np.rint(scores))
        if high > _MOST_GRADES or starts_at_zero:
            advise(
                f"The scores run from 0 to 100 at most ({low:.3g} to {high:.3g}), and are read as "
                "logits. If they are percentages, set input_type='percent' (--input-type percent "
                "in the shell); if not, 'logits' says so.",
                AmbiguousScoresWarning,
            )
    elif high <= UNDERSHOOT and _crowd_zero(scores):
        advise(
            "No score is above 0, and they are read as logits. If they are log-probabilities, set "
            "input_type='log_probabilities' (--input-type log_probabilities in the shell); if "
            "not, 'logits' says so.",
            AmbiguousScoresWarning,
        )


def _crowd_zero(scores: NDArray[Any]) -> bool:
    """Far below 0, log-odds and log-probabilities agree. Log-odds that crowd it would pass it."""
    proba = np.exp(scores, dtype=np.float64)
    gap = np.mean(proba**2 / (1 + proba))  # between the two readings
    return bool(np.count_nonzero(proba > 0.7) >= _TELLING_ROWS or gap > 0.05)


def warn_if_kind_differs(
    scores: NDArray[Any], input_type: str, fitted_range: tuple[float, float], n_fitted: float
) -> None:
    """For a batch of new scores. What is out of range for probabilities is an error elsewhere."""
    (least, most), is_lone = fitted_range, scores.shape[1] == 1
    if input_type != "logits" and not (input_type == "percent" and is_lone):
        return
    if is_lone and most == np.inf:  # Older files do not hold the range.
        return
    if not is_lone and scores[0].min() < 0:  # Spares ordinary logits a pass.
        return
    low, high, seen = float(scores.min()), float(scores.max()), None
    for total, name in ((1, "probabilities"), (100, "percentages"))[: 1 if is_lone else 2]:
        upper = total * (1 + OVERSHOOT)
        if 0 <= low < high <= upper and not 0 <= least <= most <= upper:
            sums = scores.sum(axis=1, dtype=np.float64) / total
            if is_lone or np.all(np.abs(sums - 1) <= sum_tolerance(scores.shape[1])):
                seen = f"look like {name}"
    reach = (most - least) / 2
    beyond = [np.mean(scores < least - reach), np.mean(scores > most + reach)] if is_lone else [0]
    if (
        not seen
        and n_fitted >= LARGE_BATCH
        and reach > 0
        and max(beyond) > 0.25
        and not min(beyond)
    ):
        seen = f"lie from {low:.3g} to {high:.3g}, far from the usual {least:.3g} to {most:.3g}"
    if seen:
        advise(
            f"These scores {seen}, but the calibrator was fitted on {input_type} and reads them as "
            "in the fit. Give it the same kind of score that it was fitted on.",
            AmbiguousScoresWarning,
        )


def check_logarithms(scores: NDArray[Any], high: float, first_index: int) -> None:
    if high > OVERSHOOT:
        row = first_row(scores > np.float64(OVERSHOOT))
        raise ValueError(
            f"X is read as log-probabilities, but row {first_index + row} has the value "
            f"{scores[row].max():g}, above 0. For losses pass -X, and for logits fit with "
            "input_type='logits'; pass the same kind of score to fit and predict."
        )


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


def check_some_class_is_left(logits: NDArray[Any], first_index: int) -> None:
    if logits.shape[1] > 1 and (empty := (logits < np.float64(-HUGE)).all(axis=1)).any():
        raise ValueError(
            f"Every logit in row {first_index + first_row(empty)} of X is minus infinity, which "
            "rules out every class. Drop that row or score it again."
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
