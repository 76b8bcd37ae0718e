"""The model of ``GPCalibrator``: one latent function that all classes share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from calib_bnn._core.maps import Map, Posterior
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Array, Floats, Ints, Namespace
from calib_bnn._variational.weights import Draw, WeightBlock
from calib_bnn.gp._evidence import FIXED, Quadratic
from calib_bnn.gp._kernel import InducingPoints
from calib_bnn.gp._positions import Positions
from calib_bnn.gp._sparse import START_DEVIATION, SparsePosterior

# The kernel's linear term corrects the temperature. It stops at this gap below the top logit, so
# that no draw can bring a masked class back.
_LINEAR_REACH = 15.0
_SLOPE_DEVIATION = 0.3
# A masked class stays negligible, and within the precision of float32.
_WIDEST_GAP = 100.0


def prior_mean(xp: Namespace, logits: Array, positions: Positions, widest_gap: float) -> Array:
    """The logits of temperature scaling, with 0 for the top class."""
    gaps = logits - xp.max(logits, axis=1, keepdims=True)
    return xp.maximum(gaps * positions.log_odds.scale, -widest_gap)


def features(
    xp: Namespace, inducing: InducingPoints, mean: Array, places: Array, reach: float
) -> Array:
    """Of shape (n, K, m + 1): the RBF kernels, then the linear term."""
    linear = xp.maximum(mean, -reach)[..., None]
    return xp.concat([inducing.kernel(places[..., None], xp), linear], axis=-1)


class SharedProcess(Posterior, name="shared_process", version=1):
    """From logits to corrected logits."""

    positions: Positions
    posterior: SparsePosterior
    seed: int
    widest_gap: float = _WIDEST_GAP
    linear_reach: float = _LINEAR_REACH

    def draws(self, n_draws: int) -> Map:
        inducing = self.posterior.inducing
        parts = _split(self.posterior.draws(n_draws, self.seed), inducing)
        return _DrawnProcess(self.positions, inducing, self.widest_gap, self.linear_reach, *parts)


def _split(parameters: Floats, inducing: InducingPoints) -> tuple[Floats, Any]:
    """The coefficients of the features, and the intercepts, ready to broadcast over rows."""
    coefficients, intercepts = np.split(parameters, [len(inducing.points) + 1], axis=-1)
    return coefficients, intercepts[..., None, :] if intercepts.size else 0.0


class _DrawnProcess(Map):
    positions: Positions
    inducing: InducingPoints
    widest_gap: float
    linear_reach: float
    coefficients: Floats
    intercepts: Any

    def apply(self, xp: Namespace, logits: Array) -> Array:
        mean = prior_mean(xp, logits, self.positions, self.widest_gap)
        places = self.positions.apply(xp, logits)
        design = features(xp, self.inducing, mean, places, self.linear_reach)
        process = self.coefficients @ xp.permute_dims(design, (1, 2, 0))
        return xp.permute_dims(process, (1, 2, 0)) + mean + self.intercepts


class SharedLoss(NamedTuple):
    has_intercept: bool

    def __call__(self, draw: Draw, batch: Any, shares: Array, constants: Any) -> Array:
        import jax
        import jax.numpy as jnp

        (mean, places, labels), (kernel, basis) = batch, constants
        coefficients = basis @ draw.vector("process")[0]
        latent = mean + coefficients[-1] * jnp.maximum(mean, -_LINEAR_REACH)
        latent += InducingPoints(*kernel).kernel(places[..., None], jnp) @ coefficients[:-1]
        if self.has_intercept:
            latent += draw.vector("intercept")
        targets = jax.nn.one_hot(labels, latent.shape[1], dtype=latent.dtype)
        return -jnp.sum(shares[:, None] * targets * jax.nn.log_softmax(latent))


class SharedProblem:
    """The softmax likelihood of a calibration set, as ``fit_sparse_posterior`` needs it."""

    def __init__(self, data: CalibrationSet, positions: Positions, has_intercept: bool) -> None:
        # Batches are stratified over the order of the rows, so sorting them steadies the gradient.
        margins = data.logits[np.arange(len(data.labels)), data.labels] - data.logits.mean(axis=1)
        data = data.take(np.lexsort([margins, data.labels]))
        self.table: tuple[np.ndarray, ...] = (
            prior_mean(np, data.logits, positions, _WIDEST_GAP).astype(np.float32),
            positions.apply(np, data.logits).astype(np.float32),
            data.labels.astype(np.int32),
        )
        self.weights = data.weights
        intercept = WeightBlock(
            "intercept", (1, data.n_classes), 1 / data.n_classes, START_DEVIATION
        )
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
            mean, places, labels = (column[rows] for column in self.table)
            process, intercepts = np.zeros(mean.shape), 0.0
            if around is not None:
                coefficients, intercepts = _split(around.mean(), around.inducing)
                design = features(np, around.inducing, mean, places, _LINEAR_REACH)
                process = np.tensordot(coefficients, design, (-1, -1))
            proba = softmax(mean + process + intercepts, axis=1)
            weights = self.weights[rows, None]
            # The working response of Newton's method, times its precision.
            response = proba * (process - (proba * process).sum(axis=1, keepdims=True) - 1)
            response[np.arange(len(labels)), labels] += 1
            for inducing, (curvature, pull) in zip(candidates, likelihoods, strict=True):
                design = features(np, inducing, mean, places, _LINEAR_REACH)
                design = (design - proba[:, None] @ design).reshape(-1, size)
                curvature += (design.T * (weights * proba).ravel()) @ design
                pull += (weights * response).ravel() @ design
        return likelihoods
