"""The training curve of a variational fit."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from calib_bnn._drawing.style import Axes, draw_series, finish, get_axes
from calib_bnn._inputs.arrays import as_numbers
from calib_bnn._inputs.params import check_count, is_auto


class ElboCurveDisplay:
    """The evidence lower bound at each optimiser step, with its moving average.

    A curve that still rises at the end calls for a larger ``max_iter``. Make one with
    :meth:`from_estimator`, or from the numbers.

    Parameters
    ----------
    elbo : array-like of shape (steps,)
        The ELBO per row; higher is better.
    name : str, optional
        The entry in the legend.

    Attributes
    ----------
    ax_, figure_, line_
        The matplotlib axes, the figure, and the line of the moving average.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.plots import ElboCurveDisplay
    >>> display = ElboCurveDisplay([-4, -2, -3]).plot(Figure().subplots(), window=3)
    >>> print(display.line_.get_ydata()[1])
    -3.0
    """

    def __init__(self, elbo: ArrayLike, *, name: str | None = None) -> None:
        self.elbo = elbo
        self.name = name

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, name: str | None = None, ax: Axes = None, **options: Any
    ) -> Self:
        """Plot a fitted calibrator's ``elbo_curve_``. The options are those of :meth:`plot`."""
        check_is_fitted(estimator)
        if not hasattr(estimator, "elbo_curve_"):
            raise TypeError(
                f"{type(estimator).__name__} has no elbo_curve_. Pass a calibrator with a "
                "variational fit, such as BNNCalibrator, and not a wrapper around one."
            )
        return cls(estimator.elbo_curve_, name=name).plot(ax, **options)

    def plot(self, ax: Axes = None, *, window: int | str = "auto", **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure. An "auto" ``window`` averages 5% of the steps."""
        elbo = as_numbers(self.elbo, "elbo").astype(np.float64)
        if elbo.ndim != 1 or not np.isfinite(elbo).all():
            raise ValueError("elbo must hold one finite number for each optimiser step.")
        reach = (len(elbo) // 20 if is_auto(window) else check_count("window", window)) // 2
        steps = np.arange(len(elbo))
        # The window narrows at the start, where the curve is steep, to stay centred.
        starts = np.maximum(steps - reach, 0)
        stops = np.minimum(2 * steps - starts + 1, len(elbo))
        sums = np.concatenate([[0.0], np.cumsum(elbo)])
        average = (sums[stops] - sums[starts]) / (stops - starts)

        ax = get_axes(ax, (5.6, 3.6))
        self.line_ = draw_series(ax, steps + 1, average, self.name, line_style)
        ax.plot(steps + 1, elbo, color=self.line_.get_color(), alpha=0.25, linewidth=0.5)
        finish(ax, "Optimiser step", "ELBO per row (higher is better)")
        self.ax_, self.figure_ = ax, ax.figure
        return self
