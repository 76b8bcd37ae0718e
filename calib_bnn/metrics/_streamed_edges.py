"""Exact equal-mass edges in bounded memory, by histograms that zoom in on the cuts."""

from functools import partial

import numpy as np

from calib_bnn._core.binning import edges_between_groups
from calib_bnn._inputs.arrays import Floats
from calib_bnn.metrics._chunks import ChunkedPredictions
from calib_bnn.metrics._predictions import Predictions

# A cell is split this many ways in a pass, so nine passes isolate any float64 in [0, 1].
_PARTS = 128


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
    for index, (forecasts, _, weights) in enumerate(predictions.events(kind)):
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
