import numpy as np
import pytest
from hypothesis import example, given, settings
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, lsq_linear
from scipy.special import softmax, xlogy

from calib_bnn import ENIRCalibrator
from calib_bnn.datasets import make_scores
from calib_bnn.nonparametric._enir import near_isotonic_path
from tests.nonparametric.problems import noisy_problem, positive, small_problems, tally_of


def convex_solution(tally, penalty):
    """Solve the dual, which is least squares in a box, with SciPy's general solver."""
    if len(tally.scores) == 1:
        return tally.rates
    falls, root = -np.diff(np.eye(len(tally.scores)), axis=0).T, np.sqrt(tally.weights)
    dual = lsq_linear(falls / root[:, None], root * tally.rates, (0, penalty), "bvls", tol=1e-14).x
    return tally.rates - falls @ dual / tally.weights


def path_solution(tally, path, penalty):
    bounds = np.flatnonzero(path.closes_at > penalty)
    sizes = np.diff(np.append(path.starts, len(tally.scores))[bounds])
    return path.blocks(bounds, penalty)[2].repeat(sizes)


@settings(max_examples=60)
@given(small_problems)
@example(noisy_problem(200, 0))
@example(noisy_problem(100, 1, decimals=9, weighted=False))
@example((np.arange(12), [1, 0] * 6, np.full(12, 0.1)))
def test_path_matches_a_convex_solver(problem):
    tally = tally_of(*problem)
    path = near_isotonic_path(tally)
    for penalty in 0.05, 0.3, 0.5, 0.8, 1.0, 1.7, 4.0:
        expected = convex_solution(tally, penalty)
        assert_allclose(path_solution(tally, path, penalty), expected, atol=1e-8)
    isotonic = isotonic_regression(tally.rates, weights=tally.weights).x
    assert_allclose(path_solution(tally, path, 1e6), isotonic, atol=1e-12)


@pytest.mark.parametrize("n_rows", [30, 3000])
@pytest.mark.parametrize("weighted", [False, True])
def test_ensemble_is_the_bic_average_of_every_breakpoint(n_rows, weighted):
    scores, y, _ = make_scores(n_rows, distortion="non_monotone", random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows) if weighted else np.ones(n_rows)
    problem = scores[:, 1] - scores[:, 0], y, weights
    tally = tally_of(*problem)
    path = near_isotonic_path(tally)
    fits = np.array([path_solution(tally, path, at) for at in np.unique(path.closes_at)[:-1]])
    fit = xlogy(tally.positives, fits) + xlogy(tally.weights - tally.positives, 1 - fits)
    n_blocks = 1 + np.sum(np.abs(np.diff(fits)) > 1e-10, axis=1)
    expected = softmax(fit.sum(axis=1) - n_blocks * np.log(weights.sum()) / 2) @ fits
    model = ENIRCalibrator(smoothing=False, weight_type="counts").fit(*problem)
    assert_allclose(positive(model, tally.scores), expected, atol=1e-9)


def test_rows_already_in_order_keep_the_only_model():
    model = ENIRCalibrator(smoothing=False).fit([0.1, 0.2, 0.6, 0.9], [0, 0, 1, 1])
    assert_allclose(positive(model, [0.15, 0.3, 0.7]), [0, 0.25, 1])
