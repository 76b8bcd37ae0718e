"""Label matrices in the metrics, the intervals and the scorers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multioutput import MultiOutputClassifier

from calib_bnn import metrics
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.metrics import expected_calibration_error as ece
from tests.metrics.common import METRICS


def draw(n_rows=120, n_labels=3, seed=0, unknown=0.0):
    rng = np.random.default_rng(seed)
    proba = rng.random((n_rows, n_labels))
    Y = (rng.random(proba.shape) < proba**2).astype(float)
    Y[1:][rng.random(Y[1:].shape) < unknown] = np.nan
    return Y, proba


def sklearn_log_losses(Y, proba, weights):
    return [
        log_loss(y[known], p[known], sample_weight=weights[known], labels=[0, 1])
        for y, p, known in zip(Y.T, proba.T, ~np.isnan(Y.T), strict=True)
    ]


def test_the_error_is_that_of_each_labels_own_probability():
    # The first label's top-label confidence is 0.7 in every row, and is right in three of four.
    Y = [[0, 1], [1, 1], [1, np.nan], [1, 0]]
    proba = [[0.3, 0.9], [0.3, 0.9], [0.7, 0.1], [0.7, 0.9]]
    assert_allclose(ece(Y, proba, average=None), [0.25, 0.9 - 2 / 3])
    assert ece(Y, proba) == pytest.approx((0.25 + 0.9 - 2 / 3) / 2)


@given(st.integers(1, 30), st.integers(1, 5), st.floats(0, 0.9), st.integers(0, 99))
def test_log_loss_is_scikit_learns_on_the_known_cells(n_rows, n_labels, unknown, seed):
    Y, proba = draw(n_rows, n_labels, seed, unknown)
    weights = np.random.default_rng(seed).uniform(0.1, 3, n_rows)
    for array in (Y, proba, weights):
        array.flags.writeable = False
    expected = sklearn_log_losses(Y, proba, weights)
    parts = metrics.decompose_score(Y, proba, sample_weight=weights, average=None)
    assert_allclose(parts.score, expected)
    mean = metrics.decompose_score(Y, proba, sample_weight=weights, average="macro")
    assert mean.score == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_is_the_mean_of_its_two_class_figures(name):
    Y, proba = draw(unknown=0.2)
    Y[:, 2] *= 0  # No positive row.
    weights = np.arange(len(Y)) % 3
    has_kind = name.endswith(("ece", "mce", "ks")) and name != "classwise_ece"
    options = {"kind": "positive"} if has_kind else {}
    expected = [
        METRICS[name](y[known], p[known], sample_weight=weights[known], **options)
        for y, p, known in zip(Y.T, proba.T, ~np.isnan(Y.T), strict=True)
    ]
    assert_allclose(METRICS[name](Y, proba, sample_weight=weights, average=None), expected)
    mean = METRICS[name](Y, proba, sample_weight=weights)
    assert type(mean) is float
    assert mean == pytest.approx(np.mean(expected))


def test_containers_and_a_label_that_is_never_known():
    Y, proba = draw()
    for form in (csr_array(Y), Y == 1, Y.tolist(), pd.DataFrame(Y).astype("Int8")):
        assert ece(form, proba) == ece(Y, proba)
    Y[:, 0] = np.nan
    assert np.isnan(ece(Y, proba, average=None)).tolist() == [True, False, False]
    assert ece(Y, proba) == ece(Y[:, 1:], proba[:, 1:])


def test_one_hot_rows_are_labels_only_where_something_says_so():
    Y, proba = np.eye(2), np.array([[0.75, 0.25], [0.25, 0.75]])
    with pytest.raises(ValueError, match=r"argmax.*average='macro'"):
        ece(Y, proba)
    with pytest.raises(ValueError, match="one-hot"):
        ece([*Y, [np.nan, np.nan]], [*proba, [0.5, 0.5]])
    assert ece(Y, proba, average="macro") == pytest.approx(0.25)
    assert ece(Y, [[0.75, 0.75], [0.25, 0.25]]) == pytest.approx(0.5)


def test_columns_are_paired_by_name():
    Y, proba = draw()
    scores = pd.DataFrame(proba[:, [1, 2, 0]], columns=["p_b", "p_c", "p_a"])
    assert ece(pd.DataFrame(Y, columns=[*"abc"]), scores) == ece(Y, proba)
    scores.columns = ["p_b", "p_c", "p_as"]
    assert ece(pd.DataFrame(Y, columns=[*"abc"]), scores) == ece(Y, proba)
    # These only count the columns.
    assert ece(pd.DataFrame(Y, columns=[*"120"]), pd.DataFrame(proba)) == ece(Y, proba)


def test_refusals():
    Y, proba = draw()
    for arguments, options, message in [
        ((Y, proba[:, :2]), {}, r"\(120, 3\); expected \(120, 2\)"),
        ((2 * Y - 1, proba), {}, "has -1 in row"),
        ((Y, 5 * proba), {}, "expit"),
        ((Y * np.nan, proba), {}, "NaN in every row"),
        ((Y, proba), {"labels": [0, 1, 2]}, "Leave it out"),
        ((Y, proba), {"average": "micro"}, "average must be"),
        ((Y[:, 0], proba[:, 0]), {"average": None}, "one class a row"),
    ]:
        with pytest.raises(ValueError, match=message):
            ece(*arguments, **options)
    for test in (metrics.consistency_test, metrics.skce_test, metrics.spiegelhalter_test):
        with pytest.raises(ValueError, match="for each label"):
            test(Y, proba)
    with pytest.raises(ValueError, match="average must be"):
        metrics.get_scorer("ece", average=None)


def test_intervals_resample_whole_rows():
    # Copies of a label add no evidence, so they must not narrow the interval.
    Y, proba = draw(n_labels=1)
    options = {"n_resamples": 50, "random_state": 0}
    alone = metrics.bootstrap_interval(Y[:, 0], proba[:, 0], metric="positive_ece", **options)
    copies = np.tile(Y, 4), np.tile(proba, 4)
    assert_allclose(metrics.bootstrap_interval(*copies, **options), alone)
    alone = metrics.compare_predictions(Y[:, 0], proba[:, 0] ** 2, proba[:, 0], **options)
    assert_allclose(
        metrics.compare_predictions(copies[0], copies[1] ** 2, copies[1], **options), alone
    )
    with pytest.warns(WeakEvidenceWarning, match="no event"):
        metrics.bootstrap_interval(0 * copies[0], copies[1], **options)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(5, min_samples_leaf=30, random_state=0),
        MultiOutputClassifier(LogisticRegression()),
    ],
)
def test_scorers_take_classifiers_that_give_an_array_for_each_label(model):
    Y, X = draw()
    columns = np.column_stack([proba[:, 1] for proba in model.fit(X, Y).predict_proba(X)])
    expected = np.mean(sklearn_log_losses(Y, columns, np.ones(len(Y))))
    assert metrics.get_scorer("log_loss")(model, X, Y) == pytest.approx(-expected)
