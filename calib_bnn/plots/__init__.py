"""Plots, as scikit-learn Display classes. Drawing needs matplotlib: install the extra ``plot``."""

from calib_bnn._evaluation.selective import RiskCurve
from calib_bnn.plots._cost import CostCurveDisplay
from calib_bnn.plots._curves import ReliabilityCurve
from calib_bnn.plots._elbo import ElboCurveDisplay
from calib_bnn.plots._map import CalibrationMapDisplay
from calib_bnn.plots._net_benefit import NetBenefitDisplay
from calib_bnn.plots._reliability import ReliabilityDisplay
from calib_bnn.plots._risk import RiskCoverageDisplay
from calib_bnn.plots._simplex import SimplexDisplay

__all__ = [
    "CalibrationMapDisplay",
    "CostCurveDisplay",
    "ElboCurveDisplay",
    "NetBenefitDisplay",
    "ReliabilityCurve",
    "ReliabilityDisplay",
    "RiskCoverageDisplay",
    "RiskCurve",
    "SimplexDisplay",
]
