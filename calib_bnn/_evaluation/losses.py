"""scikit-learn's scores row by row: its functions spend too long on checks to be resampled."""

import numpy as np

from calib_bnn._evaluation.predictions import Predictions
from calib_bnn._inputs.arrays import Floats


def _true_class_proba(predictions: Predictions) -> Floats:
    return predictions.proba.of(predictions.codes) / predictions.proba.sums


def _row_log_losses(predictions: Predictions) -> Floats:
    tiny = np.finfo(np.float64).eps  # Where scikit-learn clips.
    return -np.log(np.clip(_true_class_proba(predictions), tiny, 1 - tiny))


def _row_brier_scores(predictions: Predictions) -> Floats:
    return predictions.proba.squared_norms - 2 * _true_class_proba(predictions) + 1


ROW_LOSSES = {"log_loss": _row_log_losses, "brier": _row_brier_scores}
