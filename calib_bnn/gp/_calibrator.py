"""Calibration by one latent Gaussian process."""

from dataclasses import KW_ONLY

from calib_bnn._core.draws import PosteriorCalibrator
from calib_bnn._core.maps import Map, MeanOfDraws, Softmax, chain
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.state import with_parameters
from calib_bnn._inputs.params import check_count, check_flag, draw_seed
from calib_bnn.gp._kernel import LENGTH_SCALES, InducingPoints
from calib_bnn.gp._positions import PREDICTION_DRAWS, Positions, merge_repeats
from calib_bnn.gp._shared_function import SharedProblem, SharedProcess
from calib_bnn.gp._sparse import count_steps, fit_sparse_posterior


@with_parameters
class GPCalibrator(PosteriorCalibrator):
    """Correct every logit by one function with a Gaussian-process prior (Wenger et al. 2020).

    The prior mean is temperature scaling, so few rows are enough. With more, the function can
    take any smooth shape, a falling one included. See :doc:`/gaussian_processes`.

    Parameters
    ----------
    n_inducing : int, default=16
        The inducing points. Time grows with their number, and so does the finest detail.
    fit_intercept : bool, default=True
        Add a constant for each class. ``False`` treats all classes alike, as published.
    max_iter : int or "auto", default="auto"
        Optimiser steps, after a pilot run of half as many. ``"auto"`` is a tenth of the number of
        rows, kept between 500 and 10,000.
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

    _: KW_ONLY
    n_inducing: int = 16
    fit_intercept: bool = True
    max_iter: int | str = "auto"

    def _fit(self, data: CalibrationSet) -> Map:
        n_inducing = check_count("n_inducing", self.n_inducing, minimum=2)
        has_intercept = check_flag("fit_intercept", self.fit_intercept)
        data = merge_repeats(data)
        self.n_iter_ = count_steps(self.max_iter, data.total_weight)
        seed = draw_seed(self.random_state)
        positions = Positions.fit(data)
        posterior, self.elbo_curve_ = fit_sparse_posterior(
            SharedProblem(data, positions, has_intercept),
            [InducingPoints.on_grid(n_inducing, length) for length in LENGTH_SCALES],
            self.n_iter_,
            seed,
        )
        self.length_scale_ = float(posterior.inducing.length_scales[0])
        source = chain(SharedProcess(positions, posterior, seed), Softmax())
        return MeanOfDraws(source, PREDICTION_DRAWS)
