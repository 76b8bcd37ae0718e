"""Decision curves."""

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
from calib_bnn._inputs.weights import weights_already_judged
from calib_bnn.decisions import NetBenefit, net_benefit
from calib_bnn.plots._subjects import FromClassifierMixin, decision_events

_VIEW = "_calib_bnn_view"


class NetBenefitDisplay(FromClassifierMixin):
    """The net benefit of acting on a model at each threshold, beside treating all and none.

    The view ends soon after the last threshold at which a model gains anything. Make one with
    :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    curves : dict of NetBenefit
        Results of :func:`~calib_bnn.decisions.net_benefit`, by their entry in the legend.
    level : float or None, default=0.95
        The level of their intervals. None leaves the bands out.

    Attributes
    ----------
    ax_, figure_, lines_
        The matplotlib axes, the figure, and a line for each curve.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.plots import NetBenefitDisplay
    >>> y, models = [0, 0, 1, 1], {"bold": [0, 1, 1, 1], "wary": [0.2, 0.6, 0.6, 0.8]}
    >>> len(NetBenefitDisplay.from_predictions(y, models, ax=Figure().subplots()).lines_)
    2
    """

    def __init__(
        self, curves: Mapping[str | None, NetBenefit], *, level: float | None = 0.95
    ) -> None:
        self.curves = curves
        self.level = level

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike | Mapping[str, ArrayLike],
        *,
        thresholds: ArrayLike | None = None,
        class_label: Any = None,
        level: float | None = 0.95,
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
        y_true, y_proba, level, labels, sample_weight, weight_type, groups, name, ax, **line_style
            As in :meth:`ReliabilityDisplay.from_predictions`.
        thresholds : array-like, optional
            As in :func:`~calib_bnn.decisions.net_benefit`. Those given are all in view.
        class_label : label, optional
            The positive class: by default the second of two. More classes need it.
        """
        curves = {}
        for model, proba in named_models(y_proba, name):
            predictions = read_observations(
                y_true, proba, labels, sample_weight, weight_type, groups
            )
            events = decision_events(predictions, class_label, "decision curve")
            # Copies were sought among all the classes' columns, so the rows are taken as they are.
            with weights_already_judged():
                curves[model] = net_benefit(
                    events.outcomes,
                    events.forecasts,
                    thresholds=thresholds,
                    level=0.95 if level is None else level,
                    labels=[False, True],
                    sample_weight=events.weights,
                    weight_type="counts",
                    groups=events.groups,
                )
        display = cls(curves, level=level).plot(ax, **line_style)
        if thresholds is not None:
            display.ax_.set_xlim(0, np.max(thresholds) or 1.0)
        return display

    def plot(self, ax: Axes = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax = get_axes(ax, (5.6, 4.0))
        right, top = getattr(ax, _VIEW, (0.0, 0.0))
        self.lines_ = []
        for name, curve in self.curves.items():
            cuts, gain, low, high, everyone, no_one = np.array(curve)[:, curve.thresholds.argsort()]
            draw_guide(ax, "Treat all", cuts, everyone, linestyle="--")
            draw_guide(ax, "Treat none", cuts, no_one, linestyle=":")
            line = draw_series(ax, cuts, gain, name or "Model", line_style, markers=len(cuts) == 1)
            self.lines_.append(line)
            if self.level is not None:
                entry = f"{100 * self.level:g}% confidence band"
                draw_band(ax, cuts, low, high, line.get_color(), entry)
            useful = cuts[gain > 0.01 * gain.max()]
            right = max(right, min(1.3 * useful.max(), cuts[-1]) if len(useful) else cuts[-1])
            top = max(top, gain.max(), everyone.max(), high[0])
        setattr(ax, _VIEW, (right, top))
        finish(ax, "Threshold probability", "Net benefit", strip=True)
        # Losses grow without bound towards a threshold of 1, and would flatten the gains.
        ax.set(xlim=(0, right or 1.0))
        ax.set(ylim=np.array([-0.2, 1.25 / (1 - legend_share(ax)) - 0.2]) * (top or 1.0))
        self.ax_, self.figure_ = ax, ax.figure
        return self
