"""The Bayesian neural network calibrator."""

from calib_bnn.bnn._estimator import BNNCalibrator
from calib_bnn.bnn._search import BNNCalibratorCV

__all__ = ["BNNCalibrator", "BNNCalibratorCV"]
