"""How many independent observations the cells of a label matrix are worth."""

import numpy as np

from calib_bnn._core.evidence import tempered
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.observations import Observations
from calib_bnn._inputs.weights import as_evidence_of_rates


def effective_cells(margins: Floats, labels: Floats, seen: Observations) -> Floats:
    """What each cell is worth in independent observations. Each label has its own design effect."""
    cells = seen.weights[:, None] * ~np.isnan(labels)
    for label in np.flatnonzero(cells.any(axis=0) & (seen.is_sampled or seen.groups is not None)):
        codes, weights = (labels[:, label] == 1).astype(np.intp), cells[:, label]
        weights = as_evidence_of_rates(weights, codes, 2) if seen.is_sampled else weights
        data = CalibrationSet(np.outer(margins[:, label], [-0.5, 0.5]), codes, weights, seen.groups)
        cells[weights > 0, label] = tempered(data.take(weights > 0)).weights
    return cells


def mean_effective_rows(cells: Floats, labels: Floats, seen: Observations) -> float:
    """What the rows are worth to the average label."""
    given = seen.weights[:, None] * ~np.isnan(labels)
    # A sample of the rare events tells more than as many plain rows, but is no more observations.
    return float(seen.weights.sum() * min(cells.sum() / given.sum(), 1.0))
