"""Parametric calibration maps."""

from calib_bnn.scaling._identity import IdentityCalibrator
from calib_bnn.scaling._temperature import TemperatureScaling

__all__ = ["IdentityCalibrator", "TemperatureScaling"]
