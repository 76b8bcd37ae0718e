"""Scorers of predictive distributions, for searches and cross-validation."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from calib_bnn._evaluation.named_scorer import NamedScorer
from calib_bnn._inputs.params import check_choice
from calib_bnn.regression import _metrics
from calib_bnn.regression._moments import predict_moments


def _coverage_error(y_true: ArrayLike, y_pred: Any, *, level: float = 0.9, **options: Any) -> float:
    return abs(_metrics.interval_coverage(y_true, y_pred, level=level, **options) - level)


_LOSSES: dict[str, Callable[..., float]] = {
    "coverage_error": _coverage_error,
    "crps": _metrics.crps,
    "log_loss": _metrics.log_loss,
    "pinball_loss": _metrics.pinball_loss,
    "quantile_calibration_error": _metrics.quantile_calibration_error,
}


def forecast(estimator: Any, X: Any) -> Any:
    """An estimator's whole distributions where it has them, or else its means and deviations."""
    if hasattr(estimator, "predict_distribution"):
        return estimator.predict_distribution(X)
    # Pipelines and searches hide the method, and return_std would lose the calibrated shape.
    if hasattr(estimator, "best_estimator_"):
        return forecast(estimator.best_estimator_, X)
    if isinstance(estimator, FrozenEstimator):
        return forecast(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return forecast(estimator.steps[-1][1], X)
    return predict_moments(estimator, X)


class DistributionScorer(NamedScorer, record="distribution_scorer"):
    """A negated loss of an estimator's predictive distributions."""

    def __call__(
        self, estimator: Any, X: Any, y_true: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        loss = _LOSSES[self._name]
        return -loss(y_true, forecast(estimator, X), sample_weight=sample_weight, **self._options)


def get_scorer(name: str, **options: Any) -> DistributionScorer:
    """A scorer for ``scoring=``. It negates the loss, so that greater is better.

    It scores the estimators of this module, and any regressor with ``predict(return_std=True)``.
    It requests ``sample_weight`` when metadata routing is on.

    Parameters
    ----------
    name : str
        One of :func:`get_scorer_names`, with or without the prefix ``"neg_"``.
        ``"coverage_error"`` is the distance of :func:`interval_coverage` from its level.
    **options
        Arguments of the metric, such as ``level``.

    Examples
    --------
    >>> from calib_bnn.regression import VarianceScaling, get_scorer
    >>> X, y = [[0, 1], [0, 1]], [-1, 1]
    >>> get_scorer("pinball_loss", quantiles=[0.5])(VarianceScaling().fit(X, y), X, y)
    -0.5
    """
    key = name.removeprefix("neg_") if isinstance(name, str) else name
    check_choice("name", key, _LOSSES)
    if options:  # A search would turn a bad option into a NaN score for every candidate.
        _LOSSES[key]([0.0], [[0.0, 1.0]], sample_weight=None, **options)
    return DistributionScorer(key, options)


def get_scorer_names() -> list[str]:
    """The names that :func:`get_scorer` accepts.

    Examples
    --------
    >>> from calib_bnn.regression import get_scorer_names
    >>> get_scorer_names()
    ['coverage_error', 'crps', 'log_loss', 'pinball_loss', 'quantile_calibration_error']
    """
    return sorted(_LOSSES)
