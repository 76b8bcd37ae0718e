"""Reliability diagrams."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._drawing.models import named_models
from calib_bnn._drawing.style import (
    Axes,
    draw_band,
    draw_guide,
    draw_histogram,
    draw_series,
    finish,
    get_axes,
)
from calib_bnn._evaluation.predictions import (
    KINDS,
    Events,
    Predictions,
    read_observations,
    read_predictions,
)
from calib_bnn._inputs.arrays import Seed
from calib_bnn._inputs.binning import BIN_STRATEGIES, equal_width_edges
from calib_bnn._inputs.labels import class_column
from calib_bnn._inputs.params import check_choice, check_count, check_number
from calib_bnn.plots._curves import (
    ReliabilityCurve,
    choose_tracer,
    on_logit_axes,
    reliability_curve,
    spline_curve,
)
from calib_bnn.plots._logit_axes import draw_on_logit_axes, has_logit_axes
from calib_bnn.plots._subjects import FromClassifierMixin

_SCALES = ("linear", "logit")
_HISTOGRAM_LABEL = "calib_bnn histogram"
_HISTOGRAM_BOTTOM, _HISTOGRAM_HEIGHT = -0.26, 0.2


@dataclass(eq=False, repr=False)
class ReliabilityDisplay(FromClassifierMixin):
    """Observed frequency against predicted probability, above a histogram of the predictions.

    A curve outside its consistency band is further from the diagonal than chance explains. The
    band holds at each point separately, so a calibrated curve leaves it here and there. Make one
    with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    curves : sequence of ReliabilityCurve
        The numbers to draw.
    method : {"binned", "smooth", "isotonic"}, default="binned"
        How the curves were made. Binned curves get markers.
    level : float or None, default=0.95
        The level of their bands.
    scale : {"linear", "logit"}, default="linear"
        The axes for which they were made.
    xlabel, ylabel : str
        The axis labels.

    Attributes
    ----------
    ax_, figure_, lines_
        The matplotlib axes, the figure, and a line for each curve.
    histogram_ax_
        The inset axes of the histogram, or None.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.plots import ReliabilityDisplay
    >>> y, proba = [0, 0, 1, 1], [0.2, 0.7, 0.7, 0.9]
    >>> display = ReliabilityDisplay.from_predictions(y, proba, ax=Figure().subplots())
    >>> display.curves[0].observed
    array([0. , 0.5, 1. ])
    """

    curves: Sequence[ReliabilityCurve]
    _: KW_ONLY
    method: str = "binned"
    level: float | None = 0.95
    scale: str = "linear"
    xlabel: str = "Predicted probability"
    ylabel: str = "Observed frequency"

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike | Mapping[str, ArrayLike],
        *,
        method: str = "binned",
        scale: str = "linear",
        kind: str = "auto",
        class_label: Any = None,
        n_bins: int = 15,
        strategy: str = "auto",
        bandwidth: float = 0.05,
        level: float | None = 0.95,
        histogram: bool = True,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        weight_type: str = "auto",
        groups: ArrayLike | None = None,
        random_state: Seed = 0,
        name: str | None = None,
        ax: Axes = None,
        **line_style: Any,
    ) -> Self:
        """Plot probabilities against the true labels.

        Parameters
        ----------
        y_true, labels, sample_weight, n_bins
            As in :func:`~calib_bnn.metrics.expected_calibration_error`.
        weight_type, groups
            They set the width of the bands; see :doc:`/weights`.
        y_proba : array-like, or dict of them by name
            The probabilities of one model or of several.
        method : {"binned", "smooth", "isotonic"}, default="binned"
            Estimate the frequency in bins, with a Gaussian kernel, or by isotonic regression.
        scale : {"linear", "logit"}, default="linear"
            Logit axes are for rare events. On them, "smooth" is the spline of
            :func:`~calib_bnn.metrics.risk_summary`, with a confidence band and the bins as dots.
        kind : {"auto", "top_label", "classwise", "positive"}, default="auto"
            "auto" is "positive" for two classes and "top_label" for more. "classwise" draws a
            curve for every class.
        class_label : label, optional
            Draw this class against the rest, in place of ``kind``.
        strategy : {"auto", "uniform", "quantile"}, default="auto"
            Bins of equal width or of equal mass. "auto" is the latter on logit axes only.
        bandwidth : float, default=0.05
            The standard deviation of the kernel, for ``method="smooth"`` on linear axes.
        level : float or None, default=0.95
            The level of the bands. None leaves them out.
        histogram : bool, default=True
            Whether to show how many rows have each probability.
        random_state : int, RandomState or None, default=0
            Seeds the labels that are drawn for the bands.
        name : str, optional
            The model's entry in the legend.
        ax : matplotlib Axes, optional
            Where to draw. A second call on the same axes adds to the diagram.
        **line_style
            Properties of the lines, such as ``color``.
        """
        check_choice("strategy", strategy, ("auto", *BIN_STRATEGIES))
        check_choice("scale", scale, _SCALES)
        if strategy == "auto":
            strategy = "quantile" if scale == "logit" else "uniform"
        check_choice("kind", kind, ("auto", *KINDS))
        if class_label is not None and kind != "auto":
            raise ValueError("Pass class_label to plot one class, or kind, but not both.")
        bandwidth = check_number("bandwidth", bandwidth, strict=True)
        is_spline, n_bins = _is_spline(method, scale), check_count("n_bins", n_bins)
        trace = choose_tracer("binned" if is_spline else method, n_bins, strategy, bandwidth, scale)

        curves: list[Any] = []
        for model, proba in named_models(y_proba, name):
            if level is None:
                predictions = read_predictions(y_true, proba, labels, sample_weight)
            else:
                predictions = read_observations(
                    y_true, proba, labels, sample_weight, weight_type, groups
                )
            problems, axis_labels = _select(predictions, kind, class_label)
            for part, events in problems:
                entry = ": ".join(filter(None, (model, part))) or None
                if is_spline:
                    curves.append(spline_curve(entry, events, trace, level))
                    continue
                curve = reliability_curve(entry, events, trace, level, random_state)
                curves.append(on_logit_axes(curve, events, None) if scale == "logit" else curve)
        display = cls(curves, method=method, level=level, scale=scale, **axis_labels)
        return display.plot(ax, histogram=histogram, **line_style)

    def plot(self, ax: Axes = None, *, histogram: bool = True, **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        check_choice("scale", self.scale, _SCALES)
        ax = get_axes(ax, (4.8, 5.2 if histogram else 4.4))
        self._check_scale(ax)
        self.histogram_ax_ = _histogram_axes(ax, create=histogram)
        meaning = "confidence" if _is_spline(self.method, self.scale) else "consistency"
        band_name = f"{100 * (self.level or 0):g}% {meaning} band"
        if self.scale == "logit":
            self.lines_ = draw_on_logit_axes(
                ax,
                self.curves,
                self.histogram_ax_,
                markers=self.method == "binned",
                band_name=band_name,
                histogram=histogram,
                axis_labels=(self.xlabel, self.ylabel),
                style=line_style,
            )
        else:
            self._draw_on_linear_axes(ax, band_name, histogram, line_style)
        if histogram:
            _scale_histogram(self.histogram_ax_)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _check_scale(self, ax: Axes) -> None:
        has_diagram = any(line.get_label() == "Perfect calibration" for line in ax.lines)
        if has_diagram and has_logit_axes(ax) != (self.scale == "logit"):
            raise ValueError(
                f"scale is {self.scale!r}, but ax holds a diagram on the other scale. Pass the "
                "same scale in both calls, or new axes."
            )

    def _draw_on_linear_axes(
        self, ax: Axes, band_name: str, histogram: bool, line_style: dict[str, Any]
    ) -> None:
        draw_guide(ax, "Perfect calibration", [0, 1], [0, 1], linestyle=":")
        self.lines_ = []
        for name, predicted, observed, band, counts in self.curves:
            # A curve that has shrunk to a point would be invisible as a line.
            span = float(np.nanmax(predicted) - np.nanmin(predicted))
            markers = self.method == "binned" or span < 0.01
            line = draw_series(ax, predicted, observed, name, line_style, markers=markers)
            self.lines_.append(line)
            if band is not None:
                draw_band(ax, predicted, band[0], band[1], line.get_color(), band_name)
            if histogram:
                edges = equal_width_edges(len(counts))
                draw_histogram(self.histogram_ax_, counts, edges, line.get_color())

        bottom = -0.02 if self.histogram_ax_ is None else _HISTOGRAM_BOTTOM
        ticks = equal_width_edges(5)
        ax.set(xticks=ticks, yticks=ticks, xlim=(-0.02, 1.02), ylim=(bottom, 1.02), aspect="equal")
        ax.spines["left"].set_bounds(0, 1)
        ax.spines["bottom"].set_bounds(0, 1)
        finish(ax, self.xlabel, self.ylabel, legend_from=-bottom / (1.02 - bottom))
        ax.yaxis.label.set_y((0.5 - bottom) / (1.02 - bottom))


def _is_spline(method: str, scale: str) -> bool:
    return (method, scale) == ("smooth", "logit")


def _select(
    predictions: Predictions, kind: str, class_label: Any
) -> tuple[Iterator[tuple[str | None, Events]], dict[str, str]]:
    """The problems to draw, each with its part of the legend entry, and the axis labels."""
    classes = predictions.classes
    if kind == "classwise":
        return zip(map(str, classes), predictions.events(kind), strict=True), {}
    if class_label is not None:
        column = class_column(classes, class_label)
    elif kind == "positive" or (kind == "auto" and len(classes) == 2):
        column = predictions.proba.positive_column()
    else:
        axis_labels = {"xlabel": "Confidence", "ylabel": "Accuracy"}
        return ((None, events) for events in predictions.events("top_label")), axis_labels
    axis_labels = {"xlabel": f"Predicted probability of class {classes[column]}"}
    return iter([(None, predictions.class_events(column))]), axis_labels


def _histogram_axes(ax: Axes, create: bool) -> Axes:
    """An inset in a strip below 0, so that the diagram needs no more room than ``ax`` has."""
    inset = next((each for each in ax.child_axes if each.get_label() == _HISTOGRAM_LABEL), None)
    if inset is None and create:
        bounds = (0, _HISTOGRAM_BOTTOM, 1, _HISTOGRAM_HEIGHT)
        inset = ax.inset_axes(bounds, transform=ax.transData, label=_HISTOGRAM_LABEL)
        inset.set(xlim=(0, 1), xticks=[], yscale="log", facecolor="none")
        inset.spines[["top", "right", "bottom"]].set_visible(False)
        inset.spines["left"].set_position(("axes", -0.02))
        inset.minorticks_off()
        inset.tick_params(labelsize="x-small")
        inset.yaxis.set_major_formatter("{x:,.12g}")
        inset.set_ylabel("Rows", fontsize="small")
    return inset


def _scale_histogram(inset: Axes) -> None:
    drawn = np.concatenate([patch.get_data().values for patch in inset.patches])
    low, high = min(drawn[drawn > 0].min(), 1.0), drawn.max()
    powers = np.arange(np.ceil(np.log10(low)), np.log10(high * 1.5))
    inset.set(yticks=10.0 ** powers[:: 1 + len(powers) // 5], ylim=(low / 2, high * 1.5))
