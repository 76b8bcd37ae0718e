"""What the labels say against the way in which the score columns were matched to them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats, Ints, preview
from calib_bnn._inputs.scores import HUGE
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning

# In standard errors: what chance gives about once in a thousand tries.
PLAIN = 3.0
# Where every class that occurs has this many rows, further classes are unlikely to turn up.
_WELL_SEEN = 5
_SEVERAL, _MANY_ROWS = 10, 30
_PROBE_SCORES, _LEAST_PROBE_ROWS = 1 << 15, 200


def rise(scores: Floats, is_event: NDArray[np.bool_], weights: Floats) -> float:
    """How far the area under the ROC curve is above 1/2, in standard errors of chance."""
    _, groups = np.unique(scores, return_inverse=True)
    masses, rate = np.bincount(groups, weights), np.average(is_event, weights=weights)
    ranks = (masses.cumsum() - masses / 2) / masses.sum() - 0.5
    variance = rate * (1 - rate) * (masses @ ranks**2)
    excess = (weights * is_event) @ ranks[groups]
    return float(excess / np.sqrt(variance)) if variance > 1e-12 else 0.0


def probe_rows(n_rows: int, n_columns: int) -> Ints | slice:
    """Enough rows to show a plain fault. A stride could fall in step with the labels."""
    size = max(_PROBE_SCORES // n_columns, _LEAST_PROBE_ROWS)
    return slice(None) if n_rows <= size else np.random.default_rng(0).integers(n_rows, size=size)


def _excess_hits(picks: Ints, codes: Ints, weights: Floats, n_classes: int) -> float:
    """How much more often than chance the picked column is the label's, in standard errors."""
    total = weights.sum()
    of_picks, of_labels = (np.bincount(x, weights, n_classes) / total for x in (picks, codes))
    chance = of_picks @ of_labels
    return float((weights @ (picks == codes) - total * chance) / np.sqrt(total * chance + 1))


def warn_if_scores_fall(logits: Floats, codes: Ints, weights: Floats) -> None:
    """For more than two classes, where distances or losses may have been taken for scores."""
    rows = probe_rows(*logits.shape)
    logits, rest = logits[rows], (codes[rows], weights[rows], logits.shape[1])
    if (
        _excess_hits(logits.argmax(axis=1), *rest) < 0
        and _excess_hits(logits.argmin(axis=1), *rest) > 2 * PLAIN
    ):
        advise(
            "The true class tends to have its row's lowest score, but a higher score must mean a "
            "likelier class. If these are distances, losses or ranks, pass -X; otherwise check the "
            "order of the columns.",
            AmbiguousScoresWarning,
        )


def warn_if_columns_are_mismatched(
    logits: Floats, codes: Ints, weights: Floats, classes: NDArray[Any]
) -> None:
    """For columns that nothing named, and that were matched by the labels' values."""
    n_classes = len(classes)
    if n_classes == 2 or classes.dtype.kind not in "iuf":
        return
    counts = np.bincount(codes, weights, n_classes)
    seen = classes[counts > 0]
    if np.array_equal(seen, np.arange(n_classes)):
        return
    rows = probe_rows(*logits.shape)
    logits, codes, weights = logits[rows], codes[rows], weights[rows]
    if 1 < len(seen) < n_classes and len(codes) >= _MANY_ROWS:
        is_complete = counts[counts > 0].min() >= _WELL_SEEN
        n_offered = np.count_nonzero(logits.max(axis=0) > -HUGE / 4)  # The rest is padding.
        is_yes_or_no = seen.tolist() == [0, 1]
        if (is_complete and 2 * len(seen) <= n_offered) or (
            is_yes_or_no and rise(logits[:, 1] - logits[:, 0], codes == 1, weights) < PLAIN
        ):
            return advise(
                f"X has {n_classes} columns, but {n_classes - len(seen)} of those classes have no "
                f"row: the labels are {preview(seen)}. Pass one model's scores for one target. For "
                "several yes-or-no targets, use MultilabelCalibrator, or fit on each column alone; "
                "MultiOutputClassifier gives each calibrator all the columns. If the columns are "
                "right, name them with classes=[...].",
                AmbiguousScoresWarning,
            )
    warn_if_labels_are_shifted(logits, codes, weights, classes)


def warn_if_labels_are_shifted(
    scores: NDArray[Any],
    codes: Ints,
    weights: Floats,
    classes: NDArray[Any],
    argument: str = "classes",
) -> None:
    """As where -1 marks a missing label and a class has no row, or labels count from 1."""
    n_classes = len(classes)
    if n_classes == 2 or classes.dtype.kind not in "iuf":
        return
    if classes[0] == 0 and classes[-1] == n_classes - 1 and codes.min() == 0:
        return
    rows = probe_rows(*scores.shape)
    top, codes, weights = scores[rows].argmax(axis=1), codes[rows], weights[rows]
    is_hit = top == codes
    for first in (0, 1):
        would_hit = top + first == classes[codes]
        gained, lost = weights @ (would_hit & ~is_hit), weights @ (is_hit & ~would_hit)
        places = (classes[codes].astype(float) - first).clip(0, n_classes - 1).astype(np.intp)
        is_better = gained > 2 * lost and gained - lost > 2 * PLAIN * np.sqrt(gained + lost)
        if is_better and _excess_hits(top, places, weights, n_classes) > PLAIN:
            return advise(
                f"The columns were taken for the classes {preview(classes)}, but the labels fit "
                f"the classes {first} to {first + n_classes - 1} far better. Drop any rows whose "
                f"label marks padding or a missing value, and name columns with {argument}=[...].",
                AmbiguousScoresWarning,
            )


def warn_if_one_class(codes: Ints, weights: Floats, classes: NDArray[Any]) -> None:
    if weights.sum() >= _MANY_ROWS and codes.min() == codes.max():
        advise(
            f"Every row has the label {classes.tolist()[codes[0]]!r}, so the map and its intervals "
            "rest on no event of another class, only on the prior. Add rows that have one.",
            WeakEvidenceWarning,
        )


def warn_if_few_rows_for_each_class(method: str, total_weight: float, n_classes: int) -> None:
    """For methods that fit each class by itself."""
    if n_classes >= _SEVERAL and _SEVERAL <= total_weight < _WELL_SEEN * n_classes:
        advise(
            f"{method} fits a curve to each of the {n_classes:,} classes, but there are only "
            f"{total_weight:,.0f} rows. That can lose much of the model's accuracy. Use "
            "TemperatureScaling or BNNCalibrator, in which the classes share what they learn.",
            WeakEvidenceWarning,
        )
