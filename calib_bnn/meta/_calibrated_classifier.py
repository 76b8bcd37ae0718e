"""The wrapper that trains a classifier and its calibrator together."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core.draws import INTERVAL_DRAWS, Uncertainty, central_interval, split_uncertainty
from calib_bnn._core.folds import adopt
from calib_bnn._inputs.advice import advise, already_judged
from calib_bnn._inputs.arrays import Floats, Ints, Seed
from calib_bnn._inputs.categories import check_categories
from calib_bnn._inputs.covariates import (
    NamedColumns,
    as_table,
    categories_of,
    column_of,
    find_columns,
    is_coded,
    listed,
)
from calib_bnn._inputs.labels import headers_of, read_labels, refuse_sentinel
from calib_bnn._inputs.multilabel import is_one_hot, note_label_names, share_of_right_rows
from calib_bnn._inputs.params import check_count, check_flag, is_auto
from calib_bnn._inputs.weights import check_balancing, read_weights
from calib_bnn._wrapping.cross_fitting import Job, kernel_columns
from calib_bnn._wrapping.wrapper import CalibratorWrapper, fit_calibrator, offers
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning
from calib_bnn.meta._held_out import (
    INPUT_TYPE_OF,
    HeldOutScorer,
    choose_response_method,
    class_scores,
)
from calib_bnn.meta._multilabel import MultilabelCalibrator

_LEAST_MEMBER_ROWS = 5
# The labels may be a few of a larger scheme's, and 255 still marks the rows that have none.
_MOST_SUBSET_LABEL = 100
# The user passes features, so the scores are of the fitted kind, whatever they look like.
# The covariates' categories are checked here, against all that the members of an ensemble know.
_own_scores = already_judged(AmbiguousScoresWarning, "categories")


@_own_scores
def _fit_to_own_scores(*arguments: Any) -> Any:
    """A classifier that learned these very labels cannot have its columns mixed up."""
    return fit_calibrator(*arguments)


def _warn_if_too_few_rows(tests: list[Ints]) -> None:
    if len(tests) > 1 and (least := min(map(len, tests))) < _LEAST_MEMBER_ROWS:
        advise(
            f"With ensemble=True each fold's calibrator sees only that fold's test rows, and one "
            f"has just {least}. Use ensemble=False, which pools them, or fewer folds.",
            WeakEvidenceWarning,
        )


@dataclass(eq=False, repr=False)
class CalibratedClassifier(ClassifierMixin, CalibratorWrapper, HeldOutScorer):
    """Any classifier with calibrated probabilities, like ``CalibratedClassifierCV``.

    The calibrator learns from scores of rows that the classifier was not trained on. ``X`` reaches
    the classifier untouched, so it may be text or a data frame. Where ``y`` is a 0/1 matrix of
    labels, a :class:`MultilabelCalibrator` is fitted, around ``calibrator`` if there is one.

    Parameters
    ----------
    estimator : classifier
        It needs ``decision_function`` or ``predict_proba``. Wrap one that is already fitted in
        ``FrozenEstimator``: then there are no folds, and every row calibrates.
    calibrator : calibrator, optional
        ``BNNCalibrator()`` by default, whose parameters can be set all the same, as in
        ``calibrator__beta``. The wrapper sets its ``input_type`` and ``classes``.
    covariates : list of str or int, optional
        Columns of ``X``, by name or position, that a :class:`BNNCalibrator` gets beside the scores;
        see :doc:`/covariates`. The classifier still gets all of ``X``.
    cv : int, splitter or iterable of splits, default=5
        An integer means stratified folds that keep groups and copies whole. The splits need not be
        a partition.
    ensemble : bool or "auto", default=False
        If False, one calibrator learns from all the folds' scores, and the classifier is refitted
        on all rows. If True, each fold keeps its own pair, and their probabilities are averaged.
        ``"auto"`` is True unless the classifier is frozen, as in scikit-learn.
    response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
        ``"auto"`` tries them in that order.
    n_jobs : int, optional
        Folds to fit at once, through joblib.
    weight_type : {"auto", "counts", "sampling"}, default="auto"
        Handed on to the calibrator, unless it is ``"auto"``; see :doc:`/weights`.
    random_state : int, RandomState or None, default=None
        Seeds the calibrator, unless it has a seed of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The sorted labels, which order the probability columns.
    estimators_, calibrators_ : list
        The fitted pairs: one for each fold with ``ensemble=True``, and otherwise one.
    response_methods_ : list of str
        The method that gives each classifier's scores.
    kernel_columns_ : list
        For each classifier, the columns of a precomputed kernel that it reads, or None for all.
    covariates_ : list of str or int
        The covariates, by name where ``X`` had names.
    multilabel_ : bool
        Whether ``y`` was a matrix of labels.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from calib_bnn import CalibratedClassifier, TemperatureScaling
    >>> X, y = load_wine(return_X_y=True)
    >>> CalibratedClassifier(GaussianNB(), TemperatureScaling()).fit(X, y).predict(X[:3])
    array([0, 0, 0])
    """

    _default_calibrator = BNNCalibrator

    estimator: Any
    calibrator: Any = None
    _: KW_ONLY
    covariates: Sequence[str | int] | None = None
    cv: Any = 5
    ensemble: bool | str = False
    response_method: str = "auto"
    n_jobs: int | None = None
    weight_type: str = "auto"
    random_state: Seed = None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the classifier and the calibrator.

        ``sample_weight`` goes to both, ``groups`` to the folds and the calibrator, and the rest to
        the classifier.
        """
        if not is_auto(self.ensemble):
            check_flag("ensemble", self.ensemble)
        keeps_folds = self._keeps_folds()
        template = self._template("predict_proba")
        job = self._start_fit(X, y, sample_weight, groups, fit_params)
        self._find_classes(job)
        self.covariates_ = self._check_covariates(template, job.X)
        covariates = self._pick_covariates(job.X)
        if covariates is not None:
            template.set_params(covariates=covariates.columns)
        if self._is_multilabel:
            template = self._for_labels(template, job.y)
            note_label_names(self, y)
        else:
            self._check_labels_and_weights(job, template)
        folds = self._fit_folds(job, self._splits(job), keep=keeps_folds)
        if keeps_folds:
            _warn_if_too_few_rows([fold.test for fold in folds])
            classifiers = [fold.classifier for fold in folds]
            self.response_methods_ = [fold.response_method for fold in folds]
            held_out = [(fold.test, fold.scores) for fold in folds]
        else:
            classifiers = [self._fit_all_rows(job)]
            self.response_methods_ = [choose_response_method(classifiers[0], self.response_method)]
            held_out = [self._pool(job, folds, classifiers[0], self.response_methods_[0])]
        has_kernel_folds = keeps_folds and get_tags(self.estimator).input_tags.pairwise
        self.kernel_columns_ = [
            f.train if has_kernel_folds else None for f in folds[: len(classifiers)]
        ]
        self.calibrators_ = Parallel(n_jobs=self.n_jobs if keeps_folds else 1)(
            delayed(fit_calibrator if folds[0].train is None else _fit_to_own_scores)(
                adopt(template, input_type=INPUT_TYPE_OF[method], classes=self.classes_),
                job._replace(X=None),
                rows,
                scores if covariates is None else _beside(scores, covariates[rows]),
            )
            for method, (rows, scores) in zip(self.response_methods_, held_out, strict=True)
        )
        self._copy_input_attributes(classifiers[0], job.X)
        self.estimators_ = classifiers
        return self

    @_own_scores
    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities of shape (n, K), in the order of ``classes_``."""
        check_is_fitted(self, "estimators_")
        members = zip(self.calibrators_, self._member_scores(X), strict=True)
        return np.mean([calibrator.predict_proba(scores) for calibrator, scores in members], axis=0)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row after calibration, or its likely labels."""
        proba = self.predict_proba(X)
        if self._is_multilabel:
            return (proba > 0.5).astype(np.int64)
        return self.classes_[proba.argmax(axis=1)]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of ``predict``."""
        if self._is_multilabel:
            return share_of_right_rows(self, X, y, sample_weight)
        return super().score(X, read_labels(y), sample_weight)

    @available_if(lambda self: self._offers("sample_proba"))
    @_own_scores
    def sample_proba(self, X: Any, n_draws: int | None = None) -> Floats:
        """Probabilities under draws of the calibration map, of shape (draws, n, K).

        The classifier is held fixed. An ensemble shares the draws among its members.
        """
        check_is_fitted(self, "estimators_")
        members = zip(self.calibrators_, self._member_scores(X), strict=True)
        if n_draws is None:
            return np.concatenate(
                [calibrator.sample_proba(scores) for calibrator, scores in members]
            )
        each = -(-check_count("n_draws", n_draws) // len(self.calibrators_))
        draws = np.stack([calibrator.sample_proba(s, each) for calibrator, s in members], axis=1)
        return draws.reshape(-1, *draws.shape[2:])[:n_draws]

    @available_if(lambda self: self._offers("predict_interval"))
    @_own_scores
    def predict_interval(
        self, X: Any, level: float | None = None, n_draws: int | None = None
    ) -> tuple[Floats, Floats]:
        """The calibrator's interval for each probability: ``(lower, upper)``, each (n, K).

        The defaults are the calibrator's; ``level`` is 0.9 for a credible interval.
        """
        check_is_fitted(self, "estimators_")
        if len(self.calibrators_) == 1:
            given = {"level": level, "n_draws": n_draws}
            options = {name: value for name, value in given.items() if value is not None}
            return self.calibrators_[0].predict_interval(*self._member_scores(X), **options)
        draws = self.sample_proba(X, INTERVAL_DRAWS if n_draws is None else n_draws)
        lower, upper = central_interval(draws, 0.9 if level is None else level)
        return lower, upper

    @available_if(lambda self: self._offers("predict_uncertainty"))
    @_own_scores
    def predict_uncertainty(self, X: Any, n_draws: int | None = None) -> Uncertainty:
        """Each row's entropy in nats, with the fields ``total``, ``aleatoric``, ``epistemic``."""
        check_is_fitted(self, "estimators_")
        if len(self.calibrators_) == 1:
            return self.calibrators_[0].predict_uncertainty(*self._member_scores(X), n_draws)
        return split_uncertainty(self.sample_proba(X, n_draws))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._is_multilabel
        return tags

    def _offers(self, method: str) -> bool:
        """An ensemble pools its members' draws, and a single calibrator answers for itself."""
        if self._is_multilabel and method == "predict_uncertainty":
            return False
        return offers("sample_proba" if self._keeps_folds() else method)(self)

    def _keeps_folds(self) -> bool:
        if is_auto(self.ensemble):
            return not self._is_frozen
        return bool(self.ensemble)

    def _for_labels(self, template: Any, labels: NDArray[Any]) -> MultilabelCalibrator:
        if isinstance(template, MultilabelCalibrator):
            return template
        if is_one_hot(labels):
            raise ValueError(
                f"y has shape {labels.shape} and exactly one 1 in each row, but y should be a 1d "
                "array for classes. For one-hot rows pass y.argmax(axis=1); if they are separate "
                "labels, set calibrator=MultilabelCalibrator()."
            )
        each = None if self.calibrator is None else template
        return adopt(MultilabelCalibrator(each), self.random_state, weight_type=self.weight_type)

    def _check_labels_and_weights(self, job: Job, template: Any) -> None:
        named = getattr(template, "classes", None)
        is_named = named is not None and set(self.classes_.tolist()) <= set(
            np.asarray(named).tolist()
        )
        if not (is_named or self._is_frozen):
            refuse_sentinel(
                self.classes_, max(len(self.classes_), _MOST_SUBSET_LABEL), "calibrator__classes"
            )
        weights = job.calibrator_params.get("sample_weight")
        if weights is not None and self._weight_type() == "auto":
            check_balancing(read_weights(weights, len(job.y)), job.y)

    def _check_covariates(self, template: Any, X: Any) -> Any:
        if listed(getattr(template, "covariates", None)):
            raise ValueError(
                "The calibrator has covariates, but it does not see X. Give them to the wrapper: "
                "CalibratedClassifier(covariates=[...])."
            )
        wanted = listed(self.covariates)
        if wanted and (self._is_multilabel or not hasattr(template, "covariates")):
            seen = "y has several labels" if self._is_multilabel else f"it is {template!r}"
            raise ValueError(f"covariates need one class a row and a BNNCalibrator, but {seen}.")
        if wanted and all(isinstance(name, str) for name in headers_of(X) or [0]):
            # Later frames may have their columns in another order.
            return [headers_of(X)[position] for position in find_columns(as_table(X), wanted)]
        return wanted

    def _pick_covariates(self, X: Any) -> NamedColumns | None:
        if not self.covariates_:
            return None
        table = as_table(X)
        names = [one if isinstance(one, str) else f"x{one}" for one in self.covariates_]
        places = dict(zip(names, find_columns(table, self.covariates_), strict=True))
        return NamedColumns(
            {name: column_of(table, place) for name, place in places.items()},
            [name for name, place in places.items() if is_coded(table, place)],
        )

    def _check_categories(self, covariates: NamedColumns) -> None:
        """Against all that the members know, since each has seen only its fold."""
        if getattr(self.calibrator, "unseen_categories", "auto") == "common":
            return
        for name in self.calibrators_[0].categories_:
            known = {one for each in self.calibrators_ for one in each.categories_.get(name, ())}
            check_categories(name, categories_of(covariates[name]), known)

    def _member_scores(self, X: Any) -> list[Any]:
        covariates = self._pick_covariates(X)
        if covariates is not None:
            self._check_categories(covariates)
        members = [
            class_scores(
                classifier,
                method,
                X if columns is None else kernel_columns(X, columns),
                self._scored_classes(),
            )
            for classifier, method, columns in zip(
                self.estimators_, self.response_methods_, self.kernel_columns_, strict=True
            )
        ]
        return (
            members if covariates is None else [_beside(scores, covariates) for scores in members]
        )


def _beside(scores: Floats, covariates: NamedColumns) -> NamedColumns:
    prefix = "score_"
    while any(name.startswith(prefix) for name in covariates.columns):
        prefix = f"_{prefix}"
    named = {f"{prefix}{index}": column for index, column in enumerate(scores.T)}
    return NamedColumns(named | covariates.arrays, covariates.coded)
