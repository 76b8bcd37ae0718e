"""Scores that are no log-odds: a scorecard's offset, a falling direction, a sample's class rates.

Most maps start from temperature scaling, which takes a margin of 0 for even odds. Where the labels
plainly say otherwise, a straight line first brings the scores to where that holds.
"""

from typing import NamedTuple

import numpy as np

from calib_bnn._core.evidence import tempered
from calib_bnn._core.margins import Line, Margins, centring_line, sample_margins
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.temperature import usable_scale
from calib_bnn._inputs.advice import advise, refuse
from calib_bnn._inputs.agreement import scores_fall
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.significance import PLAIN, SURE, rise
from calib_bnn._inputs.weak_evidence import MANY_ROWS
from calib_bnn.exceptions import AmbiguousScoresWarning


class Traits(NamedTuple):
    """What a method can do, and what it assumes. The input rules follow from these."""

    has_bias: bool = False  # it can move the rate of each class
    rises: bool = False  # it takes a higher score for a likelier class
    is_centred: bool = False  # it starts from, or is shrunk to, even odds at a margin of 0
    is_classwise: bool = False  # each class needs rows of its own
    may_reverse: bool = True  # a falling score may be turned round


class Reading(NamedTuple):
    """The user's columns: their type, whether the user stated it, and their number."""

    input_type: str
    is_stated: bool
    width: int


def orient(data: CalibrationSet, traits: Traits, method: str, reading: Reading) -> Line:
    """The line that this method needs, or a refusal where it can take none."""
    if traits == Traits():
        return Line()
    if data.n_classes > 2:
        if not scores_fall(*data[:3]):
            return Line()
        if traits.has_bias:
            _object_to_fall(None, data.n_classes)
            return Line(-1.0 if traits.rises else 1.0)
        _object_to_fall(method, data.n_classes)
        return Line()
    input_type, is_stated, width = reading
    margins = sample_margins(data)
    trend = rise(margins.values, margins.is_event > 0, margins.weights)
    if abs(trend) < PLAIN:
        return Line()
    if trend < 0 and not (traits.may_reverse and traits.has_bias):
        n_observations = tempered(data).total_weight
        is_sure = trend * np.sqrt(n_observations / data.total_weight) < -SURE
        _object_to_fall(method, width, is_sure and n_observations > MANY_ROWS)
        return Line()
    # A scorecard may well fall, but a class's probability or its own logit does not.
    if trend < 0 and (width == 2 or input_type == "probabilities"):
        _object_to_fall(None, width)
    if not traits.has_bias:
        if input_type == "logits" and width == 1:
            _check_centre(margins, method, is_stated)
        return Line()
    if traits.is_centred and (line := centring_line(margins)) and line.slope * trend > 0:
        return line
    return Line(-1.0) if trend < 0 and traits.rises else Line()


def towards_sample(line: Line, population: CalibrationSet, factors: Floats) -> Line:
    """Go on to the logits that temperature scaling gives the rows as they were drawn."""
    offsets = np.zeros(len(factors)) if line.offsets is None else line.offsets
    scale = usable_scale(population._replace(logits=line.slope * population.logits + offsets))
    return Line(scale * line.slope, scale * offsets - np.log(factors))


def _object_to_fall(unable: str | None, width: int, is_sure: bool = True) -> None:
    """A method that is ``unable`` to turn the scores round refuses, unless chance may be why."""
    seen = "The higher the score of a class, the rarer that class is"
    remedy = "A lone column must be the score of the second class: pass -X or 1 - X."
    if width == 2:
        remedy = "Swap the columns, or name them with classes=[...] (--classes in the shell)."
    elif width > 2:
        seen = "The true class tends to have its row's lowest score"
        remedy = "If these are distances, losses or ranks, pass -X."
    outcome = f"{unable} cannot turn that round" if unable else "the map has turned that round"
    object_with = refuse if unable and is_sure else advise
    object_with(f"{seen}, and {outcome}. {remedy}", AmbiguousScoresWarning)


def _check_centre(margins: Margins, method: str, is_stated: bool) -> None:
    low, high = margins.values.min(), margins.values.max()
    if (line := centring_line(margins)) is None or line.offsets is None:
        return
    even = -2 * line.offsets[1] / line.slope
    if low > 0 or abs(even) > (high - low) / 2:
        message = (
            f"{method} has no bias, so it takes a score of 0 for even odds. But the labels put "
            f"even odds near {even:.3g}. Use a map with a bias, such as PlattScaling or "
            "BNNCalibrator, or subtract that number from the scores."
        )
        # An SVM's margins are in units of 1, and a rare event's may all lie within one of 0.
        if is_stated or (low <= 0 and abs(even) <= 1):
            return advise(message, AmbiguousScoresWarning)
        refuse(
            f"{message} If they are percentages, log-probabilities or logits after all, say so "
            "with input_type (--input-type in the shell)."
        )
