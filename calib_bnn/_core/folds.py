"""Out-of-fold fitting of calibrators: the one routine behind the searches and the report."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.advice import advise, already_judged
from calib_bnn._inputs.arrays import Flags, Floats, Ints, Seed, preview, row_keys
from calib_bnn._inputs.copies import GRADE_SHARE
from calib_bnn._inputs.labels import read_groups, read_labels
from calib_bnn._inputs.weights import look_sampled, weights_already_judged
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning

# A few test rows of a class that training lacked come with any rare class.
_STRANDED_SHARE = 0.05
_ROWS_TO_SPREAD = 5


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
    units, copies = _find_units(data)
    order = _in_dealing_order(units, data.labels, data.weights, seed)
    data, units, copies = data.take(order), units[order], copies[order]
    ends = np.cumsum(copies * (np.diff(units, prepend=-1) != 0))
    if ends[-1] < 2:  # One row, or one group, cannot be split.
        return Folds(data, [FoldWeights(data.weights, data.weights)])
    n_folds = int(min(n_folds, ends[-1]))
    held_out = [(ends + i) // n_folds - (ends - copies + i) // n_folds for i in range(n_folds)]
    each = data.weights / copies
    return Folds(data, [FoldWeights(each * (copies - count), each * count) for count in held_out])


def split_groups(
    groups: Ints, labels: Ints, has_weight: Flags, n_folds: int
) -> list[tuple[Ints, Ints]]:
    """Training and test rows, with the groups dealt as ``deal_folds`` deals them."""
    # Groups without weight are dealt last, as if they held only the commonest class of all.
    labels, sizes = np.where(has_weight, labels + 1, 0), np.where(has_weight, 1, np.inf)
    order = _in_dealing_order(groups, labels, sizes, seed=0)
    folds = np.empty(len(order), np.intp)
    folds[order] = np.cumsum(np.diff(groups[order], prepend=-1) != 0) % n_folds
    return [(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in range(n_folds)]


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


def _in_dealing_order(units: Ints, labels: Ints, weights: Floats, seed: int) -> Ints:
    """The rows, unit by unit. A unit is dealt with the rarest of its classes."""
    rarities = np.bincount(labels, weights).argsort(kind="stable").argsort()
    strata = np.full(units.max() + 1, len(rarities))
    np.minimum.at(strata, units, rarities[labels])
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    return np.lexsort([shuffled[units], strata[units]])


def find_stranded(labels: NDArray[Any], splits: Sequence[tuple[Ints, Ints]]) -> list[Ints]:
    """For each split, the test rows whose class its training rows lack."""
    codes = np.unique(labels, return_inverse=True)[1]
    return [test[~np.isin(codes[test], codes[train])] for train, test in splits]


def describe_stranded(labels: NDArray[Any], rows: Ints, n_tested: int) -> str | None:
    """None where they are too few to matter, overall and in each class."""
    classes, sizes = np.unique(labels[np.unique(rows)], return_counts=True)
    if len(rows) <= max(_STRANDED_SHARE * n_tested, 1) and np.all(sizes < _ROWS_TO_SPREAD):
        return None
    return (
        f"cv tests {len(rows) / n_tested:.0%} of the rows on a fit that saw no row of their class "
        f"({preview(classes)}). If the rows are sorted by class, use StratifiedKFold or "
        "shuffle=True; if classes are rare, or each lies in one group or in copies of one row, "
        "merge or drop them."
    )


def splits_by_group(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def given_splits(splitter: Any, X: Any, y: Any, **params: Any) -> list[tuple[Ints, Ints]]:
    """Those of a user's splitter, as positions."""
    if type(splitter).__module__.startswith("sklearn.") and not splits_by_group(splitter):
        params.pop("groups", None)  # It would call them ignored; check_parted says what matters.
    rows = np.arange(len(y))
    return [(rows[train], rows[test]) for train, test in splitter.split(X, y, **params)]


def check_parted(groups: Ints | None, splits: Sequence[tuple[Ints, Ints]], is_listed: bool) -> None:
    """``is_listed``: the user chose the splits row by row."""
    if is_listed or groups is None:
        return
    if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            "cv puts a group on both sides of a split, so held-out rows would look easier than new "
            "ones. Set cv to an integer or a splitter of groups. If new rows will come from these "
            "same groups, pass the splits themselves: cv=list(splitter.split(X, y))."
        )


def split_weights(
    cv: Any, data: CalibrationSet, used: Ints | slice, X: Any, y: Any, groups: Any
) -> list[FoldWeights]:
    """A user's splits, over ``data``: those of the rows that are ``used``."""
    labels = read_labels(y)

    def weigh(rows: Ints) -> Floats:
        return np.bincount(rows, minlength=len(labels))[used] * data.weights

    splitter = check_cv(cv, labels, classifier=True)
    splits = given_splits(splitter, X, labels, groups=groups)
    codes = None if groups is None else read_groups(groups, len(labels))
    check_parted(codes, splits, is_listed=splitter is not cv)
    folds = [FoldWeights(weigh(train), weigh(test)) for train, test in splits]
    if not folds or not all(fold.train.any() and fold.test.any() for fold in folds):
        raise ValueError(
            "cv gave no splits, or one without a weighted row on each side. Use fewer folds."
        )
    # A calibrator can do without a class, so only those that could have been spread count.
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.concatenate(find_stranded(labels, splits))
    rows = rows[sizes[codes[rows]] >= _ROWS_TO_SPREAD]
    if message := describe_stranded(labels, rows, sum(len(test) for _, test in splits)):
        advise(message, WeakEvidenceWarning)
    return folds


def adopt(template: Any, seed: Seed = None, **settings: Any) -> Any:
    """A clone with those of the settings that it has, and with the seed unless it has its own."""
    given = template.get_params(deep=False)
    if given.get("random_state") is None:
        settings["random_state"] = seed
    return clone(template).set_params(**{k: v for k, v in settings.items() if k in given})


def for_rows(calibrator: Any, data: CalibrationSet) -> Any:
    """A clone that takes the weights as they have been read, and does not read them anew."""
    return adopt(calibrator, weight_type="sampling" if data.is_sampled else "counts")


def group_arguments(calibrator: Any, groups: Any) -> dict[str, Any]:
    """For its ``fit``. One from another library may take no groups, or only for its splitter."""
    has_use = has_fit_parameter(calibrator, "groups") or splits_by_group(
        getattr(calibrator, "cv", None)
    )
    return {"groups": groups} if groups is not None and has_use else {}


def fit_clone(calibrator: Any, data: CalibrationSet) -> Any:
    params = {"sample_weight": data.weights} | group_arguments(calibrator, data.groups)
    with weights_already_judged(), already_judged(AmbiguousScoresWarning):
        return for_rows(calibrator, data).fit(data.logits, data.labels, **params)


def fit_and_predict(calibrator: Any, train: CalibrationSet, test: CalibrationSet) -> Floats:
    return fit_clone(calibrator, train).predict_proba(test.logits)
