"""Reliability diagrams on axes of log-odds, which spread out the risks of rare events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from calib_bnn._drawing.style import (
    MARKERS,
    Axes,
    draw_band,
    draw_guide,
    draw_histogram,
    draw_series,
    finish,
    legend_share,
)
from calib_bnn._inputs.arrays import Floats
from calib_bnn.plots._curves import LogitCurve

_LAYERS = "_calib_bnn_layers"
# In log-odds: the narrowest axis, and how far out a point can still widen it.
_LEAST_SPAN, _NEAR = 2.5, 11.5
# As shares of the span: the way out to the places of 0 and 1, the histogram, and a tick's letter.
_GUTTER, _STRIP, _LETTER = 0.09, 0.26, 0.03
# The roundest first, since a tick is dropped if an earlier one is too near.
_TICKS = [0.5, *(digit / 10**power for digit in (1, 3, 2, 5) for power in range(1, 10))]


class Layer(NamedTuple):
    """A curve on the axes. A later call can widen them, and must then place it afresh."""

    curve: LogitCurve
    line: Any
    band_name: str
    has_histogram: bool
    artists: list[Any]


class Frame(NamedTuple):
    """The log-odds that are to scale. 0, 1 and what is as good as those lie a gutter beyond."""

    low: float
    high: float

    @property
    def gutter(self) -> float:
        return _GUTTER * (self.high - self.low)

    def place(self, proba: Any) -> Floats:
        logits = logit(np.clip(proba, 0.0, 1.0))
        placed = np.where(logits < self.low, expit(self.low - self.gutter), proba)
        return np.where(logits > self.high, expit(self.high + self.gutter), placed)


def has_logit_axes(ax: Axes) -> bool:
    return hasattr(ax, _LAYERS)


def draw_on_logit_axes(
    ax: Axes,
    curves: Sequence[Any],
    inset: Axes,
    *,
    markers: bool,
    band_name: str,
    histogram: bool,
    axis_labels: tuple[str, str],
    style: dict[str, Any],
) -> list[Any]:
    """Add the curves to those already on ``ax``, and return their lines."""
    lines = [draw_series(ax, [], [], curve.name, style, markers=markers) for curve in curves]
    added = [Layer(*pair, band_name, histogram, []) for pair in zip(curves, lines, strict=True)]
    setattr(ax, _LAYERS, layers := [*getattr(ax, _LAYERS, []), *added])
    frame = _frame([layer.curve for layer in layers])
    ax.set(xscale="logit", yscale="logit")
    ax.set_autoscale_on(False)
    draw_guide(ax, "Perfect calibration", linestyle=":").set_data(expit(frame), expit(frame))
    for index, layer in enumerate(layers):
        while layer.artists:
            layer.artists.pop().remove()
        layer.artists.extend(_draw_layer(ax, frame, layer, MARKERS[index % len(MARKERS)]))
        if layer.has_histogram:
            layer.artists.extend(_draw_histogram(inset, frame, layer))
    finish(ax, *axis_labels, strip=True)
    _lay_out(ax, inset, frame, _reached_ends(frame, [layer.curve for layer in layers]))
    return lines


def _points(curve: LogitCurve) -> Floats:
    """Those that must be in view."""
    return np.array([curve.predicted, curve.observed]) if curve.bins is None else curve.bins


def _frame(curves: list[LogitCurve]) -> Frame:
    shown = []
    for curve in curves:
        if not isinstance(curve, LogitCurve):
            raise ValueError("These curves were made for linear axes. Use from_predictions.")
        predicted, observed = _points(curve)
        shown += [curve.edges[1:-1], observed, predicted[np.abs(logit(predicted)) < _NEAR]]
    # Rounding leaves some frequencies a hair short of 1.
    logits = logit(np.concatenate(shown).round(12))
    low, high = logits[np.isfinite(logits)].min(), logits[np.isfinite(logits)].max()
    margin = max(_LEAST_SPAN - (high - low), 0.04 * (high - low)) / 2
    return Frame(low - margin, high + margin)


def _reached_ends(frame: Frame, curves: list[LogitCurve]) -> tuple[bool, bool]:
    """Whether anything lies at 0, and at 1."""
    logits = logit(np.hstack([_points(curve) for curve in curves]).clip(0, 1))
    return (
        any(curve.histogram[0] for curve in curves) or bool((logits < frame.low).any()),
        any(curve.histogram[-1] for curve in curves) or bool((logits > frame.high).any()),
    )


def _draw_layer(ax: Axes, frame: Frame, layer: Layer, marker: str) -> list[Any]:
    curve, color, artists = layer.curve, layer.line.get_color(), []
    x, y = frame.place(curve.predicted), frame.place(curve.observed)
    if curve.bins is not None:
        # A smooth curve that leaves the scale has not reached 0.
        y = np.where(y == curve.observed, y, np.nan)
        dots = {"linestyle": "", "marker": marker, "markersize": 4, "zorder": 4}
        artists += ax.plot(*frame.place(curve.bins), color=color, **dots)
    layer.line.set_data(x, y)
    if curve.band is not None:
        band = frame.place(curve.band) if curve.bins is None else curve.band.clip(*expit(frame))
        artists.append(draw_band(ax, x, band[0], band[1], color, layer.band_name))
    if curve.bins is not None:
        draw_guide(ax, "Bins", linestyle="", marker="o", markersize=4)
    return artists


def _draw_histogram(inset: Axes, frame: Frame, layer: Layer) -> list[Any]:
    counts, color = layer.curve.histogram, layer.line.get_color()
    # The first and last bins become bars at the places of 0 and 1.
    below, above = (
        expit(centre + frame.gutter * np.array([-0.2, 0.2]))
        for centre in (frame.low - frame.gutter, frame.high + frame.gutter)
    )
    edges = np.concatenate([below, np.asarray(layer.curve.edges)[1:-1], above])
    return draw_histogram(inset, np.insert(counts, [1, len(counts) - 1], 0), edges, color)


def _lay_out(ax: Axes, inset: Axes, frame: Frame, ends: tuple[bool, bool]) -> None:
    """The histogram and the legend get strips of their own, below and above the data."""
    left = frame.low - frame.gutter * (1.4 if ends[0] else 0.1)
    right = frame.high + frame.gutter * (1.4 if ends[1] else 0.1)
    bottom = left - (0.0 if inset is None else _STRIP * (right - left))
    top = bottom + (right - bottom) / (1 - legend_share(ax))
    ticks = _ticks(frame, ends)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_ticks(list(ticks), list(ticks.values()), fontsize="small")
        axis.set_ticks([], minor=True)
    # Beyond log-odds of 36, a probability rounds to 1.
    ax.set(xlim=expit([left, right]), ylim=expit([bottom, min(top, 36.0)]))
    ax.spines["left"].set_bounds(*expit([left, right]))
    ax.yaxis.label.set_y(((left + right) / 2 - bottom) / (top - bottom))
    if inset is not None:
        height = 0.85 * (left - bottom) / (top - bottom)
        inset.set_axes_locator(_Strip(ax, height))
        inset.set(xscale="logit", xlim=ax.get_xlim(), xticks=[])
        inset.spines["left"].set_position(("axes", 0))
        inset.minorticks_off()


class _Strip(NamedTuple):
    """Locates an inset along the bottom of ``ax``. Unlike a closure, it can be pickled."""

    ax: Axes
    height: float

    def __call__(self, inset: Axes, renderer: Any) -> Any:
        box = self.ax.get_position()
        return box.from_bounds(box.x0, box.y0, box.width, box.height * self.height)


def _ticks(frame: Frame, ends: tuple[bool, bool]) -> dict[float, str]:
    places = frame.low - frame.gutter, frame.high + frame.gutter
    ticks = {place: text for place, text, on in zip(places, ("0", "100%"), ends, strict=True) if on}
    for proba in (each for tick in _TICKS for each in (tick, 1 - tick)):
        place, text = float(logit(proba)), f"{100 * proba:.8f}".rstrip("0").rstrip(".") + "%"
        is_clear = all(
            abs(place - other) > (frame.high - frame.low) * _LETTER * (len(text + name) / 2 + 1)
            for other, name in ticks.items()
        )
        if frame.low <= place <= frame.high and is_clear:
            ticks[place] = text
    return {float(expit(place)): text for place, text in sorted(ticks.items())}
