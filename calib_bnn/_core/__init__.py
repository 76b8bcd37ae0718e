"""The fitted map and its compositions, and the estimator that holds one."""

from calib_bnn._core.draws import PosteriorCalibrator
from calib_bnn._core.estimator import Calibrator
from calib_bnn._core.orientation import Traits
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._records.record import Record
from calib_bnn._records.state import with_parameters

__all__ = [
    "CalibrationSet",
    "Calibrator",
    "PosteriorCalibrator",
    "Record",
    "Traits",
    "with_parameters",
]
