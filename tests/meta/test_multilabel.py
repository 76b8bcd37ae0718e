"""The pooled map against a known generator, and a calibrator for each label against one alone."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier

import calib_bnn as cb
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning
from calib_bnn.metrics import get_scorer
from tests.common import held_out_margins, make
from tests.export.common import assert_exports_agree


def tagged(n_rows=300, n_labels=6, level=-2.0, seed=0):
    """Overconfident margins, labels and the true probabilities."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(level, 1.5, (n_rows, n_labels))
    margins = 2 * truth + 0.4 * np.sin(np.arange(n_labels))
    return margins, 1.0 * (rng.random(truth.shape) < expit(truth)), expit(truth)


def excess(proba, truth):
    """The mean Kullback-Leibler divergence from the truth."""
    return np.mean(truth * np.log(truth / proba) + (1 - truth) * np.log((1 - truth) / (1 - proba)))


def pooled(**params):
    return cb.MultilabelCalibrator(random_state=0, **params)


def test_rare_labels_borrow_strength():
    (X, y, _), (new, _, truth) = tagged(300, 30, -4), tagged(2000, 30, -4, seed=1)
    y[:, 0], y[:, 1] = np.nan, np.where(y[:, 1] == 1, np.nan, 0)
    proba = pooled().fit(X, y).predict_proba(new)
    alone = pooled(calibrator=cb.PlattScaling()).fit(X[:, 2:], y[:, 2:])
    assert excess(proba, truth) < excess(alone.predict_proba(new[:, 2:]), truth[:, 2:]) / 2
    assert_allclose(proba[:, :2].mean(axis=0), truth[:, :2].mean(axis=0), rtol=0.5)


def test_a_label_learns_from_the_other_scores():
    X, y, truth = tagged(2000, 3, level=0)
    y[:, 0] = y[:, 1]  # Its own score says nothing.
    assert excess(pooled().fit(X, y).predict_proba(X)[:, 0], truth[:, 1]) < 0.01


def test_intervals_cover_the_truth_and_widen_for_an_unknown_label():
    X, y, truth = tagged(1000, 12)
    y[:, 0] = np.nan
    lower, upper = pooled().fit(X, y).predict_interval(X)
    assert np.mean((lower < truth) & (truth < upper)) > 0.85
    widths = (upper - lower).mean(axis=0)
    assert widths[0] > widths[1:].max()
    assert widths[1:].max() < 0.1


def peak_bytes(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_draws_for_a_row_of_many_labels_take_less_memory_than_the_fit():
    X, y, _ = tagged(40, 1000)
    calibrator = pooled()
    fit = peak_bytes(calibrator.fit, X, y)
    assert peak_bytes(calibrator.predict_interval, X[:1]) < fit
    assert peak_bytes(calibrator.sample_proba, X[:1]) < fit


@pytest.mark.parametrize("calibrator", [None, cb.HistogramBinning()])
def test_draws_for_many_rows_are_held_once(calibrator, monkeypatch):
    monkeypatch.setattr("calib_bnn._core.predictor.DRAW_ELEMENTS", 1 << 15)
    X, y, _ = tagged(500, 20)
    fitted = pooled(calibrator=calibrator).fit(X, y)
    assert peak_bytes(fitted.sample_proba, X, 200) < 1.5 * 200 * X.nbytes


def test_an_odd_number_of_draws_begins_the_even_number():
    X, y, _ = tagged()
    fitted = pooled().fit(X, y)
    assert_allclose(fitted.sample_proba(X, 5), fitted.sample_proba(X, 8)[:5], rtol=1e-12)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
def test_weights_are_repeats_and_rows_are_independent(seed):
    X, y, _ = tagged(60, 3, seed=seed)
    counts = np.random.RandomState(seed).randint(0, 4, 60)
    weighted = pooled().fit(X, y, counts)
    proba = weighted.predict_proba(X)
    repeated = pooled().fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0))
    assert_allclose(proba, repeated.predict_proba(X), atol=1e-6)
    assert_allclose(weighted.predict_proba(X[7:8]), proba[7:8])


