import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from calib_bnn.datasets import DISTORTIONS, make_scores, true_probabilities


@pytest.mark.parametrize("n_classes", [2, 3, 12])
@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_labels_follow_the_truth_wherever_the_scores_lie(distortion, n_classes):
    scores, y, truth = make_scores(
        20_000, n_classes=n_classes, distortion=distortion, random_state=0
    )
    for rows in np.array_split(np.argsort(softmax(scores, axis=1)[:, -1]), 10):
        chance = truth[rows, -1]
        surplus = np.sum(y[rows] == n_classes - 1) - chance.sum()
        assert abs(surplus) < 4 * np.sqrt(chance @ (1 - chance)) + 1


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_truth_is_a_function_of_the_reported_probabilities(distortion):
    scores, _, truth = make_scores(200, n_classes=3, distortion=distortion, random_state=1)
    reported = np.log(softmax(scores, axis=1))
    assert_allclose(true_probabilities(reported, distortion=distortion), truth, atol=1e-12)


@pytest.mark.parametrize(
    ("distortion", "slope", "intercept"),
    [("none", 1, 0), ("overconfident", 0.4, 0), ("underconfident", 2.5, 0), ("shifted", 1, -2)],
)
def test_logistic_regression_finds_the_stated_distortion(distortion, slope, intercept):
    scores, y, _ = make_scores(30_000, distortion=distortion, random_state=2)
    model = LogisticRegression(C=1e6).fit(np.diff(scores), y)
    assert model.coef_[0, 0] == pytest.approx(slope, rel=0.04)
    assert model.intercept_[0] == pytest.approx(intercept, abs=0.08)


def test_non_monotone_truth_matches_its_formula_and_turns_back():
    margins = np.array([-800.0, -3.0, -0.5, 0.5, 3.0, 800.0])
    truth = true_probabilities(margins, distortion="non_monotone")[:, 1]
    assert_allclose(truth, expit(margins * (1 - 4 * np.exp(-(margins**2)))))
    assert truth[1] < truth[3] < 0.3 < 0.7 < truth[2] < truth[4]


def test_the_mixed_distortion_stretches_the_gaps_and_adds_a_bias():
    honest = make_scores(50, n_classes=3, distortion="none", random_state=0)[0]
    scores, _, truth = make_scores(50, n_classes=3, distortion="mixed", random_state=0)
    gaps = honest.max(axis=1, keepdims=True) - honest
    assert_allclose(scores, [-1, 0, 1] - 1.5 * gaps - 0.05 * gaps**2)
    assert_allclose(truth, softmax(honest, axis=1))


@pytest.mark.parametrize(("n_classes", "accuracy"), [(2, 0.8), (3, 0.5), (100, 0.95)])
def test_best_accuracy_is_the_one_asked_for(n_classes, accuracy):
    _, y, truth = make_scores(
        10_000, n_classes=n_classes, distortion="mixed", accuracy=accuracy, random_state=3
    )
    assert np.mean(truth.argmax(axis=1) == y) == pytest.approx(accuracy, abs=0.015)


def test_float32_is_the_same_draw_rounded():
    single = make_scores(100, dtype=np.float32, random_state=4)
    double = make_scores(100, random_state=4)
    assert single[0].dtype == single[2].dtype == np.float32
    assert_array_equal(single[0], double[0].astype(np.float32))


@pytest.mark.parametrize(
    "bad",
    [{"n_samples": 0}, {"n_classes": 1}, {"distortion": "odd"}, {"accuracy": 0.5}, {"dtype": int}],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        make_scores(**bad)
