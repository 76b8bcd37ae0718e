"""Whether one column outside [0, 1] holds margins, percentages or log-probabilities.

Its values cannot tell: points may run from 0 to 100, and a rare event's margins are all negative.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.margins import regress, sample_margins
from calib_bnn._core.reading import learn_reader
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.scores import OVERSHOOT, UNDERSHOOT
from calib_bnn._inputs.significance import PLAIN

# In summed log loss: a likelihood ratio that chance seldom gives.
_PLAIN_GAIN = PLAIN**2 / 2
_ROWS_OVER_HALF = 5


def choose_input_type(
    scores: NDArray[Any], labels: Ints, weights: Floats, given: str, *, has_bias: bool = True
) -> str:
    """``given``, unless that is ``"auto"`` and the labels show a lone column to be no margins."""
    other = _other_type(scores, has_bias) if given == "auto" and scores.shape[1] == 1 else None
    return _judge(other, scores, labels, weights, has_bias) if other else given


def choose_label_input_type(
    scores: NDArray[Any], labels: Floats, weights: Floats, given: str
) -> str:
    """Likewise for a matrix of yes-or-no labels, whose scores are all of one kind."""
    if given != "auto" or (other := _other_type(scores, has_bias=True)) is None:
        return given
    is_known = ~np.isnan(labels)
    cells = scores[is_known][:, None], labels[is_known].astype(np.intp)
    counts = np.broadcast_to(weights[:, None], labels.shape)[is_known]
    return _judge(other, *cells, counts, has_bias=True)


def _other_type(scores: NDArray[Any], has_bias: bool) -> str | None:
    """What else than margins these values could be, where that would matter."""
    low, high = float(scores.min()), float(scores.max())
    if low >= 0 and 1 + OVERSHOOT < high <= 100:
        # A map with a bias follows small percentages as they are, and counts may later pass 100.
        return "percent" if not has_bias or np.sum(scores > 50) >= _ROWS_OVER_HALF else None
    # Far below 0 a log-probability is the log-odds, and a rare event's few margins may come near 0.
    if low < -UNDERSHOOT and high <= UNDERSHOOT and np.sum(scores > -np.log(2)) >= _ROWS_OVER_HALF:
        return "log_probabilities"
    return None


def _judge(other: str, scores: NDArray[Any], labels: Ints, weights: Floats, has_bias: bool) -> str:
    """The ``other`` type if the labels fit it better than they fit margins, and else ``"auto"``.

    The shape of the curve decides, with a line through each reading's log-odds. Where the shapes
    fit alike, the reading wins that needs only a temperature.
    """
    if not (kept := weights > 0).any():
        return "auto"
    if not kept.all():
        scores, labels, weights = scores[kept], labels[kept], weights[kept]
    if labels.min() == labels.max():  # Positive margins would have promised events.
        return other if other == "percent" and not (has_bias or labels.any()) else "auto"
    # An SVM's margins lie near -1 where events are rare, and that is no chance of 37%.
    if other != "percent" and 3 * (weights @ labels) < weights @ np.exp(scores[:, 0]):
        return "auto"
    (scaled, line), (other_scaled, other_line) = (
        _losses(CalibrationSet(learn_reader(scores, kind).logits(scores), labels, weights))
        for kind in ("logits", other)
    )
    # A margin between two logits is never negative either, and its curve may bend as a logarithm.
    is_plausible = other == "log_probabilities" or other_scaled < scaled
    has_shape = is_plausible and other_line < line - _PLAIN_GAIN
    # Without a bias, margins of one sign would put every row on one side of even odds.
    # That may be right where events are rare, so log-probabilities still need some lead.
    lead = _PLAIN_GAIN * (1.0 if has_bias else {"percent": 0.0, "log_probabilities": 0.5}[other])
    has_level = other_scaled < min(scaled - lead, line + _PLAIN_GAIN)
    return other if has_shape or has_level else "auto"


def _losses(data: CalibrationSet) -> tuple[float, float]:
    """Under the best temperature, and under the best rising line."""
    margins = sample_margins(data)
    values, ones = margins.values, np.ones(len(margins.values))
    (scale,), _, scaled = regress(values[None] / (np.abs(values).max() or 1.0), margins)
    standard = (values - values.mean()) / (values.std() or 1.0)
    (slope, _), _, line = regress(np.stack([standard, ones]), margins)
    return (
        scaled if scale > 0 else regress(0 * ones[None], margins)[2],
        line if slope > 0 else regress(ones[None], margins)[2],
    )
