"""Out-of-fold fitting of calibrators: the one routine behind the searches and the report."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.splits import deal, given_splits, splits_by_group, warn_if_stranded
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats, Ints, Seed, row_keys
from calib_bnn._inputs.copies import GRADE_SHARE
from calib_bnn._inputs.labels import read_groups, read_labels
from calib_bnn._inputs.weights import look_sampled, weights_already_judged
from calib_bnn.exceptions import AmbiguousScoresWarning


class FoldWeights(NamedTuple):
    """The weight that each row of a calibration set has in training, and in testing."""

    train: Floats
    test: Floats


class Folds(NamedTuple):
    data: CalibrationSet
    weights: list[FoldWeights]

    def holds_out(self) -> bool:
        """False for one row or one group, whose only fold trains and tests on it all."""
        return self.weights[0].train is not self.weights[0].test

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
    with already_judged():
        return task(candidate, data.reweighed(fold.train), data.reweighed(fold.test))


def run_all(function: Any, calls: list[Any], n_jobs: int | None, verbose: bool, title: str) -> list:
    # The bar follows the calls as they are handed out: not every backend can stream results.
    with tqdm(calls, title, leave=False, disable=not verbose, unit="fit") as bar:
        return Parallel(n_jobs=n_jobs)(delayed(function)(*arguments) for arguments in bar)


def deal_folds(data: CalibrationSet, n_folds: int, seed: int) -> Folds:
    """Deal the rows round the folds, class by class. No row is tested on a copy of itself.

    Each group stays whole. Without groups, rows of equal scores stay together, so weights and
    repeats give the same folds. A grade is the exception: its observations are dealt one by one.
    """
    # Two sampled rows, merged, would pass for one observation.
    data = data.take(np.lexsort([data.weights, data.keys()])) if data.is_sampled else data.merged()
    units, sizes = _find_units(data)
    order, tested = deal(units, sizes, data.labels, data.weights, n_folds, seed)
    data, sizes = data.take(order), sizes[order]
    if len(tested) < 2:  # One row, or one group, cannot be split.
        return Folds(data, [FoldWeights(data.weights, data.weights)])
    each = data.weights / sizes
    return Folds(data, [FoldWeights(each * (sizes - count), each * count) for count in tested])


def _find_units(data: CalibrationSet) -> tuple[Ints, Floats]:
    """The unit in which each row is dealt, and how many of its observations are dealt apart."""
    if data.groups is not None:
        return np.unique(data.groups, return_inverse=True)[1], np.ones(len(data.labels))
    sizes = np.ones(len(data.labels)) if data.is_sampled else data.weights
    units = np.unique(row_keys(data.logits), return_inverse=True)[1]
    is_grade = np.bincount(units, sizes)[units] > GRADE_SHARE * sizes.sum()
    is_grade &= not look_sampled(sizes, data.logits)
    units = np.where(is_grade, len(units) + np.arange(len(units)), units)
    return units, np.where(is_grade, np.maximum(np.rint(sizes), 1), 1)


def split_weights(
    cv: Any, data: CalibrationSet, used: Ints | slice, X: Any, y: Any, groups: Any
) -> list[FoldWeights]:
    """A user's splits, over ``data``: those of the rows that are ``used``."""
    labels = read_labels(y)

    def weigh(rows: Ints) -> Floats:
        return np.bincount(rows, minlength=len(labels))[used] * data.weights

    codes = None if groups is None else read_groups(groups, len(labels))
    splits = given_splits(cv, X, labels, codes, {"groups": groups}, has_classes=True)
    folds = [FoldWeights(weigh(train), weigh(test)) for train, test in splits]
    if not all(fold.train.any() and fold.test.any() for fold in folds):
        raise ValueError("cv gave a split without a weighted row on each side. Use fewer folds.")
    warn_if_stranded(labels, splits)
    return folds


def adopt(template: Any, seed: Seed = None, **settings: Any) -> Any:
    """A clone with those of the settings that it has, and with the seed unless it has its own."""
    given = template.get_params(deep=False)
    if given.get("random_state") is None:
        settings["random_state"] = seed
    return clone(template).set_params(**{k: v for k, v in settings.items() if k in given})


def group_arguments(calibrator: Any, groups: Any) -> dict[str, Any]:
    """For its ``fit``. One from another library may take no groups, or only for its splitter."""
    has_use = has_fit_parameter(calibrator, "groups") or splits_by_group(
        getattr(calibrator, "cv", None)
    )
    return {"groups": groups} if groups is not None and has_use else {}


def fit_clone(calibrator: Any, data: CalibrationSet) -> Any:
    params = {"sample_weight": data.weights} | group_arguments(calibrator, data.groups)
    with weights_already_judged(), already_judged(AmbiguousScoresWarning):
        return adopt(calibrator, weight_type=data.weight_type).fit(
            data.logits, data.labels, **params
        )


def fit_and_predict(calibrator: Any, train: CalibrationSet, test: CalibrationSet) -> Floats:
    return fit_clone(calibrator, train).predict_proba(test.logits)
