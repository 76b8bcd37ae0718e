"""Other data that could have been seen: rows resampled, labels drawn or signs flipped."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import log_loss

from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.params import check_count, draw_seed
from calib_bnn._inputs.weights import are_counts
from calib_bnn.metrics._names import METRICS, Metric, metric_name
from calib_bnn.metrics._null import chances_in_sample, weights_by_label
from calib_bnn.metrics._predictions import Predictions

Statistic: TypeAlias = Callable[[Predictions], float]

_MOST_REPEATED_ROWS = 10_000_000


def _start_resampling(n_resamples: int, random_state: Seed) -> np.random.Generator:
    check_count("n_resamples", n_resamples, minimum=2)
    return np.random.default_rng(draw_seed(random_state))


def bootstrap_weights(weights: Floats, n_resamples: int, random_state: Seed) -> Iterator[Floats]:
    """The weights of the rows in each resample of the observations, drawn with replacement."""
    generator = _start_resampling(n_resamples, random_state)
    has_groups, present = is_grouped(weights), np.flatnonzero(weights)
    for _ in range(n_resamples):
        if has_groups:
            counts = np.zeros(len(weights))
            total = weights.sum()
            counts[present] = generator.multinomial(int(total), weights[present] / total)
            yield counts
        else:
            drawn = present[generator.integers(len(present), size=len(present))]
            yield weights * np.bincount(drawn, minlength=len(weights))


def consistent_samples(
    predictions: Predictions, n_resamples: int, random_state: Seed, *, has_labels: bool = True
) -> Iterator[Predictions]:
    """The same probabilities with labels drawn from them, which makes them calibrated."""
    generator = _start_resampling(n_resamples, random_state)
    proba = predictions.proba.rows()
    if is_grouped(predictions.weights):
        for _ in range(n_resamples):
            counts = generator.multinomial(predictions.weights.astype(np.int64), proba)
            rows, codes = np.nonzero(counts)
            weights = counts[rows, codes].astype(np.float64)
            yield predictions.take(rows)._replace(codes=codes, weights=weights)
        return
    by_label = weights_by_label(predictions) if has_labels else None
    proba = chances_in_sample(proba, by_label)
    # With row i's cumulative probabilities laid over [i, i + 1], one search draws every label.
    rows, last = np.arange(len(proba)), proba.shape[1] - 1
    ladder = np.minimum(np.cumsum(proba, axis=1, out=proba), 1.0, out=proba)
    ladder += rows[:, None]
    for _ in range(n_resamples):
        found = np.searchsorted(ladder.ravel(), rows + generator.random(len(rows)), side="right")
        codes = np.minimum(found - rows * (last + 1), last)
        carried = predictions.weights if by_label is None else by_label[rows, codes]
        yield predictions._replace(codes=codes, weights=carried)


def consistent_counts(
    predictions: Predictions, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    """Labels drawn as in ``consistent_samples``, as the weight of each class in each row."""
    proba = predictions.proba.rows()
    if is_grouped(predictions.weights):
        generator = _start_resampling(n_resamples, random_state)
        for _ in range(n_resamples):
            yield generator.multinomial(predictions.weights.astype(np.int64), proba).astype(float)
    else:
        yield from map(
            Predictions.class_weights, consistent_samples(predictions, n_resamples, random_state)
        )


def signed_weights(weights: Floats, n_resamples: int, random_state: Seed) -> Floats:
    """The weights, then one column a resample in which each observation has a random sign."""
    generator = _start_resampling(n_resamples, random_state)
    counts, each = (weights.astype(np.int64), 1.0) if are_counts(weights) else (1, weights)
    columns = np.empty((1 + int(n_resamples), len(weights)))
    columns[0] = weights
    for column in columns[1:]:
        column[:] = (2 * generator.binomial(counts, 0.5, len(weights)) - counts) * each
    return columns.T


def is_grouped(weights: Floats) -> bool:
    """Whether some row stands for several observations."""
    return weights.max() > 1 and are_counts(weights)


def as_statistic(metric: str | Metric, weights: Floats) -> Statistic:
    """A metric, given by name or as a function, that takes resamples of rows with these weights."""
    if metric is log_loss:
        metric = "log_loss"
    function = metric if callable(metric) else METRICS[metric_name(metric)]
    if bound := {"labels", "sample_weight"} & getattr(function, "keywords", {}).keys():
        raise ValueError(f"Pass {min(bound)} beside the metric, not bound inside it.")
    if _unwrap(function) in map(_unwrap, METRICS.values()):
        return lambda sample: function(sample.codes, sample.proba, sample_weight=sample.weights)
    return partial(_call_foreign, function, _parameters(function), weights)


def _unwrap(function: Any) -> Any:
    return function.func if isinstance(function, partial) else function


def _parameters(function: Metric) -> set[str]:
    try:
        return set(signature(function).parameters)
    except ValueError:  # Some compiled functions have no signature.
        return set()


def _call_foreign(
    function: Metric, parameters: set[str], original_weights: Floats, sample: Predictions
) -> float:
    """Call a user's function as scikit-learn would: ``function(y_true, y_proba)``."""
    options: dict[str, Any] = {}
    can_repeat = are_counts(original_weights) and original_weights.sum() <= _MOST_REPEATED_ROWS
    if np.isin(original_weights, (0, 1)).all() or (
        "sample_weight" not in parameters and can_repeat
    ):
        sample = sample.take(np.repeat(np.arange(len(sample.codes)), sample.weights.astype(int)))
    elif "sample_weight" in parameters:
        options["sample_weight"] = sample.weights
    else:
        raise ValueError(
            f"The metric {function!r} has no sample_weight argument, so it would ignore the "
            f"weights. Add one, or pass whole-number weights that sum to {_MOST_REPEATED_ROWS:,} "
            "at most."
        )
    if "labels" in parameters:
        options["labels"] = sample.classes
    proba = sample.proba.values
    given = proba[:, 0] if proba.shape[1] == 1 else proba
    value = float(function(sample.classes[sample.codes], given, **options))
    if not np.isfinite(value):
        raise ValueError(
            f"The metric {function!r} returned {value}. It must be finite on every resample, "
            "including those that lack a rare class."
        )
    return value
