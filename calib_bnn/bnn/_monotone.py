"""Two-class curves that rise in every draw, by projecting each one (Lin and Dunson 2014)."""

import numpy as np
from scipy.optimize import isotonic_regression

from calib_bnn._core import CalibrationSet
from calib_bnn._core.curves import Lines, inside_unit, quantile_warp
from calib_bnn._core.maps import Map, Posterior
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn.bnn._symmetric import NOT_OFFERED

_KNOTS = 97
# In log-odds from end to end: too little to matter, but it keeps the ranking where flat.
_LEAST_RISE = 1e-4


def centred(data: CalibrationSet) -> CalibrationSet:
    """Leave nothing of two logits but their difference."""
    if data.n_classes > 2:
        raise ValueError(
            f"monotone=True is for two classes, but there are {data.n_classes}. To keep the "
            "order of the classes within each row, set preserve_accuracy=True."
        )
    return data._replace(logits=np.diff(data.logits.astype(np.float64)) * [-0.5, 0.5])


class Rising(Posterior, name="rising", version=1):
    """The isotonic regression of each draw's log-odds, on a grid of margins."""

    source: Map
    knots: Floats  # margins
    weights: Floats  # the share of the rows that lie nearest to each knot
    least_rise: float = _LEAST_RISE

    def draws(self, n_draws: int) -> Map:
        drawn = self.source.draws(n_draws).apply(np, np.outer(self.knots, [-0.5, 0.5]))
        log_odds = np.diff(np.log(inside_unit(drawn)))[..., 0]
        rising = np.array([isotonic_regression(row, weights=self.weights).x for row in log_odds])
        steps = np.arange(len(self.knots)) - np.searchsorted(self.knots, 0.0)
        return _Curves(Lines(self.knots, rising + self.least_rise * steps / len(steps), "log_odds"))


class _Curves(Map):
    lines: Lines

    def apply(self, xp: Namespace, logits: Array) -> Array:
        proba = self.lines.apply(xp, logits[:, 1] - logits[:, 0])
        return xp.stack([1 - proba, proba], axis=-1)


def project_to_rising(source: Map, data: CalibrationSet) -> Rising:
    """Knots follow the rows and their range, and then reach far beyond it."""
    margins = data.logits[:, 1].astype(np.float64) - data.logits[:, 0]
    has_choice = np.abs(margins) < NOT_OFFERED
    margins, weights = margins[has_choice], data.weights[has_choice]
    inner = quantile_warp(margins, weights, n_knots=_KNOTS).knots
    low, high = inner[0], inner[-1]
    beyond = (high - low or 1.0) * np.geomspace(0.01, 1000, 16)
    knots = np.unique(
        np.r_[low - beyond, inner, np.linspace(low, high, _KNOTS), 0.0, high + beyond]
    )
    nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, margins)
    masses = np.bincount(nearest, weights / weights.sum(), len(knots))
    return Rising(source, knots, masses + 1e-6)
