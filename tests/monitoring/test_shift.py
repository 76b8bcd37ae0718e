"""The check without labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binom, chi2_contingency

from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.monitoring import check_shift
from tests.monitoring.common import sample

pytestmark = pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.WeakEvidenceWarning")


def assert_keeps_level(pvalues):
    assert np.sum(np.less(pvalues, 0.1)) <= binom.ppf(0.995, len(pvalues), 0.1)


def test_two_grades_give_pearsons_test_twice():
    shift = check_shift([0.2] * 600 + [0.8] * 400, [0.2] * 270 + [0.8] * 230)
    pearson = chi2_contingency([[600, 400], [270, 230]], correction=False).pvalue
    assert shift.pvalue == pytest.approx(2 * pearson, rel=0.02)
    # Class 0 has the grade 0.8 in 1/7 of its rows, and class 1 in 8/11.
    assert shift.priors[1] == pytest.approx((0.46 - 1 / 7) / (8 / 11 - 1 / 7), abs=1e-4)


@pytest.mark.parametrize(
    ("n_classes", "n_old", "n_new"), [(2, 300, 300), (4, 400, 20), (3, 30, 400)]
)
def test_both_pvalues_keep_their_level(n_classes, n_old, n_new):
    rng, even, rates = np.random.default_rng(0), np.ones(n_classes), np.arange(n_classes) * 3 + 1
    pvalues = []
    for _ in range(40):
        old = sample(rng, n_old, even)[1]
        same, moved = (check_shift(old, sample(rng, n_new, each)[1]) for each in (even, rates))
        pvalues.append([same.pvalue, moved.label_shift_pvalue])
    for column in np.transpose(pvalues):
        assert_keeps_level(column)
        assert column.min() < 0.2


def test_many_classes_with_few_reference_rows_keep_the_level():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(8):
        old, new = (sample(rng, n, np.ones(60), gap=3.5)[1] for n in (40, 600))
        pvalues.append(check_shift(old, new).label_shift_pvalue)
    assert_keeps_level(pvalues)


@pytest.mark.parametrize("rates", [[0.85, 0.15], [0.5, 0.3, 0.15, 0.05, 0.0]])
def test_new_rates_are_estimated_with_their_accuracy(rates):
    rng = np.random.default_rng(0)
    (_, old), (y, new) = sample(rng, 2000, np.ones(len(rates))), sample(rng, 2000, rates)
    shift = check_shift(old, new)
    assert shift.pvalue < 1e-10
    assert shift.priors == pytest.approx(rates, abs=0.03)
    assert shift.expected_accuracy == pytest.approx(np.mean(new.argmax(axis=1) == y), abs=0.02)


def test_the_accuracy_is_that_of_the_predictions_as_given():
    # Class 1 is missed in 3/11 of its rows, and nothing else is left.
    shift = check_shift([0.2] * 600 + [0.8] * 400, [0.2] * 300 + [0.8] * 800)
    assert shift.expected_accuracy == pytest.approx(8 / 11, abs=0.01)


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("change", [{"noise": 1.3}, {"temperature": 1.3}, {"temperature": 0.75}])
def test_other_changes_withhold_the_accuracy(n_classes, change):
    rng, even = np.random.default_rng(0), np.ones(n_classes)
    shift = check_shift(sample(rng, 2000, even)[1], sample(rng, 2000, even, **change)[1])
    assert max(shift.pvalue, shift.label_shift_pvalue) < 1e-3
    assert shift.expected_accuracy is None


def test_a_slightly_miscalibrated_reference_is_allowed_for():
    rng = np.random.default_rng(0)
    old, new = (sample(rng, 40_000, r, gap=1.0, temperature=1.1)[1] for r in ([1, 1], [6, 1]))
    assert check_shift(old, new).label_shift_pvalue > 0.05


@pytest.mark.parametrize("new", [np.full(500, 0.5), np.linspace(0.15, 0.2, 500)])
def test_scores_that_no_rates_could_give(new):
    old = sample(np.random.default_rng(0), 500, [1, 1], gap=0.7)[1]
    shift = check_shift(old, new)
    assert shift.label_shift_pvalue < 1e-6
    assert shift.expected_accuracy is None


def test_related_rows_count_once():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(15):
        rows = np.arange(200).repeat(rng.integers(1, 20, 200))
        old, new = (sample(rng, 200, [1, 1])[1][rows] for _ in range(2))
        near = [softmax(rng.normal(np.log(each), 0.01), axis=1) for each in (old, new)]
        grouped = check_shift(*near, reference_groups=rows, new_groups=rows)
        pvalues += [check_shift(old, new).pvalue, grouped.pvalue]
    assert_keeps_level(pvalues)


def test_grades_that_have_all_moved_are_no_copies():
    rng = np.random.default_rng(0)
    old, new = rng.integers(1, 50, (2, 2000)) / 50
    assert check_shift(old, 0.5 + 0.85 * (new - 0.5)).pvalue < 1e-6


def test_precision_and_shape_are_no_shift():
    grades = np.random.default_rng(0).integers(0, 11, 3000) / 10
    assert check_shift(np.column_stack([1 - grades, grades]), np.float32(grades)).pvalue > 0.99


@given(st.integers(2, 5), st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_any_votes_give_valid_figures_in_any_order(n_classes, n_old, n_new, seed):
    rng = np.random.default_rng(seed)
    old, new = (rng.multinomial(2, np.ones(n_classes) / n_classes, n) / 2 for n in (n_old, n_new))
    shift, shuffled = check_shift(old, new), check_shift(old[::-1], rng.permutation(new))
    assert 0 <= min(shift.pvalue, shift.label_shift_pvalue) <= 1
    assert shift.priors.sum() == pytest.approx(1)
    assert shuffled[:3:2] == pytest.approx(shift[:3:2], abs=1e-6)


def test_vague_rates_draw_a_warning():
    with pytest.warns(WeakEvidenceWarning, match="too few"):
        check_shift([0.2, 0.8] * 50, [0.2, 0.8, 0.8])


def test_refusals():
    table = pd.DataFrame({"a": [0.2], "b": [0.8]})
    for old, new, message in (
        ([0.5], np.full((1, 3), 1 / 3), "is for 2 classes, but new_proba is for 3"),
        ([0.5], [np.nan], "new_proba contains NaN"),
        ([2.5], [0.5], "reference_proba must hold probabilities"),
        (table, table[["b", "a"]], "in that order"),
    ):
        with pytest.raises(ValueError, match=message):
            check_shift(old, new)


@pytest.mark.filterwarnings("ignore:These .* rows leave a prior", "ignore:estimate_priors stopped")
def test_scores_that_say_next_to_nothing_foretell_no_accuracy():
    rng = np.random.default_rng(0)
    shift = check_shift(*rng.normal(0.7, 0.005, (2, 2000)))
    assert shift.label_shift_pvalue > 0.05
    assert shift.expected_accuracy is None
