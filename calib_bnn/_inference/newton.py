"""Newton's method with a backtracking line search, for a convex loss plus a prior.

See Boyd and Vandenberghe, *Convex Optimization*, section 9.5.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from calib_bnn._inference.curvature import Curvature
from calib_bnn._inputs.arrays import Flags, Floats
from calib_bnn._records.record import Record

MAX_STEPS = 200
_ARMIJO_SHARE = 1e-4
_MAX_BACKTRACKS = 40


class Point(NamedTuple):
    """A summed loss and its derivatives at one value of the parameters."""

    theta: Floats
    value: float
    gradient: Floats
    curvature: Curvature


Loss: TypeAlias = Callable[[Floats], Point]


def variance_of(precision: Floats) -> Floats:
    return np.divide(1, precision, out=np.full(len(precision), np.inf), where=precision > 0)


class Prior(Record):
    """Independent Gaussians. For correlated ones, write the loss in whitened parameters."""

    centre: Floats
    variance: Floats  # infinite for a flat prior
    free: Flags  # the other parameters stay where they are

    @classmethod
    def around(cls, centre: Floats, variance: Floats | float = np.inf) -> Self:
        return cls(centre, np.full(len(centre), variance, float), np.ones(len(centre), bool))

    @property
    def precision(self) -> Floats:
        return 1 / self.variance

    def penalty(self, theta: Floats) -> float:
        return float((theta - self.centre) ** 2 @ self.precision) / 2

    def objective(self, point: Point) -> float:
        return point.value + self.penalty(point.theta)

    def gradient(self, point: Point) -> Floats:
        """Of the loss plus the Gaussians' penalty."""
        return point.gradient + (point.theta - self.centre) / self.variance

    def newton_step(self, point: Point, decrement: float) -> "Step":
        """To the minimum of the quadratic model. ``decrement`` is that of the step before."""
        gradient = self.gradient(point)
        direction = -point.curvature.solve(gradient, self.precision, self.free, decrement)
        return Step(point, self, self.objective(point), direction, -float(gradient @ direction))


class Step(NamedTuple):
    """The state of one line search."""

    start: Point
    prior: Prior
    objective: float  # at the start
    direction: Floats
    decrement: float  # twice the gain that the quadratic model promises
    length: float = 1.0

    def trial(self) -> Floats:
        return self.start.theta + self.length * self.direction

    def gain(self, trial: Point) -> float:
        return self.objective - self.prior.objective(trial)

    def accepts(self, trial: Point) -> bool:
        return self.gain(trial) >= _ARMIJO_SHARE * self.length * self.decrement

    def shortened(self, trial: Point) -> "Step":
        """To the minimum of the parabola through what is known, kept within safe bounds."""
        linear_gain = self.length * self.decrement
        shrink = linear_gain / (2 * (linear_gain - self.gain(trial)))
        return self._replace(length=self.length * (min(shrink, 0.5) if shrink > 0.1 else 0.1))


class Newton:
    """A position on a loss. The prior may change between steps, which warm-starts each fit.

    The last step is the one that promises less than ``atol`` plus ``rtol`` times the objective.
    """

    def __init__(self, loss: Loss, start: Floats, *, atol: float = 0.0, rtol: float = 0.0) -> None:
        self.loss, self.atol, self.rtol = loss, atol, rtol
        self.point = loss(start)
        self.n_iter = 0
        self.decrement = np.inf

    def minimise(self, prior: Prior, max_iter: int = MAX_STEPS) -> bool:
        """Step until the minimum, and say whether it was reached."""
        return any(self.step(prior) for _ in range(max_iter))

    def step(self, prior: Prior) -> bool:
        """Take one step, and say whether it was the last."""
        return self.take(prior.newton_step(self.point, self.decrement))

    def tolerance(self, step: Step) -> float:
        return self.atol + self.rtol * step.objective

    def is_last(self, step: Step) -> bool:
        return bool(abs(step.decrement) / 2 <= self.tolerance(step))

    def take(self, step: Step) -> bool:
        self.n_iter, self.decrement = self.n_iter + 1, abs(step.decrement)
        is_last = self.is_last(step)
        for _ in range(_MAX_BACKTRACKS):
            trial = self.loss(step.trial())
            # The last step's gain may be lost in rounding, so it only has to do no harm.
            if step.gain(trial) >= -self.tolerance(step) if is_last else step.accepts(trial):
                self.point = trial
                break
            step = step.shortened(trial)
        return is_last
