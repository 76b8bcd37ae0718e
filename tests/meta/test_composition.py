import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted

from calib_bnn import (
    BNNCalibrator,
    CalibratedClassifier,
    ClassifierScores,
    IdentityCalibrator,
    TemperatureScaling,
    VennAbersCalibrator,
)
from tests.common import assert_is_distribution, held_out_margins

X, Y = make_classification(300, n_informative=6, n_classes=3, random_state=0)
WEIGHTS = np.random.default_rng(0).integers(1, 5, len(Y)).astype(float)
GROUPS = np.arange(len(Y)) % 7


def by_hand(model, cv=5, groups=None, weights=None, fit_weights=None):
    scores, final = held_out_margins(model, X, Y, cv, groups, fit_weights)
    calibrator = TemperatureScaling().fit(scores, Y, weights, groups=groups)
    return calibrator.predict_proba(final.decision_function(X))


def test_an_ensemble_averages_the_folds():
    members = []
    for train, test in StratifiedKFold(3).split(X, Y):
        model = GaussianNB().fit(X[train], Y[train])
        calibrator = TemperatureScaling().fit(model.predict_proba(X[test]), Y[test])
        members.append(calibrator.predict_proba(model.predict_proba(X)))
    wrapper = CalibratedClassifier(GaussianNB(), TemperatureScaling(), cv=3, ensemble=True)
    np.testing.assert_allclose(wrapper.fit(X, Y).predict_proba(X), np.mean(members, axis=0))


@pytest.mark.parametrize("ensemble", [False, True])
def test_a_frozen_classifier_needs_no_folds(ensemble):
    model = LogisticRegression().fit(X, np.array(["a", "b", "c"])[Y])
    rows = np.flatnonzero(Y < 2)[:4]  # Too few to split, and a class is absent.
    labels = model.classes_[Y[rows]]
    calibrator = TemperatureScaling(classes=model.classes_)
    expected = calibrator.fit(model.decision_function(X[rows]), labels).predict_proba(
        model.decision_function(X)
    )
    wrapper = CalibratedClassifier(FrozenEstimator(model), TemperatureScaling(), ensemble=ensemble)
    np.testing.assert_allclose(wrapper.fit(X[rows], labels).predict_proba(X), expected)
    scores = ClassifierScores(FrozenEstimator(model)).fit_transform(X[rows], labels)
    np.testing.assert_array_equal(scores, model.decision_function(X[rows]))
    with pytest.raises(ValueError, match="'z' in row 0"):
        wrapper.fit(X[:2], ["z", "a"])


def test_weights_and_groups_with_routing_off():
    wrapper = CalibratedClassifier(LogisticRegression(), TemperatureScaling(), cv=GroupKFold(3))
    expected = by_hand(LogisticRegression(), GroupKFold(3), GROUPS, WEIGHTS, WEIGHTS)
    np.testing.assert_allclose(wrapper.fit(X, Y, WEIGHTS, groups=GROUPS).predict_proba(X), expected)


@pytest.mark.parametrize("to_classifier", [True, False])
@pytest.mark.parametrize("to_calibrator", [True, False])
def test_weights_and_groups_with_routing_on(to_classifier, to_calibrator):
    weights = [WEIGHTS if wanted else None for wanted in (to_calibrator, to_classifier)]
    expected = by_hand(LogisticRegression(), GroupKFold(3), GROUPS, *weights)
    metadata = {"sample_weight": WEIGHTS, "groups": GROUPS}
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=to_classifier)
        calibrator = TemperatureScaling().set_fit_request(sample_weight=to_calibrator)
        wrapper = CalibratedClassifier(model, calibrator, cv=GroupKFold(3))
        every_row = [(np.arange(len(Y)),) * 2]
        nested = cross_validate(
            wrapper,
            X,
            Y,
            cv=every_row,
            params=metadata,
            return_estimator=True,
            scoring=lambda *_: 0,
        )
        np.testing.assert_allclose(nested["estimator"][0].predict_proba(X), expected)
        if to_classifier or to_calibrator:
            pipeline = make_pipeline(ClassifierScores(model, GroupKFold(3)), calibrator)
            np.testing.assert_allclose(pipeline.fit(X, Y, **metadata).predict_proba(X), expected)