def test_every_form_of_the_same_input_agrees():
    X, y, _ = tagged()
    expected = pooled().fit(X, y).predict_proba(X)
    for scores, labels in [(X, csr_array(y)), (expit(X), y == 1), (pd.DataFrame(X), y.tolist())]:
        assert_allclose(pooled().fit(scores, labels).predict_proba(scores), expected, atol=1e-6)


def test_a_calibrator_for_each_label_sees_its_known_rows():
    X, y, _ = tagged()
    y[::3, 2] = np.nan
    known = ~np.isnan(y[:, 2])
    alone = cb.IsotonicCalibrator().fit(X[known, 2], y[known, 2])
    each = pooled(calibrator=cb.IsotonicCalibrator()).fit(X, y)
    assert_allclose(each.predict_proba(X)[:, 2], alone.predict_proba(X[:, 2])[:, 1])
    assert not hasattr(each, "sample_proba")


@pytest.mark.parametrize("calibrator", [None, cb.BetaCalibrator()])
def test_exports(calibrator):
    X, y, _ = tagged(n_labels=3)
    assert_exports_agree(pooled(calibrator=calibrator).fit(expit(X), y), expit(X).round(2))


def test_a_search_prefers_the_pooled_map_on_few_rows():
    X, y, _ = tagged(100, 10, level=-1)
    y[::4, 0] = np.nan
    grid = {"calibrator": [cb.IsotonicCalibrator(), None]}
    search = GridSearchCV(pooled(), grid, scoring=get_scorer("log_loss"), cv=KFold(2)).fit(X, y)
    assert search.best_index_ == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y[:, :5]), r"shape \(300, 5\); expected \(300, 6\)"),
        (lambda X, y: (X, y[:, 0]), r"shape \(300,\); expected \(300, 6\)"),
        (lambda X, y: (X, 2 * y - 1), "has -1 in row 0"),
        (lambda X, y: (X, y * np.nan), "Every label"),
        (lambda X, y: (X, [["a"], ["a", "b"]] * 150), "MultiLabelBinarizer"),
        (lambda X, y: (X, np.where(np.arange(6) + y, y, np.nan)), "'0' is 1 or NaN and never 0"),
        (lambda X, y: (X, 0.5 * y), "Soft labels"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        pooled().fit(*change(*tagged()[:2]))


def test_doubtful_input_warns():
    X, y, _ = tagged()
    with pytest.warns(AmbiguousScoresWarning, match="the rarer"):
        pooled().fit(-X, y)
    with pytest.warns(WeakEvidenceWarning, match="every known outcome"):
        pooled().fit(X, 0 * y)


def test_the_wrapper_calibrates_held_out_scores():
    X, y, _ = tagged(200, 4)
    y, model = y.astype(int), OneVsRestClassifier(LogisticRegression())
    wrapper = cb.CalibratedClassifier(model, cv=KFold(3), random_state=0).fit(X, y)
    held_out, _ = held_out_margins(model, X, y, KFold(3))
    expected = pooled().fit(held_out, y).predict_proba(model.fit(X, y).decision_function(X))
    assert_allclose(wrapper.predict_proba(X), expected, atol=1e-8)
    assert_array_equal(wrapper.predict(X), expected > 0.5)
    assert wrapper.predict_interval(X)[0].shape == y.shape


@pytest.mark.parametrize(
    "model",
    [RandomForestClassifier(10, random_state=0), MultiOutputClassifier(LogisticRegression())],
    ids=["forest", "multioutput"],
)
def test_the_wrapper_reads_a_list_of_probabilities(model):
    (X, y, _), (other, labels, _) = tagged(200, 2), tagged(200, 2, seed=1)
    model.fit(other, labels.astype(int))
    scores = np.column_stack([proba[:, 1] for proba in model.predict_proba(X)])
    wrapper = cb.CalibratedClassifier(FrozenEstimator(model), cb.PlattScaling()).fit(X, y)
    expected = pooled(calibrator=cb.PlattScaling()).fit(scores, y).predict_proba(scores)
    assert_allclose(wrapper.predict_proba(X), expected)


def test_the_wrapper_refuses_one_hot_classes_and_passes_groups_on():
    X, y, _ = tagged(120, 2, level=0)
    model = OneVsRestClassifier(LogisticRegression())
    with pytest.raises(ValueError, match="argmax"):
        cb.CalibratedClassifier(model).fit(X, np.c_[y[:, 0], 1 - y[:, 0]])
    wrapper = cb.CalibratedClassifier(model, make(cb.AutoCalibrator), cv=GroupKFold(2))
    rows = np.repeat(np.arange(120), 4)
    wrapper.fit(
        X[rows] + np.random.default_rng(0).normal(0, 0.01, X[rows].shape), y[rows], groups=rows
    )
    assert wrapper.calibrators_[0].calibrators_[1].total_weight_ == pytest.approx(120, rel=0.05)


def test_columns_in_another_order_are_refused_after_the_fit():
    X, y = (pd.DataFrame(part) for part in tagged()[:2])
    fitted = pooled().fit(X, y)
    for call in (
        lambda: fitted.predict_proba(X.iloc[:, ::-1]),
        lambda: fitted.score(X, y.iloc[:, ::-1]),
        lambda: get_scorer("log_loss")(fitted, X, y.iloc[:, ::-1]),
    ):
        with pytest.raises(ValueError, match="in the order"):
            call()


@pytest.mark.parametrize("calibrator", [None, cb.PlattScaling()], ids=repr)
def test_scores_and_labels_are_paired_by_name(calibrator, tmp_path):
    X, y = tagged()[:2]
    names, order = np.array(["ant", "bee", "cat", "dog", "eel", "fox"]), [2, 0, 1, 5, 3, 4]
    scores = pd.DataFrame(X, columns=np.char.add("logit_", names))
    labels = pd.DataFrame(y[:, order], columns=np.char.add("y_", names[order]))
    expected = cb.MultilabelCalibrator(calibrator).fit(X[:, order], y[:, order])
    cb.save(cb.MultilabelCalibrator(calibrator).fit(scores, labels), tmp_path / "m.calib")
    model = cb.load(tmp_path / "m.calib")
    np.testing.assert_allclose(model.predict_proba(scores), expected.predict_proba(X[:, order]))
    np.testing.assert_allclose(
        cb.export.to_jax(model)(X), expected.predict_proba(X[:, order]), atol=1e-4
    )


def test_headers_that_only_count_the_columns_pair_nothing():
    X, y = tagged()[:2]
    model = pooled().fit(pd.DataFrame(X), pd.DataFrame(y, columns=[*"301254"]))
    expected = pooled().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame(X)), expected)


def test_labels_that_the_scores_separate_get_a_sharp_curve():
    scores, new = np.random.default_rng(0).normal(-1, 2, (2, 2000, 10))
    proba = cb.MultilabelCalibrator(random_state=0).fit(scores, scores > 0).predict_proba(new)
    # As sharp as a slope of 45, whose loss is the density at 0 times π² / (6 × 45).
    assert log_loss((new > 0).ravel(), proba.ravel()) < 0.176 * np.pi**2 / (6 * 45)


@pytest.mark.parametrize("count", [1e7, 1e9, 1e12])
@pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.AmbiguousWeightsWarning")
def test_huge_counts_converge_on_each_label_s_rate(count):
    rng = np.random.default_rng(0)
    scores = rng.normal(-1, 2, (200, 4))
    labels = rng.logistic(size=scores.shape) < scores
    model = cb.MultilabelCalibrator(weight_type="counts").fit(scores, labels, np.full(200, count))
    np.testing.assert_allclose(model.predict_proba(scores).mean(0), labels.mean(0), atol=1e-3)
