"""Calibration errors, their sampling error, tests of calibration, and scorers."""

from calib_bnn.metrics._binless import (
    ks_calibration_error,
    maximum_mean_calibration_error,
    smooth_calibration_error,
)
from calib_bnn.metrics._binned import expected_calibration_error
from calib_bnn.metrics._hosmer_lemeshow import hosmer_lemeshow_test
from calib_bnn.metrics._intervals import (
    BootstrapResult,
    ComparisonResult,
    bootstrap_interval,
    compare_predictions,
)
from calib_bnn.metrics._proper import ScoreDecomposition, decompose_score
from calib_bnn.metrics._risk import Estimate, RiskSummary, risk_summary
from calib_bnn.metrics._scorers import ece_scorer, get_scorer, get_scorer_names
from calib_bnn.metrics._segments import Segment, segment_table
from calib_bnn.metrics._significance import (
    CalibrationTestResult,
    ConsistencyTestResult,
    NoiseFloor,
    consistency_test,
    noise_floor,
    skce_test,
    spiegelhalter_test,
)
from calib_bnn.metrics._skce import squared_kernel_calibration_error

__all__ = [
    "BootstrapResult",
    "CalibrationTestResult",
    "ComparisonResult",
    "ConsistencyTestResult",
    "Estimate",
    "NoiseFloor",
    "RiskSummary",
    "ScoreDecomposition",
    "Segment",
    "bootstrap_interval",
    "compare_predictions",
    "consistency_test",
    "decompose_score",
    "ece_scorer",
    "expected_calibration_error",
    "get_scorer",
    "get_scorer_names",
    "hosmer_lemeshow_test",
    "ks_calibration_error",
    "maximum_mean_calibration_error",
    "noise_floor",
    "risk_summary",
    "segment_table",
    "skce_test",
    "smooth_calibration_error",
    "spiegelhalter_test",
    "squared_kernel_calibration_error",
]
