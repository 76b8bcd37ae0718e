import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from calib_bnn.scaling._covariances import draw_around
from calib_bnn.scaling._curvature import ExplicitCurvature, ImplicitCurvature, principal_axes
from calib_bnn.scaling._designs import BinaryDesign, MatrixDesign, VectorDesign
from calib_bnn.scaling._loss import LogLoss, LossBlock, soft_targets


def make_loss(design, n_features, n_classes):
    rng = np.random.default_rng(0)
    blocks = [
        LossBlock(
            rng.normal(1, size=(n_features, n_rows)),
            rng.dirichlet(np.ones(n_classes), n_rows).T,
            rng.uniform(size=n_rows),
        )
        for n_rows in (30, 11)
    ]
    return LogLoss(design, blocks), 0.3 * rng.normal(size=design.n_params)


@pytest.mark.parametrize(
    "case",
    [(BinaryDesign(("a", "b", "c")), 3, 2), (VectorDesign(4), 4, 4), (MatrixDesign(3), 3, 3)],
)
def test_derivatives_match_finite_differences(case):
    loss, theta = make_loss(*case)
    point = loss.at(theta)
    value = sum(
        -(weights * targets * log_softmax(loss.design.logits(theta, features), axis=0)).sum()
        for features, targets, weights in loss.blocks
    )
    hessian = approx_fprime(theta, lambda t: loss.at(t).gradient)
    assert point.value == pytest.approx(value)
    np.testing.assert_allclose(
        point.gradient, approx_fprime(theta, lambda t: loss.at(t).value), atol=1e-5
    )
    np.testing.assert_allclose(loss.hessian(point), hessian, atol=1e-5)
    np.testing.assert_allclose(loss.hessian_product(point, theta), hessian @ theta, atol=1e-5)


@pytest.mark.parametrize("design", [VectorDesign(3), MatrixDesign(3)])
def test_the_implicit_curvature_agrees_with_the_explicit(design):
    loss, theta = make_loss(design, 3, 3)
    point = loss.at(theta)
    implicit = ImplicitCurvature(loss, point, principal_axes(loss, point))
    ridge, free = np.full(len(theta), 0.5), np.ones(len(theta), dtype=bool)
    np.testing.assert_allclose(implicit.diagonal, ExplicitCurvature(loss, point).diagonal)
    np.testing.assert_allclose(
        implicit.solve(theta, ridge, free, accuracy=1e-10),
        np.linalg.solve(loss.hessian(point) + np.diag(ridge), theta),
        atol=1e-6,
    )
    gaussian = implicit.inverse(ridge, free)
    covariance = np.array([gaussian.solve(unit) for unit in np.eye(len(theta))])
    draws = draw_around(gaussian, 20_000, np.random.RandomState(0))
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.04 * covariance.max())
    at = design.groups["intercept"]
    np.testing.assert_allclose(gaussian.variances()[at], covariance[at, at])


def test_doubt_is_shared_among_tied_rivals():
    logits = np.array([[5.0, 1.0, 1.0, -9.0], [0.0, 3.0, 2.0, 1.0]]).T
    targets = soft_targets(logits, np.array([0, 3]), doubt=0.2)
    np.testing.assert_allclose(targets.T, [[0.8, 0.1, 0.1, 0], [0, 0.2, 0, 0.8]])
