"""GP-Beta distribution calibration."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, log_expit

from calib_bnn._core import Record, with_parameters
from calib_bnn._core.curves import Lines
from calib_bnn._inference.variational.weights import Draw, WeightBlock
from calib_bnn._inputs.arrays import Array, Floats, Ints, Seed, row_blocks
from calib_bnn._inputs.params import draw_seed
from calib_bnn._processes.evidence import FIXED, Quadratic
from calib_bnn._processes.kernel import InducingPoints, check_inducing, quantile_warp
from calib_bnn._processes.sparse import SparsePosterior, count_steps, fit_sparse_posterior
from calib_bnn.regression import _beta_mixture as mixture
from calib_bnn.regression._base import RegressionCalibrator
from calib_bnn.regression._beta_mixture import N_FUNCTIONS, BetaMaps, BetaShape, RowMaps
from calib_bnn.regression._empirical import PiecewiseShape, count_bins
from calib_bnn.regression._moments import ResidualSet

_CONSTANT_DEVIATION = 0.5
# Tried for the mean and for the deviation. The longest all but switches an input off.
_LENGTH_SCALES = (0.12, 0.35, 1.5)
# By rank alone, a smooth trend would turn steep in the sparse ends of an input.
_LINEAR_SHARE = 0.5
_PREDICTION_DRAWS = 16
# An importance sample needs more draws than a mean does.
_LEFT_OUT_DRAWS = 128
# Enough to take up bias, scale and skew, and too few to learn a shape that the rows do not share.
_BASE_BINS = 4
_BASE_BLUR = 1.0
# For normal errors, this cuts at 14 deviations.
_OUTLIER_REACH = 3.0


class BetaLoss(NamedTuple):
    """Minus the log of the factor by which the beta map multiplies the base density."""

    def __call__(self, draw: Draw, batch: Any, shares: Array, constants: Any) -> Array:
        import jax.numpy as jnp

        (positions, log_below, log_above), (kernel, basis) = batch, constants
        inducing = InducingPoints(*kernel)
        log_a, log_b, c = mixture.latent_values(
            inducing, basis @ draw.vector("process")[0], positions, jnp
        )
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
        groups = [[group] * len(inducing.points) + [FIXED] for group in range(N_FUNCTIONS)]
        parts = [inducing.whitening(), _CONSTANT_DEVIATION] * N_FUNCTIONS
        return block_diag(*parts), np.ravel(groups)

    def expand(
        self, candidates: Sequence[InducingPoints], around: SparsePosterior | None
    ) -> list[Quadratic]:
        size = N_FUNCTIONS * (len(candidates[0].points) + 1)
        likelihoods = [Quadratic(np.zeros((size, size)), np.zeros(size)) for _ in candidates]
        for rows in row_blocks(len(self.weights), size):
            positions, log_below, log_above = (column[rows] for column in self.table)
            latent = (
                np.zeros((N_FUNCTIONS, len(positions)))
                if around is None
                else mixture.latent_values(around.inducing, around.mean(), positions)
            )
            scores = _scores(latent, log_below, log_above)
            # The outer product of the scores stands for the Hessian, and is never indefinite.
            response = self.weights[rows] * (1 + (scores * latent).sum(axis=0))
            for inducing, (curvature, pull) in zip(candidates, likelihoods, strict=True):
                design = scores.T[..., None] * mixture.features(inducing, positions)[:, None]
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


class BetaCorrection(Record, name="beta_correction", version=1):
    warps: tuple[Lines, ...]  # of the mean and of the log deviation
    base: PiecewiseShape
    posterior: SparsePosterior
    finish: PiecewiseShape
    seed: int
    n_draws: int

    def shape(self, means: Floats, deviations: Floats) -> BetaShape:
        draws = self.posterior.draws(self.n_draws, self.seed)
        maps = RowMaps(self.posterior.inducing, draws, _positions(self.warps, means, deviations))
        return BetaShape(self.base, maps, self.finish)


@with_parameters
class GPBetaCalibrator(RegressionCalibrator):
    """Give each predicted distribution its own correction (GP-Beta, Song et al. 2019).

    A beta calibration map is applied to the CDF. Its three parameters are Gaussian processes of
    the predicted mean and deviation, so bias, spread and skew can all differ from row to row.
    A last quantile map, shared by all rows, gives the shapes that three parameters cannot. See
    :doc:`/regression`.

    Parameters
    ----------
    n_inducing : int, default=32
        The inducing points. Time grows with their number, and so does the finest detail.
    max_iter : int or "auto", default="auto"
        Optimiser steps, as in :class:`~calib_bnn.GPCalibrator`.
    device : str, default="auto"
        Where JAX trains, as in :class:`~calib_bnn.BNNCalibrator`. Prediction uses NumPy.
    {weight_type}
    random_state : int, RandomState or None, default=None
        Seeds training and the posterior draws that predictions average.

    Attributes
    ----------
    length_scales_ : ndarray of shape (2,)
        The kernel's length scale for the mean and for the deviation, on scales that run from 0 to
        1 over the calibration rows. Above 1, the correction hardly bends with that input.
    elbo_curve_ : ndarray of shape (steps,)
        The objective per row (higher is better) on each step's batch, up to a constant.
    n_iter_ : int
        Steps taken after the pilot run.

    Examples
    --------
    The regressor reports a deviation of 1 throughout, but the true one equals the mean:

    >>> import numpy as np
    >>> from calib_bnn.regression import GPBetaCalibrator
    >>> rng = np.random.RandomState(0)
    >>> mean = rng.uniform(0.5, 3.5, 2000)
    >>> X, y = np.column_stack([mean, np.ones(2000)]), rng.normal(mean, mean)
    >>> model = GPBetaCalibrator(random_state=0).fit(X, y)
    >>> model.predict([[1, 1], [3, 1]], return_std=True)[1].round()
    array([1., 3.])
    """

    n_inducing: int = 32
    max_iter: int | str = "auto"
    device: str = "auto"
    random_state: Seed = None

    def _fit(self, data: ResidualSet) -> BetaCorrection:
        n_inducing = check_inducing(self.n_inducing)
        self.n_iter_ = count_steps(self.max_iter, data.total_weight)
        seed = draw_seed(self.random_state)
        residuals = _without_outliers(data)
        base = PiecewiseShape.fit(residuals, data.weights, _BASE_BINS).smoothed(_BASE_BLUR)
        warps = [
            quantile_warp(values, data.weights, _LINEAR_SHARE)
            for values in (data.means, np.log(data.deviations))
        ]
        positions = _positions(warps, data.means, data.deviations)
        candidates = [
            InducingPoints.among(positions, n_inducing, np.array(lengths))
            for lengths in product(_LENGTH_SCALES, repeat=2)
        ]
        log_odds = base.log_odds(residuals)[0]
        posterior, self.elbo_curve_ = fit_sparse_posterior(
            BetaProblem(positions, log_odds, data.weights),
            candidates,
            self.n_iter_,
            seed,
            self.device,
        )
        self.length_scales_ = posterior.inducing.length_scales.copy()
        # The processes have seen these rows, so their own ranks would make intervals too narrow.
        maps = RowMaps(posterior.inducing, posterior.draws(_LEFT_OUT_DRAWS, seed), positions)
        ranks = maps.evaluate(BetaMaps.left_out_log_odds, base.log_odds(data.residuals)[0])
        finish = PiecewiseShape.fit(ranks, data.weights, count_bins(data.total_weight))
        return BetaCorrection(tuple(warps), base, posterior, finish, seed, _PREDICTION_DRAWS)


def _positions(warps: Sequence[Lines], means: Floats, deviations: Floats) -> Floats:
    pairs = zip(warps, (means, np.log(deviations)), strict=True)
    return np.column_stack([np.interp(values, warp.knots, warp.heights) for warp, values in pairs])


def _without_outliers(data: ResidualSet) -> Floats:
    """Clip residuals far beyond the central 95%. They are left to the last map's tails."""
    low, high = PiecewiseShape.fit(data.residuals, data.weights, n_bins=10).knots[[0, -1]]
    reach = _OUTLIER_REACH * (high - low) or np.inf
    return data.residuals.clip(low - reach, high + reach)
