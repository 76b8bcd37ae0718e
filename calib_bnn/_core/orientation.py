"""Scores that are no log-odds: a scorecard's offset, a falling direction, a sample's class rates.

Most maps start from temperature scaling, which takes a margin of 0 for even odds. Where the labels
plainly say otherwise, a straight line first brings the scores to where that holds.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from calib_bnn._core.maps import ScoreLine
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.temperature import usable_scale
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.agreement import PLAIN, rise, warn_if_scores_fall
from calib_bnn._inputs.arrays import Floats
from calib_bnn.exceptions import AmbiguousScoresWarning

_ROWS_OF_A_CLASS = 5000
# The share of each end, with the classes counting equally, that is drawn in: masks lie there.
_TAIL = 0.01
_NEWTON_STEPS = 50


class Traits(NamedTuple):
    """What a method can do, and what it assumes. The input rules follow from these."""

    has_bias: bool = False  # it can move the rate of each class
    rises: bool = False  # it takes a higher score for a likelier class
    is_centred: bool = False  # it starts from, or is shrunk to, even odds at a margin of 0
    is_classwise: bool = False  # each class needs rows of its own
    may_reverse: bool = True  # a falling score may be turned round


class Line(NamedTuple):
    """``slope * logits + offsets``."""

    slope: float = 1.0
    offsets: Floats | None = None


class _Margins(NamedTuple):
    """Some rows of two classes. ``thinning`` is what their choice added to the log-odds."""

    values: Floats
    is_event: Floats
    weights: Floats
    thinning: float


def orient(data: CalibrationSet, traits: Traits, method: str, reading: tuple[str, int]) -> Line:
    """The line that this method needs, or a warning where it can take none.

    ``reading`` is the type and the number of the user's columns.
    """
    if traits == Traits():
        return Line()
    if data.n_classes > 2:
        warn_if_scores_fall(*data[:3])
        return Line()
    input_type, width = reading
    margins = _sample_margins(data)
    trend = rise(margins.values, margins.is_event > 0, margins.weights)
    if abs(trend) < PLAIN:
        return Line()
    # A scorecard may well fall, but a class's probability or its own logit does not.
    if trend < 0 and not traits.may_reverse:
        _warn_of_fall(method, width)
        return Line()
    if trend < 0 and (width == 2 or input_type == "probabilities" or not traits.has_bias):
        _warn_of_fall(None if traits.has_bias else method, width)
    if not traits.has_bias:
        if trend > 0 and input_type == "logits" and width == 1:
            _warn_if_off_centre(margins, method)
        return Line()
    if traits.is_centred and (line := _centring_line(margins)) and line.slope * trend > 0:
        return line
    return Line(-1.0) if trend < 0 and traits.rises else Line()


def towards_sample(line: Line, population: CalibrationSet, factors: Floats) -> Line:
    """Go on to the logits that temperature scaling gives the rows as they were drawn."""
    offsets = np.zeros(len(factors)) if line.offsets is None else line.offsets
    scale = usable_scale(population._replace(logits=line.slope * population.logits + offsets))
    return Line(scale * line.slope, scale * offsets - np.log(factors))


def _sample_margins(data: CalibrationSet) -> _Margins:
    parts, kept_shares = [], []
    for label in (0, 1):
        rows = np.flatnonzero(data.labels == label)
        kept_shares.append(min(1.0, _ROWS_OF_A_CLASS / max(len(rows), 1)))
        parts.append(
            rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_OF_A_CLASS), dtype=int)]
        )
    logits, labels, weights, *_ = data.take(np.concatenate(parts))
    values = logits[:, 1].astype(np.float64) - logits[:, 0]
    balanced = weights / np.bincount(labels, weights)[labels]
    ends = np.quantile(values, [_TAIL, 1 - _TAIL], weights=balanced, method="inverted_cdf")
    thinning = float(np.log(kept_shares[1] / kept_shares[0]))
    return _Margins(values.clip(*ends), labels.astype(np.float64), weights, thinning)


def _regress(features: Floats, margins: _Margins) -> tuple[Floats, Floats, float]:
    """Logistic regression: its coefficients, their covariance and the summed loss."""
    _, is_event, weights, thinning = margins
    # Half a row of doubt in each class keeps the fit finite on separated rows.
    events = weights @ is_event
    targets = np.where(is_event, 1 - 0.5 / (events + 1), 0.5 / (weights.sum() - events + 1))

    def loss_at(coef: Floats) -> float:
        log_odds = coef @ features + thinning
        return -float(weights @ (log_expit(-log_odds) + targets * log_odds))

    coef = np.zeros(len(features))
    loss = loss_at(coef)
    for _ in range(_NEWTON_STEPS):
        proba = expit(coef @ features + thinning)
        gradient = features @ (weights * (proba - targets))
        covariance = np.linalg.pinv((features * (weights * proba * (1 - proba))) @ features.T)
        step = covariance @ gradient
        if gradient @ step < 1e-10 * loss:
            return coef - step, covariance, loss
        while (trial := loss_at(coef - step)) > loss:
            step /= 2
        coef, loss = coef - step, trial
    return coef, covariance, loss


def platt_line(data: CalibrationSet) -> ScoreLine | None:
    """The logistic regression of two classes on their margin, unless that is constant."""
    slope, offsets = _centring_line(_sample_margins(data), always=True) or (1.0, None)
    return None if offsets is None else ScoreLine(slope, offsets)


def _centring_line(margins: _Margins, *, always: bool = False) -> Line | None:
    """Platt's line, where a temperature alone would be a plainly wrong start."""
    centre = np.average(margins.values, weights=margins.weights)
    spread = np.sqrt(np.average((margins.values - centre) ** 2, weights=margins.weights))
    if not spread > 1e-12 * abs(centre):
        return None
    features = np.stack([(margins.values - centre) / spread, np.ones(len(margins.values))])
    coef, covariance, loss = _regress(features, margins)
    at_zero = np.array([-centre / spread, 1.0])
    slope, bias = coef[0] / spread, at_zero @ coef
    # The maps expect a bias of about 1 in log-odds.
    is_far = abs(bias) > PLAIN * np.sqrt(1 + at_zero @ covariance @ at_zero)
    if not (is_far or always):
        size = np.hypot(centre, spread)
        (scale,), _, loss_without = _regress(margins.values[None] / size, margins)
        if (
            2 * (loss_without - loss) < PLAIN**2
            or slope**2 / 2 < slope * scale / size < 2 * slope**2
        ):
            return None
    return Line(float(slope), np.array([-bias / 2, bias / 2]))


def _warn_of_fall(unable: str | None, width: int) -> None:
    outcome = f"{unable} cannot turn that round" if unable else "the map has turned that round"
    remedy = "A lone column must be the score of the second class: pass -X or 1 - X."
    if width == 2:
        remedy = (
            "Swap the columns, or name them with classes=[...]. For several yes-or-no targets, use "
            "MultilabelCalibrator, or fit on each column alone."
        )
    advise(
        f"The higher the score of a class, the rarer that class is, and {outcome}. {remedy}",
        AmbiguousScoresWarning,
    )


def _warn_if_off_centre(margins: _Margins, method: str) -> None:
    low, high = margins.values.min(), margins.values.max()
    if (line := _centring_line(margins)) is None or line.offsets is None:
        return
    even = -2 * line.offsets[1] / line.slope
    if low > 0 or abs(even) > (high - low) / 2:
        advise(
            f"{method} has no bias, so it takes a score of 0 for even odds. But the labels put "
            f"even odds near {even:.3g}. Use a map with a bias, such as PlattScaling or "
            "BNNCalibrator, or subtract that number from the scores.",
            AmbiguousScoresWarning,
        )
