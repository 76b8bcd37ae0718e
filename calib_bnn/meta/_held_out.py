"""Scores for rows that the classifier was not trained on. The wrapper and the step share this."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.parallel import Parallel, delayed

from calib_bnn._typing import Floats, Ints
from calib_bnn._validation import encode_labels, read_labels, read_weights
from calib_bnn.meta._folds import Split, count_rows, fit_on_rows, fold_router, route, take_rows
from calib_bnn.meta._responses import choose_response_method, class_scores


class Job(NamedTuple):
    """The checked arguments of ``fit``."""

    X: Any
    labels: NDArray[Any]
    weights: Floats | None
    fit_params: dict[str, Any]
    split_params: dict[str, Any]


class Fold(NamedTuple):
    classifier: Any
    response_method: str
    train: Ints | None  # None where the classifier did not come from a split
    test: Ints
    scores: Floats


class HeldOutScorer(MetaEstimatorMixin, BaseEstimator):
    """A meta-estimator that cross-fits ``estimator`` and keeps its scores."""

    # These reach the splitter by its own request.
    __metadata_request__fit = {"groups": UNUSED}  # noqa: RUF012

    estimator: Any
    cv: Any
    response_method: str
    n_jobs: int | None

    def get_metadata_routing(self) -> MetadataRouter:
        """Weights and other metadata go to the classifier, and ``groups`` to the splitter."""
        return fold_router(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator).input_tags
        for name in ("allow_nan", "pairwise", "positive_only", "sparse", "string"):
            setattr(tags.input_tags, name, getattr(inner, name))
        tags.target_tags.required = True
        return tags

    def _start_fit(
        self,
        X: Any,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        params: dict[str, Any],
    ) -> Job:
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        (X,) = indexable(X)
        labels = read_labels(y, count_rows(X))
        weights = None if sample_weight is None else read_weights(sample_weight, len(labels))
        if isinstance(self.estimator, FrozenEstimator):
            if params:
                raise ValueError(f"A FrozenEstimator is not refitted, so remove {sorted(params)}.")
            choose_response_method(self.estimator, self.response_method)
            self.classes_ = np.unique(self.estimator.classes_)
            encode_labels(labels, self.classes_)
            return Job(X, labels, weights, {}, {})
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has {len(self.classes_)} class in {len(labels)} samples; a classifier needs at "
                "least two classes."
            )
        return Job(X, labels, weights, *route(self, weights, groups, params))

    def _splits(self, job: Job) -> list[Split] | None:
        """None for a frozen classifier, which needs no folds."""
        if isinstance(self.estimator, FrozenEstimator):
            return None
        splitter = check_cv(self.cv, job.labels, classifier=True)
        rows = np.arange(len(job.labels))
        splits = splitter.split(job.X, job.labels, **job.split_params)
        return [(rows[train], rows[test]) for train, test in splits]

    def _fit_folds(self, job: Job, splits: list[Split] | None, *, keep: bool) -> list[Fold]:
        """Score each split's test rows. ``keep`` says whether to return its classifier."""
        if splits is None:
            method = choose_response_method(self.estimator, self.response_method)
            scores = class_scores(self.estimator, method, job.X, self.classes_)
            return [Fold(self.estimator, method, None, np.arange(len(scores)), scores)]
        if not splits:
            raise ValueError("cv gave no splits. If it is a spent generator, pass a list instead.")
        return Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_fold)(
                self.estimator, self.response_method, self.classes_, job, split, keep
            )
            for split in splits
        )

    def _fit_all_rows(self, job: Job) -> Any:
        if isinstance(self.estimator, FrozenEstimator):
            return self.estimator
        return fit_on_rows(self.estimator, job.X, job.labels, None, job.fit_params)

    def _copy_input_attributes(self, classifier: Any, X: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(classifier, name):
                setattr(self, name, getattr(classifier, name))
        if get_tags(self.estimator).input_tags.pairwise:
            self.n_features_in_ = np.shape(X)[1]


def _fit_fold(
    estimator: Any, requested: str, classes: NDArray[Any], job: Job, split: Split, keep: bool
) -> Fold:
    train, test = split
    classifier = fit_on_rows(estimator, job.X, job.labels, train, job.fit_params)
    method = choose_response_method(classifier, requested)
    scores = class_scores(classifier, method, take_rows(estimator, job.X, test, train), classes)
    return Fold(classifier if keep else None, method, train, test, scores)


def pool(folds: list[Fold], response_method: str) -> tuple[Ints, Floats]:
    """The tested rows in their original order, with their scores."""
    if other := {fold.response_method for fold in folds} - {response_method}:
        raise ValueError(
            f"The classifier gives {response_method} on all rows but {other.pop()} on a fold. "
            "Set response_method to one that it always has."
        )
    rows = np.concatenate([fold.test for fold in folds])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate([fold.scores for fold in folds])[order]
