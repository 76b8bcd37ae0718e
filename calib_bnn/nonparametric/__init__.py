"""Calibration maps that assume no formula: bins, isotonic regression and splines."""

from calib_bnn.nonparametric._bayesian_isotonic import BayesianIsotonicCalibrator
from calib_bnn.nonparametric._bbq import BBQCalibrator
from calib_bnn.nonparametric._enir import ENIRCalibrator
from calib_bnn.nonparametric._histogram import HistogramBinning
from calib_bnn.nonparametric._isotonic import IsotonicCalibrator
from calib_bnn.nonparametric._spline import SplineCalibrator
from calib_bnn.nonparametric._venn_abers import VennAbersCalibrator

__all__ = [
    "BBQCalibrator",
    "BayesianIsotonicCalibrator",
    "ENIRCalibrator",
    "HistogramBinning",
    "IsotonicCalibrator",
    "SplineCalibrator",
    "VennAbersCalibrator",
]
