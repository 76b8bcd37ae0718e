"""The base of calibrators that choose among other calibrators by cross-validation."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from calib_bnn._core.estimator import CalibrationSet, Calibrator
from calib_bnn._inputs.labels import read_labels
from calib_bnn._inputs.params import check_count, draw_seed
from calib_bnn._inputs.types import Floats, Seed
from calib_bnn._inputs.weights import read_weights
from calib_bnn.exceptions import SmallWeightsWarning


class Fold(NamedTuple):
    """The weight that each row of a calibration set has in training, and in testing."""

    train: Floats
    test: Floats


def reweigh(data: CalibrationSet, weights: Floats) -> CalibrationSet:
    return data._replace(weights=weights).take(weights > 0)


def deal_folds(data: CalibrationSet, n_folds: int, seed: int) -> tuple[CalibrationSet, list[Fold]]:
    """Deal the rows round the folds, class by class. A row of weight 3 is dealt three times.

    Returns the distinct rows, so that weights and repeated rows give the same folds.
    """
    rows, weights = data.distinct_rows()
    order = np.lexsort([np.random.RandomState(seed).permutation(len(rows)), data.labels[rows]])
    data = data.take(rows[order])._replace(weights=weights[order])
    copies = np.maximum(np.rint(data.weights), 1)
    ends = np.cumsum(copies)
    if ends[-1] < 2:  # One row cannot be split.
        return data, [Fold(data.weights, data.weights)]
    n_folds = int(min(n_folds, ends[-1]))
    held_out = [np.diff((ends + fold) // n_folds, prepend=0) for fold in range(n_folds)]
    each = data.weights / copies
    return data, [Fold(each * (copies - count), each * count) for count in held_out]


class SearchCalibrator(Calibrator):
    """A subclass implements ``_search``. Its inner calibrators see logits and column indices."""

    cv: Any
    n_jobs: int | None
    verbose: bool
    random_state: Seed

    @abstractmethod
    def _search(self, data: CalibrationSet, folds: list[Fold], seed: int) -> None:
        """Compare the candidates on the folds, then fit the choice on all of ``data``."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Cross-validate the candidates, then fit the choice on all rows.

        Parameters
        ----------
        X : array-like of shape (n, K), or (n,) for two classes
            Logits, margins or probabilities. A single column is the score of ``classes_[1]``.
        y : array-like of shape (n,)
            The true labels, of any type.
        sample_weight : array-like of shape (n,), optional
            Counts: 2 repeats a row and 0 removes it.
        groups : array-like of shape (n,), optional
            For a ``cv`` that splits by group.
        """
        data = self._start_fit(X, y, sample_weight)
        if isinstance(self.cv, Integral):
            if groups is not None:
                raise ValueError("An integer cv would ignore groups. Pass cv=GroupKFold().")
            self._fit(data)
        else:
            folds = self._split(X, y, sample_weight, groups)
            self._search(data, folds, draw_seed(self.random_state))
        self._is_fitted = True
        return self

    def _fit(self, data: CalibrationSet) -> None:
        seed = draw_seed(self.random_state)
        self._search(*deal_folds(data, check_count("cv", self.cv, minimum=2), seed), seed)

    def _split(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> list[Fold]:
        labels = read_labels(y)
        weights = read_weights(sample_weight, len(labels))
        positions = np.arange(len(labels))

        def weigh(rows: Any) -> Floats:
            return (np.bincount(positions[rows], minlength=len(labels)) * weights)[weights > 0]

        splits = check_cv(self.cv, labels, classifier=True).split(X, labels, groups)
        folds = [Fold(weigh(train), weigh(test)) for train, test in splits]
        if not folds or not all(fold.train.any() and fold.test.any() for fold in folds):
            raise ValueError(
                "cv gave no splits, or one without a weighted row on each side. Use fewer folds."
            )
        return folds

    def _adopt(self, template: Any, seed: int) -> Any:
        """A clone that reads this calibrator's logits, and follows its smoothing and its seed."""
        settings = {
            "input_type": "logits",
            "classes": np.arange(len(self.classes_)),
            "smoothing": self.smoothing,
        }
        given = template.get_params(deep=False)
        if given.get("random_state") is None:
            settings["random_state"] = seed
        return clone(template).set_params(**{k: v for k, v in settings.items() if k in given})

    def _run(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        parallel = Parallel(n_jobs=self.n_jobs, return_as="generator" if self.verbose else "list")
        results = parallel(delayed(function)(*task) for task in tasks)
        return list(tqdm(results, "Comparing", len(tasks), disable=not self.verbose, unit="fit"))

    def _smooth(self, proba: Floats) -> Floats:
        return proba  # The inner calibrators have smoothed it.


def fit_clone(calibrator: Any, data: CalibrationSet) -> Any:
    """Fit a clone. If the weights are small, the outer fit has said so already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SmallWeightsWarning)
        return clone(calibrator).fit(data.logits, data.labels, sample_weight=data.weights)
