"""The last layer's full covariance.

Training keeps independent Gaussians. So this layer's weights are given along the axes in which both
their prior and their likelihood are independent, which Newton's method finds first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from calib_bnn._core import CalibrationSet, Record
from calib_bnn._inputs.arrays import Array, Floats, Ints
from calib_bnn._variational.weights import GaussianWeights

_NEWTON_STEPS, _BACKTRACKS, _EVIDENCE_ROUNDS = 6, 6, 5
# In nats. Training does the rest.
_SETTLED = 0.5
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


class Problem(NamedTuple):
    """Some rows, with their logits and the derivatives (n, K, P) as functions of the weights."""

    data: CalibrationSet
    logits: Callable[[Floats], Floats]
    derivatives: Callable[[Floats], Floats]
    thinning: float  # how many times as much weight all the rows have


class Axes(NamedTuple):
    directions: Floats  # a row for each axis
    posterior: GaussianWeights  # Laplace's, along them
    widening: Floats  # what the slack multiplies each deviation by


def find_axes(problem: Problem, groups: list[Group]) -> Axes:
    sizes, rule, slack, is_fixed = map(np.array, zip(*groups, strict=True))
    members: Ints = np.repeat(np.arange(len(groups)), sizes)
    variances = rule
    weights: Floats = np.zeros(len(members))
    log_proba = log_softmax(problem.logits(weights), axis=1)
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = _expand(problem, weights, log_proba)
        # MacKay's fixed point on the quadratic model, with the rule as one more observed weight.
        for _ in range(_EVIDENCE_ROUNDS):
            precisions = 1 / variances[members]
            covariance = np.linalg.inv(curvature + np.diag(precisions))
            mode = covariance @ (gradient + curvature @ weights)
            determined = np.bincount(members, 1 - covariance.diagonal() * precisions).clip(0)
            found = (np.bincount(members, mode**2) + rule) / (determined + 1)
            variances = np.where(is_fixed, rule, np.minimum(found, _MOST_GROWTH * rule))
        weights, log_proba, gain = _search(problem, weights, log_proba, mode, precisions)
        if gain < _SETTLED:
            break

    deviations = np.sqrt(variances[members])
    values, axes = _steady_axes(problem.thinning * curvature * np.outer(deviations, deviations))
    widest = (1 + slack / variances)[members] @ axes**2
    posterior = GaussianWeights((weights / deviations) @ axes, (1 + values) ** -0.5)
    return Axes(axes.T * deviations, posterior, np.sqrt((values + 1) / (values + 1 / widest)))


def _steady_axes(curvature: Floats) -> tuple[Floats, Floats]:
    """Nearly the eigenvectors, but such that rounding decides neither ties nor signs."""
    tie_breaks = np.linspace(0, _TIE_BREAK, len(curvature))
    axes = np.linalg.eigh(curvature + np.diag(tie_breaks))[1]
    axes *= np.where(np.cos(np.arange(len(axes))) @ axes < 0, -1, 1)
    return np.einsum("ij,ij->j", axes, curvature @ axes).clip(0), axes


def _expand(problem: Problem, weights: Floats, log_proba: Floats) -> tuple[Floats, Floats]:
    """The log likelihood's gradient, and its Gauss-Newton curvature."""
    _, labels, counts = problem.data
    design = problem.derivatives(weights)
    proba = np.exp(log_proba).astype(design.dtype)
    if design.shape[1] == 2:  # Only the difference counts, which is far less work.
        flat = (design[:, 1] - design[:, 0]).astype(np.float64, copy=False)
        gradient = (counts * np.where(labels, proba[:, 0], -proba[:, 1])) @ flat
        flat *= np.sqrt(counts * proba[:, 0] * proba[:, 1])[:, None]
    else:
        design = design - proba[:, None] @ design
        gradient = counts @ design[np.arange(len(labels)), labels]
        design *= np.sqrt(proba * counts[:, None].astype(design.dtype))[..., None]
        flat = design.reshape(-1, len(weights)).astype(np.float64)
    values, axes = np.linalg.eigh(flat.T @ flat)
    # Under huge counts, rounding would otherwise outweigh the prior in the flat directions.
    return gradient, (axes * values.clip(1e-7 * values.max())) @ axes.T


def _search(
    problem: Problem, weights: Floats, log_proba: Floats, target: Floats, precisions: Floats
) -> tuple[Floats, Floats, float]:
    """A step towards the target that lowers the loss, its log-probabilities and its gain."""
    _, labels, counts = problem.data

    def loss(weights: Floats, log_proba: Floats) -> float:
        fit = counts @ log_proba[np.arange(len(labels)), labels]
        return float(precisions @ weights**2 / 2 - fit)

    before = loss(weights, log_proba)
    for length in 0.3 ** np.arange(_BACKTRACKS):
        trial = weights + length * (target - weights)
        moved = log_softmax(problem.logits(trial), axis=1)
        if (after := loss(trial, moved)) <= before:
            return trial, moved, before - after
    return weights, log_proba, 0.0
