"""Penalised logistic regression on a cubic spline of the log-odds."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core.centring import informative_mass
from calib_bnn._core.curves import find_pieces
from calib_bnn._core.maps import Expit, Map, chain
from calib_bnn._core.reductions import Curve
from calib_bnn._core.tally import Tally
from calib_bnn._inference.laplace import find_posterior
from calib_bnn._inference.logistic import TOLERANCE, LogisticLoss
from calib_bnn._inference.newton import Newton, Prior
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn._inputs.params import is_auto

# Lengths are in units of the scores' interquartile range.
_COMPRESS_BEYOND = 10.0
_LEAST_KNOT_GAP = 0.01
# A vague prior on the straight line keeps it finite on separated rows.
_LINE_VARIANCE = 100.0
# From no bending to free bending.
_ALPHAS = np.geomspace(1e6, 1e-4, 21)
# Rows are pooled into groups so narrow that the fit cannot tell.
_GROUPS_PER_KNOT = 10


class _Cubics(Map):
    """A cubic between each two knots, and a straight line beyond the ends."""

    knots: Floats
    coefficients: Floats  # (4, ..., pieces), from the highest power down

    def apply(self, xp: Namespace, x: Array) -> Array:
        inside = xp.minimum(xp.maximum(x, self.knots[:1]), self.knots[-1:])
        piece = find_pieces(xp, self.knots, inside)
        t = inside - xp.take(self.knots, piece, axis=0)
        a, b, c, d = (xp.take(self.coefficients[power, ...], piece, axis=-1) for power in range(4))
        values = ((a * t + b) * t + c) * t + d
        return values + (x - inside) * ((3 * a * t + 2 * b) * t + c)


def natural_spline(knots: Floats, values: Floats) -> Map:
    """The splines through each row of ``values``."""
    coefficients = CubicSpline(knots, values, axis=-1, bc_type="natural").c
    return _Cubics(knots, np.ascontiguousarray(np.moveaxis(coefficients, 1, -1)))


def bends(knots: Floats) -> Floats:
    """Values at the knots of splines whose roughness is the sum of their squared coefficients.

    Roughness is the integral of the squared second derivative. With a straight line they span all
    the splines, and each is zero at 0, so that far knots cannot spoil the conditioning near it.
    """
    if len(knots) == 2:
        return np.empty((2, 0))
    inner, gaps = knots[1:-1], np.diff(knots)
    # Second derivatives d at the inner knots have the roughness d @ gram @ d, and turn the
    # slope of the chords by gram @ d.
    gram = (
        np.diag(2 * (gaps[:-1] + gaps[1:])) + np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)
    ) / 6
    hinges = np.maximum((knots[:, None] - inner) * np.where(inner < 0, -1, 1), 0)
    return hinges @ np.linalg.cholesky(gram)


class _Standardise(Map):
    centre: float
    unit: float
    compress_beyond: float

    def apply(self, xp: Namespace, scores: Array) -> Array:
        reach = self.compress_beyond
        return reach * xp.asinh((scores - self.centre) / (self.unit * reach))


class SplineCurve(Curve, name="spline_curve", version=1):
    centre: float
    unit: float
    knots: Floats  # standardised
    log_odds: Floats  # at the knots
    deviations: Floats  # their posterior covariance is deviations.T @ deviations
    alpha: float
    compress_beyond: float

    def prepared(self) -> Map:
        standardise = _Standardise(self.centre, self.unit, self.compress_beyond)
        return chain(standardise, natural_spline(self.knots, self.log_odds), Expit())

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Map:
        noise = rng.standard_normal((n_draws, len(self.knots)))
        return self.replace(log_odds=self.log_odds + noise @ self.deviations).prepared()


def _quantiles(scores: Floats, masses: Floats, levels: ArrayLike) -> Floats:
    cumulative = masses.cumsum()
    return np.interp(np.multiply(levels, cumulative[-1]), cumulative - masses / 2, scores)


def _spread_out(knots: Floats) -> Floats:
    kept = [knots[0]]
    for knot in knots:
        if knot - kept[-1] > _LEAST_KNOT_GAP:
            kept.append(knot)
    return np.array(kept if len(kept) > 1 else [-1.0, 1.0])


def fit_spline(
    tally: Tally, prior: float, n_knots: int = 20, penalty: float | str = "auto"
) -> SplineCurve:
    masses = informative_mass(tally, prior)
    low, centre, high = _quantiles(tally.scores, masses, [0.25, 0.5, 0.75]).tolist()
    unit = (high - low) or 1.0
    places = _quantiles(tally.scores, masses, np.linspace(0, 1, n_knots))
    standardise = _Standardise(centre, unit, _COMPRESS_BEYOND)
    knots = _spread_out(standardise.apply(np, places))

    n_groups = _GROUPS_PER_KNOT * max(n_knots, 20)
    x = standardise.apply(np, tally.scores)
    # Cutting by width as well keeps the sparse scores of the tails apart.
    by_width = np.searchsorted(x, np.linspace(x[0], x[-1], n_groups, endpoint=False))
    starts = np.union1d(tally.equal_mass_starts(masses, n_groups), by_width)
    groups = tally._replace(scores=x).pool(starts)

    shapes = np.vstack([np.ones_like(knots), knots, bends(knots).T])
    design = natural_spline(knots, shapes).apply(np, groups.scores).T
    # Each fit starts from the stiffer one before it, which keeps Newton's steps short.
    alphas = _ALPHAS
    if not is_auto(penalty):
        alphas = np.append(alphas[alphas > float(penalty)], penalty)
    flat, fits = Prior.around(np.zeros(len(knots))), []
    newton = Newton(LogisticLoss(design, groups.rates, groups.weights), flat.centre, rtol=TOLERANCE)
    for variance in np.where(np.arange(len(knots)) < 2, _LINE_VARIANCE, 1 / alphas[:, None]):
        fits.append(find_posterior(newton, flat.replace(variance=variance)))
        if not newton.is_last(fits[-1].step):
            message = "The spline fit stopped before it converged. Set a larger alpha."
            warnings.warn(message, ConvergenceWarning, stacklevel=1)
    best = np.argmax([fit.log_evidence() for fit in fits]) if is_auto(penalty) else -1
    log_odds, deviations = fits[best].mean @ shapes, fits[best].root.T @ shapes
    return SplineCurve(centre, unit, knots, log_odds, deviations, alphas[best], _COMPRESS_BEYOND)
