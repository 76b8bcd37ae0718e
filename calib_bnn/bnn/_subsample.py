"""A weighted sample of a very large set, which keeps the rows that tell the most."""

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.numerics import by_column, softmax
from calib_bnn._core.temperature import usable_scale
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn._inputs.sampling import systematic

_MOST_ROWS, _MOST_ROWS_A_CLASS = 1 << 16, 1 << 11
# Up to so many times the sample's size, all the rows are used.
_SLACK = 4
_SCALE_ROWS, _HEAVY_PART = 1 << 13, 8


def subsample(data: CalibrationSet) -> CalibrationSet:
    """The same rows or, where they are too many, a weighted sample that estimates their loss."""
    most = max(_MOST_ROWS, _MOST_ROWS_A_CLASS * data.n_classes)
    if len(data.labels) <= _SLACK * most:
        return data
    places, weights = data.distinct()
    if len(places) <= _SLACK * most:
        return data
    # The heaviest rows are kept outright, or a few ties could take all the sample's chances.
    cap = np.partition(weights, -most // _HEAVY_PART)[-most // _HEAVY_PART]
    heavy = np.flatnonzero(weights > cap)
    heavy_weights, weights[heavy] = weights[heavy], cap
    errors = _errors(data, places, weights)
    chances = _chances(errors, data.labels[places], weights, most - len(heavy))
    chances[heavy] = 1.0
    # The sample's gradient is the noisier, so it counts for as many rows as would be that noisy.
    noise = np.multiply(weights, np.square(errors, out=errors), out=errors)
    worth = noise.sum() / np.sum(noise / chances)
    weights[heavy] = heavy_weights
    del errors, noise  # Each is as long as the rows.
    kept = systematic(chances)
    return data.take(places[kept])._replace(weights=worth * weights[kept] / chances[kept])


def _chances(errors: Floats, labels: Ints, weights: Floats, size: int) -> Floats:
    """Equal parts of the sample go to the errors, to the classes alike, and to the rows alike."""
    counts = np.bincount(labels, weights)
    by_class = 1 / (np.count_nonzero(counts) * np.where(counts > 0, counts, 1)) + 1 / weights.sum()
    chances, summed_errors = by_class[labels], weights @ errors
    for rows in row_blocks(len(chances), 1):
        shares = (chances[rows] + errors[rows] / summed_errors) * weights[rows]
        chances[rows] = np.minimum(shares * (size / 3), 1.0)
    return chances


def _errors(data: CalibrationSet, places: Ints, weights: Floats) -> Floats:
    """The probability that temperature scaling leaves to the wrong classes of each row."""
    first = slice(_SCALE_ROWS)  # ``distinct`` has shuffled them.
    scale = usable_scale(data.take(places[first])._replace(weights=weights[first]))
    errors = np.empty(len(data.labels))
    for rows in row_blocks(*data.logits.shape):
        proba = softmax(np, by_column(np, data.logits[rows].astype(np.float64)) * scale)
        errors[rows] = 1 - proba[np.arange(len(proba)), data.labels[rows]]
    return errors[places] + 1e-9
