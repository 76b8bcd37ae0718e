"""Risk-coverage curves."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._drawing.models import named_models
from calib_bnn._drawing.style import (
    Axes,
    draw_band,
    draw_guide,
    draw_series,
    finish,
    get_axes,
    legend_share,
)
from calib_bnn._evaluation.predictions import read_observations
from calib_bnn._evaluation.selective import (
    RiskCurve,
    check_guarantee,
    error_bounds,
    risk_curve,
    safe_threshold,
)
from calib_bnn.plots._subjects import FromClassifierMixin

_VIEW, _BAND = "_calib_bnn_view", "_calib_bnn_band"
_MOST_POINTS = 2000


class RiskCoverageDisplay(FromClassifierMixin):
    """The error among the accepted rows against their share, as the threshold falls.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    curves : dict of RiskCurve
        By their entry in the legend.
    max_error : float, optional
        A limit to draw, with a dot where :func:`~calib_bnn.decisions.risk_threshold` stops.
    confidence : float, default=0.95
        Of that threshold, and of the upper bound to which each curve's band reaches. The band
        holds at each point separately, so it can be under the limit beyond the dot.

    Attributes
    ----------
    ax_, figure_, lines_
        The matplotlib axes, the figure, and a line for each curve.
    thresholds_ : dict of RiskThreshold
        What each dot stands for. It is empty without ``max_error``.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.plots import RiskCoverageDisplay
    >>> y, proba = [1, 0, 0, 1], [0.9, 0.2, 0.7, 0.6]
    >>> display = RiskCoverageDisplay.from_predictions(y, proba, ax=Figure().subplots())
    >>> print(display.curves[None].error.round(2))
    [0.   0.   0.33 0.25]
    """

    def __init__(
        self,
        curves: Mapping[str | None, RiskCurve],
        *,
        max_error: float | None = None,
        confidence: float = 0.95,
    ) -> None:
        self.curves = curves
        self.max_error = max_error
        self.confidence = confidence

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike | Mapping[str, ArrayLike],
        *,
        max_error: float | None = None,
        confidence: float = 0.95,
        pos_label: Any = None,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        weight_type: str = "auto",
        groups: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes = None,
        **line_style: Any,
    ) -> Self:
        """Plot probabilities against the true labels.

        Parameters
        ----------
        y_true, y_proba, labels, sample_weight, weight_type, groups, name, ax, **line_style
            As in :meth:`ReliabilityDisplay.from_predictions`.
        max_error, confidence, pos_label
            As in :func:`~calib_bnn.decisions.risk_threshold`, but ``max_error`` is optional.
        """
        curves = {}
        for model, proba in named_models(y_proba, name):
            predictions = read_observations(
                y_true, proba, labels, sample_weight, weight_type, groups
            )
            events = predictions.answer_events(pos_label)
            curves[model] = risk_curve(events.without_zero_weights())
        return cls(curves, max_error=max_error, confidence=confidence).plot(ax, **line_style)

    def plot(self, ax: Axes = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        check_guarantee(limit := self.max_error, self.confidence)
        ax = get_axes(ax, (5.6, 4.0))
        from matplotlib.transforms import Bbox, TransformedBbox

        top = getattr(ax, _VIEW, 0.0)
        self.lines_, self.thresholds_ = [], {}
        for name, curve in self.curves.items():
            shown = np.unique(np.linspace(0, len(curve.error) - 1, _MOST_POINTS).round())
            _, coverage, error, sizes = (part[shown.astype(np.intp)] for part in curve)
            # A threshold cannot part tied rows, so of a few grades only the markers can be had.
            is_graded = len(error) <= 20
            line = draw_series(ax, coverage, error, name or "Model", line_style, markers=is_graded)
            self.lines_.append(line)
            bounds, color = error_bounds(error, sizes, self.confidence), line.get_color()
            entry = f"Up to the {100 * self.confidence:g}% bound"
            setattr(draw_band(ax, coverage, error, bounds, color, entry), _BAND, True)
            # The first few rows' error can be anything, and would flatten the rest.
            top = max(top, bounds[-1], error[coverage >= 0.1].max(), 1.5 * (limit or 0))
            if limit is not None:
                self.thresholds_[name] = found = safe_threshold(curve, limit, self.confidence)
                draw_guide(ax, f"Limit of {100 * limit:g}%", [0, 1], [limit] * 2, linestyle="--")
                dot = {"marker": "o", "markersize": 8, "linestyle": "", "markeredgecolor": "white"}
                if found.coverage:
                    draw_guide(ax, "Safe to accept up to here", **dot)
                    ax.plot(*found[1:3], color=color, zorder=4, clip_on=False, **dot)
        setattr(ax, _VIEW, top)
        finish(ax, "Share of rows accepted", "Error among the accepted", strip=True)
        free = 1 - legend_share(ax)
        ax.set(xlim=(0, 1.02), ylim=np.array([-0.02, 1.05 / free]) * top)
        # The bound on a few rows is near 1, and would run through the legend.
        for band in filter(lambda each: hasattr(each, _BAND), ax.collections):
            band.set_clip_box(TransformedBbox(Bbox.from_extents(0, 0, 1, free), ax.transAxes))
        self.ax_, self.figure_ = ax, ax.figure
        return self
