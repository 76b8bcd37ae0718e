"""A logistic regression on a sample of two classes' margins, to see what kind of score they are."""

from typing import NamedTuple

import numpy as np

from calib_bnn._core.maps import ScoreLine
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inference.logistic import fit_logistic
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.significance import PLAIN

_ROWS_OF_A_CLASS = 5000
# The share of each end, with the classes counting equally, that is drawn in: masks lie there.
_TAIL = 0.01


class Line(NamedTuple):
    """``slope * logits + offsets``."""

    slope: float = 1.0
    offsets: Floats | None = None


class Margins(NamedTuple):
    """Some rows of two classes. ``offset`` is what their choice added to the log-odds."""

    values: Floats
    is_event: Floats
    weights: Floats
    offset: float


def sample_margins(data: CalibrationSet) -> Margins:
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
    offset = float(np.log(kept_shares[1] / kept_shares[0]))
    return Margins(values.clip(*ends), labels.astype(np.float64), weights, offset)


def regress(features: Floats, margins: Margins) -> tuple[Floats, Floats, float]:
    """Logistic regression: its coefficients, their covariance and the summed loss."""
    _, is_event, weights, offset = margins
    # A pseudo-count of a half in each class keeps the fit finite on separated rows.
    events = weights @ is_event
    targets = np.where(is_event, 1 - 0.5 / (events + 1), 0.5 / (weights.sum() - events + 1))
    fit = fit_logistic(features.T, targets, weights, offset=offset)
    return fit.mean, fit.root @ fit.root.T, fit.point.value


def platt_line(data: CalibrationSet) -> ScoreLine | None:
    """The logistic regression of two classes on their margin, unless that is constant."""
    slope, offsets = centring_line(sample_margins(data), always=True) or (1.0, None)
    return None if offsets is None else ScoreLine(slope, offsets)


def centring_line(margins: Margins, *, always: bool = False) -> Line | None:
    """Platt's line, where a temperature alone would be a plainly wrong start."""
    centre = np.average(margins.values, weights=margins.weights)
    spread = np.sqrt(np.average((margins.values - centre) ** 2, weights=margins.weights))
    if not spread > 1e-12 * abs(centre):
        return None
    features = np.stack([(margins.values - centre) / spread, np.ones(len(margins.values))])
    coef, covariance, loss = regress(features, margins)
    at_zero = np.array([-centre / spread, 1.0])
    slope, bias = coef[0] / spread, at_zero @ coef
    # The maps expect a bias of about 1 in log-odds.
    is_far = abs(bias) > PLAIN * np.sqrt(1 + at_zero @ covariance @ at_zero)
    if not (is_far or always):
        size = np.hypot(centre, spread)
        (scale,), _, loss_without = regress(margins.values[None] / size, margins)
        if (
            2 * (loss_without - loss) < PLAIN**2
            or slope**2 / 2 < slope * scale / size < 2 * slope**2
        ):
            return None
    return Line(float(slope), np.array([-bias / 2, bias / 2]))
