"""Label matrices: a column for each yes-or-no label, of which a row may have any number."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from calib_bnn._inputs.advice import refuse
from calib_bnn._inputs.arrays import Floats, Ints, as_numbers, preview, unwrap
from calib_bnn._inputs.headers import label_stems, named_after
from calib_bnn._inputs.labels import SOFT_LABELS, headers_of
from calib_bnn._inputs.named_columns import by_order
from calib_bnn._inputs.sampling import probe_rows
from calib_bnn._inputs.significance import PLAIN, SURE, rise
from calib_bnn._inputs.weights import read_weights


def _densify(data: Any) -> Any:
    return data.toarray() if issparse(data) else data


def is_label_matrix(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


def is_one_hot(labels: Floats) -> bool:
    """Whether a label matrix could as well hold classes: each labelled row has exactly one 1."""
    labelled = labels[~np.isnan(labels).all(axis=1)]
    return bool(len(labelled) and np.all(labelled.sum(axis=1) == 1))


def without_unlabelled(weights: Floats, labels: Floats) -> Floats:
    """The weights, with 0 for each row in which no label is known."""
    weights = weights * ~np.isnan(labels).all(axis=1)
    if not weights.any():
        raise ValueError("Every label in y is NaN or has no weight. Pass some that are known.")
    return weights


def read_label_matrix(y: Any, shape: tuple[int, ...] | None = None, name: str = "y") -> Floats:
    """0, 1, and NaN for a label that is not known. ``shape`` is that of the scores."""
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(y.astype(np.float64), np.nan)
    elif hasattr(y, "iloc"):  # NumPy cannot convert pandas' own missing value.
        y = y.astype(object).where(y.notna(), np.nan)
    try:
        labels = np.asarray(_densify(unwrap(y, name)), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} is no matrix of 0 and 1 ({error}). For lists of each row's labels, use "
            "sklearn.preprocessing.MultiLabelBinarizer."
        ) from None
    if labels.ndim != 2 or labels.shape != (shape or labels.shape):
        raise ValueError(
            f"{name} has shape {labels.shape}; expected {shape or '(rows, labels)'}, with a 0 or 1 "
            "for each score. If each row has exactly one class, use a calibrator of classes."
        )
    if (bad := (labels != 0) & (labels != 1) & ~np.isnan(labels)).any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"{name} has {labels[row, column]:g} in row {row}, column {column}. Use 1 where a "
            "label applies, 0 where it does not, and NaN where it is not known. "
            + SOFT_LABELS
            * bool(labels[row, column] > 0)
        )
    return labels


def read_score_matrix(X: Any, n_labels: int | None = None) -> NDArray[Any]:
    scores = as_numbers(_densify(X), "X")
    if scores.ndim != 2 or n_labels not in (None, scores.shape[1]):
        raise ValueError(
            f"X has shape {scores.shape}; expected (rows, {n_labels or 'labels'}), with a score "
            "for each label. Reshape your data with X.reshape(1, -1) if it is a single row."
        )
    return scores


def pair_by_name(X: Any, y: Any, scores: NDArray[Any], labels: Floats) -> Ints | None:
    """The score column of each label, where the headers of both tables give another order."""
    columns = _named_columns(X, headers_of(y), scores.shape[1])
    if columns is None:
        return None
    # Headers may only count the columns, so the labels can overrule them.
    rows = probe_rows(*scores.shape)
    outcomes, is_known = (labels[rows] == 1).ravel(), 1.0 * ~np.isnan(labels[rows]).ravel()
    by_name, by_place = (
        abs(rise(each.ravel(), outcomes, is_known + 1e-12))
        for each in (scores[rows][:, columns], scores[rows])
    )
    return None if by_place > by_name + PLAIN else columns


def _named_columns(X: Any, label_names: Any, n_labels: int) -> Ints | None:
    names, numbered = list(map(str, headers_of(X))), list(map(str, range(n_labels)))
    label_names = list(map(str, label_names))
    # Without headers, a label is known by its position.
    if not names or (not label_names and sorted(names) != sorted(numbered)):
        return None
    label_names = label_names or numbered
    if sorted(names) == sorted(set(label_names)):
        found = [names.index(name) for name in label_names]
    elif in_one_pattern := named_after(label_names, dict(enumerate(names))):
        found = in_one_pattern[0]
    else:
        stems = label_stems(label_names)
        mentioned = by_order(list(range(n_labels)), dict(enumerate(names)), stems).classes
        found = list(map(mentioned.index, stems)) if sorted(mentioned) == sorted(set(stems)) else []
    return np.array(found) if found != sorted(found) and len(set(found)) == n_labels else None


def check_unmarked(scores: NDArray[Any], labels: Floats, names: Any) -> None:
    """Refuse a label that is 1 or NaN, where the scores show that NaN stands for 0."""
    for label in np.flatnonzero(np.isnan(labels).any(axis=0) & ~(labels == 0).any(axis=0)):
        if abs(rise(scores[:, label], labels[:, label] == 1)) > SURE:
            refuse(
                f"The label {str(names[label])!r} is 1 or NaN and never 0, and its scores tell the "
                "two apart. NaN means not known, so it would get a probability near 1. Write 0 "
                "where the label does not apply, as with y.fillna(0)."
            )


def check_label_order(table: Any, names: Any, name: str = "y") -> None:
    """Columns are matched by position, which their headers may contradict."""
    seen, expected = (list(map(str, each)) for each in (headers_of(table), names))
    if len(seen) == len(expected) and _named_columns(table, expected, len(seen)) is not None:
        raise ValueError(
            f"{name} has the columns {preview(seen)}, but the labels are in the order "
            f"{preview(expected)}. Put the columns in that order."
        )


def note_label_names(model: Any, y: Any) -> None:
    if headers := headers_of(y):
        model.label_names_ = np.array(list(map(str, headers)), dtype=object)


def share_of_right_rows(model: Any, X: Any, y: Any, sample_weight: ArrayLike | None) -> float:
    """Subset accuracy, over the labels that are known."""
    predicted = model.predict(X)
    check_label_order(y, getattr(model, "label_names_", model.classes_))
    labels = read_label_matrix(y, predicted.shape)
    weights = read_weights(sample_weight, len(labels)) * ~np.isnan(labels).all(axis=1)
    return float(np.average(~(labels == 1 - predicted).any(axis=1), weights=weights))
