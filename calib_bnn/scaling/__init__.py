"""Parametric calibration maps."""

from calib_bnn.scaling._affine import MatrixScaling, VectorScaling
from calib_bnn.scaling._dirichlet import DirichletCalibrator
from calib_bnn.scaling._identity import IdentityCalibrator
from calib_bnn.scaling._structured import StructuredScaling
from calib_bnn.scaling._temperature import TemperatureScaling

__all__ = [
    "DirichletCalibrator",
    "IdentityCalibrator",
    "MatrixScaling",
    "StructuredScaling",
    "TemperatureScaling",
    "VectorScaling",
]
