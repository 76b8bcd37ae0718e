"""Scoring and blending the held-out predictions of several calibrators."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from calib_bnn._inputs.scores import LEAST_SCORED
from calib_bnn._inputs.types import Floats, Ints

_EM_STEPS = 300
# A smaller share of the blend is not worth a fit and a prediction.
_LEAST_SHARE = 0.02


class Score(NamedTuple):
    mean: float
    standard_error: float


def log_loss_score(of_label: Floats, weights: Floats) -> Score:
    """The negated log loss, from each row's probability of its label."""
    scores = np.log(np.maximum(of_label, LEAST_SCORED))
    mean = float(np.average(scores, weights=weights))
    variance = np.average((scores - mean) ** 2, weights=weights)
    return Score(mean, float(np.sqrt(variance / weights.sum())))


def blend_shares(of_label: Floats, weights: Floats) -> Floats:
    """The mixture of the candidates (rows of ``of_label``) with the least log loss.

    One row's worth of prior is spread over them, so that it blends those it cannot tell apart.
    """
    of_label = np.maximum(of_label, LEAST_SCORED)
    shares = np.full(len(of_label), 1 / len(of_label))
    for _ in range(_EM_STEPS):
        counts = shares * (of_label @ (weights / (shares @ of_label))) + 1 / len(shares)
        shares = counts / counts.sum()
    shares[shares < min(_LEAST_SHARE, shares.max())] = 0
    return shares / shares.sum()


class _GivenProbabilities(ClassifierMixin, BaseEstimator):
    """Lets a scorer, which wants an estimator, score probabilities that are already made."""

    classes_: NDArray[Any]

    def predict_proba(self, X: Floats) -> Floats:
        return X

    def predict(self, X: Floats) -> NDArray[Any]:
        return self.classes_[X.argmax(axis=1)]


def scorer_score(
    scorer: Any, classes: NDArray[Any], folds: list[tuple[Ints, Floats]], predictions: list[Floats]
) -> Score:
    """The mean of a scorer over the folds."""
    given = _GivenProbabilities()
    given.classes_ = classes
    scores = []
    for (labels, weights), proba in zip(folds, predictions, strict=True):
        # Small whole weights are merged duplicates, which even a scorer without weights can take.
        if np.all(weights == np.rint(weights)) and weights.sum() * len(classes) < 1e8:
            rows = np.repeat(np.arange(len(labels)), weights.astype(int))
            scores.append(scorer(given, proba[rows], classes[labels[rows]]))
        else:
            scores.append(scorer(given, proba, classes[labels], sample_weight=weights))
    if not np.isfinite(scores).all():
        raise ValueError(
            f"scoring gave {scores} on the folds, so nothing can be ranked. Use fewer folds, or a "
            "scorer from calib_bnn.metrics.get_scorer, which allows for a missing class."
        )
    return Score(float(np.mean(scores)), float(np.std(scores) / np.sqrt(max(len(scores) - 1, 1))))
