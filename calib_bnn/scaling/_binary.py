"""What the two-class maps share: logistic regression on one or two features of a score."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._core.record import storable
from calib_bnn._core.reductions import BayesianBinaryMapCalibrator, BinarySet
from calib_bnn._inputs.types import Floats
from calib_bnn.scaling._designs import BinaryDesign
from calib_bnn.scaling._gaussians import FullGaussian, draw_around
from calib_bnn.scaling._loss import Block, LogLoss
from calib_bnn.scaling._newton import Newton, Penalty
from calib_bnn.scaling._penalised import (
    PENALTIES,
    Group,
    PenalisedCalibrator,
    gaussian_precision,
)
from calib_bnn.scaling._units import learn_units

FEATURES = ("slope", "asymmetry", "intercept")


def score_features(scores: Floats) -> Floats:
    """The rows ``s``, ``ln(4 p (1 - p))`` and 1, where ``p = sigmoid(s)``."""
    sizes = np.abs(scores)
    bend = np.log(4) - sizes - 2 * np.log1p(np.exp(-sizes))
    return np.stack([scores, bend, np.ones_like(scores)])


@storable
class LogisticMap(NamedTuple):
    weights: Floats  # of the three score features
    posterior: FullGaussian | None
    alphas: dict[str, float]
    n_iter: int

    def predict(self, scores: Floats) -> Floats:
        return expit(self.weights @ score_features(scores))

    def sampler(self, n_draws: int, rng: np.random.RandomState) -> Callable[[Floats], Floats]:
        assert self.posterior is not None
        draws = self.weights + draw_around(self.posterior, n_draws, rng)
        return lambda scores: expit(draws @ score_features(scores))


class BinaryFit(NamedTuple):
    newton: Newton
    penalty: Penalty
    basis: Floats  # turns the solver's parameters into weights of the score features

    @property
    def weights(self) -> Floats:
        return self.basis @ self.newton.point.theta


class BinaryScaling(PenalisedCalibrator, BayesianBinaryMapCalibrator):
    @abstractmethod
    def _feature_names(self) -> tuple[str, ...]:
        """Which of ``FEATURES`` the map uses. The slope comes first."""

    def _starting_slope(self) -> float:
        """The slope that temperature scaling gives the event scores."""
        is_scaled = self.reduction_ != "binary" and self._needs_temperature()
        return 1.0 if is_scaled else self._units.scale

    def _constrain(self, fit: BinaryFit) -> BinaryFit:
        return fit

    def _fit(self, data: CalibrationSet) -> None:
        self._check_penalty((*PENALTIES, "platt"))
        self._units = learn_units(data)
        super()._fit(data)
        self.n_iter_ = max(fitted.n_iter for fitted in self.maps_)
        self.alpha_ = {
            name: np.array([fitted.alphas[name] for fitted in self.maps_])
            for name in self.maps_[0].alphas
        }

    def _event_scores(self, logits: Floats) -> Floats:
        return super()._event_scores(self._units.floor(logits, axis=1))

    def _fit_map(self, problem: BinarySet) -> LogisticMap:
        names = self._feature_names()
        basis = self._basis(problem, names)
        targets = self._targets(problem)
        features = basis.T @ score_features(problem.scores)
        rows = Block(features, np.stack([1 - targets, targets]), problem.weights)
        start = np.zeros(len(names))
        start[0] = self._starting_slope() / basis[0, 0]
        newton = self._solver(rows, names, start)
        penalty, alphas = self._choose_penalty(newton, self._groups(names))
        self._minimise(newton, penalty)

        fit = self._constrain(BinaryFit(newton, penalty, basis))
        posterior = None
        if self._is_bayesian:
            curvature, precision = fit.newton.curvature, gaussian_precision(fit.penalty)
            inverse = curvature.inverse(precision, fit.penalty.free)
            assert isinstance(inverse, FullGaussian)
            posterior = FullGaussian(fit.basis @ inverse.root)
        return LogisticMap(fit.weights, posterior, alphas, newton.n_iter)

    def _groups(self, names: tuple[str, ...]) -> dict[str, Group]:
        # As in a vector map, where a class's logit has the prior variance 1 / (2 K). With two
        # classes the log-odds take two such terms.
        precision = 2.0 * len(self.classes_) if self.reduction_ == "ovr" else 2.0
        if self.penalty == "odir":
            return {"intercept": Group(0.25, precision)} if "intercept" in names else {}
        # A lone slope is the temperature. One class's slope among many departs from it.
        has_common_slope = self.reduction_ == "ovr" and self._starting_slope() > 0
        penalised = names if has_common_slope else names[1:]
        return dict.fromkeys(penalised, Group(1.0, precision))

    def _solver(self, rows: Block, names: tuple[str, ...], start: Floats) -> Newton:
        loss = LogLoss(BinaryDesign(names), [rows])
        return Newton(loss, start, explicit=True, tol=self._tolerance())

    def _basis(self, problem: BinarySet, names: tuple[str, ...]) -> Floats:
        """Well-conditioned features. Only a free intercept can absorb their centring."""
        shares = problem.weights / self.total_weight_
        is_centred = "intercept" in names and not self._is_penalised()
        centre = float(shares @ problem.scores) if is_centred else 0.0
        spread = float(np.sqrt(shares @ (problem.scores - centre) ** 2))
        unit = self._starting_slope()
        if spread > 1e-12 * abs(centre):
            unit = max(unit, 1 / spread)
        basis = np.diag([unit or 1.0, unit or 1.0, 1.0])
        basis[2, 0] = -basis[0, 0] * centre
        return basis[:, [FEATURES.index(name) for name in names]]

    def _targets(self, problem: BinarySet) -> Floats:
        negative_doubt = positive_doubt = self._doubt()
        if self.penalty == "platt":
            positives = float(problem.weights @ problem.outcomes)
            positive_doubt = 1 / (positives + 2)
            negative_doubt = 1 / (self.total_weight_ - positives + 2)
        return np.where(problem.outcomes, 1 - positive_doubt, negative_doubt)
