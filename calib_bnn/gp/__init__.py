"""Gaussian-process calibrators."""

from calib_bnn.gp._calibrator import GPCalibrator
from calib_bnn.gp._dirichlet import DirichletGPCalibrator

__all__ = ["DirichletGPCalibrator", "GPCalibrator"]
