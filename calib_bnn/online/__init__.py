"""A calibrator that follows drift, from labels as they arrive."""

from calib_bnn.online._estimator import OnlineCalibrator

__all__ = ["OnlineCalibrator"]
