"""The penalties that set parameters to exactly 0: L1 and L0."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from calib_bnn._inference.curvature import DenseCurvature
from calib_bnn._inference.newton import Newton, Point, Prior, Step
from calib_bnn._inputs.arrays import Floats


class ElasticNet(Prior):
    """The Gaussians' penalty, plus ``lasso @ |theta - centre|``."""

    lasso: Floats

    def penalty(self, theta: Floats) -> float:
        return super().penalty(theta) + float(self.lasso @ np.abs(theta - self.centre))

    def gaussian_precision(self) -> Floats:
        """L1 has no curvature, so a posterior uses the Gaussian prior that has its variance."""
        return self.precision + self.lasso**2 / 2

    def newton_step(self, point: Point, decrement: float) -> Step:
        if not self.lasso.any():
            return super().newton_step(point, decrement)
        departure, gradient = point.theta - self.centre, self.gradient(point)
        direction = self._model_minimum(point.curvature, departure, gradient) - departure
        growth = np.abs(departure + direction) - np.abs(departure)
        slope = float(gradient @ direction + self.lasso @ growth)
        return Step(point, self, self.objective(point), direction, -slope)

    def _model_minimum(self, curvature: Any, departure: Floats, gradient: Floats) -> Floats:
        """The departure from the centre that minimises the quadratic model plus the L1 term.

        Each entry is a positive part minus a negative one. Both have a bound at 0, on which
        L-BFGS-B lands exactly.
        """
        unit = (curvature.diagonal + self.precision) ** -0.5
        start = np.maximum([departure / unit, -departure / unit], 0)
        costs = self.lasso * unit

        def model(flat: Floats) -> tuple[float, Floats]:
            moves = flat.reshape(2, -1) - start
            step = (moves[0] - moves[1]) * unit
            bend = curvature.product(step) + self.precision * step
            pull = (gradient + bend) * unit
            value = (gradient + bend / 2) @ step + costs @ moves.sum(axis=0)
            return value, np.concatenate([costs + pull, costs - pull])

        bounds = Bounds(0, np.tile(np.where(self.free, np.inf, 0), 2))
        options = {"maxiter": 1000, "ftol": 1e-13, "gtol": 1e-8}
        best = minimize(
            model, start.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        positive, negative = best.x.reshape(2, -1)
        return (positive - negative) * unit


def select_support(newton: Newton, base: ElasticNet, prices: Floats, max_iter: int) -> ElasticNet:
    """Lower the loss plus the price of each nonzero parameter, by thresholding and refitting.

    Each round switches the parameters that the quadratic model favours most. Their number doubles
    after a success and halves after a failure. The result is a local minimum.
    """
    prior = base.replace(free=base.free & (prices == 0))
    newton.minimise(prior, max_iter)
    n_switches = 1
    while n_switches:
        point, best = newton.point, prior.objective(newton.point) + prices @ prior.free
        curvature = _profiled(point.curvature, prior)
        gains = np.where(
            prior.free,
            prices - (point.theta - base.centre) ** 2 * curvature / 2,
            point.gradient**2 / curvature / 2 - prices,
        )
        candidates = np.flatnonzero((gains > 0) & (prices > 0) & base.free)
        switched = candidates[np.argsort(-gains[candidates])[:n_switches]]
        if not len(switched):
            break
        trial = prior.replace(free=prior.free.copy())
        trial.free[switched] ^= True
        newton.point = newton.loss(np.where(trial.free, point.theta, base.centre))
        newton.minimise(trial, max_iter)
        if trial.objective(newton.point) + prices @ trial.free < best:
            prior, n_switches = trial, 2 * len(switched)
        else:
            newton.point, n_switches = point, len(switched) // 2
    return prior


def _profiled(curvature: Any, prior: Prior) -> Floats:
    """The curvature in each parameter when the other free ones adjust, if the Hessian is dense."""
    profiled = curvature.diagonal + prior.precision
    if not isinstance(curvature, DenseCurvature):
        return profiled
    inverse = curvature.inverse(prior.precision, prior.free)
    profiled -= (curvature.product(inverse.root) ** 2).sum(axis=1)
    profiled[prior.free] = 1 / inverse.variances()[prior.free]
    # What the free parameters can already do leaves only rounding noise.
    return np.maximum(profiled, 1e-6 * curvature.diagonal)
