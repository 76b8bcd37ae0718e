"""Calibrated probabilities for any classifier, with uncertainty and evidence."""

from calib_bnn._records.state import restore as _restore  # noqa: F401 (pickles name it)
from calib_bnn._version import __version__
from calib_bnn.bnn import BNNCalibrator, BNNCalibratorCV
from calib_bnn.gp import DirichletGPCalibrator, GPCalibrator
from calib_bnn.meta import (
    AutoCalibrator,
    CalibratedClassifier,
    ClassifierScores,
    DenseCalibrator,
    MultilabelCalibrator,
)
from calib_bnn.nonparametric import (
    BayesianIsotonicCalibrator,
    BBQCalibrator,
    ENIRCalibrator,
    HistogramBinning,
    IsotonicCalibrator,
    SplineCalibrator,
    VennAbersCalibrator,
)
from calib_bnn.online import OnlineCalibrator
from calib_bnn.persistence import load, save
from calib_bnn.scaling import (
    BetaCalibrator,
    DirichletCalibrator,
    IdentityCalibrator,
    MatrixScaling,
    PlattScaling,
    StructuredScaling,
    TemperatureScaling,
    VectorScaling,
)

__all__ = [
    "AutoCalibrator",
    "BBQCalibrator",
    "BNNCalibrator",
    "BNNCalibratorCV",
    "BayesianIsotonicCalibrator",
    "BetaCalibrator",
    "CalibratedClassifier",
    "ClassifierScores",
    "DenseCalibrator",
    "DirichletCalibrator",
    "DirichletGPCalibrator",
    "ENIRCalibrator",
    "GPCalibrator",
    "HistogramBinning",
    "IdentityCalibrator",
    "IsotonicCalibrator",
    "MatrixScaling",
    "MultilabelCalibrator",
    "OnlineCalibrator",
    "PlattScaling",
    "SplineCalibrator",
    "StructuredScaling",
    "TemperatureScaling",
    "VectorScaling",
    "VennAbersCalibrator",
    "__version__",
    "load",
    "save",
]
