"""The confidence above which predictions can be accepted, with a guarantee on their error."""

from typing import Any

from numpy.typing import ArrayLike

from calib_bnn._evaluation.predictions import read_observations
from calib_bnn._evaluation.selective import (
    RiskThreshold,
    check_guarantee,
    risk_curve,
    safe_threshold,
)
from calib_bnn._inputs.params import check_number


def risk_threshold(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    max_error: float,
    *,
    confidence: float = 0.95,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
) -> RiskThreshold:
    """A threshold on the top probability, above which at most ``max_error`` of rows are wrong.

    The guarantee comes from binomial tests on the labels, so the probabilities need not be
    calibrated: they only rank the rows. It holds for new rows that are drawn like these, provided
    that neither the model nor its calibrator was fitted to these.

    Parameters
    ----------
    y_true, y_proba, labels, sample_weight, weight_type, groups
        As in :func:`~calib_bnn.metrics.bootstrap_interval`. The top probability of a lone column
        ``p`` is the larger of ``p`` and ``1 - p``. A group counts as one observation.
    max_error : float
        The largest share of the accepted rows whose most probable class may be wrong.
    confidence : float, default=0.95
        The chance, over the draw of the labelled rows, that the limit holds.
    pos_label : label, optional
        Accept rows only as this class, by its probability. Where ``y_proba`` is the confidence in
        an answer, pass the label that means "correct": otherwise a row that is surely wrong is a
        sure prediction too.

    Examples
    --------
    >>> from calib_bnn.decisions import risk_threshold
    >>> y, proba, counts = [1, 0, 1, 0], [0.9, 0.9, 0.7, 0.7], [597, 3, 300, 100]
    >>> found = risk_threshold(y, proba, max_error=0.02, sample_weight=counts)
    >>> found.threshold, found.coverage, round(found.error_bound, 4)
    (0.9, 0.6, 0.0129)
    """
    check_guarantee(check_number("max_error", max_error), confidence)
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    events = predictions.answer_events(pos_label)
    return safe_threshold(risk_curve(events.without_zero_weights()), max_error, confidence)
