"""Scores for rows that the classifier was not trained on. The wrapper and the step share this."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.labels import encode_labels, read_labels
from calib_bnn.meta._cross_fitting import CrossFitter, Job
from calib_bnn.meta._folds import Split, fit_on_rows, take_rows
from calib_bnn.meta._responses import choose_response_method, class_scores


class ScoredFold(NamedTuple):
    classifier: Any
    response_method: str
    train: Ints | None  # None where the classifier did not come from a split
    test: Ints
    scores: Floats


class HeldOutScorer(CrossFitter):
    """Cross-fits a classifier and keeps its scores."""

    _read_y = read_labels
    response_method: str

    def _find_classes(self, job: Job) -> None:
        if isinstance(self.estimator, FrozenEstimator):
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

    def _fit_folds(self, job: Job, splits: list[Split] | None, *, keep: bool) -> list[ScoredFold]:
        """Score each split's test rows. ``keep`` says whether to return its classifier."""
        if splits is None:
            method = choose_response_method(self.estimator, self.response_method)
            scores = class_scores(self.estimator, method, job.X, self.classes_)
            return [ScoredFold(self.estimator, method, None, np.arange(len(scores)), scores)]
        return Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_fold)(
                self.estimator, self.response_method, self.classes_, job, split, keep
            )
            for split in splits
        )


def _fit_fold(
    estimator: Any, requested: str, classes: NDArray[Any], job: Job, split: Split, keep: bool
) -> ScoredFold:
    train, test = split
    classifier = fit_on_rows(estimator, job.X, job.y, train, job.fit_params)
    method = choose_response_method(classifier, requested)
    scores = class_scores(classifier, method, take_rows(estimator, job.X, test, train), classes)
    return ScoredFold(classifier if keep else None, method, train, test, scores)


def pool(folds: list[ScoredFold], response_method: str) -> tuple[Ints, Floats]:
    """The tested rows in their original order, with their scores."""
    if other := {fold.response_method for fold in folds} - {response_method}:
        raise ValueError(
            f"The classifier gives {response_method} on all rows but {other.pop()} on a fold. "
            "Set response_method to one that it always has."
        )
    rows = np.concatenate([fold.test for fold in folds])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate([fold.scores for fold in folds])[order]
