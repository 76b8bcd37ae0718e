"""Rows of features that are copies of each other, as oversampling or a join leaves them."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from calib_bnn._inputs.arrays import Ints, row_keys, unwrap
from calib_bnn._inputs.copies import too_few
from calib_bnn._inputs.covariates import column_of
from calib_bnn._inputs.labels import headers_of

# Fewer distinct rows are the levels of a category, however they are coded.
_LEAST_DISTINCT = 30


def find_copies(X: Any, y: NDArray[Any]) -> Ints | None:
    """A group for each row and its copies, or None where equal rows are only natural ties.

    New rows will tie with those too, so a fold must be allowed to learn from them.
    """
    X = unwrap(X, "X")
    ties = _row_codes(X)
    _, first, sizes = np.unique(ties, return_index=True, return_counts=True)
    if not _LEAST_DISTINCT <= len(sizes) < len(ties):
        return None
    labels = _row_codes(y)
    n_mixed = len(np.unique(ties[labels != labels[first][ties]]))
    shares = np.bincount(labels[first]) / len(first)
    each_size, n_ties = np.unique(sizes, return_counts=True)
    expected = float(n_ties @ [1 - np.sum(shares**size) for size in each_size])
    are_pure = too_few(n_mixed, expected) and n_mixed < expected / 2
    return ties if are_pure and not _fill_their_grid(X, first) else None


def _fill_their_grid(X: Any, distinct: Ints) -> bool:
    """Whether the columns have so few values that most rows would meet an equal one by chance."""
    n_rows, n_equal = len(distinct), float(len(distinct))
    for column in _columns(X):
        sizes = np.bincount(_codes(column[distinct]))
        n_equal *= float(sizes @ (sizes - 1)) / (n_rows * (n_rows - 1))
        if n_equal < 0.5:
            return False
    return True


def _row_codes(X: Any) -> Ints:
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return _codes(row_keys(X.reshape(len(X), -1)))
    return _codes(row_keys(np.column_stack([_codes(column) for column in _columns(X)])))


def _columns(X: Any) -> Iterator[NDArray[Any]]:
    if issparse(X):  # One random projection tells its rows apart.
        yield X.tocsr().sorted_indices() @ np.random.RandomState(0).rand(X.shape[1])
    elif hasattr(X, "iloc") and X.ndim == 2:  # Its headers may repeat.
        yield from (X.iloc[:, place].to_numpy() for place in range(X.shape[1]))
    elif headers := headers_of(X):
        yield from (column_of(X, place) for place in range(len(headers)))
    elif hasattr(X, "__array__"):
        yield from np.asarray(X).reshape(len(X), -1).T
    elif all(isinstance(row, list | tuple) and len(row) == len(X[0]) > 0 for row in X):
        yield from (np.fromiter(column, object) for column in zip(*X, strict=True))
    else:
        yield np.fromiter(X, object)


def _codes(column: NDArray[Any]) -> Ints:
    if column.dtype.kind != "O":
        return np.unique(column, return_inverse=True)[1]
    code_of: dict[Any, int] = {}
    # The text of a long array leaves most of it out.
    keys = (pickle.dumps(one) if hasattr(one, "shape") else str(one) for one in column)
    return np.array([code_of.setdefault(key, len(code_of)) for key in keys])
