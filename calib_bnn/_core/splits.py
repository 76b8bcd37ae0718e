"""Which rows go to which fold: our own dealing, and the rules for a user's splitter."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Flags, Floats, Ints, preview
from calib_bnn.exceptions import WeakEvidenceWarning

Split: TypeAlias = tuple[Ints, Ints]  # the training rows, and the test rows

# A few test rows of a class that training lacked come with any rare class.
_STRANDED_SHARE = 0.05
_ROWS_TO_SPREAD = 5


class Relations(NamedTuple):
    """Codes that related rows share, or None where there are none."""

    groups: Ints | None
    copies: Ints | None
    has_weight: Flags


def deal(
    units: Ints, sizes: Floats, labels: Ints, weights: Floats, n_folds: int, seed: int
) -> tuple[Ints, list[Floats]]:
    """Deal the units round the folds like cards, each with the rarest of its classes.

    A row that is a unit by itself may be dealt as several observations, which ``sizes`` counts.
    Returns the rows in their dealt order and, for each fold, how many of each one's it tests.
    """
    rarities = np.bincount(labels, weights).argsort(kind="stable").argsort()
    strata = np.full(units.max() + 1, len(rarities))
    np.minimum.at(strata, units, rarities[labels])
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    order = np.lexsort([shuffled[units], strata[units]])
    sizes = sizes[order]
    ends = np.cumsum(sizes * (np.diff(units[order], prepend=-1) != 0))
    n_folds = int(min(n_folds, ends[-1]))
    return order, [(ends + i) // n_folds - (ends - sizes + i) // n_folds for i in range(n_folds)]


def split_rows(
    cv: Any,
    X: Any,
    y: NDArray[Any],
    related: Relations,
    params: dict[str, Any],
    *,
    has_classes: bool,
) -> list[Split]:
    """For a user's model. Unrelated rows get the folds that scikit-learn would give them."""
    groups, copies, _ = related
    is_number = isinstance(cv, Integral | None)
    if is_number and groups is not None:
        labels = np.unique(y, return_inverse=True)[1] if has_classes else 0 * groups
        groups = groups if copies is None else groups[_originals(copies)]
        splits = _deal_groups(groups, labels, related.has_weight, check_cv(cv).n_splits)
    elif is_number and copies is not None:
        first, places = np.unique(_originals(copies), return_inverse=True)
        parts = given_splits(cv, first, y[first], None, {}, has_classes=has_classes)
        splits = [(_copies_of(train, places), _copies_of(test, places)) for train, test in parts]
    else:
        splits = given_splits(cv, X, y, groups, params, has_classes=has_classes)
        if copies is not None and hasattr(cv, "split"):
            splits = _with_copies_whole(splits, copies)
    return _without_stranded(y, splits) if has_classes else splits


def given_splits(
    cv: Any, X: Any, y: Any, groups: Ints | None, params: dict[str, Any], *, has_classes: bool
) -> list[Split]:
    """Those of ``cv``, as positions. Only splits that are listed row by row may part a group."""
    splitter = check_cv(cv, y, classifier=has_classes)
    if type(splitter).__module__.startswith("sklearn.") and not splits_by_group(splitter):
        # It would warn that it ignores them, but what matters is whether it parts any.
        params = {name: value for name, value in params.items() if name != "groups"}
    rows = np.arange(len(y))
    splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, **params)]
    if not splits:
        raise ValueError("cv gave no splits. If it is a spent generator, pass a list instead.")
    if splitter is not cv or groups is None:
        return splits
    if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            "cv puts a group on both sides of a split, so held-out rows would look easier than new "
            "ones. Set cv to an integer or a splitter of groups. If new rows will come from these "
            "same groups, pass the splits themselves: cv=list(splitter.split(X, y))."
        )
    return splits


