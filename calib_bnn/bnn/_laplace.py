"""A Gaussian posterior by Newton's method, with prior variances from empirical Bayes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from calib_bnn._inference.variational.weights import GaussianWeights
from calib_bnn._inputs.arrays import Floats, Ints

_NEWTON_STEPS, _EVIDENCE_ROUNDS = 30, 5
# What a step may still promise, in nats. That last step is taken too.
_SETTLED = 0.2
# A variance stays within this many times its rule of thumb.
_MOST_GROWTH = 300.0
# A curvature that is negligible beside the prior's, which is 1.
_TIE_BREAK = 0.05


class Group(NamedTuple):
    """Weights that share a prior, whose mean is 0."""

    size: int
    variance: float  # a rule of thumb for empirical Bayes, unless it is fixed
    is_fixed: bool = False


class Expansion(NamedTuple):
    """The summed log loss, its gradient and its Gauss-Newton curvature."""

    loss: float
    gradient: Floats
    curvature: Floats


class Laplace(NamedTuple):
    """A posterior, and the state of the search for it."""

    mean: Floats
    prior_variances: Floats  # of each weight
    weights: Floats  # where the loss was last expanded
    expansion: Expansion | None = None
    step_length: float = 1.0
    log_evidences: tuple[float, ...] = ()  # at each step
    is_settled: bool = False

    def trial(self) -> Floats:
        return self.weights + self.step_length * (self.mean - self.weights)

    def along_axes(self) -> tuple[Floats, GaussianWeights]:
        """Directions in which the prior is N(0, 1) and the posterior is independent too."""
        assert self.expansion
        deviations = np.sqrt(self.prior_variances)
        curvature = self.expansion.curvature * np.outer(deviations, deviations)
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
) -> list[Laplace]:
    """A posterior for each prior and row of ``starts``. They share the calls of ``expand``."""
    fits = [
        Laplace(start, np.repeat([g.variance for g in groups], [g.size for g in groups]), start)
        for start, groups in zip(starts, priors, strict=True)
    ]
    for _ in range(_NEWTON_STEPS):
        each = zip(fits, expand(np.array([fit.trial() for fit in fits])), priors, strict=True)
        fits = [fit if fit.is_settled else _step(fit, here, groups) for fit, here, groups in each]
        if all(fit.is_settled for fit in fits):
            break
    return [fit if fit.is_settled else fit._replace(mean=fit.weights) for fit in fits]


def _step(fit: Laplace, here: Expansion, groups: Sequence[Group]) -> Laplace:
    """``here`` is the expansion at the fit's trial."""
    sizes, rule, is_fixed = map(np.array, zip(*groups, strict=True))
    members: Ints = np.repeat(np.arange(len(groups)), sizes)
    weights, prior = fit.trial(), fit.prior_variances

    def cost(weights: Floats, expansion: Expansion) -> float:
        return expansion.loss + float(weights**2 @ (0.5 / prior))

    if fit.expansion and not cost(weights, here) <= cost(fit.weights, fit.expansion):
        return fit._replace(step_length=0.3 * fit.step_length)
    widest = np.where(is_fixed, rule, _MOST_GROWTH * rule)
    here = here._replace(curvature=_convex(here.curvature, widest[members]))
    # MacKay's fixed point on the quadratic model, with the rule as one more observed weight.
    for left in reversed(range(_EVIDENCE_ROUNDS)):
        root = np.linalg.cholesky(here.curvature + np.diag(1 / prior))
        inverse = dtrtri(root, lower=True)[0]
        mean = inverse.T @ (inverse @ (here.curvature @ weights - here.gradient))
        determined = np.bincount(members, 1 - np.sum(inverse**2, axis=0) / prior).clip(0)
        found = (np.bincount(members, mean**2) + rule) / (determined + 1)
        found = np.where(is_fixed, rule, np.minimum(found, widest))[members]
        if not left or np.allclose(found, prior, rtol=0.1, atol=0):
            break
        prior = found
    promise = float((weights - mean) @ (here.gradient + weights / prior)) / 2
    log_evidence = -cost(weights, here) - float(np.log(root.diagonal() * np.sqrt(prior)).sum())
    evidences = (*fit.log_evidences, log_evidence)
    return Laplace(mean, prior, weights, here, 1.0, evidences, promise < _SETTLED)


def _convex(curvature: Floats, widest_prior: Floats) -> Floats:
    """On heavy rows without an error, rounding can bend it downwards more than a prior makes up."""
    try:
        np.linalg.cholesky(curvature + np.diag(0.5 / widest_prior))
    except np.linalg.LinAlgError:
        return curvature + 2 * abs(np.linalg.eigvalsh(curvature)[0]) * np.eye(len(curvature))
    return curvature
