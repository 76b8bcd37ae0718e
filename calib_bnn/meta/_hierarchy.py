"""Logistic regressions, one for each label, whose weights scatter round a common mean.

The posterior is Laplace's, and empirical Bayes finds how far each group of weights scatters. The
labels are independent given the mean, so the work grows with their number, not with its cube.
The parameters are the mean (P,), followed by the labels' departures from it (P, L).
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core import Record
from calib_bnn._core.draws import draw_stream
from calib_bnn._inference.curvature import Curvature
from calib_bnn._inference.laplace import EmpiricalBayes, Group, Laplace, group_variances
from calib_bnn._inference.logistic import logistic_terms
from calib_bnn._inference.newton import MAX_STEPS, Newton, Point, Prior
from calib_bnn._inputs.arrays import Flags, Floats, row_blocks

# With fewer, chance in a small set can talk a variance up.
_RULE_WEIGHT = 4
_GREATEST_VARIANCE = 100.0
# In nats for each label. The variances move only near the mode, where the loss is about quadratic.
_NEAR, _SETTLED = 1.0, 1e-3
_MOST_MOVES, _UPDATES_A_MOVE = 8, 3
_DESIGN_ELEMENTS, _LEAST_DESIGN_ROWS = 1 << 19, 64


class Cells(NamedTuple):
    outcomes: Flags  # (n, L)
    weights: Floats  # likewise, and 0 where the outcome is not known
    design: Callable[[slice], Floats]  # (L, P, rows)


class LabelWeights(Record, name="label_weights", version=1):
    mode: Floats  # (L, P)
    common_root: Floats  # of the covariance of the common mean
    own_roots: Floats  # (L, P, P), of each label's covariance given that mean
    own_precisions: Floats

    def deviations(self, count: int, seed: int) -> Floats:
        """Draws less the mode, of shape (L, count, P). They take the place of their noise."""
        n_labels, size = self.mode.shape
        noise = draw_stream(seed).standard_normal((count, n_labels + 1, size))
        pull = noise[:, 0] @ self.common_root.T * self.own_precisions
        drawn = noise[:, 1:].swapaxes(0, 1)
        for labels in row_blocks(n_labels, (count + size) * size):
            roots = self.own_roots[labels]
            drawn[labels] = (pull @ roots + drawn[labels]) @ roots.mT
        return drawn


def fit_hierarchy(
    cells: Cells, terms: list[tuple[int, float, float]], guess: Floats, start: Floats
) -> LabelWeights:
    """``guess`` (P,) is the centre of the prior. Newton's method begins at ``start`` (L, P).

    Each kind of term has its size, and rules of thumb for the variance of its sum: that of the
    mean over the labels, and that of a label's departure from it.
    """
    n_labels, mean = len(start), start.mean(axis=0)
    groups = [Group(size, common / size) for size, common, _ in terms]
    groups += [Group(size * n_labels, own / size) for size, _, own in terms]
    prior = Prior.around(_join(guess, 0 * start), group_variances(groups))
    newton = Newton(partial(_loss, cells), _join(mean, start - mean))
    learning = EmpiricalBayes(groups, rule_weight=_RULE_WEIGHT, greatest=_GREATEST_VARIANCE)
    gain, n_moves = np.inf, 0
    for _ in range(MAX_STEPS):
        # Letting the variances settle at once gives a sharp label's slope to the bends.
        n_moves += (is_near := gain < _NEAR * n_labels)
        for _ in range(_UPDATES_A_MOVE if is_near and n_moves <= _MOST_MOVES else 0):
            prior = learning.update(Laplace(newton.point, prior))
        fit = Laplace(newton.point, prior)
        newton.take(fit.step)
        # The gain that was made, since under huge counts the one promised is mostly rounding.
        if (gain := fit.step.gain(newton.point)) < _SETTLED * n_labels and is_near:
            break
    else:
        message = "The pooled map did not converge; it keeps its last iterate."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    (mean, departures), spread = _split(newton.point.theta, n_labels), fit.covariance
    assert isinstance(spread, _Covariance)
    own_roots = _root(spread.conditional).astype(np.float32)
    return LabelWeights(mean + departures, _root(spread.common), own_roots, spread.own_precisions)


def _join(mean: Floats, departures: Floats) -> Floats:
    return np.append(mean, departures.T)


def _split(theta: Floats, n_labels: int) -> tuple[Floats, Floats]:
    size = len(theta) // (n_labels + 1)
    return theta[:size], theta[size:].reshape(size, n_labels).T


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _root(covariances: Floats) -> Floats:
    values, axes = np.linalg.eigh(covariances)
    return (axes * np.sqrt(values.clip(0))[..., None, :]) @ axes.mT


def _loss(cells: Cells, theta: Floats) -> Point:
    weights = np.ascontiguousarray(np.add(*_split(theta, cells.outcomes.shape[1])))
    value, gradient = 0.0, np.zeros_like(weights)
    hessians = np.zeros((*weights.shape, weights.shape[1]))
    elements = max(_DESIGN_ELEMENTS, _LEAST_DESIGN_ROWS * weights.size)
    for rows in row_blocks(len(cells.outcomes), weights.size, elements):
        design, outcomes, counts = cells.design(rows), cells.outcomes[rows].T, cells.weights[rows].T
        losses, slopes, bends = logistic_terms(_times(design.mT, weights), 1.0 * outcomes)
        value += np.sum(counts * losses)
        gradient += _times(design, counts * slopes)
        hessians += (design * (counts * bends)[:, None]) @ design.mT
    return Point(theta, value, _join(gradient.sum(axis=0), gradient), _LabelCurvature(hessians))


class _Covariance(NamedTuple):
    """The inverse by the Schur complement: of the mean, and of each departure given the mean."""

    common: Floats  # (P, P)
    conditional: Floats  # (L, P, P)
    absorbed: Floats  # (L, P, P): how much of a move of the mean a label undoes
    own_precisions: Floats

    def solve(self, vector: Floats) -> Floats:
        shared, own = _split(vector, len(self.conditional))
        alone = _times(self.conditional, own)
        # Not through ``absorbed``, which under huge counts is the identity to within rounding.
        mean = self.common @ (shared - own.sum(axis=0) + self.own_precisions * alone.sum(axis=0))
        return _join(mean, alone - self.absorbed @ mean)

    def variances(self) -> Floats:
        via_mean = np.sum(self.absorbed @ self.common * self.absorbed, axis=2)
        return _join(self.common.diagonal(), self.conditional.diagonal(0, 1, 2) + via_mean)


class _LabelCurvature(Curvature):
    def __init__(self, hessians: Floats) -> None:
        # (L, P, P), in each label's weights. The jitter is for counts that drown the prior.
        self.hessians = hessians * (1 + 1e-13 * np.eye(hessians.shape[1]))

    def inverse(self, precision: Floats, free: Flags) -> _Covariance:
        common, (own, *_) = _split(precision, len(self.hessians))
        conditional = np.linalg.inv(self.hessians + np.diag(own))
        absorbed = conditional @ self.hessians
        covariance = np.linalg.inv(np.diag(common) + own[:, None] * absorbed.sum(axis=0))
        return _Covariance(covariance, conditional, absorbed, own)
