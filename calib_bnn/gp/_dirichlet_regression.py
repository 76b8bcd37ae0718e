"""The model of ``DirichletGPCalibrator``: a regression on transformed labels, in closed form."""

import numpy as np

from calib_bnn._core.draws import antithetic_noise
from calib_bnn._core.maps import Map, Posterior
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Array, Floats, Namespace
from calib_bnn.gp._evidence import Quadratic, fit_amplitudes
from calib_bnn.gp._kernel import InducingPoints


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
        return xp.permute_dims(kernels @ self.coefficients, (2, 1, 0)) + self.prior_means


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
