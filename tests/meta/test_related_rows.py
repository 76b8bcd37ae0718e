"""The wrappers' folds: groups, copies of rows, and folds that score on different scales."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import calib_bnn as cb
from calib_bnn.regression import CalibratedRegressor
from tests.common import near_copies

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(2200, 4))
OUTCOMES = (RNG.logistic(size=2200) < FEATURES[:, 0] - 1).astype(int)
ORDER = RNG.permutation(1000)
X, Y, PATIENTS = (part[ORDER] for part in near_copies(FEATURES[:200], OUTCOMES[:200]))
TREES = ExtraTreesClassifier(20, random_state=0)
DIABETES, PROGRESS = load_diabetes(return_X_y=True)
SEEN, UNSEEN = ((DIABETES[half::2], PROGRESS[half::2] > 140) for half in (0, 1))


def wrapped(estimator=TREES, **params):
    return cb.CalibratedClassifier(estimator, cb.PlattScaling(), **params)


def loss_on_new_patients(model):
    """Over that of the base rate. A calibrator that trusts memorised rows has far more than 1."""
    new = OUTCOMES[200:]
    return log_loss(new, model.predict_proba(FEATURES[200:])) / log_loss(new, [new.mean()] * 2000)


def test_an_integer_cv_keeps_patients_whole():
    model = wrapped().fit(X, Y, groups=PATIENTS.astype(str))
    assert loss_on_new_patients(model) < 1 < 1.3 < loss_on_new_patients(wrapped().fit(X, Y))
    assert model.calibrators_[0].total_weight_ == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize("groups", [None, np.arange(1000), np.arange(1000).clip(1)])
def test_copies_stay_together_unasked(groups):
    assert loss_on_new_patients(wrapped().fit(FEATURES[PATIENTS], Y, groups=groups)) < 1


@pytest.mark.parametrize(
    "cv", [5, RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0)]
)
def test_the_calibrator_is_told_of_copies_that_votes_would_hide(cv):
    rows = np.repeat(np.arange(200), 1 + np.arange(200) % 4)
    model = wrapped(KNeighborsClassifier(30), cv=cv).fit(FEATURES[rows], OUTCOMES[rows])
    weighted = wrapped(TREES, cv=cv).fit(FEATURES[:200], OUTCOMES[:200], np.bincount(rows))
    for fit in (model, weighted):  # Kish's size of the weights 1 to 4
        assert fit.calibrators_[0].n_observations_ == pytest.approx(200 * 2.5**2 / 7.5, rel=0.2)


def test_blank_rows_beside_copies_are_not_one_observation():
    rows = np.r_[np.arange(400), np.arange(30)]
    X, y = np.r_[FEATURES[rows], np.full((200, 4), -3.5)], np.r_[OUTCOMES[rows], np.zeros(200)]
    assert wrapped(LogisticRegression()).fit(X, y).calibrators_[0].n_observations_ > 400


def test_a_splitter_that_parts_groups_is_refused_unless_its_splits_are_listed():
    with pytest.raises(ValueError, match="a group on both sides"):
        wrapped(cv=StratifiedKFold()).fit(X, Y, groups=PATIENTS)
    listed = wrapped(cv=list(StratifiedKFold().split(X, Y))).fit(X, Y, groups=PATIENTS)
    assert listed.score(X, Y) > 0.5


def test_a_splitter_s_folds_keep_copies_whole():
    copied, cv = FEATURES[PATIENTS], StratifiedKFold(shuffle=True, random_state=0)
    noise = np.random.default_rng(0).integers(2, size=len(FEATURES))[PATIENTS]
    model = cb.CalibratedClassifier(KNeighborsClassifier(1), cb.PlattScaling(), cv=cv)
    # A neighbour that is a copy would be right every time.
    assert model.fit(copied, noise).predict_proba(copied).max() < 0.7


class Watched(ClassifierMixin, BaseEstimator):
    """Notes the rows that it is trained on, and takes any container."""

    def fit(self, X, y, rows):
        self.classes_, self.rows_ = np.unique(y), rows
        return self

    def decision_function(self, X):
        return np.zeros(X.shape[0] if hasattr(X, "shape") else len(X))


def trained_rows(X, y, **params):
    model = cb.CalibratedClassifier(Watched(), cb.IdentityCalibrator(), ensemble=True)
    return [each.rows_ for each in model.fit(X, y, rows=np.arange(len(y)), **params).estimators_]


@pytest.mark.parametrize(
    "container",
    [
        csr_array,
        np.ndarray.tolist,
        list,
        lambda X: X.reshape(-1, 2, 2),
        lambda X: pd.DataFrame(X).assign(site="a", seen=pd.NA),
        lambda X: [f"the note says that {row[0]}" for row in X],
        lambda X: [{"age": row[0]} for row in X],
    ],
)
def test_copies_are_found_in_any_container_and_the_folds_are_stratified(container):
    events = []
    for train in trained_rows(container(FEATURES[PATIENTS]), Y):
        assert set(np.bincount(PATIENTS[train])) == {0, 5}
        events.append(Y[train].sum() // 5)
    assert np.ptp(events) <= 1


LEVELS = RNG.integers(200, size=2000)


@pytest.mark.parametrize("noise", [0.0, 0.03])
@pytest.mark.parametrize(
    "X",
    [
        LEVELS[:, None],
        np.c_[LEVELS, LEVELS // 10, LEVELS // 50],
        [f"shop {level}" for level in LEVELS],
        csr_array(np.eye(200)[LEVELS] / 3),
        csr_array(LEVELS[:, None] >> np.arange(8) & 1),
    ],
    ids=["codes", "nested", "names", "one-hot", "bits"],
)
def test_the_levels_of_a_telling_category_are_no_copies(X, noise):
    y = (LEVELS % 3 == 0) ^ (np.random.default_rng(0).random(2000) < noise)
    for train, (expected, _) in zip(trained_rows(X, y), StratifiedKFold().split(y, y), strict=True):
        np.testing.assert_array_equal(train, expected)


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_greater(FEATURES[:40], 1),
        np.array(["a", None] * 20, np.dtypes.StringDType(na_object=None)),
        pd.DataFrame(index=range(40)),
    ],
)
def test_the_search_for_copies_refuses_no_features(X):
    assert sum(map(len, trained_rows(X, OUTCOMES[:40]))) == 160


def test_groups_without_weight_leave_no_fold_empty():
    model = wrapped(LogisticRegression(), cv=3, ensemble=True)
    model.fit(X, Y, PATIENTS % 12 < 3, groups=PATIENTS % 12)
    assert [each.total_weight_ for each in model.calibrators_] == [85] * 3


def test_a_wrapper_can_decline_the_groups_of_a_search():
    with config_context(enable_metadata_routing=True):
        model = wrapped(LogisticRegression()).set_fit_request(groups=False)
        search = GridSearchCV(model, {}, cv=GroupKFold(2), error_score="raise")
        assert (
            search.fit(X, Y, groups=PATIENTS % 2).best_estimator_.calibrators_[0].total_weight_
            == 1000
        )


def test_groups_pass_through_a_pipeline_and_a_search():
    expected = wrapped().fit(X, Y, groups=PATIENTS).predict_proba(X)
    pipeline = make_pipeline(cb.ClassifierScores(TREES), cb.PlattScaling())
    pipeline.fit(X, Y, classifierscores__groups=PATIENTS, plattscaling__groups=PATIENTS)
    np.testing.assert_allclose(pipeline.predict_proba(X), expected)
    with config_context(enable_metadata_routing=True):
        for model in (pipeline, wrapped()):
            search = GridSearchCV(model, {}, cv=GroupKFold(2), scoring="neg_log_loss")
            search.fit(X, Y, groups=PATIENTS)
            np.testing.assert_allclose(search.predict_proba(X), expected)
            assert search.best_score_ > -0.7


def test_a_regressors_folds_and_calibrator_get_the_groups():
    model = CalibratedRegressor(BayesianRidge()).fit(X[:, 1:], X[:, 0], groups=PATIENTS)
    assert model.calibrator_.total_weight_ == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (PATIENTS % 3, "only 3 groups, and a group is never split. Set cv=3"),
        (0 * PATIENTS, "only 1 group, .* Add rows"),
        (PATIENTS[1:], r"\(1000,\) was expected"),
        (np.where(PATIENTS == 7, np.nan, PATIENTS), "missing value"),
    ],
)
def test_groups_that_cannot_be_split_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        wrapped().fit(X, Y, groups=groups)


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(5)], ids=["5", "time"])
@pytest.mark.parametrize("method", ["decision_function", "predict_proba"])
def test_a_strong_penalty_costs_no_more_than_in_scikit_learn(cv, method):
    penalised = LogisticRegression(C=0.01)
    models = (
        wrapped(penalised, cv=cv, response_method=method),
        CalibratedClassifierCV(penalised, cv=cv),
    )
    ours, theirs = (log_loss(UNSEEN[1], m.fit(*SEEN).predict_proba(UNSEEN[0])) for m in models)
    assert ours < 1.01 * theirs


def test_leaving_one_out_does_not_turn_the_ranking_round():
    rows = SEEN[0][:80], SEEN[1][:80]
    model = wrapped(LogisticRegression(C=0.01), cv=LeaveOneOut()).fit(*rows)
    assert roc_auc_score(UNSEEN[1], model.predict_proba(UNSEEN[0])[:, 1]) > 0.72
    constant = cb.ClassifierScores(DummyClassifier(), LeaveOneOut()).fit_transform(*rows)
    assert len(np.unique(constant, axis=0)) == 1


def test_vote_shares_are_left_as_they_are():
    votes = cross_val_predict(TREES, *SEEN, method="predict_proba")
    np.testing.assert_array_equal(cb.ClassifierScores(TREES).fit_transform(*SEEN), votes)


def test_weights_that_sum_to_one_do_not_strengthen_the_classifiers_penalty():
    weighted = wrapped(LogisticRegression()).fit(*SEEN, np.full(221, 1 / 221))
    expected = wrapped(LogisticRegression()).fit(*SEEN).predict_proba(UNSEEN[0])
    np.testing.assert_allclose(weighted.predict_proba(UNSEEN[0]), expected)


def test_an_automatic_ensemble_is_scikit_learns():
    for estimator in (TREES, FrozenEstimator(LogisticRegression().fit(*UNSEEN))):
        theirs = CalibratedClassifierCV(estimator, ensemble="auto").fit(*SEEN)
        ours = wrapped(estimator, ensemble="auto").fit(*SEEN)
        assert len(ours.calibrators_) == len(theirs.calibrated_classifiers_)
