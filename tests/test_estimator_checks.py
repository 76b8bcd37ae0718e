"""scikit-learn's own checks: bare, through an adapter, and in the wrapper.

Most of them end in the input rules, which all calibrators share. So the whole suite runs on one
calibrator for each ``fit`` method, and the others get the checks that reach code of their own.
"""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn import (
    AutoCalibrator,
    BNNCalibrator,
    CalibratedClassifier,
    ClassifierScores,
    OnlineCalibrator,
    TemperatureScaling,
)
from calib_bnn._inputs.weights import read_weights
from tests.common import CALIBRATORS, for_each_calibrator, make

# The stock data is random numbers, often within [0, 1], which rightly draws this warning.
pytestmark = pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.AmbiguousScoresWarning")

WRONG_WIDTH = "it feeds features of arbitrary width, not one score per class"
EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_classifiers_classes",
        "check_classifiers_train",
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_readonly_memmap_input",
    ],
    WRONG_WIDTH,
) | {"check_classifiers_one_label": "the classes come from the score columns, not from y alone"}

ONE_FOR_EACH_FIT = [TemperatureScaling, BNNCalibrator, AutoCalibrator, OnlineCalibrator]
OWN_BARE = {
    "check_no_attributes_set_in_init",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
    "check_dont_overwrite_parameters",
    "check_set_params",
    "check_dict_unchanged",
    "check_mixin_order",
    "check_non_transformer_estimators_n_iter",
    "check_fit_check_is_fitted",
    "check_classifiers_one_label_sample_weights",
    "check_fit2d_1sample",
    "check_estimators_dtypes",
}
OWN_THROUGH_AN_ADAPTER = {
    "check_classifiers_train",
    "check_sample_weight_equivalence_on_dense_data",
    "check_methods_subset_invariance",
    "check_methods_sample_order_invariance",
    "check_estimators_pickle",
}


class OnClassDistances(ClassifierMixin, BaseEstimator):
    """Give a calibrator one informative score per class, whatever the features."""

    def __init__(self, calibrator):
        self.calibrator = calibrator

    def fit(self, X, y, sample_weight=None):
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        weights = read_weights(sample_weight, len(y))
        self.classes_ = np.unique(y)
        if len(np.unique(y[weights > 0])) < 2:
            raise ValueError("y has only one class.")
        members = (y == self.classes_[:, None]) * weights
        self.means_ = members @ X / np.maximum(members.sum(axis=1, keepdims=True), 1e-12)
        self.calibrator_ = clone(self.calibrator).fit(self._scores(X), y, sample_weight)
        return self

    def _scores(self, X):
        # Rounding makes the scores of a weighted fit and of a repeated one exactly equal.
        return -((X[:, None] - self.means_) ** 2).sum(axis=2).round(6)

    def predict_proba(self, X):
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return self.calibrator_.predict_proba(self._scores(X))

    def predict(self, X):
        columns = self.predict_proba(X).argmax(axis=1)
        return self.classes_[columns]


def expected_failures(estimator):
    of_partial_fit = [
        "check_n_features_in_after_fitting",
        "check_estimators_partial_fit_n_features",
    ]
    has_more = hasattr(estimator, "partial_fit")
    return EXPECTED_FAILURES | dict.fromkeys(of_partial_fit * has_more, WRONG_WIDTH)


@parametrize_with_checks(
    list(map(make, ONE_FOR_EACH_FIT)), expected_failed_checks=expected_failures
)
def test_bare(estimator, check):
    check(estimator)


@parametrize_with_checks([OnClassDistances(TemperatureScaling(input_type="logits"))])
def test_through_an_adapter(estimator, check):
    check(estimator)


def run_named_checks(estimator, names):
    # Where a check comes in several forms, the last is the strictest: read-only, and float32.
    checks = {check.func.__name__: check for _, check in estimator_checks_generator(estimator)}
    for name in sorted(names):
        checks[name](clone(estimator))


@for_each_calibrator()
def test_checks_that_reach_a_calibrators_own_code(kind):
    run_named_checks(make(kind), OWN_BARE)
    run_named_checks(OnClassDistances(make(kind, input_type="logits")), OWN_THROUGH_AN_ADAPTER)


def test_the_whole_suite_covers_every_fit_method():
    assert {kind.fit for kind in CALIBRATORS} == {kind.fit for kind in ONE_FOR_EACH_FIT}


class RoundedLogisticRegression(LogisticRegression):
    """Its scores do not show the last digits in which a weighted and a repeated fit differ."""

    def decision_function(self, X):
        return super().decision_function(X).round(3)


CLASSIFIER = RoundedLogisticRegression(solver="newton-cholesky", tol=1e-8)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:.*inner solver")
@parametrize_with_checks([CalibratedClassifier(CLASSIFIER, TemperatureScaling(), cv=2)])
def test_through_the_wrapper(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:.*inner solver")
@parametrize_with_checks(
    [ClassifierScores(CLASSIFIER, cv=2)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_transformer_general", "check_transformer_data_not_an_array"],
        "fit_transform is out of fold by design",
    ),
)
def test_the_pipeline_step(estimator, check):
    check(estimator)
