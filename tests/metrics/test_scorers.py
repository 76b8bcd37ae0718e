import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from calib_bnn import DenseCalibrator, TemperatureScaling, metrics
from calib_bnn.metrics import ece_scorer, expected_calibration_error, get_scorer
from tests.metrics.common import METRICS, draw

X = np.zeros((8, 1))
Y = np.array(["a", "a", "b", "c", "a", "c", "c", "c"])
WEIGHTS = np.array([1, 1, 1, 1, 9, 1, 1, 1])
# The model predicts (0.5, 0.25, 0.25), and the test fold lacks "b".
SPLIT = [(np.arange(4), np.arange(4, 8))]
SCORING = {"ece": ece_scorer, "nll": get_scorer("neg_log_loss"), "brier": get_scorer("brier")}


def test_each_name_stands_for_its_metric_in_pickled_scorers_and_in_resampling():
    y, features = draw(n_classes=2)
    model = LogisticRegression().fit(features, y)
    rows = y, model.predict_proba(features)
    expected = {name: metric(*rows) for name, metric in METRICS.items()}
    expected |= {"log_loss": log_loss(*rows), "brier": brier_score_loss(*rows, scale_by_half=False)}
    assert metrics.get_scorer_names() == sorted(expected)
    for name, value in [*expected.items(), ("neg_brier_score", expected["brier"])]:
        scorer = pickle.loads(pickle.dumps(get_scorer(name)))
        assert scorer(model, features, y) == pytest.approx(-value)
        resampled = metrics.bootstrap_interval(*rows, metric=name, n_resamples=2, random_state=0)
        assert resampled.estimate == pytest.approx(value)
    stock = make_scorer(expected_calibration_error, response_method="predict_proba")
    assert stock(model, features, y) == pytest.approx(expected["ece"])


@pytest.mark.parametrize("name", ["log_loss", "brier"])
def test_the_scorers_of_proper_scores_follow_the_input_rules(name):
    """They go through scikit-learn's functions, which have rules of their own."""
    y, proba = draw()
    sevenths = (1 + 4 * np.eye(3)[proba.argmax(axis=1)]) / 7  # Rounded, a row sums to 0.99.
    names, weights = np.array(["c", "a", "b"]), np.arange(len(y)) % 3
    model = SimpleNamespace(classes_=names, predict_proba=lambda X: X)
    for given in proba, sevenths.round(2), sevenths.astype(np.float16), np.eye(3, dtype=int)[y]:
        expected = METRICS[name](y, given, sample_weight=weights)
        assert get_scorer(name)(model, given, names[y], weights) == pytest.approx(-expected)
    with pytest.raises(ValueError, match="apply softmax"):
        get_scorer(name)(model, np.log(proba), names[y])


def test_a_fold_that_lacks_a_class_gets_its_true_score():
    scores = cross_validate(DummyClassifier(), X, Y, cv=SPLIT, scoring=SCORING)
    assert scores["test_ece"] == pytest.approx(-0.25)
    assert scores["test_nll"] == pytest.approx((np.log(0.5) + 3 * np.log(0.25)) / 4)
    assert scores["test_brier"] == pytest.approx(-(0.375 + 3 * 0.875) / 4)


@pytest.mark.parametrize("routing", [True, False])
@pytest.mark.parametrize("scoring", [get_scorer("log_loss"), SCORING], ids=["one", "dict"])
def test_a_weighted_search_is_scored_with_weights(routing, scoring):
    with config_context(enable_metadata_routing=routing):
        model = DummyClassifier()
        if routing:
            model.set_fit_request(sample_weight=True)
        search = GridSearchCV(model, {}, cv=SPLIT, scoring=scoring, refit="nll")
        search.fit(X, Y, sample_weight=WEIGHTS)
    assert search.best_score_ == pytest.approx((9 * np.log(0.5) + 3 * np.log(0.25)) / 12)


@pytest.mark.parametrize(("alias", "expected"), [(False, -0.75), ("test_weight", -0.625)])
def test_the_weight_request_can_be_changed(alias, expected):
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("brier").set_score_request(sample_weight=alias)
        model = DummyClassifier().set_fit_request(sample_weight=True)
        params = {"sample_weight": WEIGHTS} | ({alias: [1, 1, 1, 1, 3, 1, 1, 1]} if alias else {})
        scores = cross_validate(model, X, Y, cv=SPLIT, scoring=scorer, params=params)
    assert scores["test_score"] == pytest.approx(expected)


def test_bad_names_and_options_fail_before_any_search():
    with pytest.raises(ValueError, match=r"Unknown metric 'eec'.*'ece'"):
        get_scorer("eec")
    with pytest.raises(ValueError, match="n_bins"):
        get_scorer("ece", n_bins=0)
    with pytest.raises(TypeError, match="n_bins"):
        get_scorer("mmce", n_bins=10)


def test_a_dense_calibrator_is_found_inside_pipelines_and_searches():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20, 10, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)
    y[:, 7:] = -100
    dense = DenseCalibrator(TemperatureScaling())
    pipeline = make_pipeline(FunctionTransformer(np.negative), make_pipeline(dense))
    search = GridSearchCV(pipeline, {}, scoring=ece_scorer, cv=KFold(2), error_score="raise")
    search.fit(-logits, y)
    expected = expected_calibration_error(
        y[y >= 0], dense.fit(logits, y).predict_proba(logits)[y >= 0]
    )
    for model in search, pipeline.fit(-logits, y), FrozenEstimator(pipeline):
        assert ece_scorer(model, -logits, y) == pytest.approx(-expected)
