"""Other data that could have been seen: rows resampled, labels drawn or signs flipped."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import log_loss

from calib_bnn._evaluation.bootstrap import bootstrap_weights as bootstrap_weights
from calib_bnn._evaluation.bootstrap import is_table, start_resampling
from calib_bnn._evaluation.grouped import binned_effects
from calib_bnn._evaluation.losses import ROW_LOSSES
from calib_bnn._evaluation.null import chances_in_sample, weights_by_label
from calib_bnn._evaluation.predictions import Predictions
from calib_bnn._inputs.arrays import Floats, Ints, Seed
from calib_bnn._inputs.weights import are_counts
from calib_bnn.metrics._names import METRICS, Metric, metric_name

Statistic: TypeAlias = Callable[[Predictions], float]

_MOST_REPEATED_ROWS = 10_000_000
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
    Without labels nothing says how many that is, and each group shares its luck.
    """
    generator = start_resampling(n_resamples, random_state)
    shares_luck = predictions.groups is not None and not has_labels
    if is_table(predictions.weights) and not shares_luck:
        proba = predictions.proba.rows()
        for weights in _thinned(predictions, kind, n_resamples, generator):
            counts = generator.multinomial(weights.astype(np.int64), proba)
            rows, codes = np.nonzero(counts)
            yield predictions.take(rows)._replace(codes=codes, weights=1.0 * counts[rows, codes])
        return
    by_label = weights_by_label(predictions) if has_labels else None
    proba = chances_in_sample(predictions.proba.rows(), by_label)
    # With row i's cumulative probabilities laid over [i, i + 1], one search draws every label.
    rows, last = np.arange(len(proba)), proba.shape[1] - 1
    ladder = np.minimum(np.cumsum(proba, axis=1, out=proba), 1.0, out=proba)
    ladder += rows[:, None]
    units = predictions.groups if shares_luck else slice(None)
    independent = predictions._replace(groups=None) if shares_luck else predictions
    for weights in _thinned(independent, kind, n_resamples, generator):
        found = np.searchsorted(
            ladder.ravel(), rows + generator.random(len(rows))[units], side="right"
        )
        codes = np.minimum(found - rows * (last + 1), last)
        carried = weights if by_label is None else by_label[rows, codes] * (weights > 0)
        yield predictions._replace(codes=codes, weights=carried)


def _thinned(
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


def consistent_counts(
    predictions: Predictions, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    """Labels drawn as in ``consistent_samples``, as the weight of each class in each row."""
    proba = predictions.proba.rows()
    if is_table(predictions.weights):
        generator = start_resampling(n_resamples, random_state)
        for weights in _thinned(predictions, "top_label", n_resamples, generator):
            yield generator.multinomial(weights.astype(np.int64), proba).astype(float)
    else:
        yield from map(
            Predictions.class_weights, consistent_samples(predictions, n_resamples, random_state)
        )


def signed_weights(weights: Floats, n_resamples: int, random_state: Seed) -> Floats:
    """The weights, then one column a resample in which each observation has a random sign."""
    generator = start_resampling(n_resamples, random_state)
    counts, each = (weights.astype(np.int64), 1.0) if are_counts(weights) else (1, weights)
    columns = np.empty((1 + int(n_resamples), len(weights)))
    columns[0] = weights
    for column in columns[1:]:
        column[:] = (2 * generator.binomial(counts, 0.5, len(weights)) - counts) * each
    return columns.T


def signed_groups(
    predictions: Predictions, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    """The weight of each class in each row, with a random sign for each group."""
    generator, table = start_resampling(n_resamples, random_state), predictions.class_weights()
    units = _units(predictions.weights, predictions.groups)
    for _ in range(n_resamples):
        yield table * generator.choice([-1.0, 1.0], units.max() + 1)[units, None]


def _units(weights: Floats, groups: Ints | None) -> Ints:
    return np.arange(len(weights)) if groups is None else groups


def kind_of(metric: str | Metric, n_classes: int) -> str:
    """The events whose calibration a metric judges. Most judge the top label, as the ECE does."""
    function = metric if callable(metric) else METRICS[metric_name(metric)]
    if kind := getattr(function, "keywords", {}).get("kind"):
        return kind
    takes_kind = _unwrap(function) in map(_unwrap, METRICS.values()) and "kind" in _parameters(
        function
    )
    return "top_label" if takes_kind or n_classes > 2 else "positive"


def is_calibration_error(metric: str | Metric) -> bool:
    """Whether it is one of ours that a right model would bring to 0, given endless rows."""
    function = metric if callable(metric) else METRICS[metric_name(metric)]
    return _unwrap(function) in (_unwrap(METRICS[name]) for name in METRICS.keys() - ROW_LOSSES)


def as_statistic(metric: str | Metric, rows: Any) -> Statistic:
    """A metric, given by name or as a function, for resamples of ``rows``: some predictions."""
    if metric is log_loss:
        metric = "log_loss"
    function = metric if callable(metric) else METRICS[metric_name(metric)]
    if bound := {"labels", "sample_weight"} & getattr(function, "keywords", {}).keys():
        raise ValueError(f"Pass {min(bound)} beside the metric, not bound inside it.")
    if _unwrap(function) in map(_unwrap, METRICS.values()):
        return lambda sample: function(sample.codes, sample.proba, sample_weight=sample.weights)
    return partial(_call_foreign, function, _parameters(function), rows.weights, rows.unit)


def _unwrap(function: Any) -> Any:
    return function.func if isinstance(function, partial) else function


def _parameters(function: Metric) -> set[str]:
    try:
        return set(signature(function).parameters)
    except ValueError:  # Some compiled functions have no signature.
        return set()


def _call_foreign(
    function: Metric,
    parameters: set[str],
    original_weights: Floats,
    unit: float | None,
    sample: Predictions,
) -> float:
    """Call a user's function as scikit-learn would: ``function(y_true, y_proba)``."""
    options: dict[str, Any] = {}
    can_repeat = unit is not None and unit * original_weights.sum() <= _MOST_REPEATED_ROWS
    if np.isin(original_weights, (0, 1)).all() or (
        "sample_weight" not in parameters and can_repeat
    ):
        # A tie's observations may share its rows unevenly, so the running total is rounded.
        repeats = np.diff(np.rint(np.cumsum(sample.weights * (unit or 1.0))), prepend=0)
        sample = sample.take(np.repeat(np.arange(len(repeats)), repeats.astype(int)))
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
