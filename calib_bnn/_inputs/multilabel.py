"""Label matrices: a column for each yes-or-no label, of which a row may have any number."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from calib_bnn._inputs.arrays import Floats, unwrap


def densify(data: Any) -> Any:
    return data.toarray() if issparse(data) else data


def is_label_matrix(y: Any) -> bool:
    shape = np.shape(y)
    return len(shape) == 2 and shape[1] > 1


def read_label_matrix(y: Any, shape: tuple[int, ...] | None = None, name: str = "y") -> Floats:
    """0, 1, and NaN for a label that is not known. ``shape`` is that of the scores."""
    if isinstance(y, np.ma.MaskedArray):
        y = y.astype(np.float64).filled(np.nan)
    elif hasattr(y, "iloc"):  # NumPy cannot convert pandas' own missing value.
        y = y.astype(object).where(y.notna(), np.nan)
    try:
        labels = np.asarray(densify(unwrap(y, name)), dtype=np.float64)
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
            f"{name} has {labels[row, column]:g} in row {row}, column {column}. Use 1 where a label "
            "applies, 0 where it does not, and NaN where it is not known."
        )
    return labels
