"""Metrics by name. Each is a loss, with the signature of ``expected_calibration_error``."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import brier_score_loss, log_loss

from calib_bnn._evaluation.losses import ROW_LOSSES
from calib_bnn._evaluation.predictions import Probabilities, read_predictions
from calib_bnn.metrics import _binless
from calib_bnn.metrics._binned import expected_calibration_error
from calib_bnn.metrics._multilabel import by_label
from calib_bnn.metrics._proper import decompose_score
from calib_bnn.metrics._skce import squared_kernel_calibration_error

Metric: TypeAlias = Callable[..., float]

_SKLEARN_SCORES = {"log_loss": log_loss, "brier": partial(brier_score_loss, scale_by_half=False)}


@by_label
def _proper_score(
    y_true: ArrayLike,
    y_proba: ArrayLike | Probabilities,
    *,
    metric: str,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """scikit-learn's score, under our rules for labels and rounding."""
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    if isinstance(y_proba, Probabilities):
        return float(np.average(ROW_LOSSES[metric](predictions), weights=predictions.weights))
    return float(
        _SKLEARN_SCORES[metric](
            predictions.codes,
            predictions.proba.rows(),
            labels=np.arange(len(predictions.classes)),
            sample_weight=predictions.weights,
        )
    )


def _miscalibration(metric: str, y_true: ArrayLike, y_proba: ArrayLike, **options: Any) -> float:
    return decompose_score(y_true, y_proba, metric=metric, **options).miscalibration


METRICS: dict[str, Metric] = {
    "ece": expected_calibration_error,
    "classwise_ece": partial(expected_calibration_error, kind="classwise"),
    "positive_ece": partial(expected_calibration_error, kind="positive"),
    "equal_mass_ece": partial(expected_calibration_error, strategy="quantile"),
    "debiased_ece": partial(expected_calibration_error, norm="l2", debias=True),
    "mce": partial(expected_calibration_error, norm="max"),
    "smooth_ece": _binless.smooth_calibration_error,
    "ks": _binless.ks_calibration_error,
    "mmce": _binless.maximum_mean_calibration_error,
    "skce": squared_kernel_calibration_error,
    "log_loss": partial(_proper_score, metric="log_loss"),
    "brier": partial(_proper_score, metric="brier"),
    "log_loss_miscalibration": partial(_miscalibration, "log_loss"),
    "brier_miscalibration": partial(_miscalibration, "brier"),
}


def metric_name(name: Any) -> str:
    """The key in ``METRICS``. scikit-learn's spellings, such as "neg_brier_score", are known."""
    key = name.removeprefix("neg_").removesuffix("_score") if isinstance(name, str) else None
    if key not in METRICS:
        raise ValueError(f"Unknown metric {name!r}. Choose one of {', '.join(map(repr, METRICS))}.")
    return key
