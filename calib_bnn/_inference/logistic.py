"""Logistic regression with an offset and a Gaussian prior, which scikit-learn's has not."""

import numpy as np

from calib_bnn._inference.curvature import LEAST_CURVATURE, DenseCurvature
from calib_bnn._inference.laplace import Laplace
from calib_bnn._inference.newton import Newton, Point, Prior
from calib_bnn._inputs.arrays import Floats
from calib_bnn._records.record import Record

TOLERANCE = 1e-9


def logistic_terms(log_odds: Floats, targets: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's log loss, and its two derivatives in the log-odds. All are exact in the tails."""
    sizes = np.abs(log_odds)
    odds = np.exp(-sizes)
    # The probability and the target of the outcome that is less likely.
    lesser, its_target = odds / (1 + odds), np.abs(targets - ~np.signbit(log_odds))
    slopes = np.copysign(1.0, log_odds) * (its_target - lesser)
    return np.log1p(odds) + its_target * sizes, slopes, lesser * (1 - lesser)


class LogisticLoss(Record):
    """The weighted log loss of the log-odds ``design @ theta + offset``."""

    design: Floats  # (n, P)
    targets: Floats  # from 0 to 1
    weights: Floats
    offset: Floats | float = 0.0

    def __call__(self, theta: Floats) -> Point:
        design, weights = self.design, self.weights
        losses, slopes, bends = logistic_terms(design @ theta + self.offset, self.targets)
        value = float(weights @ losses)
        # Where every row is right, the whole problem may be smaller than the usual floor.
        least = LEAST_CURVATURE * (min(value, 1) or 1)
        curvature = DenseCurvature(lambda: (design.T * (weights * bends)) @ design, least)
        return Point(theta, value, (weights * slopes) @ design, curvature)


def fit_logistic(
    design: Floats,
    targets: Floats,
    weights: Floats,
    *,
    offset: Floats | float = 0.0,
    prior_variance: Floats | float = np.inf,
    start: Floats | None = None,
) -> Laplace:
    """The posterior of the coefficients, whose prior is centred on 0."""
    zeros, loss = np.zeros(design.shape[1]), LogisticLoss(design, targets, weights, offset)
    newton = Newton(loss, zeros if start is None else start, rtol=TOLERANCE)
    newton.minimise(prior := Prior.around(zeros, prior_variance))
    return Laplace(newton.point, prior)
