"""The shared Newton solver, against quadrature, closed forms and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, minimize_scalar
from scipy.special import log_expit, logit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from calib_bnn._inference.laplace import EmpiricalBayes, Group
from calib_bnn._inference.logistic import LogisticLoss, fit_logistic
from calib_bnn._inference.newton import Newton, Prior

# One parameter, the log-odds of 140 successes in 200.
COIN = LogisticLoss(np.ones((1, 1)), np.array([0.7]), np.array([200.0]))
GRID, SPACING = np.linspace(-3, 3, 2001, retstep=True)
LOG_LIKELIHOOD = 140 * GRID - 200 * np.logaddexp(0, GRID)


def test_the_logistic_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    design, (targets, weights, offset) = rng.normal(1, size=(41, 3)), rng.random((3, 41))
    loss, theta = LogisticLoss(design, targets, weights, offset), 0.3 * rng.normal(size=3)
    point, z = loss(theta), design @ theta + offset
    assert point.value == pytest.approx(-weights @ (log_expit(-z) + targets * z))
    assert_allclose(point.gradient, approx_fprime(theta, lambda t: loss(t).value), atol=1e-5)
    hessian = approx_fprime(theta, lambda t: loss(t).gradient)
    assert_allclose(point.curvature.matrix, hessian, atol=1e-5)


def test_logistic_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(300, 3)), rng.uniform(0.2, 3, 300)
    labels = 1.0 * (rng.logistic(size=300) < design @ [1, -1, 0])
    fit = fit_logistic(design, labels, weights, prior_variance=1 / 4)
    oracle = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-12, solver="newton-cholesky")
    oracle.fit(design, labels, weights)
    assert_allclose(fit.mean, oracle.coef_[0], atol=1e-8)
    hessian = (design.T * weights * oracle.predict_proba(design).prod(axis=1)) @ design
    assert_allclose(fit.root @ fit.root.T, np.linalg.inv(hessian + 4 * np.eye(3)), rtol=1e-3)


@pytest.mark.parametrize("weight", [1e-30, 1.0, 1e9])
@pytest.mark.parametrize("offset", [0.0, -40.0, 700.0])
def test_the_mode_is_found_from_afar_on_any_scale(offset, weight):
    fit = fit_logistic(COIN.design, COIN.targets, weight * COIN.weights, offset=offset)
    assert fit.mean[0] + offset == pytest.approx(logit(0.7), abs=1e-6)


def test_the_evidence_matches_quadrature():
    log_prior = np.log(3 / (2 * np.pi)) / 2 - 3 * GRID**2 / 2
    expected = logsumexp(LOG_LIKELIHOOD + log_prior) + np.log(SPACING)
    fit = fit_logistic(COIN.design, COIN.targets, COIN.weights, prior_variance=1 / 3)
    assert fit.log_evidence() == pytest.approx(expected, abs=0.01)


def test_the_chosen_precision_maximises_the_evidence_found_by_quadrature():
    def minus_log_evidence(precision):
        prior = np.sqrt(precision) * np.exp(-precision * GRID**2 / 2)
        hyperprior = (np.log(precision) - precision / 20) / 2
        return -np.log(softmax(LOG_LIKELIHOOD) @ prior) - hyperprior

    best = minimize_scalar(minus_log_evidence, bounds=(0.01, 100)).x
    start = np.zeros(1)
    learning = EmpiricalBayes([Group(1, 1 / 20)])
    found = learning.maximise_evidence(Newton(COIN, start), Prior.around(start, 0.5))
    assert found.precision[0] == pytest.approx(best, rel=0.05)
