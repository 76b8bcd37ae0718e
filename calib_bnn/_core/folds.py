"""Out-of-fold fitting of calibrators: the one routine behind the searches and the report."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.advice import advise, already_judged
from calib_bnn._inputs.arrays import Floats, Ints, Seed, preview, row_keys
from calib_bnn._inputs.labels import read_labels
from calib_bnn._inputs.weights import look_sampled, read_weights, weights_already_judged
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning

# Equal scores that hold more than this share of the weight are a grade, not a repeated row.
_GRADE_SHARE = 0.01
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


def deal_folds(
    data: CalibrationSet,
    n_folds: int,
    seed: int,
    weight_type: str = "counts",
    groups: Ints | None = None,
) -> Folds:
    """Deal the rows round the folds, class by class. No row is tested on a copy of itself.

    Each of the ``groups`` stays whole. Of the rows that are in none, or alone in theirs, those of
    equal scores stay together, so weights and repeats give the same folds. A grade is the
    exception: its observations are independent, and are dealt one by one.
    """
    if groups is None:
        data, units, copies = _units_of_equal_scores(data, weight_type)
    else:
        data, units, copies = _units_of_groups(data, weight_type, groups)
    # A unit is dealt with the rarest of its classes.
    strata = np.full(units.max() + 1, data.n_classes)
    np.minimum.at(strata, units, data.class_weights().argsort(kind="stable").argsort()[data.labels])
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    order = np.lexsort([shuffled[units], strata[units]])
    data, units, copies = data.take(order), units[order], copies[order]
    ends = np.cumsum(copies * (np.diff(units, prepend=-1) != 0))
    if ends[-1] < 2:  # One row cannot be split.
        return Folds(data, [FoldWeights(data.weights, data.weights)])
    n_folds = int(min(n_folds, ends[-1]))
    held_out = [(ends + i) // n_folds - (ends - copies + i) // n_folds for i in range(n_folds)]
    each = data.weights / copies
    return Folds(data, [FoldWeights(each * (copies - count), each * count) for count in held_out])


def _units_of_groups(
    data: CalibrationSet, weight_type: str, groups: Ints
) -> tuple[CalibrationSet, Ints, Floats]:
    is_alone = np.bincount(groups)[groups] == 1
    if is_alone.all():
        return _units_of_equal_scores(data, weight_type)
    related, groups = data.take(~is_alone), groups[~is_alone]
    first, totals = related.distinct(groups)
    related, copies = related.take(first)._replace(weights=totals), np.ones(len(first))
    units = np.unique(groups[first], return_inverse=True)[1]
    if not is_alone.any():
        return related, units, copies
    rest, rest_units, rest_copies = _units_of_equal_scores(data.take(is_alone), weight_type)
    both = CalibrationSet._make(map(np.concatenate, zip(related, rest, strict=True)))
    return both, np.r_[units, units.max() + 1 + rest_units], np.r_[copies, rest_copies]


def _units_of_equal_scores(
    data: CalibrationSet, weight_type: str
) -> tuple[CalibrationSet, Ints, Floats]:
    """The merged rows, each one's unit, and the independent observations in each."""
    given, data = data, data.merged()
    sizes = data.weights
    if weight_type == "sampling":  # Each weight belongs to one observation, however large it is.
        sizes = given._replace(weights=np.ones(len(given.labels))).distinct()[1]
    units = np.unique(row_keys(data.logits), return_inverse=True)[1]
    is_grade = np.bincount(units, sizes)[units] > _GRADE_SHARE * sizes.sum()
    is_grade &= not look_sampled(sizes, data.logits)
    units = np.where(is_grade, len(units) + np.arange(len(units)), units)
    return data, units, np.where(is_grade, np.maximum(np.rint(sizes), 1), 1)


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
        "shuffle=True; if classes are rare, merge or drop them."
    )


def splits_by_group(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def split_weights(
    cv: Any, data: CalibrationSet, X: Any, y: Any, sample_weight: Any, groups: Any
) -> list[FoldWeights]:
    """A user's splits, over ``data``: the rows that have some weight."""
    labels = read_labels(y)
    kept, positions = read_weights(sample_weight, len(labels)) > 0, np.arange(len(labels))

    def weigh(rows: Ints) -> Floats:
        return np.bincount(rows, minlength=len(labels))[kept] * data.weights

    splitter = check_cv(cv, labels, classifier=True)
    splits = [(positions[a], positions[b]) for a, b in splitter.split(X, labels, groups)]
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


def fit_clone(calibrator: Any, data: CalibrationSet) -> Any:
    with weights_already_judged(), already_judged(AmbiguousScoresWarning):
        return clone(calibrator).fit(data.logits, data.labels, sample_weight=data.weights)


def fit_and_predict(calibrator: Any, train: CalibrationSet, test: CalibrationSet) -> Floats:
    return fit_clone(calibrator, train).predict_proba(test.logits)
