"""The pipeline step that turns features into a classifier's scores."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from calib_bnn._inputs.arrays import Floats
from calib_bnn._wrapping.cross_fitting import Job
from calib_bnn.meta._held_out import HeldOutScorer, choose_response_method, class_scores


@dataclass(eq=False, repr=False)
class ClassifierScores(TransformerMixin, HeldOutScorer):
    """A classifier as a pipeline step, which feeds the next step out-of-fold scores.

    ``fit_transform`` scores each row with a classifier that was not trained on it, on the scale of
    the one refitted on all rows. ``transform`` uses that one, so ``fit(X, y).transform(X)``
    differs from ``fit_transform(X, y)``, as with scikit-learn's ``TargetEncoder``.

    Parameters
    ----------
    estimator : classifier
        It needs ``decision_function`` or ``predict_proba``. A ``FrozenEstimator`` skips the folds.
    cv : int, splitter or iterable of splits, default=5
        Must test every row exactly once. An integer means stratified folds that keep groups and
        copies whole.
    response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
        ``"auto"`` tries them in that order.
    n_jobs : int, optional
        Folds to fit at once, through joblib.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on all rows.
    classes_ : ndarray of shape (K,)
        The sorted labels, which order the score columns.
    response_method_ : str
        The method that gives the scores.
    multilabel_ : bool
        Whether ``y`` was a matrix of labels.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from calib_bnn import ClassifierScores, TemperatureScaling
    >>> X, y = load_wine(return_X_y=True)
    >>> model = make_pipeline(ClassifierScores(GaussianNB()), TemperatureScaling()).fit(X, y)
    >>> model.predict_proba(X).shape
    (178, 3)
    """

    # Weights only pass through to the classifier.
    __metadata_request__fit = {"sample_weight": UNUSED}  # noqa: RUF012

    estimator: Any
    cv: Any = 5
    _: KW_ONLY
    response_method: str = "auto"
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the classifier on all rows."""
        job = self._start_fit(X, y, sample_weight, groups, fit_params, has_folds=False)
        self._find_classes(job)
        self._fit_classifier(job)
        return self

    def fit_transform(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Floats:
        """Fit the classifier on all rows, and return out-of-fold scores for those rows."""
        job = self._start_fit(X, y, sample_weight, groups, fit_params)
        self._find_classes(job)
        splits = self._splits(job)
        if splits:
            tested = np.concatenate([test for _, test in splits])
            counts = np.bincount(tested, minlength=len(job.y))
            if (counts != 1).any():
                row = int(np.argmax(counts != 1))
                raise ValueError(
                    f"cv tests row {row} {counts[row]} times, but a pipeline step needs a "
                    "partition: every row tested once. CalibratedClassifier accepts any splits."
                )
        folds = self._fit_folds(job, splits, keep=False)
        self._fit_classifier(job)
        return self._pool(job, folds, self.estimator_, self.response_method_)[1]

    def transform(self, X: Any) -> Floats:
        """Scores of shape (n, K), or (n, 1) for a two-class margin."""
        check_is_fitted(self, "estimator_")
        return class_scores(self.estimator_, self.response_method_, X, self._scored_classes())

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """The names of the score columns: ``score_`` and the class."""
        check_is_fitted(self, "estimator_")
        has_margin = self.response_method_ == "decision_function" and len(self.classes_) == 2
        has_margin &= not self._is_multilabel
        return np.array([f"score_{label}" for label in self.classes_[int(has_margin) :]], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fit_classifier(self, job: Job) -> None:
        classifier = self._fit_all_rows(job)
        self.response_method_ = choose_response_method(classifier, self.response_method)
        self._copy_input_attributes(classifier, job.X)
        self.estimator_ = classifier