def test_weights_reach_the_last_step_of_a_pipeline():
    model = make_pipeline(StandardScaler(), GaussianNB())
    wrapper = CalibratedClassifier(model, IdentityCalibrator()).fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(wrapper.estimators_[0][-1].class_count_, np.bincount(Y, WEIGHTS))


def test_a_classifier_without_weights_draws_a_warning():
    with pytest.warns(UserWarning, match="KNeighborsClassifier.fit takes no sample_weight"):
        CalibratedClassifier(KNeighborsClassifier(), TemperatureScaling()).fit(X, Y, WEIGHTS)


@pytest.mark.parametrize("ensemble", [False, True])
def test_splits_that_are_no_partition(ensemble):
    splitter = TimeSeriesSplit(3)
    wrapper = CalibratedClassifier(
        GaussianNB(), TemperatureScaling(), cv=splitter, ensemble=ensemble
    )
    assert sum(part.total_weight_ for part in wrapper.fit(X, Y).calibrators_) == 225
    with pytest.raises(ValueError, match="row 0 0 times"):
        ClassifierScores(GaussianNB(), splitter).fit_transform(X, Y)


@pytest.mark.parametrize(
    ("model", "ensemble", "most_loss"),
    [
        (LogisticRegression(), False, 0.2),
        (LogisticRegression(), True, 0.2),
        (GaussianNB(), True, 0.2),
        (GaussianNB(), False, 0.2),
    ],
)
def test_a_training_fold_that_lacks_a_class(model, ensemble, most_loss):
    # The first class is the one missing, so the columns of the others have to move.
    labels = np.where(np.arange(len(Y)) < 2, 0, 1 + (X[:, 0] > 0))
    wrapper = CalibratedClassifier(model, TemperatureScaling(), cv=KFold(3), ensemble=ensemble)
    proba = wrapper.fit(X, labels).predict_proba(X)
    assert_is_distribution(proba, (300, 3))
    assert proba.min() > 0
    assert log_loss(labels, proba) < most_loss


@pytest.mark.parametrize(
    "wrap", [lambda m: m, make_pipeline, lambda m: GridSearchCV(make_pipeline(m), {}, cv=2)]
)
def test_pairwise_scores_are_refused(wrap):
    model = wrap(SVC(decision_function_shape="ovo"))
    for given in (model, FrozenEstimator(clone(model).fit(X, Y))):
        with pytest.raises(ValueError, match="decision_function_shape='ovr'"):
            CalibratedClassifier(given, TemperatureScaling()).fit(X, Y)


@pytest.mark.parametrize("ensemble", [False, True])
def test_a_precomputed_kernel(ensemble):
    data, labels = load_iris(return_X_y=True)
    results = [
        CalibratedClassifier(SVC(kernel=kernel), TemperatureScaling(), ensemble=ensemble)
        .fit(given, labels)
        .predict_proba(given[:20])
        for kernel, given in (("linear", data), ("precomputed", data @ data.T))
    ]
    np.testing.assert_allclose(*results, atol=1e-4)


def test_text_and_frames_reach_the_classifier_untouched():
    words = np.array(["red", "green", "blue"])[Y]
    frame = pd.DataFrame({"word": words, "size": np.where(X[:, 0] > 1, np.nan, X[:, 0])})
    frame.index += 100
    columns = make_column_transformer((OneHotEncoder(), ["word"]), (SimpleImputer(), ["size"]))
    for model, given in [
        (make_pipeline(CountVectorizer(), MultinomialNB()), words.tolist()),
        (make_pipeline(columns, LogisticRegression()), frame),
    ]:
        assert CalibratedClassifier(model, TemperatureScaling()).fit(given, Y).score(given, Y) == 1


def test_the_response_method_sets_the_input_type():
    for method, expected in [("auto", "logits"), ("predict_proba", "probabilities")]:
        wrapper = CalibratedClassifier(
            LogisticRegression(), IdentityCalibrator(), response_method=method
        )
        assert wrapper.fit(X, Y).calibrators_[0].input_type_ == expected
        scores = wrapper.estimators_[0].decision_function(X)
        np.testing.assert_allclose(wrapper.predict_proba(X), softmax(scores, axis=1))


