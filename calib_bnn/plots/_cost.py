"""Cost curves."""

from collections.abc import Mapping
from typing import Any, Self

from numpy.typing import ArrayLike

from calib_bnn._drawing.models import named_models
from calib_bnn._drawing.style import Axes, draw_band, draw_guide, draw_series, finish, get_axes
from calib_bnn._evaluation.predictions import read_predictions
from calib_bnn.decisions import CostCurve, cost_curve
from calib_bnn.plots._subjects import FromClassifierMixin, decision_events


class CostCurveDisplay(FromClassifierMixin):
    """The cost of acting on a model's probabilities, at every ratio of the two error costs.

    The shade beneath a curve is what calibration could save. Make one with
    :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    curves : dict of CostCurve
        Results of :func:`~calib_bnn.decisions.cost_curve`, by their entry in the legend.

    Attributes
    ----------
    ax_, figure_, lines_
        The matplotlib axes, the figure, and a line for each curve.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.plots import CostCurveDisplay
    >>> y, models = [0, 0, 1, 1], {"bold": [0, 1, 1, 1], "wary": [0.2, 0.6, 0.6, 0.8]}
    >>> len(CostCurveDisplay.from_predictions(y, models, ax=Figure().subplots()).lines_)
    2
    """

    def __init__(self, curves: Mapping[str | None, CostCurve]) -> None:
        self.curves = curves

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike | Mapping[str, ArrayLike],
        *,
        class_label: Any = None,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes = None,
        **line_style: Any,
    ) -> Self:
        """Plot probabilities against the true labels.

        Parameters
        ----------
        y_true, y_proba, labels, sample_weight, name, ax, **line_style
            As in :meth:`ReliabilityDisplay.from_predictions`.
        class_label : label, optional
            The positive class: by default the second of two. More classes need it.
        """
        curves = {}
        for model, proba in named_models(y_proba, name):
            predictions = read_predictions(y_true, proba, labels, sample_weight)
            events = decision_events(predictions, class_label, "cost curve")
            curves[model] = cost_curve(
                events.outcomes,
                events.forecasts,
                labels=[False, True],
                sample_weight=events.weights,
            )
        return cls(curves).plot(ax, **line_style)

    def plot(self, ax: Axes = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax = get_axes(ax, (5.6, 4.0))
        self.lines_ = []
        for name, (ratios, costs, least_costs, baseline_costs) in self.curves.items():
            draw_guide(ax, "No model", ratios, baseline_costs, linestyle=":")
            self.lines_.append(line := draw_series(ax, ratios, costs, name, line_style))
            draw_band(ax, ratios, least_costs, costs, line.get_color(), "Due to miscalibration")
        # The headroom is for the legend.
        ax.set(xlim=(0, 1), ylim=(0, 1.2 * ax.dataLim.y1 or 1.0))
        xlabel = "Threshold = false-positive cost ÷ sum of both error costs"
        finish(ax, xlabel, "Cost per row")
        self.ax_, self.figure_ = ax, ax.figure
        return self
