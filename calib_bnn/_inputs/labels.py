"""Class labels, and which score column belongs to each."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import column_or_1d

from calib_bnn._inputs.arrays import Ints, check_length, first_row, preview, unwrap
from calib_bnn._inputs.missing import is_null

# What PyTorch's losses ignore, and what segmentation masks leave unlabelled.
_PADDING, _VOID = -100, 255
SOFT_LABELS = (
    "For soft labels or votes, enter each row once for each class, with that class's share as its "
    "sample_weight: see 'Soft labels' among the manual's recipes."
)


def read_labels(y: Any, n_rows: int | None = None, name: str = "y") -> NDArray[Any]:
    """Read one class label a row, of any type."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target y is None.")
    given = unwrap(y, name)
    labels = np.asarray(given)
    if labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} has shape {labels.shape}, but y should be a 1d array with one label a row. "
            + describe_matrix(labels, name)
        )
    if labels.dtype.kind == "T":  # NumPy's strings of any length
        labels = labels.astype(object)
    if labels.ndim == 2:
        labels = column_or_1d(labels, warn=True)
    if n_rows is not None:
        check_length(name, len(labels), n_rows)
    if labels.dtype.kind == "U" and isinstance(given, list | tuple):
        # NumPy would turn a NaN or a number among strings into text.
        _check_objects(np.array(given, dtype=object).ravel(), name)
    if labels.dtype.kind == "O":
        _check_objects(labels, name)
        if len(labels) and not isinstance(labels[0], str):
            labels = np.array(labels.tolist())
    if labels.dtype.kind in "fc":
        _check_whole_numbers(labels, name)
    return labels


def describe_matrix(y: Any, name: str) -> str:
    """What to do with a matrix where one label a row is needed."""
    values = np.asarray(y)
    if values.dtype.kind in "iuf" and values.ndim and np.any((values > 0) & (values != 1)):
        return SOFT_LABELS
    return (
        f"For one-hot rows pass {name}.argmax(axis=1); for several labels a row use "
        "MultilabelCalibrator."
    )


def read_groups(groups: Any, n_rows: int, unit: str = "row") -> Ints:
    """A code for each row, from identifiers of any one type."""
    given = unwrap(groups, "groups")
    values = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups has shape {values.shape}, but ({n_rows},) was expected. Pass one identifier "
            f"for each {unit}, such as its patient."
        )
    values = values.ravel()
    if values.dtype.kind == "O":
        is_missing = np.array(list(map(is_null, values)))
    else:
        is_missing = values != values
    if is_missing.any():
        raise ValueError(
            f"groups has a missing value in row {first_row(is_missing)}. Give a row that is "
            "related to no other an identifier of its own."
        )
    try:
        return np.unique(values, return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"groups mixes types ({error}). Convert them to one type.") from None


def _check_objects(labels: NDArray[Any], name: str) -> None:
    if all(issubclass(kind, str) for kind in set(map(type, labels))):
        return
    for row, label in enumerate(labels):
        if is_null(label):
            raise ValueError(
                f"{name} has a missing label ({label!r}) in row {row}. Drop unlabelled rows."
            )
        if isinstance(label, str) != isinstance(labels[0], str):
            raise ValueError(
                f"{name} mixes types of label: {labels[0]!r} in row 0 and {label!r} in row {row}. "
                "Convert the labels to one type."
            )


def _check_whole_numbers(labels: NDArray[Any], name: str) -> None:
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold class labels.")
    if (missing := ~np.isfinite(labels)).any():
        raise ValueError(
            f"{name} contains NaN or infinity in row {first_row(missing)}. Drop unlabelled rows."
        )
    if (fractional := labels != np.rint(labels)).any():
        row = first_row(fractional)
        raise ValueError(
            f"Unknown label type: continuous. {name} has {labels[row]} in row {row}, but must hold "
            "class labels. Check the order of the arguments; for numeric targets see "
            "calib_bnn.regression. " + SOFT_LABELS * bool(0 <= labels.min() <= labels.max() <= 1)
        )


def headers_of(table: Any) -> list[Any]:
    names = getattr(table, "column_names", None)  # Arrow's columns hold the data.
    return names if isinstance(names, list) else list(getattr(table, "columns", ()))


def check_header_order(table: Any, fitted: list[Any]) -> None:
    """scikit-learn checks the order of the headers only where they are strings."""
    headers = headers_of(table)
    if headers != fitted and set(headers) == set(fitted):
        raise ValueError(
            f"X has the columns {preview(headers)}, but fit saw the classes in the order "
            f"{preview(fitted)}. Put the columns in that order."
        )


