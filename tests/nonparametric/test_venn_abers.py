import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression
from scipy.stats import binomtest

from calib_bnn import VennAbersCalibrator
from calib_bnn.datasets import make_scores
from calib_bnn.exceptions import NoEffectWarning
from tests.nonparametric.problems import noisy_problem, positive, small_problems


def refit(scores, y, weights, new, label):
    distinct, entry = np.unique(np.append(scores, new), return_inverse=True)
    weights = np.append(weights, 1)
    totals = np.bincount(entry, weights)
    rates = np.bincount(entry, weights * np.append(y, label)) / totals
    return isotonic_regression(rates, weights=totals).x[distinct == new].item()


@settings(max_examples=60)
@given(small_problems)
@example(np.array(noisy_problem(600, 0)) * [[5], [1], [1]])
@example(np.array(noisy_problem(600, 1, decimals=9, weighted=False)) * [[5], [1], [1]])
def test_matches_a_brute_force_refit(problem):
    grid = np.append(np.arange(-7, 7, 0.25), problem[0][:50])
    p0, p1 = ([refit(*problem, new, label) for new in grid] for label in (0, 1))
    model = VennAbersCalibrator(smoothing=False, input_type="logits", weight_type="counts")
    assume(model.fit(*problem).score_line_[0] > 0)  # Scores that plainly fall are turned round.
    lower, upper = model.predict_interval(grid)
    assert_allclose(lower, np.transpose([1 - np.array(p1), p0]), atol=1e-12)
    assert_allclose(upper, np.transpose([1 - np.array(p0), p1]), atol=1e-12)
    assert_allclose(positive(model, grid), p1 / (1 - np.array(p0) + p1))


@pytest.mark.parametrize("multiclass", ["ovr", "top_label"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_interval_holds_the_prediction_and_narrows(multiclass, n_classes):
    widths = []
    for n_rows in 100, 10_000:
        scores, y, _ = make_scores(n_rows, n_classes=n_classes, random_state=0)
        model = VennAbersCalibrator(multiclass=multiclass).fit(scores, y)
        (lower, upper), proba = model.predict_interval(scores), model.predict_proba(scores)
        assert np.all((lower >= 0) & (lower <= proba) & (proba <= upper) & (upper <= 1))
        widths.append(np.mean(upper - lower))
    assert 0 < widths[1] < widths[0] / 5


def test_a_level_gives_one_block_its_exact_binomial_interval():
    model = VennAbersCalibrator(smoothing=False).fit([0.5] * 20, [1] * 3 + [0] * 17)
    lower, upper = model.predict_interval([0.5], level=0.8)
    assert_allclose([lower[0, 1], upper[0, 1]], binomtest(3, 20).proportion_ci(0.8))
    with pytest.warns(NoEffectWarning, match="no draws"):
        model.predict_interval([0.5], n_draws=10)
