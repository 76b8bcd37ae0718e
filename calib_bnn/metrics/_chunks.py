"""Summaries of predictions that are too many for memory: Dask arrays and memory maps."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._evaluation.predictions import Predictions, read_predictions
from calib_bnn._inputs.agreement import ROWS_A_CLASS, check_leanings, leanings_of
from calib_bnn._inputs.arrays import (
    Floats,
    as_numbers,
    check_length,
    is_dask_array,
    renumber_rows,
    row_blocks,
)
from calib_bnn._inputs.binning import edges_between_groups
from calib_bnn._inputs.labels import name_columns, read_labels
from calib_bnn._inputs.sampling import distinct_rows, probe_size
from calib_bnn._inputs.weights import read_weights

# For exact equal-mass edges, histograms zoom in on the cuts. A cell is split this many ways in a
# pass, so nine passes isolate any float64 in [0, 1].
_PARTS = 128
_Summary = TypeVar("_Summary")

CHUNK_ROWS = 1 << 17
_MERGED_AT_ONCE = 8


def needs_chunks(y_proba: Any) -> bool:
    is_plain_array = type(y_proba) in (np.ndarray, np.memmap) and y_proba.ndim > 0
    return is_dask_array(y_proba) or (is_plain_array and len(y_proba) > CHUNK_ROWS)


class ChunkedPredictions:
    """Labels, probabilities and weights that are read, and checked, a chunk of rows at a time."""

    def __init__(
        self, y_true: Any, y_proba: Any, labels: ArrayLike | None, sample_weight: Any
    ) -> None:
        proba = _with_known_length(y_proba)
        if proba.ndim not in (1, 2) or proba.size == 0:
            as_numbers(np.broadcast_to(0.0, proba.shape), "y_proba")  # Raises the usual error.
        truth = _with_known_length(y_true)
        if not _can_be_sliced(truth):
            truth = read_labels(truth, name="y_true")
        check_length("y_true", len(truth), len(proba))
        arrays = [truth, proba]
        if sample_weight is not None:
            weights = _with_known_length(sample_weight)
            arrays.append(weights if _can_be_sliced(weights) else read_weights(weights, len(proba)))
            check_length("sample_weight", len(arrays[-1]), len(proba))

        self._is_lazy = is_dask_array(proba)
        self._starts = [0, *accumulate(proba.chunks[0] if self._is_lazy else [len(proba)])]
        self._pieces = [_cut(array, self._starts) if self._is_lazy else [array] for array in arrays]
        present = self._reduce(_distinct_labels, np.union1d, self._pieces[:1])
        n_classes = max(2, proba.size // len(proba))
        self._classes = name_columns(present, n_classes, labels, "labels")
        self._is_lone = proba.size == len(proba)
        # The share of the rows that must still vouch for an assumed order of the columns.
        n_probed = min(max(probe_size(n_classes), ROWS_A_CLASS * n_classes), CHUNK_ROWS)
        self._probed_share = n_probed / len(proba) if labels is None else 0.0

    def summarise(
        self,
        summary: Callable[[Predictions], _Summary],
        merge: Callable[[_Summary, _Summary], _Summary],
    ) -> _Summary:
        """Merge the summaries of all chunks. For a Dask array, its workers make them."""
        task = partial(_check_and_apply, summary, self._classes, self._probed_share)
        found = self._reduce(task, partial(_merge_with_probes, merge), self._pieces)
        if found is None:
            read_weights([0.0], 1)  # Raises the usual error.
        total, probes = found
        # One chunk cannot judge the order, since the rows may be sorted by class.
        if self._probed_share:
            leanings, codes, weights = map(np.concatenate, zip(*probes, strict=True))
            check_leanings(leanings, codes, weights, self._classes, "labels", is_lone=self._is_lone)
            self._probed_share = 0.0
        return total

    def _reduce(self, task: Callable, merge: Callable, pieces: list[list[Any]]) -> Any:
        chunks = list(zip(self._starts[:-1], *pieces, strict=True))
        if not self._is_lazy:
            return _run_chunk(task, merge, *chunks[0])
        from dask import delayed

        tasks = [delayed(_run_chunk)(task, merge, *chunk) for chunk in chunks]
        while len(tasks) > 1:
            groups = row_blocks(len(tasks), 1, _MERGED_AT_ONCE)
            tasks = [delayed(_merge_present)(merge, *tasks[group]) for group in groups]
        return tasks[0].compute()


def _cut(array: Any, starts: list[int]) -> list[Any]:
    """The rows between successive starts, as arrays or as Dask tasks that give them."""
    if not is_dask_array(array):
        return [array[start:stop] for start, stop in pairwise(starts)]
    sizes = tuple(stop - start for start, stop in pairwise(starts))
    return list(array.rechunk((sizes, *array.shape[1:])).to_delayed().ravel())


def _can_be_sliced(data: Any) -> bool:
    return (is_dask_array(data) or isinstance(data, np.ndarray)) and data.ndim > 0


def _with_known_length(data: Any) -> Any:
    if is_dask_array(data) and np.isnan(data.shape).any():
        return data.copy().compute_chunk_sizes()
    return data


def _run_chunk(task: Callable, merge: Callable, first_index: int, *arrays: Any) -> Any:
    total = None
    for rows in row_blocks(len(arrays[0]), 1, CHUNK_ROWS):
        try:
            part = task(*(np.asanyarray(array[rows]) for array in arrays))
        except ValueError as error:
            raise ValueError(renumber_rows(str(error), first_index + rows.start)) from None
        total = _merge_present(merge, total, part)
    return total


def _merge_present(merge: Callable, *parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return reduce(merge, present) if present else None


def _distinct_labels(truth: NDArray[Any]) -> NDArray[Any]:
    return np.unique(read_labels(truth, name="y_true"))


def _check_and_apply(
    summary: Callable,
    classes: NDArray[Any],
    probed_share: float,
    truth: Any,
    proba: Any,
    weights: Any = None,
) -> Any:
    """A summary and a sample of the rows, or None for a chunk whose weights are all 0."""
    has_weight = weights is None or np.ma.is_masked(weights) or weights.any()
    predictions = read_predictions(truth, proba, classes, weights if has_weight else None)
    if not has_weight:
        return None
    if not probed_share:
        return summary(predictions), []
    rows = distinct_rows(predictions.weights, math.ceil(probed_share * len(truth)))
    leanings = leanings_of(predictions.proba.values[rows])
    return summary(predictions), [(leanings, predictions.codes[rows], predictions.weights[rows])]


def _merge_with_probes(merge: Callable, first: Any, second: Any) -> Any:
    return merge(first[0], second[0]), first[1] + second[1]


def streamed_equal_mass_edges(chunks: ChunkedPredictions, kind: str, n_bins: int) -> list[Floats]:
    """The edges that sorting each problem's forecasts would give.

    Forecasts are gathered in cells, each a column of (least, greatest, mass). Every pass splits
    the cells that a cut falls in, until each such cell holds a single value.
    """
    starts = None
    while True:
        tables = chunks.summarise(partial(_fill_cells, kind, starts), _merge_cells)
        tables = [cells[:, cells[2] > 0] for cells in tables]
        starts = [_split_cut_cells(cells, n_bins) for cells in tables]
        if all(len(new) == cells.shape[1] for new, cells in zip(starts, tables, strict=True)):
            return [edges_between_groups(low, high, mass, n_bins) for low, high, mass in tables]


def _fill_cells(kind: str, starts: list[Floats] | None, predictions: Predictions) -> list[Floats]:
    tables = []
    for index, (forecasts, _, weights, _) in enumerate(predictions.events(kind)):
        lower_ends = np.arange(_PARTS + 1) / _PARTS if starts is None else starts[index]
        forecasts, weights = forecasts[weights > 0], weights[weights > 0]
        members = np.searchsorted(lower_ends, forecasts, side="right") - 1
        cells = np.repeat([[np.inf], [-np.inf], [0.0]], len(lower_ends), axis=1)
        np.minimum.at(cells[0], members, forecasts)
        np.maximum.at(cells[1], members, forecasts)
        np.add.at(cells[2], members, weights)
        tables.append(cells)
    return tables


def _merge_cells(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [
        np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1]), a[2] + b[2]])
        for a, b in zip(first, second, strict=True)
    ]


def _split_cut_cells(cells: Floats, n_bins: int) -> Floats:
    """The lower ends of the next pass's cells."""
    lows, highs, masses = cells
    cumulative = np.cumsum(masses)
    cut = np.unique(np.searchsorted(cumulative, np.arange(1, n_bins) / n_bins * cumulative[-1]))
    # The bits of non-negative floats sort as the floats do, and cover every scale evenly.
    low, high = (np.abs(ends[cut]).view(np.int64)[:, None] for ends in (lows, highs))
    steps = -(-(high - low) // _PARTS) * np.arange(1, _PARTS + 1)
    return np.union1d(lows, np.minimum(low + steps, high).view(np.float64))
