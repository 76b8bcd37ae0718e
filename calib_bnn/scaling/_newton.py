"""Newton's method with a line search, for the log loss plus a convex penalty."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from calib_bnn._inputs.arrays import Floats
from calib_bnn.scaling import _curvature
from calib_bnn.scaling._curvature import Curvature, Mask
from calib_bnn.scaling._loss import LogLoss, Point

_ARMIJO_SHARE = 1e-4
_MAX_BACKTRACKS = 40


class Penalty(NamedTuple):
    """The sum of ``ridge / 2 * d² + lasso * |d|`` over the departures ``d = theta - centre``."""

    centre: Floats
    ridge: Floats
    lasso: Floats
    free: Mask  # the other parameters stay where they are

    def value(self, theta: Floats) -> float:
        departure = theta - self.centre
        return float(self.ridge @ departure**2 / 2 + self.lasso @ np.abs(departure))

    def precision(self) -> Floats:
        """L1 has no curvature, so a posterior uses the Gaussian prior that has its variance."""
        return self.ridge + self.lasso**2 / 2

    def smooth_gradient(self, point: Point) -> Floats:
        return point.gradient + self.ridge * (point.theta - self.centre)


class Newton:
    """A position on a loss. The penalty may change between steps, which warm-starts each fit."""

    def __init__(self, loss: LogLoss, start: Floats, *, explicit: bool, tol: float) -> None:
        self.loss = loss
        self.point = loss.at(start)
        self.n_iter = 0
        self._tolerance = tol * loss.total_weight
        self._basis = None if explicit else _curvature.principal_axes(loss, self.point)
        self._curvature: Curvature | None = None
        self._accuracy = 0.1

    @property
    def curvature(self) -> Curvature:
        if self._curvature is None:
            self._curvature = (
                _curvature.ExplicitCurvature(self.loss, self.point)
                if self._basis is None
                else _curvature.ImplicitCurvature(self.loss, self.point, self._basis)
            )
        return self._curvature

    def move_to(self, point: Point) -> None:
        self.point, self._curvature = point, None

    def objective(self, penalty: Penalty) -> float:
        return self.point.value + penalty.value(self.point.theta)

    def minimise(self, penalty: Penalty, max_iter: int) -> bool:
        """Step until the minimum, and say whether it was reached."""
        return any(self.step(penalty) for _ in range(max_iter))

    def step(self, penalty: Penalty) -> bool:
        """Take one step, and say whether it promised to gain less than the tolerance."""
        self.n_iter += 1
        theta, gradient = self.point.theta, penalty.smooth_gradient(self.point)
        departure = theta - penalty.centre
        step: Floats
        if penalty.lasso.any():
            step = _lasso_minimum(self.curvature, departure, gradient, penalty) - departure
        else:
            step = -self.curvature.solve(gradient, penalty.ridge, penalty.free, self._accuracy)
        slope = gradient @ step + penalty.lasso @ (np.abs(departure + step) - np.abs(departure))
        is_last = bool(abs(slope) / 2 <= self._tolerance)
        # Conjugate gradients work harder as the minimum nears, which keeps Newton superlinear.
        self._accuracy = float(np.clip((abs(slope) / self.loss.total_weight) ** 0.25, 1e-3, 0.1))

        length, start = 1.0, self.objective(penalty)
        for _ in range(_MAX_BACKTRACKS):
            trial = self.loss.at(theta + length * step)
            rise = trial.value + penalty.value(trial.theta) - start
            # The last step's gain may be lost in rounding, so it only has to do no harm.
            if rise <= (self._tolerance if is_last else _ARMIJO_SHARE * length * slope):
                self.move_to(trial)
                break
            # The minimum of the parabola through what is known, kept within safe bounds.
            shrink = -slope * length / (2 * (rise - slope * length))
            length *= min(shrink, 0.5) if shrink > 0.1 else 0.1
        return is_last


def _lasso_minimum(
    curvature: Curvature, departure: Floats, gradient: Floats, penalty: Penalty
) -> Floats:
    """The departure from the centre that minimises the quadratic model plus the L1 term.

    Each entry is a positive part minus a negative one. Both have a bound at 0, on which
    L-BFGS-B lands exactly.
    """
    unit = (curvature.diagonal + penalty.ridge) ** -0.5
    start = np.maximum([departure / unit, -departure / unit], 0)
    costs = penalty.lasso * unit

    def model(flat: Floats) -> tuple[float, Floats]:
        moves = flat.reshape(2, -1) - start
        step = (moves[0] - moves[1]) * unit
        bend = curvature.product(step) + penalty.ridge * step
        pull = (gradient + bend) * unit
        value = (gradient + bend / 2) @ step + costs @ moves.sum(axis=0)
        return value, np.concatenate([costs + pull, costs - pull])

    bounds = Bounds(0, np.tile(np.where(penalty.free, np.inf, 0), 2))
    options = {"maxiter": 1000, "ftol": 1e-13, "gtol": 1e-8}
    best = minimize(
        model, start.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    positive, negative = best.x.reshape(2, -1)
    return (positive - negative) * unit
