"""Spline calibration."""

import numpy as np

from calib_bnn._core import CalibrationSet, PosteriorCalibrator, with_parameters
from calib_bnn._core.maps import Map
from calib_bnn._core.spline import SplineCurve, fit_spline
from calib_bnn._inputs.params import check_count, check_number, is_auto
from calib_bnn.nonparametric._base import CurveCalibrator, CurveProblem


@with_parameters
class SplineCalibrator(CurveCalibrator, PosteriorCalibrator):
    """A smooth map of any shape: logistic regression on a natural cubic spline of the log-odds.

    A roughness penalty pulls the spline towards a straight line, which is Platt scaling. Knots
    stand at quantiles of the scores, closest where the outcome is least certain. Scores far out in
    the tails are compressed first. Draws come from a Laplace approximation to the posterior.

    Parameters
    ----------
    n_knots : int, default=20
        The most knots to use, the two ends included. With the penalty, more do little harm.
    alpha : float or "auto", default="auto"
        The summed log loss gains ``alpha / 2`` times the integral of the squared second derivative,
        with the scores in units of their interquartile range. ``"auto"`` takes, for each map, the
        value of greatest marginal likelihood.
    {multiclass}
    {smoothing}
    {reading}
    {draws_seed}

    Attributes
    ----------
    alpha_ : ndarray of shape (maps,)
        The penalty of each map.

    Examples
    --------
    >>> from calib_bnn import SplineCalibrator
    >>> from calib_bnn.datasets import make_scores
    >>> scores, y, truth = make_scores(5000, distortion="non_monotone", random_state=0)
    >>> proba = SplineCalibrator().fit(scores, y).predict_proba(scores)
    >>> bool(abs(proba - truth).mean() < 0.03)
    True
    """

    n_knots: int = 20
    alpha: float | str = "auto"

    def _fit(self, data: CalibrationSet) -> Map:
        check_count("n_knots", self.n_knots, minimum=2)
        if not is_auto(self.alpha):
            check_number("alpha", self.alpha, strict=True)
        fitted = self._fit_curves(data, self._fit_curve)
        self.alpha_ = np.array([curve.alpha for curve in fitted.curves])
        return fitted

    def _fit_curve(self, problem: CurveProblem) -> SplineCurve:
        return fit_spline(problem.tally, problem.prior, self.n_knots, self.alpha)
