"""Calibration by Gaussian-process regression on Dirichlet-transformed labels."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import CalibrationSet, Traits, with_parameters
from calib_bnn._core.draws import INTERVAL_DRAWS, PosteriorCalibrator, antithetic_noise
from calib_bnn._core.maps import Map, MeanOfDraws, Posterior, Reweigh, Softmax, chain
from calib_bnn._core.on_device import on_device
from calib_bnn._core.rates import RARE, rare_classes
from calib_bnn._core.reductions import choose_reduction
from calib_bnn._core.spanning import spanning_interval
from calib_bnn._core.spline import fit_spline
from calib_bnn._core.tally import tally_rows
from calib_bnn._devices.finding import check_device
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks
from calib_bnn._inputs.params import check_number, draw_seed, is_auto
from calib_bnn._processes.evidence import Quadratic, fit_amplitudes
from calib_bnn._processes.kernel import (
    LENGTH_SCALES,
    PREDICTION_DRAWS,
    InducingPoints,
    Positions,
    check_inducing,
)
from calib_bnn._records.record import parts_of

_LOG_CONCENTRATION_BOUNDS = (np.log(1e-6), np.log(10.0))
# Rows times classes on which a concentration is scored. One number needs no more.
_SEARCH_ELEMENTS = 100_000
# Under more weight than this, the rounding of the sums would outweigh the prior.
_MOST_WEIGHT = 1e8


def lognormal_targets(concentration: float) -> tuple[Floats, Floats]:
    """The target and its noise variance for a class that is not the label, and for the label.

    They are the parameters of the log-normal with the moments of that class's Gamma variable.
    """
    shapes = concentration + np.array([0.0, 1.0])
    variances = np.log1p(1 / shapes)
    return np.log(shapes) - variances / 2, variances


class ClasswiseProcesses(Posterior, name="classwise_processes", version=1):
    """An independent Gaussian posterior on the kernel weights of each class."""

    inducing: InducingPoints
    prior_means: Floats  # (K,)
    coefficients: Floats  # (K, m)
    covariance_roots: Floats  # (K, m, m)
    seed: int = 0
    # A fit to the labels themselves, which shows the bias. Files of formats 1 and 2 have none.
    reference: Map | None = None

    def draws(self, n_draws: int) -> Map:
        noise = antithetic_noise(n_draws, self.coefficients.shape, self.seed).transpose(1, 2, 0)
        drawn = self.coefficients[..., None] + self.covariance_roots @ noise
        return _DrawnProcesses(self.inducing, self.prior_means, drawn)


class _DrawnProcesses(Map):
    """From positions (n, K) to logits (draws, n, K)."""

    inducing: InducingPoints
    prior_means: Floats
    coefficients: Floats  # (K, m, draws)

    def apply(self, xp: Namespace, positions: Array) -> Array:
        kernels = self.inducing.kernel(xp.matrix_transpose(positions)[..., None], xp)
        return xp.permute_dims(xp.matmul(kernels, self.coefficients), (2, 1, 0)) + self.prior_means


class LabelSums:
    """All that the regression needs of the rows, whatever the concentration.

    The first axis of each sum parts the rows of other classes from a class's own.
    """

    def __init__(self, data: CalibrationSet, positions: Floats, inducing: InducingPoints) -> None:
        self.inducing = inducing
        size = len(inducing.points)
        self.counts = np.zeros((2, data.n_classes))
        self.sums = np.zeros((2, data.n_classes, size))
        self.products = np.zeros((2, data.n_classes, size, size))
        for column in range(data.n_classes):
            for rows in row_blocks(len(positions), size):
                features = inducing.kernel(positions[rows, column, None])
                weights = data.weights[rows] * ((data.labels[rows] == column) == [[False], [True]])
                self.counts[:, column] += weights.sum(axis=1)
                self.sums[:, column] += weights @ features
                self.products[:, column] += (features.T * weights[:, None]) @ features

    def regress(self, concentration: float) -> tuple[float, ClasswiseProcesses]:
        """The log evidence, up to a constant of the concentration, and the posterior."""
        targets, variances = lognormal_targets(concentration)
        precisions = self.counts / variances[:, None]
        prior_means = targets @ precisions / precisions.sum(axis=0)
        residuals = (targets[:, None] - prior_means) / variances[:, None]
        whitening = self.inducing.whitening()
        likelihood = Quadratic(
            np.tensordot(1 / variances, self.products, 1),
            (residuals[..., None] * self.sums).sum(axis=0),
        ).whitened(whitening)
        groups = np.zeros(len(whitening), np.intp)
        typical = (targets[1] - targets[0]) / 2
        evidence, scales = fit_amplitudes(likelihood, groups, typical)
        mean, root = likelihood.scaled(scales).posterior()
        basis = whitening * scales
        posterior = ClasswiseProcesses(self.inducing, prior_means, mean @ basis.T, basis @ root)
        return evidence, posterior


@with_parameters
class DirichletGPCalibrator(PosteriorCalibrator):
    """Gaussian-process regression on labels seen as Dirichlet draws (Milios et al. 2018).

    Each class gets its own function of its log-odds. The posterior has a closed form, so the fit
    is quick and needs no JAX. See :doc:`/classical`.

    Parameters
    ----------
    n_inducing : int, default=16
        The inducing points of each class.
    concentration : float or "auto", default="auto"
        The pseudo-count that every class gets in every row (α_ε in the paper). A smaller one
        allows more confident output. ``"auto"`` minimises the log loss on the calibration rows.
    device : str, default="auto"
        Where to predict, as in :class:`BNNCalibrator`. The fit runs on the CPU.
    {smoothing}
    {reading}
    random_state : int, RandomState or None, default=None
        Fixes the posterior draws that predictions average.

    Attributes
    ----------
    concentration_ : float
        The pseudo-count that was used.
    length_scale_ : float
        The kernel's length scale, on a scale that runs from 0 to 1 over the calibration scores.

    Examples
    --------
    >>> from calib_bnn import DirichletGPCalibrator
    >>> margins = [4.0] * 100 + [-4.0] * 100  # 98% sure, but right 8 times in 10
    >>> labels = [1] * 80 + [0] * 100 + [1] * 20
    >>> DirichletGPCalibrator(random_state=0).fit(margins, labels).predict_proba([4.0]).round(1)
    array([[0.2, 0.8]])
    """

    n_inducing: int = 16
    concentration: float | str = "auto"
    device: str = "auto"

    _bytes_per_score = 40

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, n_draws: int = INTERVAL_DRAWS
    ) -> tuple[Floats, Floats]:
        """A credible interval for each probability: ``(lower, upper)``, each (n, K).

        The posterior cannot see the bias of the transformed labels, so the interval also spans
        that of a spline which was fitted to the labels themselves.
        """
        check_is_fitted(self)
        if (reference := next(parts_of(self._fitted_map, ClasswiseProcesses)).reference) is None:
            return super().predict_interval(X, level, n_draws)
        return spanning_interval(self, reference, X, level, n_draws)

    def _traits(self) -> Traits:
        return Traits(has_bias=True, rises=True, is_centred=True, is_classwise=True)

    def _fit(self, data: CalibrationSet) -> Map:
        n_inducing = check_inducing(self.n_inducing, data.n_classes)
        check_device(self.device)
        if not is_auto(self.concentration):
            self.concentration_ = check_number("concentration", self.concentration, strict=True)
        seed = draw_seed(self.random_state)
        data = data._replace(logits=data.logits.astype(np.float64)).merged()
        data = data._replace(weights=data.weights * min(1, _MOST_WEIGHT / data.total_weight))
        reference = _fit_reference(data, seed, self._reader.input_type == "logits")
        data, factors = _with_rare_classes_raised(data)
        to_positions = Positions.fit(data)
        positions = to_positions.apply(np, data.logits)
        candidates = [
            LabelSums(data, positions, InducingPoints.on_grid(n_inducing, length))
            for length in LENGTH_SCALES
        ]
        if is_auto(self.concentration):
            self.concentration_ = _choose_concentration(candidates, data, positions, seed)
        processes = _best_regression(candidates, self.concentration_)
        processes = processes.replace(seed=seed, reference=reference)
        self.length_scale_ = float(processes.inducing.length_scales[0])
        undo = [Reweigh(factors)] if np.ptp(factors) else []
        return MeanOfDraws(chain(to_positions, processes, Softmax(), *undo), PREDICTION_DRAWS)

    def _current_map(self, *, on_host: bool = False) -> Map:
        current = super()._current_map()
        return current if on_host else on_device(current, self.device, 2 * len(self.classes_))


def _fit_reference(data: CalibrationSet, seed: int, needs_scale: bool) -> Map:
    reduction = choose_reduction(data, "ovr", needs_scale)
    curves = [fit_spline(tally_rows(one), one.prior) for one in reduction.problems(data)]
    return reduction.replace(curves=curves, seed=seed)


def _with_rare_classes_raised(data: CalibrationSet) -> tuple[CalibrationSet, Floats]:
    """The rows with common classes weighed down, and the factors that undo it.

    The regression averages its targets, so it can hardly tell one small rate from another.
    """
    counts = data.class_weights()
    if not rare_classes(data).any():
        return data, np.ones(data.n_classes)
    factors = np.maximum(RARE * counts / counts[rare_classes(data)].min(), 1.0)
    return data._replace(weights=data.weights / factors[data.labels]), factors


def _best_regression(candidates: list[LabelSums], concentration: float) -> ClasswiseProcesses:
    return max((sums.regress(concentration) for sums in candidates), key=lambda fit: fit[0])[1]


def _choose_concentration(
    candidates: list[LabelSums], data: CalibrationSet, positions: Floats, seed: int
) -> float:
    rows = data.sample_rows(max(1000, _SEARCH_ELEMENTS // data.n_classes))
    labels, weights = data.labels[rows], data.weights[rows]
    # Label smoothing keeps the optimum finite on separated rows.
    share = 1 / (data.total_weight + 1)
    targets = (1 - share) * (labels[:, None] == np.arange(data.n_classes)) + share / data.n_classes

    def log_loss(log_concentration: float) -> float:
        processes = _best_regression(candidates, np.exp(log_concentration)).replace(seed=seed)
        proba = MeanOfDraws(chain(processes, Softmax()), PREDICTION_DRAWS).apply(
            np, positions[rows]
        )
        return -float(weights @ (targets * np.log(proba + 1e-300)).sum(axis=1))

    best = minimize_scalar(log_loss, bounds=_LOG_CONCENTRATION_BOUNDS, options={"xatol": 0.05})
    return float(np.exp(best.x))
