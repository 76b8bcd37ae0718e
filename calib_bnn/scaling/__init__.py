"""Parametric calibration maps."""

from calib_bnn.scaling._affine import MatrixScaling, VectorScaling
from calib_bnn.scaling._beta import BetaCalibrator
from calib_bnn.scaling._dirichlet import DirichletCalibrator
from calib_bnn.scaling._identity import IdentityCalibrator
from calib_bnn.scaling._platt import PlattScaling
from calib_bnn.scaling._structured import StructuredScaling
from calib_bnn.scaling._temperature import TemperatureScaling

__all__ = [
    "BetaCalibrator",
    "DirichletCalibrator",
    "IdentityCalibrator",
    "MatrixScaling",
    "PlattScaling",
    "StructuredScaling",
    "TemperatureScaling",
    "VectorScaling",
]
