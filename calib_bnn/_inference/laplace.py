"""Laplace's approximation to a posterior, and the prior variances of greatest evidence.

See MacKay, "Bayesian interpolation" (1992).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_bnn._inference.curvature import FullGaussian
from calib_bnn._inference.newton import MAX_STEPS, Newton, Point, Prior, Step
from calib_bnn._inputs.arrays import Floats, Ints

_MAX_ROUNDS, _MAX_UPDATES = 20, 5
# The evidence is flat near its peak, so a variance within this factor is as good as any.
_SETTLED = np.log(1.2)


class Laplace:
    """The Gaussian posterior under a prior and the quadratic model of a loss at a point."""

    def __init__(self, point: Point, prior: Prior) -> None:
        self.point, self.prior = point, prior
        self.covariance = point.curvature.inverse(prior.precision, prior.free)
        descent = -prior.gradient(point)
        direction = self.covariance.solve(descent)
        decrement = float(descent @ direction)
        self.step = Step(point, prior, prior.objective(point), direction, decrement)
        self.mean: Floats = point.theta + direction

    @property
    def root(self) -> Floats:
        """The covariance is ``root @ root.T``. It needs a dense curvature."""
        assert isinstance(self.covariance, FullGaussian)
        return self.covariance.root

    def log_occam_factor(self) -> float:
        """The posterior's volume over the prior's, which must be proper and leave all free."""
        return float(np.log(self.root.diagonal() / np.sqrt(self.prior.variance)).sum())

    def log_evidence(self) -> float:
        return self.log_occam_factor() - self.step.objective


def find_posterior(newton: Newton, prior: Prior) -> Laplace:
    """Move ``newton`` to one step before the mode. It got there if ``newton.is_last(fit.step)``."""
    for _ in range(MAX_STEPS):
        fit = Laplace(newton.point, prior)
        if newton.is_last(fit.step):
            return fit
        newton.take(fit.step)
    fit.mean = newton.point.theta  # The quadratic model is not to be trusted there.
    return fit


class Group(NamedTuple):
    """Parameters that share a prior variance."""

    size: int
    variance: float  # a rule of thumb for empirical Bayes, unless it is fixed
    is_fixed: bool = False


def group_variances(groups: Sequence[Group]) -> Floats:
    """The rule of thumb of each parameter."""
    return np.repeat([group.variance for group in groups], [group.size for group in groups])


class EmpiricalBayes(NamedTuple):
    """How to learn the variances of some groups. They follow each other in ``theta[at]``."""

    groups: Sequence[Group]
    at: Ints | slice = slice(None)
    rule_weight: float = 1.0  # the observed parameters that a rule of thumb counts as
    greatest: Floats | float = np.inf  # of a parameter's variance
    rtol: float = _SETTLED / 10

    def update(self, fit: Laplace) -> Prior:
        """MacKay's: a group's sum of squares, over how many parameters the data determine."""
        sizes, rule, is_fixed = map(np.array, zip(*self.groups, strict=True))
        members, prior = np.repeat(np.arange(len(sizes)), sizes), fit.prior
        determined = 1 - fit.covariance.variances() / prior.variance
        if not fit.point.curvature.has_exact_inverse:  # Its variances can exceed the prior's.
            determined = determined.clip(0)
        squares, counts = (
            np.bincount(members, each[self.at], len(sizes))
            for each in ((fit.mean - prior.centre) ** 2, determined)
        )
        found = (squares + self.rule_weight * rule) / (counts.clip(0) + self.rule_weight)
        variance = prior.variance.copy()
        variance[self.at] = np.minimum(np.where(is_fixed, rule, found)[members], self.greatest)
        return prior.replace(variance=variance)

    def settle(self, point: Point, prior: Prior) -> tuple[Laplace, Prior]:
        """Repeat that on the quadratic model at ``point``, which needs no pass over the rows.

        Returns the last posterior, and the prior that it leads to.
        """
        for _ in range(_MAX_UPDATES):
            fit = Laplace(point, prior)
            prior = self.update(fit)
            if np.abs(prior.variance[self.at] / fit.prior.variance[self.at] - 1).max() <= self.rtol:
                break
        return fit, prior

    def maximise_evidence(self, newton: Newton, prior: Prior) -> Prior:
        """Move the variances and ``newton`` in turn, until the variances stay."""
        for n_rounds in range(_MAX_ROUNDS):
            before, prior = prior, self.settle(newton.point, prior)[1]
            change = np.log(prior.variance[self.at] / before.variance[self.at])
            if n_rounds and np.abs(change).max() < _SETTLED:
                break
            newton.step(prior)
        return prior
