"""The model of ``GPBetaCalibrator``: three latent functions that set each row's beta map."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, log_expit

from calib_bnn._inputs.arrays import Array, Floats, Ints, row_blocks
from calib_bnn._variational.weights import Draw, WeightBlock
from calib_bnn.gp._evidence import FIXED, Quadratic
from calib_bnn.gp._kernel import InducingPoints
from calib_bnn.gp._sparse import SparsePosterior

_N_FUNCTIONS = 3  # ln a, ln b and c
_CONSTANT_DEVIATION = 0.5


def features(inducing: InducingPoints, positions: Array, xp: Any = np) -> Array:
    """Of shape (n, m + 1): the RBF kernels, then a constant."""
    return xp.concatenate([inducing.kernel(positions, xp), xp.ones_like(positions[:, :1])], axis=1)


def latent_values(
    inducing: InducingPoints, coefficients: Array, positions: Array, xp: Any = np
) -> Array:
    """``ln a``, ``ln b`` and ``c``, of shape (3, n), or (3, draws, n) for rows of coefficients."""
    by_function = xp.stack(xp.split(coefficients, _N_FUNCTIONS, axis=-1))
    return by_function @ features(inducing, positions, xp).T


class BetaLoss(NamedTuple):
    """Minus the log of the factor by which the beta map multiplies the base density."""

    def __call__(self, draw: Draw, batch: Any, shares: Array, constants: Any) -> Array:
        import jax.numpy as jnp

        (positions, log_below, log_above), (kernel, basis) = batch, constants
        inducing = InducingPoints(*kernel)
        log_a, log_b, c = latent_values(inducing, basis @ draw.vector("process")[0], positions, jnp)
        new = jnp.exp(log_a) * log_below - jnp.exp(log_b) * log_above + c
        log_slope = jnp.logaddexp(log_a - log_below, log_b - log_above)
        return shares @ (jnp.logaddexp(0, new) + jnp.logaddexp(0, -new) - log_slope)


class BetaProblem:
    """The likelihood of the base CDF's log-odds, as ``fit_sparse_posterior`` needs it."""

    further_blocks: tuple[WeightBlock, ...] = ()

    def __init__(self, positions: Floats, log_odds: Floats, weights: Floats) -> None:
        columns = positions, log_expit(log_odds), log_expit(-log_odds)
        self.table = tuple(column.astype(np.float32) for column in columns)
        self.weights = weights

    def loss(self) -> BetaLoss:
        return BetaLoss()

    def prior(self, inducing: InducingPoints) -> tuple[Floats, Ints]:
        groups = [[group] * len(inducing.points) + [FIXED] for group in range(_N_FUNCTIONS)]
        parts = [inducing.whitening(), _CONSTANT_DEVIATION] * _N_FUNCTIONS
        return block_diag(*parts), np.ravel(groups)

    def expand(
        self, candidates: Sequence[InducingPoints], around: SparsePosterior | None
    ) -> list[Quadratic]:
        size = _N_FUNCTIONS * (len(candidates[0].points) + 1)
        likelihoods = [Quadratic(np.zeros((size, size)), np.zeros(size)) for _ in candidates]
        for rows in row_blocks(len(self.weights), size):
            positions, log_below, log_above = (column[rows] for column in self.table)
            latent = (
                np.zeros((_N_FUNCTIONS, len(positions)))
                if around is None
                else latent_values(around.inducing, around.mean(), positions)
            )
            scores = _scores(latent, log_below, log_above)
            # The outer product of the scores stands for the Hessian, and is never indefinite.
            response = self.weights[rows] * (1 + (scores * latent).sum(axis=0))
            for inducing, (curvature, pull) in zip(candidates, likelihoods, strict=True):
                design = scores.T[..., None] * features(inducing, positions)[:, None]
                design = design.reshape(-1, size)
                curvature += (design.T * self.weights[rows]) @ design
                pull += response @ design
        return likelihoods


def _scores(latent: Floats, log_below: Floats, log_above: Floats) -> Floats:
    """The gradient of each row's log likelihood in its three latent values."""
    log_a, log_b, c = latent
    lower, upper = np.exp(log_a) * log_below, -np.exp(log_b) * log_above
    pull = 1 - 2 * expit(lower + upper + c)
    share = expit(log_a - log_below - log_b + log_above)
    return np.stack([share + pull * lower, 1 - share + pull * upper, pull])
