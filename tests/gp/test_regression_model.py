"""The sparse model against exact Gaussian-process algebra."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from calib_bnn._processes.evidence import Quadratic, fit_amplitudes
from calib_bnn._processes.kernel import InducingPoints, quantile_warp

RNG = np.random.default_rng(0)
X = RNG.random((60, 1))
NOISE = RNG.uniform(0.05, 0.5, 60)
Y = 2 * np.sin(6 * X[:, 0]) + RNG.normal(0, NOISE**0.5)
INDUCING = InducingPoints.on_grid(16, 0.2)
FEATURES = INDUCING.kernel(X) @ INDUCING.whitening()
LIKELIHOOD = Quadratic((FEATURES.T / NOISE) @ FEATURES, (Y / NOISE) @ FEATURES)


def test_posterior_matches_an_exact_process():
    exact = GaussianProcessRegressor(RBF(0.2), alpha=NOISE, optimizer=None).fit(X, Y)
    mean, root = LIKELIHOOD.posterior()
    found = FEATURES @ mean, np.linalg.norm(FEATURES @ root, axis=1)
    np.testing.assert_allclose(found, exact.predict(X, return_std=True), atol=1e-3)


def test_amplitude_maximises_the_exact_evidence():
    def log_posterior(log_amplitude):
        covariance = np.exp(2 * log_amplitude) * RBF(0.2)(X) + np.diag(NOISE)
        return multivariate_normal(cov=covariance).logpdf(Y) + norm.logpdf(log_amplitude, 0, 1.5)

    best = max(np.linspace(-1, 2, 151), key=log_posterior)
    found = fit_amplitudes(LIKELIHOOD, np.zeros(16, int), typical=1.0)
    assert np.log(found.scales[0]) == pytest.approx(best, abs=0.02)


def test_warp_is_the_distribution_function_whatever_the_outliers():
    values = np.append(np.random.default_rng(0).normal(size=20_000), -1e9)
    warp = quantile_warp(values, np.ones(len(values)))
    points = np.linspace(-1.4, 1.4, 9)
    np.testing.assert_allclose(warp.apply(np, points), norm.cdf(points), atol=0.015)