def find_sentinel(present: NDArray[Any], n_classes: int) -> int | None:
    """The one of these distinct labels that by convention marks a row as having no label."""
    if present.dtype.kind not in "iuf":
        return None
    values = set(present.tolist())
    if _PADDING in values:
        return _PADDING
    if _VOID not in values:
        return None
    others = values - {_VOID}
    is_mask = others <= {0}  # Black and white.
    is_stray = n_classes <= _VOID and all(0 <= label < n_classes for label in others)
    return _VOID if is_stray and not is_mask else None


def refuse_sentinel(labels: NDArray[Any], n_classes: int, argument: str = "classes") -> None:
    if (sentinel := find_sentinel(labels, n_classes)) is not None:
        raise ValueError(
            f"The label {sentinel} usually marks padding or an unlabelled row, and is not taken "
            f"for a class. Drop those rows (keep = y != {sentinel}); or, if it is a real class, "
            f"list all the classes with {argument}=[...]."
        )


def _are_indices(labels: NDArray[Any], n_classes: int) -> bool:
    """Such labels, the usual ones, need no sorting or searching."""
    if labels.dtype.kind not in "iub" or not labels.size:
        return False
    return int(labels.min()) >= 0 and int(labels.max()) < n_classes


def name_columns(
    labels: NDArray[Any], n_classes: int, names: ArrayLike | None, argument: str = "classes"
) -> NDArray[Any]:
    """The class of each score column, in column order. ``argument`` is how users give ``names``."""
    if names is not None:
        given = read_labels(names, name=argument)
        if len(given) != n_classes or len(np.unique(given)) != n_classes:
            raise ValueError(
                f"{argument} is {preview(given)}, but the scores are for {n_classes} classes. "
                "Name each score column once, in column order."
            )
        return given.copy()
    if _are_indices(labels, n_classes):
        present = np.bincount(labels.astype(np.intp, copy=False)).nonzero()[0].astype(labels.dtype)
    else:
        present = np.unique(labels)
    refuse_sentinel(present, n_classes, argument)
    if len(present) == n_classes:
        return present
    if len(present) > n_classes:
        raise ValueError(
            f"The scores are for {n_classes} classes but the labels have {len(present)}: "
            f"{preview(present)}. Pass the classifier's scores, one column per class, not its "
            "features."
            + " For the k largest log-probabilities, set input_type='top_k'."
            * (len(present) == n_classes + 1)
            + " For a predicted class's confidence alone, pass the labels y == predicted."
            * (n_classes == 2)
        )
    if present.dtype.kind == "b" and n_classes == 2:
        return np.array([False, True])
    if present.dtype.kind in "iuf" and present[0] >= 0 and present[-1] < n_classes:
        return np.arange(n_classes, dtype=float if present.dtype.kind == "f" else np.int64)
    raise ValueError(
        f"The scores are for {n_classes} classes but the labels have only {len(present)} "
        f"class{'es' if len(present) > 1 else ''}, {preview(present)}, so the columns cannot be "
        f"matched. Name every column with {argument}=[...], and pass scores, not features."
    )


def name_ranks(labels: NDArray[Any], k: int) -> Ints:
    """The classes of top-k scores. Other labels could be matched to the columns, but wrongly."""
    ranks = np.arange(k + 1)
    if (stray := ~np.isin(labels, ranks)).any():
        row = first_row(stray)
        raise ValueError(
            f"y has the label {labels.tolist()[row]!r} in row {row}. With input_type='top_k' a "
            f"label is the rank of the right answer, from 0 to {k - 1}, or {k} for none of them. "
            "If yours count from 1, subtract 1."
        )
    return ranks


def encode_labels(labels: NDArray[Any], classes: NDArray[Any], name: str = "y") -> Ints:
    """The position of each label in ``classes``, which need not be sorted."""
    if _are_indices(labels, len(classes)) and classes.tolist() == list(range(len(classes))):
        return labels.astype(np.intp)
    if (labels.dtype.kind in "OUS") == (classes.dtype.kind in "OUS"):
        order = np.argsort(classes)
        codes = order[np.searchsorted(classes, labels, sorter=order).clip(max=len(classes) - 1)]
        unknown = classes[codes] != labels
        if not unknown.any():
            return codes
        row = first_row(unknown)
    else:
        row = 0
    label = labels[row : row + 1].tolist()[0]
    is_padding = label in (_PADDING, _VOID, -1)
    raise ValueError(
        f"{name} has the label {label!r} in row {row}, which is not one of the classes "
        f"{preview(classes)}. "
        + (
            "If it marks padding, drop those rows."
            if is_padding
            else "Check its spelling and type."
        )
    )


def class_column(classes: NDArray[Any], label: Any, name: str = "class_label") -> int:
    """The position of the one class that the argument ``name`` gives."""
    return int(encode_labels(read_labels([label], name=name), classes, name)[0])
