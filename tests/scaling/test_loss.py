import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from calib_bnn.scaling._covariances import draw_around
from calib_bnn.scaling._curvature import ImplicitLoss
from calib_bnn.scaling._designs import MatrixDesign, VectorDesign
from calib_bnn.scaling._loss import LogLoss, LossBlock, soft_targets


def make_losses(design):
    """The explicit loss, the implicit one, and a value of their parameters."""
    rng, n_classes = np.random.default_rng(0), design.n_classes
    blocks = [
        LossBlock(
            rng.normal(1, size=(n_classes, n_rows)),
            rng.dirichlet(np.ones(n_classes), n_rows).T,
            rng.uniform(size=n_rows),
        )
        for n_rows in (30, 11)
    ]
    theta = 0.3 * rng.normal(size=design.n_params)
    return LogLoss(design, blocks), ImplicitLoss(design, blocks), theta


@pytest.mark.parametrize("design", [VectorDesign(4), MatrixDesign(3)])
def test_derivatives_match_finite_differences(design):
    loss, implicit, theta = make_losses(design)
    point = loss(theta)
    value = sum(
        -(weights * targets * log_softmax(design.logits(theta, features), axis=0)).sum()
        for features, targets, weights in loss.blocks
    )
    hessian = approx_fprime(theta, lambda t: loss(t).gradient)
    assert point.value == pytest.approx(value)
    np.testing.assert_allclose(
        point.gradient, approx_fprime(theta, lambda t: loss(t).value), atol=1e-5
    )
    np.testing.assert_allclose(point.curvature.matrix, hessian, atol=1e-5)
    np.testing.assert_allclose(implicit(theta).curvature.product(theta), hessian @ theta, atol=1e-5)


@pytest.mark.parametrize("design", [VectorDesign(3), MatrixDesign(3)])
def test_the_implicit_curvature_agrees_with_the_explicit(design):
    *losses, theta = make_losses(design)
    explicit, implicit = (loss(theta).curvature for loss in losses)
    ridge, free = np.full(len(theta), 0.5), np.ones(len(theta), dtype=bool)
    np.testing.assert_allclose(implicit.diagonal, explicit.diagonal)
    matrix, solved = explicit.matrix + np.diag(ridge), np.zeros(len(theta))
    for _ in range(3):  # Each run gains three digits.
        solved += implicit.solve(theta - matrix @ solved, ridge, free, decrement=0.0)
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, theta), atol=1e-6)
    gaussian = implicit.inverse(ridge, free)
    covariance = np.array([gaussian.solve(unit) for unit in np.eye(len(theta))])
    draws = draw_around(gaussian, 20_000, np.random.RandomState(0))
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.04 * covariance.max())
    at = design.groups["intercept"]
    np.testing.assert_allclose(gaussian.variances()[at], covariance[at, at])


def test_smoothing_is_shared_among_tied_rivals():
    logits = np.array([[5.0, 1.0, 1.0, -9.0], [0.0, 3.0, 2.0, 1.0]]).T
    targets = soft_targets(logits, np.array([0, 3]), share=0.2)
    np.testing.assert_allclose(targets.T, [[0.8, 0.1, 0.1, 0], [0, 0.2, 0, 0.8]])
