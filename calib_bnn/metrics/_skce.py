"""The squared kernel calibration error, which judges whole probability vectors."""

from collections.abc import Iterable, Iterator
from itertools import combinations_with_replacement, islice

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._evaluation.losses import ROW_LOSSES
from calib_bnn._evaluation.predictions import Predictions, read_observations, variance_weights
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn._inputs.params import check_choice, check_count, check_number
from calib_bnn._inputs.weights import are_counts
from calib_bnn.metrics._multilabel import by_label

_TILE_ROWS = 256
# Blocks are dealt from a fixed sample of this many, where the counts stand for more.
_MOST_OBSERVATIONS = 1 << 19
_STACK_ELEMENTS = 1 << 23
# Squared distances come from inner products, whose rounding must not separate equal rows.
_ROUNDING = 4 * np.finfo(np.float64).eps


@by_label
def squared_kernel_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    estimator: str = "unbiased",
    bandwidth: float = 0.4,
    block_size: int = 256,
    average: str | None = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
) -> float:
    """SKCE (Widmann et al. 2019), which is 0 only if all K probabilities are right together.

    It is the mean over pairs of rows of ``k(p, p') * (onehot(y) - p) @ (onehot(y') - p')``.
    No n × n array is made.

    Parameters
    ----------
    y_true, y_proba, average, labels, sample_weight, weight_type
        As in :func:`expected_calibration_error`.
    estimator : {"unbiased", "biased", "block", "linear"}, default="unbiased"
        "unbiased" takes all pairs of different rows, and can be negative. "biased" also pairs
        each row with itself. Both take O(n²) time. "block" takes the pairs within blocks of
        rows, in O(n) time, and "linear" is that with blocks of two. Rows are dealt to the blocks
        by a fixed shuffle, since files are often sorted by label.
    bandwidth : float, default=0.4
        The scale of the kernel ``exp(-d / bandwidth)``. The distance ``d`` is Euclidean over √2,
        which is ``abs(p - p')`` for two classes.
    block_size : int, default=256
        The rows in a block, for ``estimator="block"``.

    Examples
    --------
    >>> from calib_bnn.metrics import squared_kernel_calibration_error
    >>> round(squared_kernel_calibration_error([0, 0], [0.5, 0.5]), 3)
    0.5
    """
    check_choice("estimator", estimator, ("unbiased", "biased", "block", "linear"))
    bandwidth = check_number("bandwidth", bandwidth, strict=True)
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type)
    if estimator in ("block", "linear"):
        return block_estimate(predictions, bandwidth, 2 if estimator == "linear" else block_size)[0]
    weights = predictions.weights
    if estimator == "unbiased":
        return float(unbiased_estimates(predictions, bandwidth, weights[:, None])[0])
    total = float(_quadratic_forms(predictions, bandwidth, weights[:, None])[0])
    return max(total, 0.0) / float(weights.sum()) ** 2


def unbiased_estimates(predictions: Predictions, bandwidth: float, vectors: Floats) -> Floats:
    """The mean term over pairs of different observations, under each column of signed weights."""
    # The term of a row paired with itself is its Brier score.
    own = variance_weights(predictions.weights) @ ROW_LOSSES["brier"](predictions)
    totals = _quadratic_forms(predictions, bandwidth, vectors)
    return (totals - own) / _pair_weight(predictions.weights)


