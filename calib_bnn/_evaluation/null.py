"""The labels that a calibrated model would have had, among rows that were drawn as these were."""

import numpy as np

from calib_bnn._evaluation.predictions import Predictions
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.weights import are_counts

# Where errors are this rare and this few, a statistic is too skewed for a symmetric approximation.
_RARE_ERRORS, _FEW_ERRORS = 0.1, 100


def weights_by_label(predictions: Predictions) -> Floats | None:
    """The weight that each row would have had with each label. None where it would be the same.

    That is its own, times the typical ratio of the labels' weights at scores like the row's. It is
    exact where rows were sampled by label, and also holds where they were sampled by score or by
    anything else, even at scores that no row of the label has.
    """
    codes, proba, weights, *_ = predictions
    if are_counts(weights):
        return None
    kept = weights > 0
    logs = np.log(np.where(kept, weights, 1.0))

    def typical(column: int, values: Floats) -> Floats:
        scores, members = proba.column(column), np.flatnonzero(kept & (codes == column))
        members = members[np.argsort(scores[members], kind="stable")]
        return _local_means(scores[members], values[members], scores)

    sizes = np.bincount(codes[kept], minlength=proba.n_classes)
    excess, ratios = logs - typical(int(sizes.argmax()), logs), np.zeros((len(codes), len(sizes)))
    for column in np.flatnonzero((sizes > 0) & (np.arange(len(sizes)) != sizes.argmax())):
        ratios[:, column] = typical(int(column), excess)
    return weights[:, None] * np.exp(ratios - ratios[np.arange(len(codes)), codes, None])


def _local_means(places: Floats, values: Floats, scores: Floats) -> Floats:
    """The mean near each score, over the reach that best predicts a row from the rest."""
    n_rows, sums = len(places), np.append(0, values.cumsum())

    def error(reach: int) -> float:
        rows = np.arange(n_rows)
        low, high = (rows - reach).clip(min=0), (rows + reach + 1).clip(max=n_rows)
        others = (sums[high] - sums[low] - values) / np.maximum(high - low - 1, 1)
        return float(np.sum((others - values) ** 2))

    reach = min([n_rows, *(4**power for power in range(n_rows.bit_length() // 2))], key=error)
    low = (np.searchsorted(places, scores, side="left") - reach).clip(min=0)
    high = (np.searchsorted(places, scores, side="right") + reach).clip(max=n_rows)
    return ((sums[high] - sums[low]) / (high - low)).clip(values.min(), values.max())


def chances_in_sample(proba: Floats, by_label: Floats | None) -> Floats:
    """A label of twice the weight had half the chance of being drawn."""
    if by_label is None:
        return proba
    chances = proba / np.where(by_label > 0, by_label, 1.0)
    return chances / chances.sum(axis=1, keepdims=True)


def expects_few_errors(predictions: Predictions) -> bool:
    """As with rare events, or a very accurate model on few rows."""
    weights = predictions.weights
    errors = weights * (1 - predictions.proba.confidence)
    each = 1.0 if are_counts(weights) else errors @ weights / max(errors.sum(), 1e-300)
    return bool(errors.sum() <= min(_FEW_ERRORS * each, _RARE_ERRORS * weights.sum()))
