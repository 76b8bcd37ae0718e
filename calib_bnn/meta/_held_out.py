"""Scores for rows that the classifier was not trained on. The wrapper and the step share this."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from calib_bnn._core.splits import Split, find_stranded
from calib_bnn._inputs.arrays import Floats, Ints, as_numbers, unwrap
from calib_bnn._inputs.labels import encode_labels, read_labels
from calib_bnn._inputs.multilabel import is_label_matrix, read_label_matrix, read_score_matrix
from calib_bnn._inputs.params import check_choice
from calib_bnn._wrapping.cross_fitting import CrossFitter, Job, fit_on_rows, take_rows
from calib_bnn.meta._fold_scales import compared_rows, to_final_scale

INPUT_TYPE_OF = {"decision_function": "logits", "predict_proba": "probabilities"}


def choose_response_method(classifier: Any, requested: str) -> str:
    """The name of the method of a fitted classifier that gives its scores."""
    check_choice("response_method", requested, ("auto", *INPUT_TYPE_OF))
    wanted = list(INPUT_TYPE_OF) if requested == "auto" else [requested]
    available = [method for method in wanted if hasattr(classifier, method)]
    if not available or not hasattr(classifier, "classes_"):
        raise ValueError(
            f"{type(classifier).__name__} gives no scores to calibrate. Pass a classifier with "
            f"classes_ and {' or '.join(wanted)}."
        )
    if available[0] == "decision_function" and _scores_pairs(classifier):
        if len(available) == 1:
            raise ValueError(
                "With decision_function_shape='ovo' the classifier scores pairs of classes, but "
                "calibration needs one score per class. Set decision_function_shape='ovr'."
            )
        return available[1]
    return available[0]


def _scores_pairs(classifier: Any) -> bool:
    return len(classifier.classes_) > 2 and _has_pairwise_shape(classifier)


def _has_pairwise_shape(estimator: Any) -> bool:
    """Look through the meta-estimators that pass their classifier's scores on."""
    if isinstance(estimator, Pipeline):
        return _has_pairwise_shape(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return _has_pairwise_shape(estimator.estimator)
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return _has_pairwise_shape(getattr(estimator, name))
    return getattr(estimator, "decision_function_shape", None) == "ovo"


def _label_scores(classifier: Any, method: str, X: Any) -> Floats:
    """A score for each label. Forests and their kind give a table of classes for each."""
    scores = getattr(classifier, method)(X)
    if isinstance(scores, list):
        tables = zip(scores, classifier.classes_, strict=True)
        scores = np.column_stack([table @ (np.asarray(seen) == 1) for table, seen in tables])
    return read_score_matrix(scores)


def class_scores(classifier: Any, method: str, X: Any, classes: NDArray[Any] | None) -> Floats:
    """Scores with a column for each of ``classes``, or one column for a two-class margin.

    A class that the classifier never saw gets probability 0, or a logit of minus infinity.
    Without ``classes``, the classifier is one of many labels.
    """
    if classes is None:
        return _label_scores(classifier, method, X)
    scores = as_numbers(getattr(classifier, method)(X), f"The output of {method}")
    scores = scores.reshape(len(scores), -1).astype(np.result_type(scores, np.float32), copy=False)
    columns = encode_labels(
        np.asarray(unwrap(classifier.classes_, "classes_")), classes, "classes_"
    )
    is_margin = method == "decision_function" and scores.shape[1] == 1 and len(columns) == 2
    if is_margin and len(classes) == 2:
        return scores if columns[1] == 1 else -scores
    if is_margin:
        scores = scores * np.array([-0.5, 0.5])
    if scores.shape[1] != len(columns):
        raise ValueError(
            f"{method} gave {scores.shape[1]} columns for {len(columns)} classes, but calibration "
            "needs one score per class. Try another response_method."
        )
    if np.array_equal(columns, np.arange(len(classes))):
        return scores
    aligned = np.full((len(scores), len(classes)), 0.0 if method == "predict_proba" else -np.inf)
    aligned[:, columns] = scores
    return aligned


class ScoredFold(NamedTuple):
    classifier: Any
    response_method: str
    train: Ints | None  # None where the classifier did not come from a split
    test: Ints
    scores: Floats
    compared: Floats | None = None  # its scores of its training rows among the ``compared_rows``


class HeldOutScorer(CrossFitter):
    """Cross-fits a classifier and keeps its scores."""

    response_method: str

    @property
    def _is_multilabel(self) -> bool:
        """Tags and ``available_if`` ask before ``fit``."""
        return getattr(self, "multilabel_", False)

    def _read_y(self, y: Any, n_rows: int) -> NDArray[Any]:
        if not is_label_matrix(y):
            return read_labels(y, n_rows)
        labels = read_label_matrix(y, (n_rows, np.shape(y)[1]))
        return labels if np.isnan(labels).any() else labels.astype(np.int64)

    def _find_classes(self, job: Job) -> None:
        self.multilabel_ = job.y.ndim == 2
        if self._is_multilabel:
            self.classes_ = np.arange(job.y.shape[1])
            return
        if self._is_frozen:
            choose_response_method(self.estimator, self.response_method)
            self.classes_ = np.unique(self.estimator.classes_)
            encode_labels(job.y, self.classes_)
            return
        self.classes_ = np.unique(job.y)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has {len(self.classes_)} class in {len(job.y)} samples; a classifier needs at "
                "least two classes."
            )

    def _scored_classes(self) -> NDArray[Any] | None:
        return None if self._is_multilabel else self.classes_

    def _pool(
        self, job: Job, folds: list[ScoredFold], final: Any, method: str
    ) -> tuple[Ints, Floats]:
        """A fold cannot score a class that it never saw, so ``final`` scores those few rows."""
        splits = [(fold.train, fold.test) for fold in folds if fold.train is not None]
        _check_methods(folds, method)
        rows, scores = pool(self._on_final_scale(job, folds, final) if splits else folds)
        if splits and not self._is_multilabel:
            pairs = zip(splits, find_stranded(job.y, splits), strict=True)
            is_lost = np.concatenate([np.isin(test, lost) for (_, test), lost in pairs])
            is_lost = is_lost[
                np.argsort(np.concatenate([test for _, test in splits]), kind="stable")
            ]
            if is_lost.any():
                X = take_rows(self.estimator, job.X, rows[is_lost], np.arange(len(job.y)))
                scores[is_lost] = class_scores(final, method, X, self.classes_)
        return rows, scores

    def _on_final_scale(self, job: Job, folds: list[ScoredFold], final: Any) -> list[ScoredFold]:
        rows, method = compared_rows(len(job.y)), folds[0].response_method
        X = take_rows(self.estimator, job.X, rows, np.arange(len(job.y)))
        target, weights = (
            class_scores(final, method, X, self._scored_classes()),
            job.trained_weights()[rows],
        )
        rescale = partial(to_final_scale, method=method, are_classes=not self._is_multilabel)

        def rescaled(fold: Any) -> ScoredFold:
            if fold.compared is None:
                return fold
            own = np.isin(rows, fold.train)
            return fold._replace(
                scores=rescale(fold.scores, fold.compared, target[own], weights[own])
            )

        return list(map(rescaled, folds))

    def _fit_folds(self, job: Job, splits: list[Split] | None, *, keep: bool) -> list[ScoredFold]:
        """Score each split's test rows. ``keep`` says whether to return its classifier."""
        if splits is None:
            method = choose_response_method(self.estimator, self.response_method)
            scores = class_scores(self.estimator, method, job.X, self._scored_classes())
            return [ScoredFold(self.estimator, method, None, np.arange(len(scores)), scores)]
        return Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_fold)(
                self.estimator, self.response_method, self._scored_classes(), job, split, keep
            )
            for split in splits
        )


def _fit_fold(
    estimator: Any, requested: str, classes: Any, job: Job, split: Split, keep: bool
) -> ScoredFold:
    train, test = split
    classifier = fit_on_rows(estimator, job, train)
    method = choose_response_method(classifier, requested)

    def score(rows: Ints) -> Floats:
        return class_scores(classifier, method, take_rows(estimator, job.X, rows, train), classes)

    if keep:
        return ScoredFold(classifier, method, train, test, score(test))
    own = np.intersect1d(compared_rows(len(job.y)), train)
    return ScoredFold(None, method, train, test, score(test), score(own) if len(own) else None)


def _check_methods(folds: list[ScoredFold], response_method: str) -> None:
    if other := {fold.response_method for fold in folds} - {response_method}:
        raise ValueError(
            f"The classifier gives {response_method} on all rows but {other.pop()} on a fold. "
            "Set response_method to one that it always has."
        )


def pool(folds: list[ScoredFold]) -> tuple[Ints, Floats]:
    """The tested rows in their original order, with their scores."""
    rows = np.concatenate([fold.test for fold in folds])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate([fold.scores for fold in folds])[order]
