import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict, cross_val_score

from calib_bnn import (
    AutoCalibrator,
    HistogramBinning,
    IdentityCalibrator,
    TemperatureScaling,
    VectorScaling,
)
from calib_bnn._core.folds import deal_folds
from calib_bnn._core.rows import CalibrationSet
from calib_bnn.meta._auto import blend_shares
from calib_bnn.metrics import ece_scorer
from tests.common import overconfident

LOGITS, LABELS, TRUTH = overconfident(1200)
SHIFTED = LOGITS + np.array([3, 0, -3])
SHORT_LIST = [IdentityCalibrator(smoothing=True), TemperatureScaling(), VectorScaling()]


def test_the_table_holds_cross_validated_log_losses_and_their_errors():
    splits = list(GroupKFold(3).split(SHIFTED, groups=np.arange(1200) % 9))
    auto = AutoCalibrator(SHORT_LIST, cv=splits).fit(SHIFTED, LABELS)
    proba = cross_val_predict(VectorScaling(), SHIFTED, LABELS, cv=splits, method="predict_proba")
    table = auto.cv_results_
    assert table["name"][2] == auto.best_name_ == "VectorScaling"
    assert table["mean_score"][2] == pytest.approx(-log_loss(LABELS, proba))
    spread = np.log(proba[np.arange(1200), LABELS]).std()
    assert table["standard_error"][2] == pytest.approx(spread / np.sqrt(1200))
    assert table["weight"][2] > 0.9


@pytest.mark.parametrize(
    "scoring",
    [ece_scorer, "accuracy", lambda model, X, y: accuracy_score(y, model.predict(X))],
)
def test_a_scorer_ranks_the_candidates(scoring):
    labels = np.array(["a", "b", "c"])[LABELS]
    auto = AutoCalibrator(SHORT_LIST, scoring=scoring, cv=KFold(3), blend=False).fit(
        SHIFTED, labels
    )
    expected = [
        cross_val_score(each, SHIFTED, labels, scoring=scoring, cv=KFold(3)).mean()
        for each in SHORT_LIST
    ]
    assert auto.cv_results_["mean_score"] == pytest.approx(expected)
    assert list(auto.calibrators_) == [auto.best_name_] == ["VectorScaling"]


def test_the_default_list_comes_close_to_the_truth_and_shows_progress(capsys):
    auto = AutoCalibrator(verbose=True, random_state=0).fit(SHIFTED, LABELS)
    assert {"IdentityCalibrator", "BNNCalibrator"} < set(auto.cv_results_["name"])
    assert np.abs(auto.predict_proba(SHIFTED) - TRUTH).mean() < 0.025
    assert "Comparing" in capsys.readouterr().err


def test_calibrated_scores_are_left_alone():
    candidates = {"alone": IdentityCalibrator(), "bins": HistogramBinning(n_bins=50)}
    assert AutoCalibrator(candidates, random_state=0).fit(TRUTH, LABELS).best_name_ == "alone"


def test_preserve_accuracy():
    auto = AutoCalibrator(preserve_accuracy=True, cv=2, random_state=0).fit(SHIFTED, LABELS)
    np.testing.assert_array_equal(auto.predict(SHIFTED), SHIFTED.argmax(axis=1))
    with pytest.raises(ValueError, match="VectorScaling can change the predicted class"):
        AutoCalibrator(SHORT_LIST, preserve_accuracy=True).fit(SHIFTED, LABELS)


def test_the_blend_recovers_a_known_mixture():
    rng = np.random.default_rng(0)
    candidates = rng.dirichlet([0.3] * 4, (3, 20_000))
    mixture = np.tensordot([0.7, 0.3, 0], candidates, 1)
    labels = (np.log(mixture) + rng.gumbel(size=mixture.shape)).argmax(axis=1)
    shares = blend_shares(candidates[:, np.arange(20_000), labels], np.ones(20_000))
    np.testing.assert_allclose(shares, [0.7, 0.3, 0], atol=0.02)


@given(st.lists(st.floats(0.1, 9), min_size=2, max_size=30), st.integers(2, 6))
def test_folds_test_each_weight_exactly_once(weights, n_folds):
    rows = len(weights)
    data, folds = deal_folds(
        CalibrationSet(LOGITS[:rows], LABELS[:rows], np.array(weights)), n_folds, 0
    )
    assert sorted(data.weights) == sorted(weights)
    np.testing.assert_allclose(sum(fold.test for fold in folds), data.weights)
    for fold in folds:
        np.testing.assert_allclose(fold.train + fold.test, data.weights)
        assert fold.train.any()
        assert fold.test.any()


def test_folds_share_out_each_class_evenly():
    labels = np.repeat([0, 1, 2], [40, 15, 5])
    folds = deal_folds(CalibrationSet(LOGITS[:60], labels, np.ones(60)), 5, 0)
    assert [np.bincount(*fold).tolist() for fold in folds.tested()] == [[8, 3, 1]] * 5


@pytest.mark.parametrize(
    "params", [{"candidates": []}, {"candidates": "all"}, {"blend": 1}, {"scoring": "best"}]
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        AutoCalibrator(**params).fit(LOGITS, LABELS)
