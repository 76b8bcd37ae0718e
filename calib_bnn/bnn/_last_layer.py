"""The last layer's posterior, a Gaussian with a full covariance, by Newton's method.

Models and training keep independent Gaussians. So this layer's weights are given along the axes in
which both their prior and their likelihood are independent.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dtrtri

from calib_bnn._core import CalibrationSet, Record
from calib_bnn._core.draws import antithetic_noise
from calib_bnn._inputs.arrays import Array, Floats, Ints
from calib_bnn._variational.weights import GaussianWeights

_NEWTON_STEPS, _BACKTRACKS, _EVIDENCE_ROUNDS = 20, 6, 5
# What a step may still promise, in nats or as a share of the loss. That last step is taken too.
_SETTLED, _SETTLED_SHARE = 0.03, 2e-4
# The curvature costs the most, and serves until the loss has fallen by this share.
_STALE = 0.05
_SETTLED_VARIANCE = 0.1
# The loss is averaged over as many draws as make this many rows. More rows leave little to doubt.
_DRAWN_ROWS, _MOST_PAIRS, _DRAWN_ROUNDS = 4096, 32, 3
# A variance stays within this many times its rule of thumb.
_MOST_GROWTH = 300.0
# A curvature that is negligible beside the prior's, which is 1.
_TIE_BREAK = 0.05


class LastLayer(Record, name="last_layer", version=1):
    """From weights with the prior N(0, 1) to those that the network reads."""

    mean: Floats
    directions: Floats

    def expand(self, weights: Array) -> Array:
        return self.mean + weights @ self.directions


class Group(NamedTuple):
    """Weights that share a prior."""

    size: int
    variance: float  # a rule of thumb for empirical Bayes, unless it is fixed
    # Further prior variance that widens the draws, but does not move their mean.
    slack: float = 0.0
    is_fixed: bool = False


class Expansion(NamedTuple):
    """The summed log loss, its gradient and its Gauss-Newton curvature."""

    loss: float
    gradient: Floats
    curvature: Floats | None


class Problem(Protocol):
    @property
    def data(self) -> CalibrationSet: ...

    def expand(self, draws: Floats, with_curvature: bool) -> Expansion:
        """The mean over rows of weights."""

    def logits(self, weights: Floats, rows: slice) -> Floats:
        """Of shape (K, rows)."""


class Axes(NamedTuple):
    weights: Floats  # the problem's own, at the posterior's mean
    directions: Floats  # a row for each axis
    posterior: GaussianWeights  # along them
    widening: Floats  # what the slack multiplies each deviation by
    elbo_curve: Floats  # for each row, at the start of each step
    is_settled: bool


class _Fit(NamedTuple):
    weights: Floats
    variances: Floats  # of each group's prior
    curvature: Floats
    covariance: Floats
    elbos: list[float]
    is_settled: bool


def find_axes(problem: Problem, groups: list[Group], thinning: float = 1.0) -> Axes:
    """``thinning`` says how many times as much weight as the problem's all the rows have."""
    sizes, rule, slack, _ = map(np.array, zip(*groups, strict=True))
    size = int(sizes.sum())
    fit = _settle(problem, groups, np.zeros(size), rule, np.zeros((1, size)))
    # The mean over draws around the mode is under-confident. The variational mean makes up for it.
    if n_pairs := min(_DRAWN_ROWS // (2 * len(problem.data.labels)), _MOST_PAIRS):
        noise, before = antithetic_noise(2 * n_pairs, (size,), seed=0), fit.elbos
        for _ in range(_DRAWN_ROUNDS):
            offsets = noise @ np.linalg.cholesky(fit.covariance).T
            fit = _settle(problem, groups, fit.weights, fit.variances, offsets)
            before += fit.elbos
        fit = fit._replace(elbos=before)

    deviations = np.repeat(np.sqrt(fit.variances), sizes)
    values, axes = _steady_axes(thinning * fit.curvature * np.outer(deviations, deviations))
    widest = np.repeat(1 + slack / fit.variances, sizes) @ axes**2
    return Axes(
        fit.weights,
        axes.T * deviations,
        GaussianWeights((fit.weights / deviations) @ axes, (1 + values) ** -0.5),
        np.sqrt((values + 1) / (values + 1 / widest)),
        np.array(fit.elbos) / problem.data.total_weight,
        fit.is_settled,
    )


def _settle(
    problem: Problem, groups: list[Group], weights: Floats, variances: Floats, offsets: Floats
) -> _Fit:
    """Minimise the mean loss over draws that lie at fixed offsets from the weights."""
    sizes, rule, _, is_fixed = map(np.array, zip(*groups, strict=True))
    members: Ints = np.repeat(np.arange(len(groups)), sizes)
    here, elbos = problem.expand(weights + offsets, True), []
    for n_steps in range(_NEWTON_STEPS):
        if here.curvature is not None:
            curvature = _convex(here.curvature, _MOST_GROWTH * rule[members])
            curved_at = here.loss
        # MacKay's fixed point on the quadratic model, with the rule as one more observed weight.
        for _ in range(_EVIDENCE_ROUNDS):
            prior = variances[members]
            covariance, log_volume = _invert(curvature, prior)
            target = covariance @ (curvature @ weights - here.gradient)
            determined = np.bincount(members, 1 - covariance.diagonal() / prior).clip(0)
            found = (np.bincount(members, target**2) + rule) / (determined + 1)
            variances = np.where(is_fixed, rule, np.minimum(found, _MOST_GROWTH * rule))
            if np.allclose(variances[members], prior, rtol=_SETTLED_VARIANCE, atol=0):
                break
        cost = here.loss + float(weights**2 @ (0.5 / prior))
        # Draws have already paid for the posterior's width in their loss.
        elbos.append(log_volume - cost + (len(offsets) > 1) * determined.sum() / 2)
        promise = float((weights - target) @ (here.gradient + weights / prior)) / 2
        if promise < max(_SETTLED, _SETTLED_SHARE * cost):
            return _Fit(target, variances, curvature, covariance, elbos, True)
        is_stale = n_steps % 3 == 2 or abs(curved_at - here.loss) + promise > _STALE * cost
        for length in 0.3 ** np.arange(_BACKTRACKS):
            trial = weights + length * (target - weights)
            there = problem.expand(trial + offsets, bool(is_stale or length < 1))
            if there.loss + trial**2 @ (0.5 / prior) <= cost:
                weights, here = trial, there
                break
        else:
            break
    return _Fit(weights, variances, curvature, covariance, elbos, False)


def _convex(curvature: Floats, widest_prior: Floats) -> Floats:
    """On heavy rows without an error, rounding can bend it downwards more than a prior makes up."""
    try:
        np.linalg.cholesky(curvature + np.diag(0.5 / widest_prior))
    except np.linalg.LinAlgError:
        return curvature + 2 * abs(np.linalg.eigvalsh(curvature)[0]) * np.eye(len(curvature))
    return curvature


def _invert(curvature: Floats, prior: Floats) -> tuple[Floats, float]:
    """The posterior's covariance, and the log of its volume over the prior's."""
    root = np.linalg.cholesky(curvature + np.diag(1 / prior))
    inverse = dtrtri(root, lower=True)[0]
    return inverse.T @ inverse, -float(np.log(root.diagonal() * np.sqrt(prior)).sum())


def _steady_axes(curvature: Floats) -> tuple[Floats, Floats]:
    """Nearly the eigenvectors, but such that rounding decides neither ties nor signs."""
    tie_breaks = np.linspace(0, _TIE_BREAK, len(curvature))
    axes = np.linalg.eigh(curvature + np.diag(tie_breaks))[1]
    axes *= np.where(np.cos(np.arange(len(axes))) @ axes < 0, -1, 1)
    return np.einsum("ij,ij->j", axes, curvature @ axes).clip(0), axes
