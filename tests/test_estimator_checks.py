"""scikit-learn's own checks on every calibrator: bare, through an adapter, and in the wrapper."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn import CalibratedClassifier, ClassifierScores
from calib_bnn._inputs.weights import read_weights
from tests.common import CALIBRATORS, make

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


@parametrize_with_checks(
    [make(kind) for kind in CALIBRATORS], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_bare(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [OnClassDistances(make(kind, input_type="logits")) for kind in CALIBRATORS]
)
def test_through_an_adapter(estimator, check):
    check(estimator)


class RoundedLogisticRegression(LogisticRegression):
    """Its scores do not show the last digits in which a weighted and a repeated fit differ."""

    def decision_function(self, X):
        return super().decision_function(X).round(3)


CLASSIFIER = RoundedLogisticRegression(solver="newton-cholesky", tol=1e-8)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:.*inner solver")
@parametrize_with_checks(
    [CalibratedClassifier(CLASSIFIER, make(kind), cv=2) for kind in CALIBRATORS]
)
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
