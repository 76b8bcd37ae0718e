"""Laplace posteriors of the last layer, by Newton's method.

The networks start from these, and their training turns a change in the last digit here into up to
0.6% of log loss. So compare any new arithmetic over several seeds.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from calib_bnn._inference.curvature import DenseCurvature, FullGaussian
from calib_bnn._inference.laplace import EmpiricalBayes, Group, group_variances
from calib_bnn._inference.newton import Point, Prior, Step
from calib_bnn._inference.variational.weights import GaussianWeights
from calib_bnn._inputs.arrays import Flags, Floats

_MAX_PASSES, _BACKTRACK = 30, 0.3
# What a step may still promise, in nats. That last step is taken too.
_SETTLED = 0.2
# A variance stays within this many times its rule of thumb.
_MOST_GROWTH = 300.0
# A curvature that is negligible beside the prior's, which is 1.
_TIE_BREAK = 0.05


class Expansion(NamedTuple):
    """The summed log loss, its gradient and its Gauss-Newton curvature."""

    loss: float
    gradient: Floats
    curvature: Floats


class LastLayerFit(NamedTuple):
    """A posterior, and the state of the search for it."""

    mean: Floats
    step: Step  # from where the loss was last expanded, to the mean
    log_evidences: tuple[float, ...]  # at each step

    @property
    def is_settled(self) -> bool:
        return self.step.decrement / 2 < _SETTLED

    def along_axes(self) -> tuple[Floats, GaussianWeights]:
        """Directions in which the prior is N(0, 1) and the posterior is independent too."""
        hessian, deviations = self.step.start.curvature, np.sqrt(self.step.prior.variance)
        assert isinstance(hessian, DenseCurvature)
        curvature = hessian.matrix * np.outer(deviations, deviations)
        # Nearly its eigenvectors, but such that rounding decides neither ties nor signs.
        axes = np.linalg.eigh(curvature + np.diag(np.linspace(0, _TIE_BREAK, len(curvature))))[1]
        axes *= np.where(np.cos(np.arange(len(axes))) @ axes < 0, -1, 1)
        precisions = 1 + np.einsum("ij,ij->j", axes, curvature @ axes).clip(0)
        posterior = GaussianWeights((self.mean / deviations) @ axes, precisions**-0.5)
        return axes.T * deviations, posterior


def fit_laplace(
    expand: Callable[[Floats], Sequence[Expansion]],
    priors: Sequence[Sequence[Group]],
    starts: Floats,
) -> list[LastLayerFit]:
    """A posterior for each prior and row of ``starts``. They share the calls of ``expand``."""
    fits = list(map(_advance, starts, expand(starts), priors))
    for _ in range(_MAX_PASSES - 1):
        if not (moving := [at for at, fit in enumerate(fits) if not fit.is_settled]):
            break
        trials = np.array([fits[at].step.trial() for at in moving])
        for at, trial, here in zip(moving, trials, expand(trials), strict=True):
            fits[at] = _advance(trial, here, priors[at], fits[at])
    return [fit if fit.is_settled else fit._replace(mean=fit.step.start.theta) for fit in fits]


def _advance(
    weights: Floats, here: Expansion, groups: Sequence[Group], fit: LastLayerFit | None = None
) -> LastLayerFit:
    """``here`` is the expansion at ``weights``: the start, or the trial of the fit's step."""
    point = Point(weights, here.loss, here.gradient, DenseCurvature(here.curvature))
    if fit and not fit.step.gain(point) >= 0:
        return fit._replace(step=fit.step._replace(length=_BACKTRACK * fit.step.length))
    rule = group_variances(groups)
    widest = rule * [1 if g.is_fixed else _MOST_GROWTH for g in groups for _ in range(g.size)]
    prior = fit.step.prior if fit else Prior.around(0 * rule, rule)
    curvature = _Convex(here.curvature, widest)
    # The quadratic model about the prior's centre, up to a constant.
    model = Point(prior.centre, 0.0, here.gradient - curvature.product(weights), curvature)
    found, _ = EmpiricalBayes(groups, greatest=widest, rtol=0.1).settle(model, prior)
    point, prior, direction = point._replace(curvature=curvature), found.prior, found.mean - weights
    decrement = -float(prior.gradient(point) @ direction)
    step = Step(point, prior, prior.objective(point), direction, decrement)
    earlier = fit.log_evidences if fit else ()
    return LastLayerFit(found.mean, step, (*earlier, found.log_occam_factor() - step.objective))


class _Convex(DenseCurvature):
    """On heavy rows without an error, rounding can bend it downwards more than a prior makes up."""

    def __init__(self, hessian: Floats, widest_prior: Floats) -> None:
        try:
            np.linalg.cholesky(hessian + np.diag(0.5 / widest_prior))
        except np.linalg.LinAlgError:
            hessian = hessian + 2 * abs(np.linalg.eigvalsh(hessian)[0]) * np.eye(len(hessian))
        super().__init__(hessian)

    def inverse(self, precision: Floats, free: Flags) -> FullGaussian:
        """It needs no jitter, and BLAS has one thread here, so SciPy's faster inverse is safe."""
        lower = np.linalg.cholesky(self.matrix + np.diag(precision))
        return FullGaussian(dtrtri(lower, lower=True)[0].T)
