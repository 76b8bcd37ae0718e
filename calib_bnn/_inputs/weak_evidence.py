"""Warnings that the rows are too few for the classes."""

from typing import Any

from numpy.typing import NDArray

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.exceptions import WeakEvidenceWarning

# Where every class that occurs has this many rows, further classes are unlikely to turn up.
WELL_SEEN = 5
SEVERAL, MANY_ROWS = 10, 30


def warn_if_one_class(codes: Ints, weights: Floats, classes: NDArray[Any]) -> None:
    if weights.sum() >= MANY_ROWS and codes.min() == codes.max():
        advise(
            f"Every row has the label {classes.tolist()[codes[0]]!r}, so the map and its intervals "
            "rest on no event of another class, only on the prior. Add rows that have one.",
            WeakEvidenceWarning,
        )


def warn_if_few_rows_for_each_class(method: str, total_weight: float, n_classes: int) -> None:
    """For methods that fit each class by itself."""
    if n_classes >= SEVERAL and SEVERAL <= total_weight < WELL_SEEN * n_classes:
        advise(
            f"{method} fits a curve to each of the {n_classes:,} classes, but there are only "
            f"{total_weight:,.0f} rows. That can lose much of the model's accuracy. Use "
            "TemperatureScaling or BNNCalibrator, in which the classes share what they learn.",
            WeakEvidenceWarning,
        )
