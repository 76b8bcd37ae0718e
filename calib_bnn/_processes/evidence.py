"""Choosing a prior by marginal likelihood, where the log likelihood is a quadratic."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from calib_bnn._inputs.arrays import Floats, Ints

# A log-normal prior on each amplitude keeps it from 0 on few rows, and finite on separated ones.
_LOG_AMPLITUDE_SPREAD = 1.5
_LOG_AMPLITUDE_BOUNDS = (-6.0, 4.0)
FIXED = -1


class Quadratic(NamedTuple):
    """The log likelihood ``pull @ w - w @ curvature @ w / 2``. Leading axes list several."""

    curvature: Floats
    pull: Floats

    def in_basis(self, basis: Floats) -> "Quadratic":
        """As a function of ``v``, where ``w = basis @ v``."""
        return Quadratic(basis.T @ self.curvature @ basis, self.pull @ basis)

    def whitened(self, whitening: Floats) -> "Quadratic":
        """In a basis that magnifies rounding errors, so negative curvature is cut off."""
        curvature, pull = self.in_basis(whitening)
        values, axes = np.linalg.eigh(curvature)
        return Quadratic((axes * values.clip(min=0)[..., None, :]) @ axes.swapaxes(-1, -2), pull)

    def scaled(self, scales: Floats) -> "Quadratic":
        return Quadratic(self.curvature * np.outer(scales, scales), self.pull * scales)

    def posterior(self) -> tuple[Floats, Floats]:
        """The mean, and a triangular root of the covariance, under a standard normal prior."""
        inverse = np.linalg.inv(np.linalg.cholesky(self.curvature + np.eye(self.pull.shape[-1])))
        root = inverse.swapaxes(-1, -2)
        return (root @ (inverse @ self.pull[..., None]))[..., 0], root


class Amplitudes(NamedTuple):
    log_evidence: float
    scales: Floats  # the prior deviation of each weight


def fit_amplitudes(likelihood: Quadratic, groups: Ints, typical: float) -> Amplitudes:
    """The most probable prior deviation of each group of weights. Group ``FIXED`` keeps 1."""
    members = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float64)

    def objective(log_amplitudes: Floats) -> tuple[float, Floats]:
        scaled = likelihood.scaled(np.exp(log_amplitudes @ members))
        mean, root = scaled.posterior()
        evidence = np.sum(mean * scaled.pull) / 2 + np.log(root.diagonal(0, -2, -1)).sum()
        excess = mean**2 + (root**2).sum(axis=-1) - 1
        surprise = (log_amplitudes - np.log(typical)) / _LOG_AMPLITUDE_SPREAD
        slope = members @ excess.reshape(-1, len(groups)).sum(axis=0)
        return surprise @ surprise / 2 - evidence, surprise / _LOG_AMPLITUDE_SPREAD - slope

    start = np.full(len(members), np.log(typical))
    bounds = [_LOG_AMPLITUDE_BOUNDS] * len(members)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    return Amplitudes(-float(best.fun), np.exp(best.x @ members))
