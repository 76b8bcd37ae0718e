"""Bayesian isotonic calibration, with the prior of Allikivi and Kull."""

from dataclasses import KW_ONLY

import numpy as np
from scipy.special import logit

from calib_bnn._core.curves import Lines, inside_unit
from calib_bnn._core.draws import PosteriorCalibrator
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import BinarySet, Curve
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.state import with_parameters
from calib_bnn._inputs.params import check_count, is_auto
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.nonparametric._base import CurveCalibrator
from calib_bnn.nonparametric._centring import centred_curve, informative_mass
from calib_bnn.nonparametric._monotone_posterior import (
    BAND_ERRORS,
    MonotonePosterior,
    cells_per_band,
)
from calib_bnn.nonparametric._tally import Tally, tally_rows

# The cost is cubic in the number of groups, so the automatic number stops growing.
_LEAST_GROUPS, _MOST_GROUPS = 24, 64
_GROUP_LIMIT = 128


class BayesianIsotonicCurve(Curve, name="bayesian_isotonic_curve", version=1):
    curve: Lines  # the posterior mean
    # Each group's counts and the grid, from which the posterior is rebuilt for draws.
    positives: Floats
    weights: Floats
    n_scores: Floats
    grid: tuple[float, int]

    def prepared(self) -> Map:
        return self.curve

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Map:
        groups = Tally(self.curve.knots, self.positives, self.weights)
        draws = MonotonePosterior(groups, self.n_scores, *self.grid).sample(n_draws, rng)
        return self.curve.replace(heights=logit(inside_unit(draws)))


@with_parameters
class BayesianIsotonicCalibrator(CurveCalibrator, PosteriorCalibrator):
    """The posterior mean over rising maps: isotonic regression without its over-confidence.

    The prior picks one of the distinct scores, draws its probability uniformly between the bounds,
    and does the same on each side. The posterior is integrated on a grid, so there is no chain to
    converge, and draws are independent. Between scores the map is straight in log-odds.

    Parameters
    ----------
    n_bins : int or "auto", default="auto"
        With more distinct scores than this, neighbours are grouped and share a value. Groups are
        smallest where the outcome is least certain. The cost is cubic in their number, which may be
        128 at most. ``"auto"`` is the cube root of n, kept between 24 and 64.
    {multiclass}
    {smoothing}
    {reading}
    {draws_seed}

    Attributes
    ----------
    n_bins_ : ndarray of shape (maps,)
        The number of groups in each map.

    Examples
    --------
    >>> from calib_bnn import BayesianIsotonicCalibrator
    >>> model = BayesianIsotonicCalibrator(smoothing=False).fit([0.2, 0.5, 0.8], [0, 1, 1])
    >>> model.predict_proba([0.2, 0.5, 0.8])[:, 1].round(2)
    array([0.32, 0.65, 0.83])
    """

    _: KW_ONLY
    n_bins: int | str = "auto"

    def _fit(self, data: CalibrationSet) -> Map:
        if not is_auto(self.n_bins) and check_count("n_bins", self.n_bins) > _GROUP_LIMIT:
            raise ValueError(
                f"n_bins must be at most {_GROUP_LIMIT}, since the cost is cubic in it; got "
                f"{self.n_bins}. For a finer map use IsotonicCalibrator."
            )
        fitted = self._fit_curves(data, self._fit_curve)
        self.n_bins_ = np.array([len(curve.weights) for curve in fitted.curves])
        return fitted

    def _fit_curve(self, problem: BinarySet) -> BayesianIsotonicCurve:
        tally = tally_rows(problem)
        automatic = np.clip(np.cbrt(self.total_weight_), _LEAST_GROUPS, _MOST_GROUPS)
        n_bins = int(automatic if is_auto(self.n_bins) else self.n_bins)
        starts: Ints
        if len(tally.scores) <= n_bins:
            starts = np.arange(len(tally.scores))
        else:
            starts = tally.equal_mass_starts(informative_mass(tally, problem.prior), n_bins)
        groups = tally.pool(starts)
        n_scores = np.diff(starts, append=len(tally.scores)).astype(np.float64)
        grid = BAND_ERRORS, cells_per_band(len(starts))
        curve = centred_curve(tally, starts, MonotonePosterior(groups, n_scores, *grid).mean())
        return BayesianIsotonicCurve(curve, groups.positives, groups.weights, n_scores, grid)
