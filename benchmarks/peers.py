"""Other libraries' calibrators behind one call: ``fit(logits, labels)`` returns ``predict``.

Each imports its library when it is called, so that a first fit pays for the import.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

Predict = Callable[[np.ndarray], np.ndarray]


def as_logits(scores: np.ndarray, kind: str) -> np.ndarray:
    """A column of logits per class, with zero probabilities raised to half the least other."""
    scores = scores.astype(np.float64).reshape(len(scores), -1)
    if kind == "logits":
        return scores * [-0.5, 0.5] if scores.shape[1] == 1 else scores
    proba = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
    return np.log(np.maximum(proba, max(proba[proba > 0].min() / 2, 1e-308)))


def fit_uncalibrated(logits: np.ndarray, labels: np.ndarray) -> Predict:
    from scipy.special import softmax

    return partial(softmax, axis=1)


def fit_sklearn(method: str, logits: np.ndarray, labels: np.ndarray) -> Predict:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator

    class GivenScores(ClassifierMixin, BaseEstimator):
        def fit(self, X: np.ndarray, y: np.ndarray) -> "GivenScores":
            self.classes_ = np.arange(X.shape[1])
            return self

        def decision_function(self, X: np.ndarray) -> np.ndarray:
            return X[:, 1] - X[:, 0] if X.shape[1] == 2 else X

        def predict(self, X: np.ndarray) -> np.ndarray:
            return X.argmax(axis=1)

    # One split of all rows spares scikit-learn the folds that a frozen model does not need.
    rows = np.arange(len(labels))
    model = FrozenEstimator(GivenScores().fit(logits, labels))
    calibrated = CalibratedClassifierCV(model, method=method, cv=[(rows, rows)], ensemble=True)
    return calibrated.fit(logits, labels).predict_proba


def fit_probmetrics(
    method: str, two_class_method: str, logits: np.ndarray, labels: np.ndarray
) -> Predict:
    import torch
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    calibrator = get_calibrator(two_class_method if logits.shape[1] == 2 else method)
    calibrator.fit_torch(CategoricalLogits(torch.as_tensor(logits)), torch.as_tensor(labels).long())

    def predict(new_logits: np.ndarray) -> np.ndarray:
        given = CategoricalLogits(torch.as_tensor(new_logits))
        return calibrator.predict_proba_torch(given).get_probs().detach().double().numpy()

    return predict


PEERS: dict[str, Callable[[np.ndarray, np.ndarray], Predict]] = {
    "uncalibrated": fit_uncalibrated,
    "sklearn-temperature": partial(fit_sklearn, "temperature"),
    "sklearn-sigmoid": partial(fit_sklearn, "sigmoid"),
    "sklearn-isotonic": partial(fit_sklearn, "isotonic"),
    "probmetrics-temperature": partial(fit_probmetrics, "ts-mix", "ts-mix"),
    "probmetrics-svs": partial(fit_probmetrics, "svs", "affine-scaling"),
    "probmetrics-sms": partial(fit_probmetrics, "sms", "quadratic-scaling"),
}
