import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import trapezoid
from scipy.optimize import minimize_scalar
from scipy.special import expit
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import fbeta_score

from calib_bnn import decisions
from tests.metrics.common import draw


def test_least_cost_actions_with_abstention():
    proba = [[0.9, 0.1], [0.6, 0.4], [0.1, 0.9]]
    costs = [[0, 2, 0.3], [1, 0, 0.3]]
    assert_array_equal(decisions.least_cost_actions(proba, costs), [0, 2, 1])
    named = decisions.least_cost_actions(proba, costs, actions=[0, 1, "ask"])
    assert named.tolist() == [0, "ask", 1]


def test_zero_one_costs_choose_the_top_class():
    proba = draw(30_000)[1]
    assert_array_equal(decisions.least_cost_actions(proba, 1 - np.eye(3)), proba.argmax(axis=1))


def test_the_cost_curve_counts_the_errors_at_each_threshold():
    y, proba = draw(n_classes=2)
    p = proba[:, 1].round(1)
    curve = decisions.cost_curve(y, p)

    def cost(ratio, threshold):
        return 2 * np.mean(np.where(p > threshold, ratio * (1 - y), (1 - ratio) * y))

    for ratio in (0.03, 0.27, 0.55, 0.98):
        expected = [
            cost(ratio, ratio),
            min(cost(ratio, threshold) for threshold in [-1, *np.unique(p)]),
            min(cost(ratio, -1), cost(ratio, 1)),
        ]
        assert_allclose([np.interp(ratio, curve.thresholds, part) for part in curve[1:]], expected)


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 20), st.integers(1, 3)), min_size=1, max_size=40
    )
)
def test_the_areas_are_brier_scores(rows):
    y, twentieths, weights = np.transpose(rows)
    p = twentieths / 20
    curve = decisions.cost_curve(y, p, sample_weight=weights)
    best = IsotonicRegression().fit(p, y, sample_weight=weights).predict(p)
    for costs, forecast in zip(curve[1:], (p, best, np.average(y, weights=weights)), strict=True):
        brier = np.average((y - forecast) ** 2, weights=weights)
        assert trapezoid(costs, curve.thresholds) == pytest.approx(brier, abs=1e-12)


@pytest.mark.parametrize("beta", [0.5, 1, 3])
def test_no_threshold_has_a_better_fscore(beta):
    # Each forecast comes true exactly as often as it says.
    p, counts = np.arange(1, 10) / 10, np.arange(9, 0, -1) ** 2
    y, both, weights = np.repeat([1, 0], 9), np.tile(p, 2), np.r_[counts * p, counts * (1 - p)]
    threshold, fscore = decisions.best_fscore_threshold(p, beta=beta, sample_weight=counts)
    ours, *others = (
        fbeta_score(y, both >= cut, beta=beta, sample_weight=weights) for cut in [threshold, *p]
    )
    assert fscore == pytest.approx(ours) == pytest.approx(max(others))
    assert threshold == pytest.approx(fscore / (1 + beta**2))


def bayes(x, priors):
    joint = norm.pdf(x[:, None], 2 * np.arange(len(priors))) * priors
    return joint / joint.sum(axis=1, keepdims=True)


def test_adjusting_priors_is_bayes_rule():
    x = np.linspace(-2, 6, 20)
    before = bayes(x, [0.5, 0.3, 0.2])
    before.flags.writeable = False
    adjusted = decisions.adjust_priors(before, [50, 30, 20], [0.1, 0.0, 0.9])
    assert_allclose(adjusted, bayes(x, [0.1, 0.0, 0.9]))
    one_column = decisions.adjust_priors(bayes(x, [0.7, 0.3])[:, 1], 0.3, 0.01)
    assert_allclose(one_column, bayes(x, [0.99, 0.01])[:, 1])


def test_em_recovers_the_new_priors():
    rng = np.random.default_rng(0)
    x = rng.normal(2 * rng.choice(3, 20_000, p=[0.1, 0.2, 0.7]))
    estimate = decisions.estimate_priors(bayes(x, [0.5, 0.3, 0.2]), [0.5, 0.3, 0.2])
    assert_allclose(estimate, [0.1, 0.2, 0.7], atol=0.015)


def test_em_maximises_the_weighted_likelihood():
    x, weights = np.linspace(-1, 2, 30), np.arange(30)
    best = minimize_scalar(
        lambda share: -weights @ np.log((1 - share) * norm.pdf(x) + share * norm.pdf(x, 2)),
        bounds=(0, 1),
    )
    estimate = decisions.estimate_priors(bayes(x, [0.8, 0.2]), 0.2, sample_weight=weights)
    assert estimate[1] == pytest.approx(best.x, abs=1e-4)
    with pytest.raises(ValueError, match="max_iter=1, and has not found"):
        decisions.estimate_priors(bayes(x, [0.8, 0.2]), 0.2, max_iter=1)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("least_cost_actions", ([2.0, -1.0], np.eye(2)), "softmax"),
        ("least_cost_actions", ([0.5], np.eye(3)), "one row for each true class"),
        ("least_cost_actions", ([0.5], [[0, np.inf], [1, 0]]), "finite cost"),
        ("cost_curve", draw(), "needs two classes"),
        ("best_fscore_threshold", ([0.0, 0.0],), "undefined"),
        ("best_fscore_threshold", (np.eye(3),), "needs two classes"),
        ("adjust_priors", ([0.5], [1, 0], [1, 1]), "old_priors is 0 for column 1"),
        ("adjust_priors", ([0.5], [1, 1], [1, 1, 1]), "each of the 2 classes"),
        ("adjust_priors", ([0.5], [1, 1], [-1, 2]), "not negative"),
        ("adjust_priors", ([0.5, 1.0], 0.5, 0.0), "Row 1 .* rules out"),
        ("estimate_priors", ([0.5], pd.Series([1, 1, 0]).value_counts()), "sort_index"),
        ("estimate_priors", ([np.nan], 0.5), "NaN"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(decisions, function)(*arguments)


@pytest.mark.parametrize(("old", "level"), [(0.5, -1), (0.5, 1), (0.05, -4)])
def test_a_subgroup_is_not_taken_for_new_priors(old, level):
    proba = expit(np.random.default_rng(0).normal(level, 0.5, 3000))
    with pytest.raises(ValueError, match="No class frequencies explain"):
        decisions.estimate_priors(proba, old)


@pytest.mark.parametrize("distance", [1.5, 2.5, 3, 4, 6])
def test_an_absent_class_is_found_absent(distance):
    for seed in range(10):
        x = np.random.default_rng(seed).normal(size=300)
        proba = expit(norm.logpdf(x, distance) - norm.logpdf(x))
        assert decisions.estimate_priors(proba, 0.5)[1] < 0.08


def test_priors_that_are_nearly_the_best_come_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="within sampling error"):
        found = decisions.estimate_priors([0.9] * 26 + [0.1] * 74, 0.5, max_iter=12)
    assert found[1] == pytest.approx(0.2, abs=1e-3)
