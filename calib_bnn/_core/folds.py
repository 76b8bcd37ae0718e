"""Out-of-fold fitting of calibrators: the one routine behind the searches and the report."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.labels import read_labels
from calib_bnn._inputs.weights import read_weights, small_weights_expected


class FoldWeights(NamedTuple):
    """The weight that each row of a calibration set has in training, and in testing."""

    train: Floats
    test: Floats


class Folds(NamedTuple):
    data: CalibrationSet
    weights: list[FoldWeights]

    def tested(self) -> list[tuple[Any, Floats]]:
        """The labels and the weights of each fold's test rows."""
        return [(self.data.labels[test > 0], test[test > 0]) for _, test in self.weights]

    def run(
        self,
        task: Callable[[Any, CalibrationSet, CalibrationSet], Any],
        candidates: Sequence[Any],
        n_jobs: int | None = 1,
        verbose: bool = False,
        title: str = "Comparing",
    ) -> list[list[Any]]:
        """``task(candidate, train, test)`` for each candidate, and within that for each fold."""
        calls = [(task, one, self.data, fold) for one in candidates for fold in self.weights]
        results, size = run_all(_on_fold, calls, n_jobs, verbose, title), len(self.weights)
        return [results[start : start + size] for start in range(0, len(results), size)]


def _on_fold(task: Callable[..., Any], candidate: Any, data: Any, fold: FoldWeights) -> Any:
    return task(candidate, data.reweighed(fold.train), data.reweighed(fold.test))


def run_all(function: Any, calls: list[Any], n_jobs: int | None, verbose: bool, title: str) -> list:
    parallel = Parallel(n_jobs=n_jobs, return_as="generator" if verbose else "list")
    results = parallel(delayed(function)(*arguments) for arguments in calls)
    return list(tqdm(results, title, len(calls), leave=False, disable=not verbose, unit="fit"))


def deal_folds(data: CalibrationSet, n_folds: int, seed: int) -> Folds:
    """Deal the rows round the folds, class by class. A row of weight 3 is dealt three times.

    The folds hold the distinct rows, so that weights and repeated rows give the same ones.
    """
    data = data.merged()
    shuffled = np.random.RandomState(seed).permutation(len(data.labels))
    data = data.take(np.lexsort([shuffled, data.labels]))
    copies = np.maximum(np.rint(data.weights), 1)
    ends = np.cumsum(copies)
    if ends[-1] < 2:  # One row cannot be split.
        return Folds(data, [FoldWeights(data.weights, data.weights)])
    n_folds = int(min(n_folds, ends[-1]))
    held_out = [np.diff((ends + fold) // n_folds, prepend=0) for fold in range(n_folds)]
    each = data.weights / copies
    return Folds(data, [FoldWeights(each * (copies - count), each * count) for count in held_out])


def split_weights(cv: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> list[FoldWeights]:
    """A user's splits, over the rows that have some weight."""
    labels = read_labels(y)
    weights = read_weights(sample_weight, len(labels))
    positions = np.arange(len(labels))

    def weigh(rows: Any) -> Floats:
        return (np.bincount(positions[rows], minlength=len(labels)) * weights)[weights > 0]

    splits = check_cv(cv, labels, classifier=True).split(X, labels, groups)
    folds = [FoldWeights(weigh(train), weigh(test)) for train, test in splits]
    if not folds or not all(fold.train.any() and fold.test.any() for fold in folds):
        raise ValueError(
            "cv gave no splits, or one without a weighted row on each side. Use fewer folds."
        )
    return folds


def adopt(template: Any, seed: int | None = None, **settings: Any) -> Any:
    """A clone with those of the settings that it has, and with the seed unless it has its own."""
    given = template.get_params(deep=False)
    if given.get("random_state") is None:
        settings["random_state"] = seed
    return clone(template).set_params(**{k: v for k, v in settings.items() if k in given})


def fit_clone(calibrator: Any, data: CalibrationSet) -> Any:
    with small_weights_expected():
        return clone(calibrator).fit(data.logits, data.labels, sample_weight=data.weights)


def fit_and_predict(calibrator: Any, train: CalibrationSet, test: CalibrationSet) -> Floats:
    return fit_clone(calibrator, train).predict_proba(test.logits)
