"""A calibrator looks right on the rows that it was fitted to, whatever it is worth on others."""

from typing import Any

from numpy.typing import NDArray

from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.arrays import Floats
from calib_bnn.scaling import IdentityCalibrator


def refuse_own_rows(
    fitted: Fitted, scores: NDArray[Any], labels: NDArray[Any], weights: Floats
) -> None:
    """``labels`` are places in ``classes_``, or a label matrix."""
    calibrator = fitted.calibrator
    members = getattr(calibrator, "calibrators_", ()) if labels.ndim == 2 else ()
    if all(isinstance(each, IdentityCalibrator) for each in members or [calibrator]):
        return  # It has learned nothing from them.
    if fitted.has_seen(scores, labels, weights):
        raise ValueError(
            "These are the rows that the calibrator was fitted to, or largely so, and on them it "
            "looks right whatever it is worth. Pass new labelled rows alone. To judge the method "
            "on these rows by cross-validation, leave out refit=False (--model)."
        )
