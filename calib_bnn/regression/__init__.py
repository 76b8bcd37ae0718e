"""Calibration of a regressor's predictive distributions, with its metrics and plot."""

from calib_bnn.regression._display import QuantileReliabilityDisplay
from calib_bnn.regression._distribution import PredictiveDistribution
from calib_bnn.regression._gp_beta import GPBetaCalibrator
from calib_bnn.regression._metrics import (
    crps,
    interval_coverage,
    log_loss,
    pinball_loss,
    quantile_calibration_error,
)
from calib_bnn.regression._quantile import QuantileCalibrator
from calib_bnn.regression._scorers import get_scorer, get_scorer_names
from calib_bnn.regression._variance import VarianceScaling
from calib_bnn.regression._wrapper import CalibratedRegressor

__all__ = [
    "CalibratedRegressor",
    "GPBetaCalibrator",
    "PredictiveDistribution",
    "QuantileCalibrator",
    "QuantileReliabilityDisplay",
    "VarianceScaling",
    "crps",
    "get_scorer",
    "get_scorer_names",
    "interval_coverage",
    "log_loss",
    "pinball_loss",
    "quantile_calibration_error",
]
