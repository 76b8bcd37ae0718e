"""Calibration by one latent Gaussian process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from calib_bnn._core import CalibrationSet, PosteriorCalibrator, Traits, with_parameters
from calib_bnn._core.maps import Map, MeanOfDraws, Posterior, Softmax, chain
from calib_bnn._core.on_device import on_device
from calib_bnn._inference.variational.weights import Draw, WeightBlock
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks
from calib_bnn._inputs.params import check_flag, draw_seed
from calib_bnn._processes.evidence import FIXED, Quadratic
from calib_bnn._processes.kernel import (
    LENGTH_SCALES,
    PREDICTION_DRAWS,
    InducingPoints,
    Positions,
    check_inducing,
)
from calib_bnn._processes.sparse import (
    START_DEVIATION,
    SparsePosterior,
    count_steps,
    fit_sparse_posterior,
)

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
        process = xp.matmul(self.coefficients, xp.permute_dims(design, (1, 2, 0)))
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
        self.further_blocks: tuple[WeightBlock, ...] = (intercept,) if has_intercept else ()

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


@with_parameters
class GPCalibrator(PosteriorCalibrator):
    """Correct every logit by one function with a Gaussian-process prior (Wenger et al. 2020).

    The prior mean is temperature scaling, so few rows are enough. With more, the function can
    take any smooth shape, a falling one included. See :doc:`/classical`.

    Parameters
    ----------
    n_inducing : int, default=16
        The inducing points. Time grows with their number, and so does the finest detail.
    fit_intercept : bool, default=True
        Add a constant for each class. ``False`` treats all classes alike, as published.
    max_iter : int or "auto", default="auto"
        Optimiser steps, after a pilot run of half as many. ``"auto"`` is a tenth of the number of
        rows, kept between 500 and 10,000.
    {device}
    {smoothing}
    {reading}
    random_state : int, RandomState or None, default=None
        Seeds training and the draws at prediction.

    Attributes
    ----------
    length_scale_ : float
        The kernel's length scale, on a scale that runs from 0 to 1 over the calibration scores.
    elbo_curve_ : ndarray of shape (steps,)
        The objective per row (higher is better) on each step's batch.
    n_iter_ : int
        Steps taken after the pilot run.

    Examples
    --------
    >>> from calib_bnn import GPCalibrator
    >>> margins = [4.0] * 100 + [-4.0] * 100  # 98% sure, but right 8 times in 10
    >>> labels = [1] * 80 + [0] * 100 + [1] * 20
    >>> GPCalibrator(random_state=0).fit(margins, labels).predict_proba([4.0]).round(1)
    array([[0.2, 0.8]])
    """

    n_inducing: int = 16
    fit_intercept: bool = True
    max_iter: int | str = "auto"
    device: str = "auto"

    _bytes_per_score = 40

    def _traits(self) -> Traits:
        return Traits(has_bias=bool(self.fit_intercept), rises=True, is_centred=True)

    def _fit(self, data: CalibrationSet) -> Map:
        n_inducing = check_inducing(self.n_inducing)
        has_intercept = check_flag("fit_intercept", self.fit_intercept)
        data = data._replace(logits=data.logits.astype(np.float64)).merged()
        self.n_iter_ = count_steps(self.max_iter, data.total_weight)
        seed = draw_seed(self.random_state)
        positions = Positions.fit(data)
        posterior, self.elbo_curve_ = fit_sparse_posterior(
            SharedProblem(data, positions, has_intercept),
            [InducingPoints.on_grid(n_inducing, length) for length in LENGTH_SCALES],
            self.n_iter_,
            seed,
            self.device,
        )
        self.length_scale_ = float(posterior.inducing.length_scales[0])
        source = chain(SharedProcess(positions, posterior, seed), Softmax())
        return MeanOfDraws(source, PREDICTION_DRAWS)

    def _current_map(self, *, on_host: bool = False) -> Map:
        current = super()._current_map()
        return current if on_host else on_device(current, self.device, 2 * len(self.classes_))
