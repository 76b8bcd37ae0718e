"""Parametric calibration maps."""

from calib_bnn.scaling._identity import IdentityCalibrator

__all__ = ["IdentityCalibrator"]
