"""Bootstrap intervals for a metric, and for the difference between two models."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._core.draws import central_interval
from calib_bnn._evaluation.bootstrap import Bootstrap
from calib_bnn._evaluation.predictions import Predictions, observe, read_predictions
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.observations import Rows, label_rows
from calib_bnn._inputs.params import check_choice, check_number, draw_seed
from calib_bnn._inputs.weights import are_counts
from calib_bnn.metrics._interval_ends import with_unseen_outcomes
from calib_bnn.metrics._multilabel import (
    MEANS,
    MultilabelPredictions,
    is_multilabel,
    read_multilabel,
)
from calib_bnn.metrics._names import Metric
from calib_bnn.metrics._statistic import Statistic

_FLOOR_DRAWS = 199


class BootstrapResult(NamedTuple):
    """A metric with its sampling error."""

    estimate: float  #: The metric on the rows given.
    low: float  #: The lower end of the confidence interval.
    high: float  #: The upper end.
    standard_error: float  #: The standard deviation over the resamples.


class ComparisonResult(NamedTuple):
    """The difference in a metric between two sets of predictions for the same rows."""

    difference: float  #: ``first - second``. For a loss, a negative value favours the first.
    low: float  #: The lower end of the confidence interval of the difference.
    high: float  #: The upper end.
    pvalue: float  #: The two-sided p-value for no difference.
    first: float  #: The metric of the first predictions.
    second: float  #: The metric of the second.


def bootstrap_interval(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    metric: str | Metric = "ece",
    level: float = 0.95,
    n_resamples: int = 999,
    average: str = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> BootstrapResult:
    """A confidence interval for a metric, from resampling the rows.

    Noise alone makes a calibration error such as the ECE positive. The lower end allows for that,
    so the interval of a right model holds 0. Where the rows have no event or no error, the
    interval allows for as many as they could have missed.

    Parameters
    ----------
    y_true, y_proba, labels
        As in :func:`expected_calibration_error`.
    metric : str or callable, default="ece"
        One of :func:`get_scorer_names`, or a function ``metric(y_true, y_proba)``. It is also
        given ``labels`` and ``sample_weight`` if it has such arguments.
    level : float, default=0.95
        The confidence level.
    n_resamples : int, default=999
        The number of resamples.
    average : {"auto", "macro"}, default="auto"
        For a label matrix the metric is the mean over the labels, and whole rows are resampled.
        "auto" refuses what could as well be one-hot classes.
    sample_weight : array-like of shape (n,), optional
        2 repeats a row and 0 removes it.
    weight_type : {"auto", "counts", "sampling"}, default="auto"
        Whether a whole weight counts independent observations, or a row is one observation
        whatever its weight; see :doc:`/weights`.
    groups : array-like of shape (n,), optional
        Equal for related rows, such as the visits of one patient. They are resampled together.
    random_state : int, RandomState or None
        Seeds the resampling.

    Examples
    --------
    >>> from calib_bnn.metrics import bootstrap_interval
    >>> result = bootstrap_interval([1] * 70 + [0] * 30, [0.9] * 100, random_state=0)
    >>> print(f"{result.estimate:.1f} ({result.low:.1f} to {result.high:.1f})")
    0.2 (0.1 to 0.3)
    """
    check_number("level", level, 0, 1, strict=True)
    models = _read(y_true, labels, sample_weight, weight_type, groups, average, y_proba=y_proba)
    statistic = Statistic(metric, models[0])
    bootstrap, [values], [unseen] = _bootstrap(models, statistic, level, n_resamples, random_state)
    floor = None
    if statistic.is_calibration_error:
        floor = _noise_floor(models[0], statistic, bootstrap)
    interval = bootstrap.interval(values, unseen=unseen, noise_floor=floor)
    return BootstrapResult(*interval, float(values[1:].std(ddof=1)))


def compare_predictions(
    y_true: ArrayLike,
    first_proba: ArrayLike,
    second_proba: ArrayLike,
    *,
    metric: str | Metric = "log_loss",
    level: float = 0.95,
    n_resamples: int = 999,
    average: str = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> ComparisonResult:
    """A paired bootstrap of ``metric(first) - metric(second)``.

    Both are judged on the same resamples, so the interval is far narrower than two separate
    intervals suggest.

    Parameters
    ----------
    first_proba, second_proba : array-like of shape (n, K), or (n,) for two classes
        Two sets of probabilities for the same rows, such as after and before calibration.
    y_true, metric, level, n_resamples, average, labels, random_state
        As in :func:`bootstrap_interval`.
    sample_weight, weight_type, groups
        See :doc:`/weights`.

    Examples
    --------
    >>> from calib_bnn.metrics import compare_predictions
    >>> y = [1] * 70 + [0] * 30
    >>> result = compare_predictions(y, [0.7] * 100, [0.99] * 100, random_state=0)
    >>> round(result.difference, 2), result.high < 0
    (-0.78, True)
    """
    check_number("level", level, 0, 1, strict=True)
    probas = {"first_proba": first_proba, "second_proba": second_proba}
    models = _read(y_true, labels, sample_weight, weight_type, groups, average, **probas)
    statistic = Statistic(metric, models[0])
    bootstrap, values, unseen = _bootstrap(models, statistic, level, n_resamples, random_state)
    interval, pvalue = bootstrap.difference(*values, unseen=unseen[0] - unseen[1])
    return ComparisonResult(*interval, pvalue, *values[:, 0].tolist())


def _read(
    y_true: ArrayLike,
    labels: ArrayLike | None,
    weights: ArrayLike | None,
    weight_type: str,
    groups: ArrayLike | None,
    average: str,
    **probas: ArrayLike,
) -> list[Any]:
    check_choice("average", average, MEANS)
    models: list[Any]
    if is_multilabel(y_true, average):
        models = [
            read_multilabel(y_true, p, labels, weights, average, name) for name, p in probas.items()
        ]
        given, others = label_rows(models[0].proba, models[0].truth), [m.proba for m in models[1:]]
    else:
        models = [read_predictions(y_true, p, labels, weights, name) for name, p in probas.items()]
        if len(models[0].classes) != len(models[-1].classes):
            raise ValueError(
                f"first_proba is for {len(models[0].classes)} classes and second_proba for "
                f"{len(models[-1].classes)}. Pass predictions of the same classes."
            )
        given = Rows(models[0].proba.values, models[0].codes)
        others = [model.proba.values for model in models[1:]]
    given = given._replace(inputs=[*given.inputs, *others])
    seen = observe(given, models[0].weights, weight_type, groups)
    return [model.observed(seen) for model in models]


def _bootstrap(
    models: list[Any], statistic: Statistic, level: float, n_resamples: int, random_state: Seed
) -> tuple[Bootstrap, Floats, Floats]:
    """Each model's metric on shared resamples, and how far unseen outcomes could move it."""
    first, weights = models[0], models[0].weights
    if (weights.sum() if are_counts(weights) else np.count_nonzero(weights)) < 2:
        raise ValueError("One row says nothing about sampling error. Pass at least two rows.")
    labels = first.truth if isinstance(first, MultilabelPredictions) else first.codes
    bootstrap = Bootstrap(labels, weights, first.groups, level, n_resamples, random_state)

    def figures(models: Iterable[Any]) -> list[float]:
        return [_over_labels(model, statistic) for model in models]

    values = bootstrap.run(lambda drawn: figures(m._replace(weights=drawn) for m in models)).T
    padded = with_unseen_outcomes(models, level)
    return bootstrap, values, (values[:, 0] if padded is None else figures(padded)) - values[:, 0]


def _noise_floor(model: Any, statistic: Statistic, bootstrap: Bootstrap) -> float:
    """The most that a right model would show. For a label matrix, the mean of the labels' own."""
    n_draws, seed = min(bootstrap.n_resamples, _FLOOR_DRAWS), draw_seed(bootstrap.random_state)

    def upper_end(rows: Predictions) -> float:
        draws = statistic.if_calibrated(rows, n_draws, seed)
        return float(central_interval(draws, bootstrap.level)[1])

    return _over_labels(model, upper_end)


def _over_labels(model: Any, figure: Callable[[Predictions], float]) -> float:
    return model.mean(figure) if isinstance(model, MultilabelPredictions) else figure(model)
