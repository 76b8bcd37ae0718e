"""A calibrator looks right on the rows that it was fitted to, whatever it is worth on others."""

from typing import Any

from numpy.typing import NDArray

from calib_bnn._core.digest import Outcomes
from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.scores import of_other_class
from calib_bnn.scaling import IdentityCalibrator


def refuse_own_rows(
    fitted: Fitted, scores: NDArray[Any], labels: NDArray[Any], weights: Floats
) -> None:
    """``labels`` are places in ``classes_``, or a label matrix."""
    calibrator, reader = fitted.calibrator, fitted.reader
    members = getattr(calibrator, "calibrators_", ()) if labels.ndim == 2 else ()
    if all(isinstance(each, IdentityCalibrator) for each in members or [calibrator]):
        return  # It has learned nothing from them.
    readings = [(scores, labels)]
    if reader.column_order is not None:
        readings = [(scores, reader.column_order[labels])]
        if scores.shape[1] == 1:  # The shell fits a first class's score as that of the second.
            readings.append((of_other_class(scores, calibrator.input_type_), labels))
    for rows in (Outcomes.of(*reading, weights) for reading in readings):
        if any(digest.is_of(rows) for digest in fitted.digests):
            raise ValueError(
                "These are the rows that the calibrator was fitted to, or largely so, and on them "
                "it looks right whatever it is worth. Pass new labelled rows alone. To judge the "
                "method on these rows by cross-validation, leave out refit=False (--model)."
            )
