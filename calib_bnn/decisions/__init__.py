"""From calibrated probabilities to actions, thresholds and new class priors."""

from calib_bnn._evaluation.selective import RiskThreshold
from calib_bnn.decisions._costs import CostCurve, cost_curve, least_cost_actions
from calib_bnn.decisions._fscore import FScoreThreshold, best_fscore_threshold
from calib_bnn.decisions._net_benefit import NetBenefit, net_benefit
from calib_bnn.decisions._priors import adjust_priors, estimate_priors
from calib_bnn.decisions._risk import risk_threshold

__all__ = [
    "CostCurve",
    "FScoreThreshold",
    "NetBenefit",
    "RiskThreshold",
    "adjust_priors",
    "best_fscore_threshold",
    "cost_curve",
    "estimate_priors",
    "least_cost_actions",
    "net_benefit",
    "risk_threshold",
]
