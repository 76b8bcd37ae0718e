"""Scorers for searches and cross-validation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from calib_bnn._evaluation.named_scorer import NamedScorer
from calib_bnn._inputs.multilabel import check_label_order, is_label_matrix
from calib_bnn._inputs.params import check_choice
from calib_bnn.metrics._multilabel import MEANS
from calib_bnn.metrics._names import METRICS, metric_name


class Scorer(NamedScorer, record="scorer"):
    """A negated metric of ``predict_proba``, whose columns are named by ``estimator.classes_``."""

    def __call__(
        self, estimator: Any, X: Any, y_true: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        chosen, pipelines = _innermost(estimator)
        if hasattr(chosen, "as_table"):  # Tokens or pixels, of which the labelled ones count.
            for pipeline in pipelines:
                X = pipeline[:-1].transform(X)
            estimator, X, y_true, sample_weight = chosen.as_table(X, y_true, sample_weight)
        check_label_order(y_true, getattr(chosen, "label_names_", ()))
        proba, options = estimator.predict_proba(X), dict(self._options)
        if isinstance(proba, list) and np.ndim(proba[0]) == 2:
            proba, options["average"] = _as_label_columns(proba, estimator.classes_), "macro"
        # The tag alone says only that it could have been fitted to a label matrix.
        elif _is_tagged_multilabel(chosen) and np.shape(proba)[1:] == np.shape(y_true)[1:] != ():
            options["average"] = "macro"
        if options.get("average") != "macro" and not is_label_matrix(y_true):
            options["labels"] = estimator.classes_
        return -METRICS[self._name](y_true, proba, sample_weight=sample_weight, **options)


def _innermost(estimator: Any) -> tuple[Any, list[Pipeline]]:
    """What predicts inside searches and pipelines, and the pipelines that transform ``X`` first."""
    if isinstance(estimator, FrozenEstimator):
        return _innermost(estimator.estimator)
    if isinstance(estimator, Pipeline):
        chosen, pipelines = _innermost(estimator[-1])
        return chosen, [estimator] * (len(estimator) > 1) + pipelines
    if hasattr(estimator, "best_estimator_"):
        return _innermost(estimator.best_estimator_)
    return estimator, []


def _is_tagged_multilabel(estimator: Any) -> bool:
    tags = get_tags(estimator).classifier_tags if hasattr(estimator, "__sklearn_tags__") else None
    return tags is not None and tags.multi_label


def _as_label_columns(proba: Any, classes: Any) -> Any:
    """Forests give an array for each label, with a column for each value that they have seen."""
    return np.column_stack([p @ (seen == 1) for p, seen in zip(proba, classes, strict=True)])


def get_scorer(name: str, **options: Any) -> Scorer:
    """A scorer for ``scoring=``. It negates the metric, so that greater is better.

    It reads ``estimator.classes_``, so a test fold that lacks a class gets its true score, and
    it requests ``sample_weight`` when metadata routing is on. For a multilabel classifier it
    gives the mean over the labels.

    Parameters
    ----------
    name : str
        One of :func:`get_scorer_names`, with or without scikit-learn's prefix ``"neg_"``.
    **options
        Arguments of the metric, such as ``n_bins``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from calib_bnn.metrics import get_scorer
    >>> model = DummyClassifier().fit([[0]] * 4, ["a", "a", "a", "b"])
    >>> get_scorer("ece", n_bins=10)(model, [[0], [0]], ["a", "a"])
    -0.25
    """
    key = metric_name(name)
    if options:  # A search would turn a bad option into a NaN score for every candidate.
        check_choice("average", options.get("average", "auto"), MEANS)
        trial = options | {"average": "auto"}
        METRICS[key]([0, 1], [0.5, 0.5], labels=None, sample_weight=None, **trial)
    return Scorer(key, options)


def get_scorer_names() -> list[str]:
    """The names that :func:`get_scorer` and every ``metric`` argument accept.

    Examples
    --------
    >>> from calib_bnn.metrics import get_scorer_names
    >>> get_scorer_names()[:3]
    ['brier', 'brier_miscalibration', 'classwise_ece']
    """
    return sorted(METRICS)


ece_scorer = get_scorer("ece")
"""The negated :func:`expected_calibration_error`, for ``scoring=``."""
