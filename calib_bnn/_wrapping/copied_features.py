"""Rows of features that are copies of each other, as oversampling or a join leaves them.

The levels of a category repeat too, but new rows will tie with those, so a fold must be allowed to
learn from them. Copies have one label, and values that chance would not repeat.
"""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from calib_bnn._inputs.arrays import Floats, Ints, row_keys, unwrap
from calib_bnn._inputs.copies import GRADE_SHARE, are_outliers
from calib_bnn._inputs.covariates import column_of
from calib_bnn._inputs.labels import headers_of

# Fewer distinct rows are the levels of a category, however they are coded.
_LEAST_DISTINCT = 10
# Of the ties that would hold several labels by chance: how many it takes, and how many may do so.
_LEAST_EXPECTED, _MIXED_SHARE = 3, 0.05
# That a row meets an equal one. It is far below 1, since columns are seldom independent.
_NO_COINCIDENCE = 1e-3
_WORDS_OF_A_TEXT = 5


def find_copies(X: Any, y: NDArray[Any], counts: Floats) -> Ints | None:
    """A code for each row, which it shares with its copies. None where there are no copies.

    A row with one of the ``counts`` above 1 holds copies of itself.
    """
    X = np.asarray(X) if isinstance(X, np.ma.MaskedArray) else unwrap(X, "X")
    if 0 in getattr(X, "shape", ()):
        return None
    ties, kept = row_codes(X), np.flatnonzero(counts)
    _, first, codes = np.unique(ties[kept], return_index=True, return_inverse=True)
    first, sizes = kept[first], 1.0 * np.bincount(codes, counts[kept])
    if not _LEAST_DISTINCT <= len(sizes) < sizes.sum():
        return None
    labels = row_codes(y)
    n_mixed = len(np.unique(codes[labels[kept] != labels[first][codes]]))
    shares, n_labels = np.unique(np.bincount(labels[first]) / len(first), return_counts=True)
    each_size, n_ties = np.unique(sizes, return_counts=True)
    expected = float(n_ties @ (1 - shares ** each_size[:, None] @ n_labels))
    if expected < _LEAST_EXPECTED or n_mixed > _MIXED_SHARE * expected:
        return None
    coincidence = float(len(first))
    for chance in _chances_of_equal_values(X, first):
        if (coincidence := coincidence * chance) < _NO_COINCIDENCE:
            # A blank or a default that very many rows have is no copy.
            blanks = ties[first[are_outliers(sizes) & (sizes > GRADE_SHARE * sizes.sum())]]
            ties = np.where(np.isin(ties, blanks), len(ties) + np.arange(len(ties)), ties)
            return _factorize(ties * (labels.max() + 1) + labels)
    return None


def _chances_of_equal_values(X: Any, distinct: Ints) -> Iterator[float]:
    """For each column, among the distinct rows."""
    n_rows = len(distinct)
    if issparse(X):
        rows = X.tocsr()[distinct]
        shares = np.bincount(rows.indices) / n_rows
        is_continuous = _is_measured(rows.data) and len(np.unique(rows.data)) > 2 * n_rows
        yield from [0.0] if is_continuous else (shares**2 + (1 - shares) ** 2).tolist()
        return
    for column in _columns(X):
        sizes = np.bincount(_factorize(column[distinct]))
        # A level that one row has can turn up again, but a measurement will not.
        yield float(sizes @ (sizes - _is_measured(column[distinct]))) / n_rows**2


def _is_measured(column: NDArray[Any]) -> bool:
    """Whether it holds fractions, running text or whole records, and no codes or names."""
    if column.dtype.kind == "f":
        return bool(np.any(np.floor(column) < column))

    def is_rich(value: Any) -> bool:
        if isinstance(value, dict):
            return any(map(is_rich, value.values()))
        if isinstance(value, str):
            return len(value.split()) >= _WORDS_OF_A_TEXT
        return (isinstance(value, float) and value % 1 > 0) or isinstance(value, list | np.ndarray)

    return column.dtype.kind in "OUT" and 2 * sum(map(is_rich, column)) > len(column)


def row_codes(X: Any) -> Ints:
    """Equal for equal rows."""
    if issparse(X):
        return _factorize(_project(X))
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return _factorize(row_keys(np.asarray(X).reshape(len(X), -1)))
    return _factorize(row_keys(np.column_stack([_factorize(column) for column in _columns(X)])))


def _project(sparse: Any) -> NDArray[Any]:
    """One random direction tells its rows apart."""
    return sparse.tocsr().sorted_indices() @ np.random.RandomState(0).rand(sparse.shape[1])


def _columns(X: Any) -> Iterator[NDArray[Any]]:
    if hasattr(X, "iloc") and X.ndim == 2:  # Its headers may repeat.
        yield from (X.iloc[:, place].to_numpy() for place in range(X.shape[1]))
    elif headers := headers_of(X):
        yield from (column_of(X, place) for place in range(len(headers)))
    elif hasattr(X, "__array__"):
        yield from np.asarray(X).reshape(len(X), -1).T
    elif all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(X[0]) > 0 for row in X):
        yield from (np.fromiter(column, object) for column in zip(*X, strict=True))
    else:
        yield np.fromiter(X, object)


def _factorize(column: NDArray[Any]) -> Ints:
    """Codes from 0, also for objects that can be neither sorted nor hashed."""
    if column.dtype.kind not in "OT":
        return np.unique(column, return_inverse=True)[1]
    code_of: dict[Any, int] = {}
    # The text of a long array leaves most of it out.
    keys = (pickle.dumps(one) if getattr(one, "ndim", 0) else str(one) for one in column)
    return np.array([code_of.setdefault(key, len(code_of)) for key in keys])