def splits_by_group(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _deal_groups(groups: Ints, labels: Ints, has_weight: Flags, n_folds: int) -> list[Split]:
    if (n_groups := len(np.unique(groups[has_weight]))) < n_folds:
        raise ValueError(
            f"cv asks for {n_folds} folds, but the rows are in only {n_groups} "
            f"group{'s' * (n_groups > 1)}, and a group is never split. "
            + (f"Set cv={n_groups}, or add" if n_groups > 1 else "Add")
            + " rows of other groups. A model that is already fitted goes in a FrozenEstimator."
        )
    # Groups without weight are dealt last, as if they held only the commonest class of all.
    labels, weights = np.where(has_weight, labels + 1, 0), np.where(has_weight, 1, np.inf)
    order, tested = deal(groups, np.ones(len(groups)), labels, weights, n_folds, seed=0)
    is_tested = (tested[-fold] > 0 for fold in range(n_folds))
    return [(np.sort(order[~is_test]), np.sort(order[is_test])) for is_test in is_tested]


def _originals(copies: Ints) -> Ints:
    """For each row, the first of its copies."""
    return np.unique(copies, return_index=True)[1][copies]


def _copies_of(chosen: Ints, places: Ints) -> Ints:
    return np.flatnonzero(np.isin(places, chosen))


def _with_copies_whole(splits: list[Split], copies: Ints) -> list[Split]:
    """Each copy goes to the side on which its original is."""
    originals = _originals(copies)
    whole = [(_copies_of(train, originals), _copies_of(test, originals)) for train, test in splits]
    whole = [(train, test) for train, test in whole if len(test)]
    if not whole or not all(len(train) for train, _ in whole):
        raise ValueError(
            "A split of cv has nothing on one side but copies of the rows on the other. Set cv to "
            "an integer; or, if equal rows are independent observations, weight_type='counts'."
        )
    return whole


def find_stranded(labels: NDArray[Any], splits: Sequence[Split]) -> list[Ints]:
    """For each split, the test rows whose class its training rows lack."""
    codes = np.unique(labels, return_inverse=True)[1]
    return [test[~np.isin(codes[test], codes[train])] for train, test in splits]


def _describe_stranded(labels: NDArray[Any], rows: Ints, splits: Sequence[Split]) -> str | None:
    """None where they are too few to matter, overall and in each class."""
    n_tested = sum(len(test) for _, test in splits)
    classes, sizes = np.unique(labels[np.unique(rows)], return_counts=True)
    if len(rows) <= max(_STRANDED_SHARE * n_tested, 1) and np.all(sizes < _ROWS_TO_SPREAD):
        return None
    return (
        f"cv tests {len(rows) / n_tested:.0%} of the rows on a fit that saw no row of their class "
        f"({preview(classes)}). If the rows are sorted by class, use StratifiedKFold or "
        "shuffle=True; if classes are rare, or each lies in one group or in copies of one row, "
        "merge or drop them."
    )


def _without_stranded(labels: NDArray[Any], splits: list[Split]) -> list[Split]:
    """A fold cannot score a class that its training rows lack. Other folds' rows stand for it.

    Where no fold can, a few such rows stay, and more are refused.
    """
    stranded = find_stranded(labels, splits)
    if not any(map(len, stranded)):
        return splits
    pairs = list(zip(splits, stranded, strict=True))
    scored = np.concatenate([labels[np.setdiff1d(test, lost)] for (_, test), lost in pairs])
    splits = [
        (train, test[~(np.isin(test, lost) & np.isin(labels[test], scored))])
        for (train, test), lost in pairs
    ]
    splits = [(train, test) for train, test in splits if len(test)]
    rows = np.concatenate(find_stranded(labels, splits))
    if message := _describe_stranded(labels, rows, splits):
        raise ValueError(message)
    return splits


def warn_if_stranded(labels: NDArray[Any], splits: Sequence[Split]) -> None:
    """A calibrator can do without a class, so only those that could have been spread count."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.concatenate(find_stranded(labels, splits))
    if message := _describe_stranded(labels, rows[sizes[codes[rows]] >= _ROWS_TO_SPREAD], splits):
        advise(message, WeakEvidenceWarning)
