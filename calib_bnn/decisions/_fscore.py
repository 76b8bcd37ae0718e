"""The threshold that maximises an F-score, found without labels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._evaluation.predictions import read_probabilities
from calib_bnn._inputs.binning import pool_ties
from calib_bnn._inputs.params import check_number
from calib_bnn._inputs.weights import read_weights


class FScoreThreshold(NamedTuple):
    """The best threshold, and the F-score to expect from it."""

    threshold: float  #: Predict the positive class where its probability is at least this.
    fscore: float  #: The F-score that follows if the probabilities are calibrated.


def best_fscore_threshold(
    y_proba: ArrayLike, *, beta: float = 1.0, sample_weight: ArrayLike | None = None
) -> FScoreThreshold:
    """The threshold ``F / (1 + beta**2)``, where ``F`` is the best F-score attainable.

    Calibrated probabilities give the expected counts of each kind of error, so no labels are
    needed. Pass the probabilities of the rows to be classified, or of rows like them.

    Parameters
    ----------
    y_proba : array-like of shape (n,) or (n, 2)
        Calibrated probabilities. The positive class is the second.
    beta : float, default=1.0
        Recall counts ``beta`` times as much as precision.
    sample_weight : array-like of shape (n,), optional
        Counts: 2 repeats a row and 0 removes it.

    Examples
    --------
    >>> from calib_bnn.decisions import best_fscore_threshold
    >>> best_fscore_threshold([0.125, 0.125, 0.75])
    FScoreThreshold(threshold=0.375, fscore=0.75)
    """
    recall_weight = check_number("beta", beta, strict=True) ** 2
    proba = read_probabilities(y_proba)
    weights = read_weights(sample_weight, len(proba))
    forecasts, masses = pool_ties(proba.column(proba.positive_column()), weights)
    true_positives, accepted = np.cumsum((forecasts * masses)[::-1]), np.cumsum(masses[::-1])
    if true_positives[-1] == 0:
        raise ValueError(
            "Every probability of the positive class is 0, so the F-score is undefined. Check "
            "that y_proba holds the right column."
        )
    threshold = float((true_positives / (recall_weight * true_positives[-1] + accepted)).max())
    return FScoreThreshold(threshold, threshold * (1 + recall_weight))
