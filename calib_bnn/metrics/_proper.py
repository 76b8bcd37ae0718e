"""Log loss and the Brier score, and their split into calibration and discrimination."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from calib_bnn._evaluation.curves import isotonic_fit
from calib_bnn._evaluation.losses import ROW_LOSSES
from calib_bnn._evaluation.predictions import read_predictions
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_choice
from calib_bnn.metrics._multilabel import by_label


class ScoreDecomposition(NamedTuple):
    """``score = miscalibration - discrimination + uncertainty``."""

    score: float  #: The log loss or the Brier score.
    miscalibration: float  #: What the best monotone recalibration of these rows would remove.
    discrimination: float  #: How far the recalibrated predictions beat the class frequencies.
    uncertainty: float  #: The score of always predicting the class frequencies.


@by_label
def decompose_score(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    metric: str = "log_loss",
    average: str | None = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> ScoreDecomposition:
    """Split a proper score with isotonic regression (Dimitriadis et al. 2021).

    Both scores are sums over the classes, so each class's column is recalibrated on its own, and
    no part is negative. The fit is in-sample: like ECE, miscalibration has a noise floor.

    Parameters
    ----------
    y_true, y_proba, average, labels, sample_weight
        As in :func:`expected_calibration_error`.
    metric : {"log_loss", "brier"}, default="log_loss"
        The Brier score is summed over the classes, for two classes too.

    Examples
    --------
    >>> from calib_bnn.metrics import decompose_score
    >>> decompose_score([0, 1], [0.25, 0.75], metric="brier")
    ScoreDecomposition(score=0.125, miscalibration=0.125, discrimination=0.5, uncertainty=0.5)
    """
    check_choice("metric", metric, ROW_LOSSES)
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    score = float(np.average(ROW_LOSSES[metric](predictions), weights=predictions.weights))
    recalibrated = uncertainty = 0.0
    for events in predictions.events("classwise"):
        _, masses, frequencies = isotonic_fit(events)
        shares = masses / masses.sum()
        recalibrated += float(shares @ _least_loss(frequencies, metric))
        uncertainty += float(_least_loss(shares @ frequencies, metric))
    return ScoreDecomposition(score, score - recalibrated, uncertainty - recalibrated, uncertainty)


def _least_loss(frequencies: Floats, metric: str) -> Floats:
    """One class's term of the expected score, where it is predicted at its true frequency."""
    if metric == "brier":
        return frequencies * (1 - frequencies)
    return -xlogy(frequencies, frequencies)
