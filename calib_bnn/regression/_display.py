"""The reliability plot of predictive distributions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from calib_bnn._drawing.models import named_estimators, named_models
from calib_bnn._drawing.style import Axes, draw_band, draw_guide, draw_series, finish, get_axes
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import equal_width_edges
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.weights import read_weights, warn_if_weights_are_small
from calib_bnn.regression._base import interval_levels
from calib_bnn.regression._evidence import count_evidence
from calib_bnn.regression._metrics import read_forecasts
from calib_bnn.regression._scorers import forecast

_LEVELS = equal_width_edges(100)[1:-1]
_AXIS_LABELS = {
    "quantile": ("Level of the predicted quantile", "Share of targets below it"),
    "interval": ("Level of the central interval", "Share of targets inside it"),
}


class QuantileCurve(NamedTuple):
    """The numbers behind one line of a :class:`QuantileReliabilityDisplay`."""

    name: str | None
    levels: Floats
    observed: Floats


@dataclass(eq=False, repr=False)
class QuantileReliabilityDisplay:
    """The share of targets below each predicted quantile, or inside each interval, by its level.

    A curve outside the consistency band is further from the diagonal than chance explains. The
    band holds at each level separately. Make one with :meth:`from_estimator` or
    :meth:`from_predictions`.

    Parameters
    ----------
    curves : sequence of tuples
        The numbers to draw, each as ``(name, levels, observed)``.
    n_rows : float
        The rows behind each curve, which set the width of the band.
    kind : {"quantile", "interval"}, default="quantile"
        What the curves count.
    level : float or None, default=0.95
        The level of the band. None leaves it out.

    Attributes
    ----------
    ax_, figure_, lines_
        The matplotlib axes, the figure, and a line for each curve.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.regression import QuantileReliabilityDisplay
    >>> display = QuantileReliabilityDisplay.from_predictions(
    ...     [-1, 1, 2, 3], [[0, 1]] * 4, ax=Figure().subplots()
    ... )
    >>> curve = display.curves[0]
    >>> curve.observed[curve.levels == 0.5]
    array([0.25])
    """

    curves: Sequence[QuantileCurve]
    n_rows: float
    _: KW_ONLY
    kind: str = "quantile"
    level: float | None = 0.95

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: ArrayLike, *, name: str | None = None, **options: Any
    ) -> Self:
        """Plot a fitted calibrator or a regressor with ``return_std``, or a dict of them by name.

        The options are those of :meth:`from_predictions`.
        """
        models = named_estimators(estimator, name)
        forecasts = {key: forecast(model, X) for key, model in models.items()}
        return cls.from_predictions(y, forecasts, **options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: Any,
        *,
        kind: str = "quantile",
        level: float | None = 0.95,
        sample_weight: ArrayLike | None = None,
        weight_type: str = "auto",
        groups: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes = None,
        **line_style: Any,
    ) -> Self:
        """Plot predictive distributions against the true targets.

        Parameters
        ----------
        y_true, y_pred, sample_weight
            As in :func:`quantile_calibration_error`. ``y_pred`` may also be a dict of several
            models' predictions by name.
        kind : {"quantile", "interval"}, default="quantile"
            Quantiles show bias and skew. Intervals show overconfidence, below the diagonal.
        level : float or None, default=0.95
            The level of the consistency band. None leaves it out.
        weight_type, groups
            They set the width of the band; see :doc:`/weights`.
        name : str, optional
            The model's entry in the legend.
        ax : matplotlib Axes, optional
            Where to draw. A second call on the same axes adds to the diagram.
        **line_style
            Properties of the lines, such as ``color``.
        """
        check_choice("kind", kind, _AXIS_LABELS)
        curves = []
        for model, predicted in named_models(y_pred, name):
            forecasts = read_forecasts(y_true, predicted, sample_weight)
            observed = (
                forecasts.share_below(_LEVELS)
                if kind == "quantile"
                else np.array([forecasts.share_inside(each) for each in _LEVELS])
            )
            curves.append(QuantileCurve(model, _LEVELS.copy(), observed))
        weights = read_weights(sample_weight, len(forecasts.weights), weight_type)
        if weight_type == "counts" and level is not None:
            warn_if_weights_are_small(weights)
        # Two values of a row's CDF tell its forecast from the others.
        probes = np.quantile(forecasts.targets, [0.25, 0.75])
        given = np.column_stack(
            [forecasts.distribution.cdf(np.full(len(weights), x)) for x in probes]
        )
        rows = given, forecasts.ranks - 0.5
        n_rows = float(count_evidence(*rows, weights, weight_type, groups)[0].sum())
        return cls(curves, n_rows, kind=kind, level=level).plot(ax, **line_style)

    def plot(self, ax: Axes = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        check_choice("kind", self.kind, _AXIS_LABELS)
        tails = None if self.level is None else interval_levels(self.level)[:, None]
        ax = get_axes(ax, (4.8, 4.6))
        draw_guide(ax, "Perfect calibration", [0, 1], [0, 1], linestyle=":")
        self.lines_ = [
            draw_series(ax, levels, observed, name, line_style)
            for name, levels, observed in self.curves
        ]
        if self.level is not None:
            # The beta distribution with the mean and nearly the variance of a binomial share.
            low, high = betaincinv(self.n_rows * _LEVELS, self.n_rows * (1 - _LEVELS), tails)
            draw_band(ax, _LEVELS, low, high, "black", f"{100 * self.level:g}% consistency band")
        ticks, limits = equal_width_edges(5), (-0.02, 1.02)
        ax.set(xticks=ticks, yticks=ticks, xlim=limits, ylim=limits, aspect="equal")
        finish(ax, *_AXIS_LABELS[self.kind])
        self.ax_, self.figure_ = ax, ax.figure
        return self
