"""Two-class curves on any number of classes, by one-vs-rest or by the top label."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core.draws import draw_stream
from calib_bnn._core.maps import Deferred, Map
from calib_bnn._core.numerics import is_top, softmax
from calib_bnn._core.orientation import Traits
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn._inputs.params import check_choice

# Far above the rounding of a log-odds, and far below any difference that data could show.
_RESOLUTION = 2.0**-32


class BinarySet(NamedTuple):
    """One two-class problem, as float64 vectors. The outcomes may all be the same."""

    scores: Floats
    outcomes: Floats  # 0 or 1
    weights: Floats
    prior: float = 0.5  # the chance of the event before any row is seen


class Curve(Deferred):
    """The fit to one two-class problem: from scores (n,) to the probability of its event.

    ``maps_`` holds these. By default the field ``curve`` predicts. One with a posterior has
    ``sample(n_draws, rng)``: a map to (draws, n).
    """

    def prepared(self) -> Map:
        return vars(self)["curve"]


class EventLogOdds(Map, name="event_log_odds", version=1):
    """The log-odds of each event under ``softmax(scale * logits)``, exact near 0 and 1."""

    kind: str
    scale: float
    resolution: float = _RESOLUTION

    def apply(self, xp: Namespace, logits: Array) -> Array:
        if self.kind == "binary":
            return (logits[:, 1:] - logits[:, :1]) * self.scale
        logits = logits * self.scale
        top, gaps = is_top(xp, logits), logits - xp.max(logits, axis=1, keepdims=True)
        rivals = xp.where(top, -math.inf, gaps)
        second = xp.max(rivals, axis=1, keepdims=True)
        relative = xp.exp(rivals - second)
        rest = xp.sum(relative, axis=1, keepdims=True)
        log_odds = -(second + xp.log(rest))
        if self.kind == "ovr":
            log_odds = xp.where(top, log_odds, gaps - xp.log1p(xp.exp(second) * (rest - relative)))
        # Sums round differently with the order of a row's values; equal probabilities must tie.
        return xp.round(log_odds / self.resolution) * self.resolution


class Reduction(Map, name="reduction", version=1):
    """One curve for each event, joined into rows that sum to 1."""

    kind: str  # "binary", "ovr" or "top_label"
    scale: float  # of the logits, where the top label's rivals share what it leaves
    scores: Map  # from logits to a column for each curve
    curves: tuple[Any, ...] = ()
    seed: int = 0

    def apply(self, xp: Namespace, logits: Array) -> Array:
        events = self.events(xp, logits)
        if self.kind == "binary":
            return xp.concat([1 - events, events], axis=-1)
        if self.kind == "ovr":
            sums = xp.sum(events, axis=-1, keepdims=True)
            return xp.where(sums > 0, events / xp.where(sums > 0, sums, 1.0), 1 / len(self.curves))
        top = is_top(xp, logits)
        shares = softmax(xp, xp.where(top, -math.inf, logits * self.scale))
        return xp.where(top, events, (1 - events) * shares)

    def events(self, xp: Namespace, logits: Array) -> Array:
        """Each curve's own output, along the last axis."""
        scores = self.scores.apply(xp, logits)
        return xp.stack([f.apply(xp, scores[:, i]) for i, f in enumerate(self.curves)], axis=-1)

    def prepared(self) -> Map:
        return self.replace(curves=[curve.prepared() for curve in self.curves])

    def draws(self, n_draws: int) -> Map:
        drawn = [f.sample(n_draws, draw_stream(self.seed, i)) for i, f in enumerate(self.curves)]
        return self.replace(curves=drawn)

    def problems(self, data: CalibrationSet) -> Iterator[BinarySet]:
        """What each curve is to be fitted on."""
        logits = data.logits.astype(np.float64, copy=False)
        events: Any = range(data.n_classes) if self.kind == "ovr" else [1]
        if self.kind == "top_label":
            events = [logits.argmax(axis=1)]
        prior = 1 / data.n_classes if self.kind == "ovr" else 0.5
        columns = np.ascontiguousarray(self.scores.apply(np, logits).T)
        for scores, event in zip(columns, events, strict=True):
            yield BinarySet(scores, (data.labels == event).astype(float), data.weights, prior)


def choose_reduction(data: CalibrationSet, multiclass: str, needs_scale: bool) -> Reduction:
    """A reduction that has no curves yet. Two classes need one, of the second one's margin.

    With more classes, the softmax of logits means nothing until they have their best temperature.
    """
    check_choice("multiclass", multiclass, ("ovr", "top_label"))
    kind = "binary" if data.n_classes == 2 else multiclass
    scale = fit_temperature(data).inverse_temperature if needs_scale and kind != "binary" else 1.0
    return Reduction(kind, scale, EventLogOdds(kind, scale))


def reduction_traits(calibrator: Any) -> Traits:
    """Of a method that fits free curves. One for the top label cannot move a class's rate."""
    n_classes = len(calibrator.classes_)
    if n_classes > 2 and calibrator.multiclass == "top_label":
        return Traits(is_centred=True)
    return Traits(has_bias=True, is_classwise=n_classes > 2)


def fitted_curves(calibrator: Any) -> list[Any]:
    """The two-class maps: one for each class under one-vs-rest, and otherwise one."""
    return list(getattr(calibrator._fitted_map, "source", calibrator._fitted_map).curves)
