"""The model of ``GPCalibrator``: one latent function that all classes share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn._variational.weights import Array, Block, Draw
from calib_bnn.gp._evidence import FIXED, Quadratic
from calib_bnn.gp._inducing import InducingPoints
from calib_bnn.gp._inputs import ScoreScale
from calib_bnn.gp._variational import START_DEVIATION, SparsePosterior

# The kernel's linear term corrects the temperature. It stops at this gap below the top logit, so
# that no draw can bring a masked class back.
_LINEAR_REACH = 15.0
_SLOPE_DEVIATION = 0.3


def features(inducing: InducingPoints, prior_mean: Floats, positions: Floats) -> Floats:
    """Of shape (n, K, m + 1): the RBF kernels, then the linear term."""
    linear = np.maximum(prior_mean, -_LINEAR_REACH)[..., None]
    return np.concatenate([inducing.kernel(positions[..., None]), linear], axis=-1)


def corrections(
    inducing: InducingPoints, parameters: Floats, prior_mean: Floats, positions: Floats
) -> tuple[Floats, Floats | float]:
    """What each row of ``parameters`` adds to the prior mean: the process, and the intercepts."""
    coefficients, intercepts = np.split(parameters, [len(inducing.points) + 1], axis=-1)
    process = np.tensordot(coefficients, features(inducing, prior_mean, positions), (-1, -1))
    return process, intercepts[..., None, :] if intercepts.size else 0.0


class SharedLoss(NamedTuple):
    has_intercept: bool

    def __call__(self, draw: Draw, batch: Any, shares: Array, constants: Any) -> Array:
        import jax
        import jax.numpy as jnp

        (prior_mean, positions, labels), (inducing, basis) = batch, constants
        coefficients = basis @ draw.vector("process")[0]
        latent = prior_mean + coefficients[-1] * jnp.maximum(prior_mean, -_LINEAR_REACH)
        latent += inducing.kernel(positions[..., None], jnp) @ coefficients[:-1]
        if self.has_intercept:
            latent += draw.vector("intercept")
        targets = jax.nn.one_hot(labels, latent.shape[1], dtype=latent.dtype)
        return -jnp.sum(shares[:, None] * targets * jax.nn.log_softmax(latent))


class SharedProblem:
    """The softmax likelihood of a calibration set, as ``fit_sparse_posterior`` needs it."""

    def __init__(self, data: CalibrationSet, scale: ScoreScale, has_intercept: bool) -> None:
        # Batches are stratified over the order of the rows, so sorting them steadies the gradient.
        margins = data.logits[np.arange(len(data.labels)), data.labels] - data.logits.mean(axis=1)
        data = data.take(np.lexsort([margins, data.labels]))
        self.table: tuple[np.ndarray, ...] = (
            scale.scaled_gaps(data.logits).astype(np.float32),
            scale.positions(data.logits).astype(np.float32),
            data.labels.astype(np.int32),
        )
        self.weights = data.weights
        intercept = Block("intercept", (1, data.n_classes), 1 / data.n_classes, START_DEVIATION)
        self.further_blocks = (intercept,) if has_intercept else ()

    def loss(self) -> SharedLoss:
        return SharedLoss(bool(self.further_blocks))

    def prior(self, inducing: InducingPoints) -> tuple[Floats, Ints]:
        groups = np.append(np.zeros(len(inducing.points), np.intp), FIXED)
        return block_diag(inducing.whitening(), _SLOPE_DEVIATION), groups

    def expand(
        self, candidates: Sequence[InducingPoints], around: SparsePosterior | None
    ) -> list[Quadratic]:
        size = len(candidates[0].points) + 1
        likelihoods = [Quadratic(np.zeros((size, size)), np.zeros(size)) for _ in candidates]
        for rows in row_blocks(len(self.weights), self.table[0].shape[1] * size):
            prior_mean, positions, labels = (column[rows] for column in self.table)
            process, intercepts = (
                (np.zeros(prior_mean.shape), 0.0)
                if around is None
                else corrections(around.inducing, around.mean(), prior_mean, positions)
            )
            proba = softmax(prior_mean + process + intercepts, axis=1)
            weights = self.weights[rows, None]
            # The working response of Newton's method, times its precision.
            response = proba * (process - (proba * process).sum(axis=1, keepdims=True) - 1)
            response[np.arange(len(labels)), labels] += 1
            for inducing, (curvature, pull) in zip(candidates, likelihoods, strict=True):
                design = features(inducing, prior_mean, positions)
                design = (design - proba[:, None] @ design).reshape(-1, size)
                curvature += (design.T * (weights * proba).ravel()) @ design
                pull += (weights * response).ravel() @ design
        return likelihoods
