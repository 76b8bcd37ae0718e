"""The Bayesian neural network calibrator."""

from calib_bnn.bnn._estimator import BNNCalibrator

__all__ = ["BNNCalibrator"]
