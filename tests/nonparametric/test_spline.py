import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression

from calib_bnn import SplineCalibrator
from calib_bnn._core.spline import bends, natural_spline
from calib_bnn.datasets import make_scores
from tests.nonparametric.problems import positive


def roughness_matrix(knots):
    grid = np.linspace(knots[0], knots[-1], 20_001)
    curvature = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(grid, 2)
    return curvature.T @ curvature * (grid[1] - grid[0])


def test_bends_have_unit_roughness():
    knots = np.array([-4, -1, -0.5, 0.3, 2, 7])
    shapes = bends(knots)
    assert_allclose(shapes.T @ roughness_matrix(knots) @ shapes, np.eye(4), atol=1e-5)


def test_spline_continues_along_its_tangent():
    # The natural spline through these is 1.5 x - 0.5 x**3 on [0, 1], and symmetric.
    spline = natural_spline(np.array([0.0, 1, 2]), np.array([0.0, 1, 0]))
    assert_allclose(spline.apply(np, np.array([-2, 0.5, 5])), [-3, 0.6875, -4.5])


def test_fit_matches_a_general_optimiser_on_the_rows():
    scores, y, _ = make_scores(2000, distortion="non_monotone", random_state=0)
    model = SplineCalibrator(n_knots=8, alpha=0.05, smoothing=False).fit(scores, y)
    (curve,) = model.maps_
    centre, unit, knots = curve.centre, curve.unit, curve.knots
    x = 10 * np.arcsinh((scores[:, 1] - scores[:, 0] - centre) / unit / 10)
    basis, roughness = CubicSpline(knots, np.eye(8), bc_type="natural")(x), roughness_matrix(knots)

    def loss(values):
        return 0.025 * values @ roughness @ values - log_expit((2 * y - 1) * (basis @ values)).sum()

    expected = expit(basis @ minimize(loss, np.zeros(8)).x)
    assert_allclose(positive(model, scores), expected, atol=3e-3)


@pytest.mark.parametrize("settings", [{"alpha": 1e9}, {"n_knots": 2}, {}])
def test_without_bends_it_is_logistic_regression(settings):
    scores, y, _ = make_scores(5000, random_state=1)
    expected = LogisticRegression(C=1e6).fit(np.diff(scores), y).predict_proba(np.diff(scores))
    model = SplineCalibrator(**settings).fit(scores, y)
    assert_allclose(model.predict_proba(scores), expected, atol=0.01)


def test_evidence_relaxes_the_penalty_only_for_a_bent_truth():
    straight, bent = (
        SplineCalibrator().fit(*make_scores(5000, distortion=name, random_state=1)[:2]).alpha_[0]
        for name in ("overconfident", "non_monotone")
    )
    assert bent < 0.1 < 1 < straight