def test_what_is_no_classifier_is_refused():
    with pytest.raises(ValueError, match="LinearRegression gives no scores"):
        CalibratedClassifier(LinearRegression()).fit(X, Y)
    with pytest.raises(ValueError, match="pass an instance"):
        CalibratedClassifier(GaussianNB(), "isotonic").fit(X, Y)


def test_the_users_objects_stay_unfitted():
    model, calibrator = GaussianNB(), TemperatureScaling()
    CalibratedClassifier(model, calibrator).fit(X, Y)
    assert calibrator.get_params() == TemperatureScaling().get_params()
    for given in (model, calibrator):
        with pytest.raises(NotFittedError):
            check_is_fitted(given)


def test_the_default_calibrator_takes_parameters():
    wrapper = CalibratedClassifier(GaussianNB()).set_params(calibrator__beta=0.25)
    assert isinstance(wrapper.calibrator, BNNCalibrator)
    assert wrapper.fit(X, Y).calibrators_[0].beta_ == 0.25


def test_the_wrapper_passes_the_posterior_on():
    calibrator = TemperatureScaling(posterior="laplace", random_state=0)
    wrapper = CalibratedClassifier(GaussianNB(), calibrator).fit(X, Y)
    scores = wrapper.estimators_[0].predict_proba(X)
    expected = wrapper.calibrators_[0].predict_interval(scores, level=0.5)
    np.testing.assert_allclose(wrapper.predict_interval(X, level=0.5), expected)
    assert not hasattr(CalibratedClassifier(GaussianNB(), IdentityCalibrator()), "sample_proba")


def test_an_ensemble_takes_its_draws_from_each_member_in_turn():
    calibrator = TemperatureScaling(posterior="laplace", random_state=0)
    wrapper = CalibratedClassifier(GaussianNB(), calibrator, cv=2, ensemble=True).fit(X, Y)
    first, second = (
        member.sample_proba(model.predict_proba(X), 2)
        for model, member in zip(wrapper.estimators_, wrapper.calibrators_, strict=True)
    )
    draws = [first[0], second[0], first[1]]
    np.testing.assert_allclose(wrapper.sample_proba(X, 3), draws)
    np.testing.assert_allclose(
        wrapper.predict_interval(X, level=0.5, n_draws=3), np.quantile(draws, [0.25, 0.75], axis=0)
    )


def test_the_wrapper_passes_a_venn_abers_interval_on():
    wrapper = CalibratedClassifier(GaussianNB(), VennAbersCalibrator()).fit(X, Y)
    expected = wrapper.calibrators_[0].predict_interval(wrapper.estimators_[0].predict_proba(X))
    np.testing.assert_array_equal(wrapper.predict_interval(X), expected)
    assert not hasattr(wrapper.set_params(ensemble=True), "predict_interval")


def test_the_step_names_its_output():
    step = ClassifierScores(LogisticRegression()).set_output(transform="pandas")
    assert list(step.fit_transform(X, Y)) == ["score_0", "score_1", "score_2"]
    assert list(step.fit(X, Y == 1).transform(X)) == ["score_True"]


@pytest.mark.parametrize("weight", [None, 2.0])
def test_repeating_the_splits_adds_no_evidence(weight):
    features, labels = load_iris(return_X_y=True)
    weights = weight and np.full(len(labels), weight)
    splits = list(StratifiedKFold(2).split(features, labels))
    calibrator = TemperatureScaling(posterior="laplace", random_state=0)
    once, repeated = (
        CalibratedClassifier(GaussianNB(), calibrator, cv=cv).fit(features, labels, weights)
        for cv in (splits, splits * 12)
    )
    np.testing.assert_allclose(
        repeated.predict_interval(features), once.predict_interval(features), atol=1e-6
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cv": "prefit"}, r"FrozenEstimator\(model\)"),
        ({"calibrator": FrozenEstimator(TemperatureScaling())}, "without FrozenEstimator"),
    ],
)
def test_fitted_parts_in_the_wrong_place_get_a_remedy(params, message):
    with pytest.raises(ValueError, match=message):
        CalibratedClassifier(GaussianNB(), **params).fit(*load_iris(return_X_y=True))
