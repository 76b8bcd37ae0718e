"""The labels that a calibrated model would have had, among rows that were drawn as these were."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from calib_bnn._evaluation.bootstrap import has_repeats, start_resampling
from calib_bnn._evaluation.grouped import binned_effects
from calib_bnn._evaluation.predictions import Predictions
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.weights import are_counts

# Where errors are this rare and this few, a statistic is too skewed for a symmetric approximation.
_RARE_ERRORS, _FEW_ERRORS = 0.1, 100
_MOST_CLASSES = 10


def consistent_samples(
    predictions: Predictions,
    n_resamples: int,
    random_state: Seed,
    *,
    kind: str = "top_label",
    has_labels: bool = True,
) -> Iterator[Predictions]:
    """The same probabilities with labels drawn from them, which makes them calibrated.

    Of rows in groups, a sample keeps only as many as they are worth to a curve of this ``kind``.
    Without labels nothing says how many that is, so a group's labels come from one random number.
    """
    are_tied = predictions.groups is not None and not has_labels
    if has_repeats(predictions.weights) and not are_tied:
        for counts in _drawn_counts(predictions, kind, n_resamples, random_state):
            rows, codes = np.nonzero(counts)
            yield predictions.take(rows)._replace(codes=codes, weights=counts[rows, codes])
        return
    generator = start_resampling(n_resamples, random_state)
    by_label = weights_by_label(predictions) if has_labels else None
    proba = chances_in_sample(predictions.proba.rows(), by_label)
    # With row i's cumulative probabilities laid over [i, i + 1], one search draws every label.
    rows, last = np.arange(len(proba)), proba.shape[1] - 1
    cumulative = np.minimum(np.cumsum(proba, axis=1, out=proba), 1.0, out=proba)
    cumulative += rows[:, None]
    units = predictions.groups if are_tied else slice(None)
    independent = predictions._replace(groups=None) if are_tied else predictions
    for weights in _subsampled_weights(independent, kind, n_resamples, generator):
        uniforms = generator.random(len(rows))[units]
        found = np.searchsorted(cumulative.ravel(), rows + uniforms, side="right")
        codes = np.minimum(found - rows * (last + 1), last)
        carried = weights if by_label is None else by_label[rows, codes] * (weights > 0)
        yield predictions._replace(codes=codes, weights=carried)


def consistent_counts(
    predictions: Predictions, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    """Labels drawn as in ``consistent_samples``, as the weight of each class in each row."""
    if has_repeats(predictions.weights):
        return _drawn_counts(predictions, "top_label", n_resamples, random_state)
    samples = consistent_samples(predictions, n_resamples, random_state)
    return map(Predictions.class_weights, samples)


def _drawn_counts(
    predictions: Predictions, kind: str, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    generator, proba = start_resampling(n_resamples, random_state), predictions.proba.rows()
    for weights in _subsampled_weights(predictions, kind, n_resamples, generator):
        yield generator.multinomial(weights.astype(np.int64), proba).astype(float)


def _subsampled_weights(
    predictions: Predictions, kind: str, n_resamples: int, generator: np.random.Generator
) -> Iterator[Floats]:
    """Weights that keep one observation in d, with d the design effect in a random direction.

    A sum of squared gaps then has the distribution that the groups give it, whatever its shape.
    """
    weights = predictions.weights
    if predictions.groups is None:
        yield from repeat(weights, n_resamples)
        return
    if kind == "classwise":
        common = np.argsort(-np.bincount(predictions.codes, weights))[:_MOST_CLASSES]
        problems = iter([predictions.class_events(column) for column in common.tolist()])
    else:
        problems = predictions.events(kind)
    effects = np.concatenate([binned_effects(events) for events in problems])
    counts, each = (weights, 1.0) if are_counts(weights) else (1.0 * (weights > 0), weights)
    for _ in range(n_resamples):
        effect = np.average(effects, weights=generator.chisquare(1, len(effects)))
        chance = float(np.clip(1 / max(effect, 1.0), 1 / counts.sum(), 1.0))
        while not (kept := generator.binomial(counts.astype(np.int64), chance)).any():
            pass
        yield kept * each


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
