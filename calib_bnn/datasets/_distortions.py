"""Known ways for a model's logits to be wrong. None depends on a seed or on the other rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax, logit, softmax

from calib_bnn._inputs.arrays import Floats

_TEMPERATURE = 2.5
# The mixed distortion reports a gap g below the top logit as g * (_STRETCH + _BEND * g).
_STRETCH, _BEND = 1.5, 0.05


class Distortion(NamedTuple):
    scores: Callable[[Floats], Floats]  # from the logits of a calibrated model
    true_logits: Callable[[Floats], Floats]  # from the scores


def _class_bias(logits: Floats) -> Floats:
    return np.linspace(-1.0, 1.0, logits.shape[1])


def _gaps(logits: Floats) -> Floats:
    return logits.max(axis=1, keepdims=True) - logits


def _mix(logits: Floats) -> Floats:
    gaps = _gaps(logits)
    return _class_bias(logits) - gaps * (_STRETCH + _BEND * gaps)


def _unmix(scores: Floats) -> Floats:
    gaps = _gaps(scores - _class_bias(scores))
    return -2 * gaps / (_STRETCH + np.sqrt(_STRETCH**2 + 4 * _BEND * gaps))


def _reverse_middle(scores: Floats) -> Floats:
    log_odds = logit(softmax(scores, axis=1))
    return log_expit(log_odds * (1 - 4 * np.exp(-(log_odds**2))))


BY_NAME = {
    "none": Distortion(lambda z: z, lambda s: s),
    "overconfident": Distortion(lambda z: z * _TEMPERATURE, lambda s: s / _TEMPERATURE),
    "underconfident": Distortion(lambda z: z / _TEMPERATURE, lambda s: s * _TEMPERATURE),
    "shifted": Distortion(lambda z: z + _class_bias(z), lambda s: s - _class_bias(s)),
    "mixed": Distortion(_mix, _unmix),
    # A map that turns back has no inverse, so here the truth moves and the scores stay.
    "non_monotone": Distortion(lambda z: log_softmax(z, axis=1), _reverse_middle),
}