def relabelled_sums(
    predictions: Predictions,
    bandwidth: float,
    tables: Iterable[Floats],
    block_size: int | None,
    pairs_with_itself: bool = False,
) -> Floats:
    """The sum over pairs of different observations, under each (n, K) table of class weights.

    With a ``block_size``, only the pairs within blocks of rows count.
    """
    proba, n_rows = predictions.proba.rows(), len(predictions.codes)
    briers = predictions.proba.squared_norms[:, None] - 2 * proba + 1
    order = np.random.RandomState(0).permutation(n_rows)
    tiles = [order[rows] for rows in row_blocks(n_rows, 1, max(block_size or 0, _TILE_ROWS))]
    pairs = list(
        zip(tiles, tiles, strict=True) if block_size else combinations_with_replacement(tiles, 2)
    )
    # The residuals of two classes mirror each other.
    kept, copies = (slice(1), 2) if proba.shape[1] == 2 else (slice(None), 1)
    tables, power, sums = iter(tables), 1 if are_counts(predictions.weights) else 2, []
    while stack := list(islice(tables, 1 + _STACK_ELEMENTS // proba.size)):
        residuals = np.stack(
            [(t - t.sum(axis=1, keepdims=True) * proba)[:, kept] for t in stack], axis=1
        )
        flat, totals = residuals.reshape(n_rows, -1), np.zeros(residuals[0].size)
        for rows, columns in pairs:
            spread = _kernel(predictions, rows, columns, bandwidth) @ flat[columns]
            totals += (1 if rows is columns else 2) * np.einsum("ij,ij->j", spread, flat[rows])
        own = [0.0 if pairs_with_itself else np.vdot(table**power, briers) for table in stack]
        sums.append(copies * totals.reshape(len(stack), -1).sum(axis=1) - own)
    return np.concatenate(sums)


def _pair_weight(weights: Floats) -> float:
    """The total weight of the ordered pairs of different observations."""
    total = float(weights.sum() ** 2 - variance_weights(weights).sum())
    if total <= 0:
        raise ValueError("SKCE compares pairs of rows, but there is only one. Pass more rows.")
    return total


def _quadratic_forms(predictions: Predictions, bandwidth: float, vectors: Floats) -> Floats:
    """``v @ H @ v`` for each column ``v`` of ``vectors``, with H the matrix of pair terms."""
    totals = np.zeros(vectors.shape[1])
    tiles = row_blocks(len(predictions.codes), 1, _TILE_ROWS)
    for rows, columns in combinations_with_replacement(tiles, 2):
        terms = _pair_terms(predictions, rows, columns, bandwidth)
        products = np.einsum("ij,ij->j", terms @ vectors[columns], vectors[rows])
        totals += products if rows == columns else 2 * products
    return totals


def block_estimate(predictions: Predictions, bandwidth: float, size: int) -> tuple[float, float]:
    """The mean term over pairs within blocks, and its standard error for a calibrated model."""
    size = check_count("block_size", size, minimum=2)
    weights = predictions.weights
    _pair_weight(weights)  # Refuses a lone row.
    if are_counts(weights):
        counts, most = weights.astype(np.int64), max(_MOST_OBSERVATIONS, 4 * len(weights))
        if weights.sum() > most:
            counts = np.random.RandomState(0).multinomial(most, weights / weights.sum())
        order = np.repeat(np.arange(len(weights)), counts)
        weights = np.ones(len(weights))
    else:
        order = np.flatnonzero(weights)
    np.random.RandomState(0).shuffle(order)

    total = squares = mass = 0.0
    for blocks in _stack_blocks(order, size, predictions.proba.n_classes):
        products = np.triu(weights[blocks][:, :, None] * weights[blocks][:, None, :], k=1)
        terms = _pair_terms(predictions, blocks, blocks, bandwidth) * products
        total += terms.sum()
        squares += (terms**2).sum()
        mass += products.sum()
    # Under calibration the terms have mean 0 and are uncorrelated.
    return float(total / mass), float(np.sqrt(squares) / mass)


def _stack_blocks(order: Ints, size: int, n_classes: int) -> Iterator[Ints]:
    """Arrays of shape (blocks, rows); the last holds the rows that are left over."""
    n_whole = len(order) // size
    whole = order[: n_whole * size].reshape(n_whole, size)
    yield from (whole[part] for part in row_blocks(n_whole, size * max(size, n_classes)))
    if len(order) > whole.size:
        yield order[None, whole.size :]


def _kernel(
    predictions: Predictions, rows: slice | Ints, columns: slice | Ints, bandwidth: float
) -> Floats:
    proba = predictions.proba
    terms = proba.rows(rows) @ -proba.rows(columns).swapaxes(-1, -2)
    terms += (proba.squared_norms[rows] / 2 - _ROUNDING)[..., :, None]
    terms += proba.squared_norms[columns][..., None, :] / 2
    np.sqrt(np.maximum(terms, 0.0, out=terms), out=terms)
    terms /= -bandwidth
    return np.exp(terms, out=terms)


def _pair_terms(
    predictions: Predictions, rows: slice | Ints, columns: slice | Ints, bandwidth: float
) -> Floats:
    """The terms of ``rows`` against ``columns``, which may each be a stack of blocks."""
    indices = np.arange(predictions.proba.n_classes)
    left, right = (
        predictions.proba.rows(part) - (predictions.codes[part][..., None] == indices)
        for part in (rows, columns)
    )
    terms = _kernel(predictions, rows, columns, bandwidth)
    terms *= left @ right.swapaxes(-1, -2)
    return terms
