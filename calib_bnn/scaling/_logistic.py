"""What the two-class maps share: logistic regression on one or two features of a score."""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_bnn._core import CalibrationSet, Traits
from calib_bnn._core.draws import INTERVAL_DRAWS
from calib_bnn._core.maps import Map, MeanOfDraws
from calib_bnn._core.numerics import expit
from calib_bnn._core.reductions import BinarySet, Curve, Reduction, fitted_curves, reduction_traits
from calib_bnn._inference.curvature import FullGaussian
from calib_bnn._inference.logistic import LogisticLoss
from calib_bnn._inference.newton import Point
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn.scaling._covariances import draw_around
from calib_bnn.scaling._penalised import Penalised, PenalisedCalibrator, PenalisedFit
from calib_bnn.scaling._sparsity import ElasticNet

FEATURES = ("slope", "asymmetry", "intercept")


def score_features(xp: Namespace, scores: Array) -> Array:
    """The rows ``s``, ``ln(4 p (1 - p))`` and 1, where ``p = sigmoid(s)``."""
    sizes = xp.where(scores < 0, -scores, scores)
    bend = math.log(4) - sizes - 2 * xp.log1p(xp.exp(-sizes))
    return xp.stack([scores, bend, xp.ones_like(scores)])


class LogisticCurve(Curve, name="logistic_curve", version=1):
    weights: Floats  # of the three score features
    posterior: FullGaussian | None = None

    def apply(self, xp: Namespace, scores: Array) -> Array:
        return expit(xp, xp.matmul(self.weights, score_features(xp, scores)))

    def prepared(self) -> Map:
        return LogisticCurve(self.weights)

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Map:
        assert self.posterior is not None
        return LogisticCurve(self.weights + draw_around(self.posterior, n_draws, rng))


class LogisticCalibrator(PenalisedCalibrator):
    """A logistic curve for each two-class problem."""

    maps_ = property(fitted_curves)
    multiclass: str
    coef_: Floats
    intercept_: Floats

    _bytes_per_score = 24

    def _traits(self) -> Traits:
        return reduction_traits(self)

    def _finish_fit(self, fitted: Map, data: CalibrationSet) -> Self:
        super()._finish_fit(fitted, data)
        if data.n_classes == 2:
            self.intercept_ = self.intercept_ + np.diff(np.log(self._factors()))
        return self


class BinaryFit(NamedTuple):
    point: Point
    prior: ElasticNet
    basis: Floats  # turns the solver's parameters into weights of the score features

    @property
    def weights(self) -> Floats:
        return self.basis @ self.point.theta


class LogisticFit(PenalisedFit):
    """Fits the curves of a reduction, and keeps each one's strengths and number of steps."""

    def __init__(self, given: PenalisedCalibrator) -> None:
        super().__init__(given, choices=("platt",))
        self.alpha: dict[str, Floats] = {}
        self.n_iter = 0

    def run(
        self, data: CalibrationSet, reduction: Reduction, names: tuple[str, ...], slope: float
    ) -> tuple[Map, Floats]:
        """The map, and a column of weights for each curve.

        ``names`` are those of ``FEATURES`` that it uses, the slope first. ``slope`` is the one that
        temperature scaling gives the scores.
        """
        self.names, self.starting_slope, self.kind = names, slope, reduction.kind
        curves = [self._fit_curve(problem) for problem in reduction.problems(data)]
        fitted: Map = reduction.replace(curves=curves, seed=self.seed or 0)
        if self.seed is not None:
            fitted = MeanOfDraws(fitted, INTERVAL_DRAWS)
        return fitted, np.column_stack([curve.weights for curve in curves])

    def _constrain(self, loss: LogisticLoss, fit: BinaryFit) -> BinaryFit:
        return fit

    def _fit_curve(self, problem: BinarySet) -> LogisticCurve:
        names = self.names
        basis = self._basis(problem, names)
        features = basis.T @ score_features(np, problem.scores)
        loss = LogisticLoss(features.T, self._targets(problem), problem.weights)
        start = np.zeros(len(names))
        start[0] = self.starting_slope / basis[0, 0]
        newton = self.solver(loss, start)
        penalty, alphas = self.choose_penalty(newton, self._groups(names))
        self.minimise(newton, penalty)

        fit = self._constrain(loss, BinaryFit(newton.point, penalty, basis))
        posterior = None
        if self.seed is not None:
            precision = fit.prior.gaussian_precision()
            inverse = fit.point.curvature.inverse(precision, fit.prior.free)
            assert isinstance(inverse, FullGaussian)
            posterior = FullGaussian(fit.basis @ inverse.root)
        self.n_iter = max(self.n_iter, newton.n_iter)
        for name, alpha in alphas.items():
            self.alpha[name] = np.append(self.alpha.get(name, []), alpha)
        return LogisticCurve(fit.weights, posterior)

    def _groups(self, names: tuple[str, ...]) -> dict[str, Penalised]:
        # As in a vector map, where a class's logit has the prior variance 1 / (2 K). With two
        # classes the log-odds take two such terms.
        variance = 0.5 / len(self.given.classes_) if self.kind == "ovr" else 0.5
        # A lone slope is the temperature. One class's slope among many departs from it.
        has_common_slope = self.kind == "ovr" and self.starting_slope > 0
        weights = dict.fromkeys(names if has_common_slope else names[1:], 1.0)
        if self.given.penalty == "odir":
            weights = {"intercept": 0.25} if "intercept" in names else {}
        return {
            name: Penalised(np.array([names.index(name)]), weight, variance)
            for name, weight in weights.items()
        }

    def _basis(self, problem: BinarySet, names: tuple[str, ...]) -> Floats:
        """Well-conditioned features. Only a free intercept can absorb their centring."""
        shares = problem.weights / self.n_rows
        is_centred = "intercept" in names and not self.is_penalised
        centre = float(shares @ problem.scores) if is_centred else 0.0
        spread = float(np.sqrt(shares @ (problem.scores - centre) ** 2))
        unit = self.starting_slope
        if spread > 1e-12 * abs(centre):
            unit = max(unit, 1 / spread)
        basis = np.diag([unit or 1.0, unit or 1.0, 1.0])
        basis[2, 0] = -basis[0, 0] * centre
        return basis[:, [FEATURES.index(name) for name in names]]

    def _targets(self, problem: BinarySet) -> Floats:
        low, high = self.smoothing_share, 1 - self.smoothing_share
        if self.given.penalty == "platt":
            positives = float(problem.weights @ problem.outcomes)
            low, high = 1 / (self.n_rows - positives + 2), 1 - 1 / (positives + 2)
        return np.where(problem.outcomes, high, low)
