"""Logistic regressions, one for each label, whose weights scatter round a common mean.

The posterior is Laplace's, and empirical Bayes finds how far each group of weights scatters. The
labels are independent given the mean, so the work grows with their number, not with its cube.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core import Record
from calib_bnn._core.draws import antithetic_noise
from calib_bnn._inputs.arrays import Flags, Floats, row_blocks

_NEWTON_STEPS, _BACKTRACKS, _EVIDENCE_ROUNDS = 100, 12, 3
# The variances move this often, and only near the mode, where the likelihood is about quadratic.
_EVIDENCE_STEPS = 8
# With fewer, chance in a small set can talk a variance up.
_RULE_WEIGHTS = 4
_GREATEST_VARIANCE = 100.0
# In nats for each label.
_NEAR, _SETTLED = 1.0, 1e-3
_DESIGN_ELEMENTS, _LEAST_DESIGN_ROWS = 1 << 19, 64


class Group(NamedTuple):
    """Terms that share a prior. Each variance is that of their sum, and a rule of thumb."""

    size: int
    common: float  # of the mean over the labels
    own: float  # of a label's departure from it


class Cells(NamedTuple):
    outcomes: Flags  # (n, L)
    weights: Floats  # likewise, and 0 where the outcome is not known
    design: Callable[[slice], Floats]  # (L, P, rows)


class LabelWeights(Record, name="label_weights", version=1):
    mode: Floats  # (L, P)
    common_root: Floats  # of the covariance of the common mean
    own_roots: Floats  # (L, P, P), of each label's covariance given that mean
    own_precisions: Floats

    def sample(self, n_draws: int, seed: int) -> Floats:
        """Of shape (draws, L, P)."""
        noise = antithetic_noise(n_draws, (len(self.mode) + 1, self.mode.shape[1]), seed)
        pull = noise[:, 0] @ self.common_root.T * self.own_precisions
        steps = pull @ self.own_roots + noise[:, 1:].swapaxes(0, 1)
        return self.mode + (steps @ self.own_roots.mT).swapaxes(0, 1)


def fit_hierarchy(cells: Cells, groups: list[Group], guess: Floats, start: Floats) -> LabelWeights:
    """``guess`` (P,) is the centre of the prior. Newton's method begins at ``start`` (L, P)."""
    sizes, *rules = map(np.array, zip(*groups, strict=True))
    members, rule = np.repeat(np.arange(len(groups)), sizes), np.array(rules) / sizes
    variances, weights, n_labels = rule, start - guess, len(start)
    fit, gradient, curvature = _expand(cells, start)
    gain, moves = np.inf, 0
    for _ in range(_NEWTON_STEPS):
        information = gradient + _times(curvature, weights)
        is_near = gain < _NEAR * n_labels
        moves += is_near
        for _ in range(_EVIDENCE_ROUNDS if is_near and moves <= _EVIDENCE_STEPS else 0):
            *_, squares, determined = _solve(curvature, information, 1 / variances[:, members])
            # MacKay's fixed point, with the rule as further observed weights.
            totals = np.add.reduceat([squares, determined.clip(0)], sizes.cumsum() - sizes, axis=2)
            variances = (totals[0] + _RULE_WEIGHTS * rule) / (totals[1] + _RULE_WEIGHTS)
            variances = np.minimum(variances, _GREATEST_VARIANCE)
        common, own = precisions = 1 / variances[:, members]
        target, covariance, conditional, *_ = _solve(curvature, information, precisions)

        def penalty(weights: Floats, common: Floats = common, own: Floats = own) -> float:
            mean = own * weights.sum(axis=0) / (common + n_labels * own)
            return float(common @ mean**2 + np.sum(own * (weights - mean) ** 2)) / 2

        before, gain = penalty(weights) - fit, 0.0
        for length in 0.4 ** np.arange(_BACKTRACKS):
            trial = weights + length * (target - weights)
            expansion = _expand(cells, guess + trial)
            if (after := penalty(trial) - expansion[0]) <= before:
                weights, (fit, gradient, curvature), gain = trial, expansion, before - after
                break
        if is_near and gain < _SETTLED * n_labels:
            break
    else:
        message = "The pooled map did not converge; it keeps its last iterate."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    own_roots = _root(conditional).astype(np.float32)
    return LabelWeights(guess + weights, _root(covariance), own_roots, own)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _root(covariances: Floats) -> Floats:
    values, axes = np.linalg.eigh(covariances)
    return (axes * np.sqrt(values.clip(0))[..., None, :]) @ axes.mT


def _expand(cells: Cells, weights: Floats) -> tuple[float, Floats, Floats]:
    """The log likelihood, and each label's gradient and curvature."""
    fit, gradient = 0.0, np.zeros_like(weights)
    curvature = np.zeros((*weights.shape, weights.shape[1]))
    elements = max(_DESIGN_ELEMENTS, _LEAST_DESIGN_ROWS * weights.size)
    for rows in row_blocks(len(cells.outcomes), weights.size, elements):
        design, outcomes, counts = cells.design(rows), cells.outcomes[rows].T, cells.weights[rows].T
        log_odds = _times(design.mT, weights)
        proba = expit(log_odds)
        fit += np.sum(counts * log_expit(np.where(outcomes, log_odds, -log_odds)))
        gradient += _times(design, counts * (outcomes - proba))
        curvature += (design * (counts * proba * (1 - proba))[:, None]) @ design.mT
    return fit, gradient, curvature


def _solve(curvature: Floats, information: Floats, precisions: Floats) -> tuple[Floats, ...]:
    """Under a quadratic likelihood: the mode, the mean's covariance and the labels' given it.

    Then, for the mean and for the departures, each term's sum of squares and how many of its
    weights the rows have determined.
    """
    common, own = precisions
    conditional = np.linalg.inv(curvature + np.diag(own))
    absorbed = conditional @ curvature  # how much of a move of the mean a label undoes
    alone = _times(conditional, information)
    covariance = np.linalg.inv(np.diag(common) + own[:, None] * absorbed.sum(axis=0))
    mean = covariance @ (own * alone.sum(axis=0))
    departures = alone - absorbed @ mean
    doubt = np.einsum("lii->i", conditional) + np.sum(absorbed @ covariance * absorbed, (0, 2))
    squares = np.array([mean**2, np.sum(departures**2, axis=0)])
    determined = np.array([1 - common * covariance.diagonal(), len(curvature) - own * doubt])
    return mean + departures, covariance, conditional, squares, determined
