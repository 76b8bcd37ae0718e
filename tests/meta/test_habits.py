"""Folds, weights, groups and seeds, as scikit-learn's users pass them."""

import joblib
import numpy as np
import pytest
import torch
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeavePOut,
    RepeatedStratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_sample_weight

import calib_bnn as cb
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.regression import CalibratedRegressor
from tests.common import events, overconfident

X, Y, _ = overconfident(300, 4)
GROUPS = np.arange(300) // 10
TEMPERATURE = cb.TemperatureScaling()


def wrapped(calibrator=TEMPERATURE, **options):
    return cb.CalibratedClassifier(GaussianNB(), clone(calibrator), **options)


def piped(calibrator=TEMPERATURE, **options):
    return make_pipeline(cb.ClassifierScores(GaussianNB(), **options), clone(calibrator))


def search(**options):
    return cb.AutoCalibrator([cb.IdentityCalibrator(), TEMPERATURE], **options)


@pytest.mark.parametrize("compose", [wrapped, piped])
def test_folds_of_rows_sorted_by_class_are_refused(compose):
    with pytest.raises(ValueError, match=r"100% of the rows.*shuffle=True"):
        compose(cv=KFold(4)).fit(X, np.arange(300) // 75)


def test_a_search_warns_of_a_class_within_one_fold():
    order = np.argsort(Y != 0, kind="stable")
    with pytest.warns(WeakEvidenceWarning, match=r"saw no row of their class \(\[0\]\)"):
        search(cv=KFold(3)).fit(X[order], Y[order])


def test_an_ensemble_of_starved_calibrators_draws_a_warning():
    with pytest.warns(WeakEvidenceWarning, match="has just 2"):
        wrapped(cv=LeavePOut(2), ensemble=True).fit(X[:8], np.arange(8) % 2)


@pytest.mark.parametrize("compose", [wrapped, piped])
def test_a_sentinel_is_refused_unless_the_calibrator_names_it(compose):
    labels = np.where(Y == 0, -100, Y)
    with pytest.raises(ValueError, match="marks padding"):
        compose().fit(X, labels)
    named = cb.TemperatureScaling(classes=[-100, 1, 2, 3])
    assert compose(named).fit(X, labels).score(X, labels) > 0.6


def test_class_balancing_weights_are_refused_until_their_type_is_given():
    scores, labels = events(400, level=-1.5)
    balanced = compute_sample_weight("balanced", labels)
    for model, weights in (
        (wrapped, balanced),
        (wrapped, 1 + 2 * labels),
        (cb.PlattScaling, balanced),
    ):
        with pytest.raises(ValueError, match=r"undoes calibration.*weight_type"):
            model().fit(scores[:, None], labels, sample_weight=weights)
        fitted = model(weight_type="sampling").fit(scores[:, None], labels, sample_weight=weights)
        assert fitted.score(scores[:, None], labels, weights) > 0.65
    with pytest.raises(ValueError, match="balances"):
        cb.PlattScaling().fit(scores[:200], labels[:200], sample_weight=balanced[:200])
    wrapped().fit(scores[:, None], labels, sample_weight=1 + np.arange(400) % 3)


def test_tensors_stay_tensors_under_array_api_dispatch(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    model = cb.CalibratedClassifier(LinearDiscriminantAnalysis(), cb.TemperatureScaling())
    expected = clone(model).fit(X, Y).predict_proba(X)
    with config_context(array_api_dispatch=True):
        model.fit(torch.tensor(X), torch.tensor(Y))
        assert isinstance(model.estimators_[0].classes_, torch.Tensor)
        np.testing.assert_allclose(model.predict_proba(torch.tensor(X)), expected, atol=1e-6)


def test_the_wrappers_hand_on_sampling_weights():
    cv, weights = RepeatedStratifiedKFold(n_splits=2, n_repeats=3), np.full(300, 50)
    for model in wrapped(weight_type="sampling"), wrapped(cv=cv, weight_type="sampling"):
        assert model.fit(X, Y, weights).calibrators_[0].total_weight_ == 300
    features, targets = (part[:300] for part in load_diabetes(return_X_y=True))
    model = CalibratedRegressor(BayesianRidge(), weight_type="sampling")
    assert model.fit(features, targets, weights).calibrator_.total_weight_ == 300


def test_the_wrapper_seeds_its_calibrator():
    features, labels, _ = overconfident()

    def predict(seed, **params):
        model = cb.CalibratedClassifier(GaussianNB(), random_state=seed)
        model.set_params(calibrator__max_iter=20, **params).fit(features, labels)
        return model.predict_proba(features)

    first = predict(1)
    np.testing.assert_array_equal(first, predict(1))
    np.testing.assert_array_equal(first, predict(2, calibrator__random_state=1))
    assert not np.array_equal(first, predict(2))


class Watched(GroupKFold):
    def split(self, X, y=None, groups=None):
        Watched.groups = groups
        return super().split(X, y, groups)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_groups_reach_a_calibrator_that_cross_validates(routing, is_frozen):
    classifier = FrozenEstimator(GaussianNB().fit(X, Y)) if is_frozen else GaussianNB()
    Watched.groups = None
    with config_context(enable_metadata_routing=routing):
        model = cb.CalibratedClassifier(classifier, search(cv=Watched(3)), cv=GroupKFold(2))
        model.fit(X, Y, groups=GROUPS)
        np.testing.assert_array_equal(Watched.groups, GROUPS)


def test_groups_are_routed_through_a_pipeline():
    Watched.groups = None
    with config_context(enable_metadata_routing=True):
        piped(search(cv=Watched(3)), cv=GroupKFold(2)).fit(X, Y, groups=GROUPS)
    np.testing.assert_array_equal(Watched.groups, GROUPS)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_weight_alias_reaches_the_calibrator_alone(is_frozen):
    weights = 1 + np.arange(300) % 3
    with config_context(enable_metadata_routing=True):
        plain = LogisticRegression().fit(X, Y)
        classifier = FrozenEstimator(plain) if is_frozen else LogisticRegression()
        calibrator = cb.TemperatureScaling(weight_type="counts")
        calibrator.set_fit_request(sample_weight="counts")
        model = cb.CalibratedClassifier(classifier, calibrator).fit(X, Y, counts=weights)
    assert model.calibrators_[0].total_weight_ == weights.sum()
    np.testing.assert_array_equal(model.estimators_[0].coef_, plain.coef_)


def test_the_search_s_default_calibrator_takes_parameters():
    model = cb.BNNCalibratorCV().set_params(calibrator__beta=0.5, calibrator__max_iter=7)
    assert (model.calibrator.beta, model.calibrator.max_iter) == (0.5, 7)


def test_a_progress_bar_needs_no_streaming_backend(capsys):
    class Batched(joblib.parallel.ThreadingBackend):
        supports_return_generator = False  # As in the multiprocessing backend, which would fork.

    with joblib.parallel_config(backend=Batched()):
        assert search(n_jobs=2, verbose=True).fit(X, Y).best_name_ == "TemperatureScaling"
    assert "Comparing" in capsys.readouterr().err


@pytest.mark.parametrize("compose", [wrapped, piped])
def test_a_class_that_no_fold_can_score_is_refused(compose):
    cv = list(GroupKFold(3).split(X, groups=GROUPS))
    with pytest.raises(ValueError, match=r"their class \(\[4\]\)"):
        compose(cv=cv).fit(X, np.where(GROUPS == 0, 4, Y))


def test_a_class_that_starts_late_is_calibrated_on_the_folds_that_know_it():
    order = np.argsort(np.random.RandomState(0).rand(len(Y)) + 0.35 * (Y == 0))
    splits = list(TimeSeriesSplit(4).split(X))
    assert 0 not in Y[order][splits[0][0]]
    n_lost = np.sum(Y[order][splits[0][1]] == 0)
    model = wrapped(cv=splits).fit(X[order], Y[order])
    assert n_lost > 0
    assert model.calibrators_[0].total_weight_ == sum(len(test) for _, test in splits) - n_lost


def test_a_frozen_classifier_takes_groups_that_nothing_uses():
    with config_context(enable_metadata_routing=True):
        model = cb.CalibratedClassifier(FrozenEstimator(GaussianNB().fit(X, Y)), TEMPERATURE)
        assert model.fit(X, Y, groups=GROUPS).score(X, Y) > 0.6


def test_the_classifier_does_not_see_the_scale_of_sampling_weights():
    model = cb.CalibratedClassifier(LogisticRegression(), TEMPERATURE, weight_type="sampling")
    first, second = (model.fit(X, Y, scale * (1 + Y)).predict_proba(X) for scale in (1, 1e-4))
    np.testing.assert_allclose(first, second, atol=1e-6)
