"""What a calibrator does to one probability."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from calib_bnn._drawing.style import Axes, draw_band, draw_guide, draw_series, finish, get_axes
from calib_bnn._evaluation.predictions import Probabilities
from calib_bnn._inputs.arrays import Floats, as_numbers
from calib_bnn._inputs.binning import assign_bins, equal_width_edges, pool_ties
from calib_bnn._inputs.labels import class_column
from calib_bnn.plots import _subjects

_AVERAGED_BINS = 25
_MOST_DOTS = 2000


@dataclass(eq=False, repr=False)
class CalibrationMapDisplay:
    """The probability after calibration against the one before, with the posterior's band.

    With more than two classes the result also depends on the other scores, so the rows are drawn
    as dots, and the line and band are their averages. Make one with :meth:`from_estimator` or
    :meth:`from_predictions`.

    Parameters
    ----------
    before, after : ndarray of shape (n,)
        One probability of each row, before and after calibration.
    band : ndarray of shape (2, n), optional
        The lower and upper end of each row's credible interval.
    level : float, optional
        The level of those intervals.
    averaged : bool, default=False
        Draw dots and their averages, in place of a line through the rows.
    subject : str, default="Probability"
        What the probability is, for the axis labels.
    name : str, optional
        The entry in the legend.

    Attributes
    ----------
    ax_, figure_, line_
        The matplotlib axes, the figure and the line.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn import TemperatureScaling
    >>> from calib_bnn.plots import CalibrationMapDisplay
    >>> calibrator = TemperatureScaling().fit([-4, -3, 3, 3, 4], [0, 0, 0, 1, 1])
    >>> display = CalibrationMapDisplay.from_estimator(calibrator, ax=Figure().subplots())
    >>> bool(display.after[-1] < display.before[-1])
    True
    """

    before: Floats
    after: Floats
    _: KW_ONLY
    band: Floats | None = None
    level: float | None = None
    averaged: bool = False
    subject: str = "Probability"
    name: str | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        *,
        level: float | None = 0.9,
        name: str | None = None,
        **options: Any,
    ) -> Self:
        """Plot a fitted calibrator.

        Parameters
        ----------
        estimator : calibrator
            If it has ``predict_interval``, its band is drawn too.
        X : array-like, optional
            Scores, as for ``predict_proba``. For two classes the default is a grid.
        level : float or None, default=0.9
            The level of the band. None leaves it out.
        name : str, optional
            The entry in the legend. By default the calibrator's class name.
        **options
            Those of :meth:`from_predictions`.
        """
        _subjects.check_calibrator(estimator)
        if X is None:
            if len(estimator.classes_) > 2:
                raise ValueError(
                    f"With {len(estimator.classes_)} classes, the map depends on every score of a "
                    "row. Pass the rows to show as X."
                )
            grid = np.union1d(equal_width_edges(400)[1:-1], expit(np.linspace(-12, 12, 97)))
            estimator, X = _subjects.probe(estimator, np.column_stack([1 - grid, grid]))
        has_band = level is not None and hasattr(estimator, "predict_interval")
        # An interval that comes from no posterior, such as Venn-Abers', has no level.
        level = level if hasattr(estimator, "sample_proba") else None
        return cls.from_predictions(
            _subjects.uncalibrated(estimator, X),
            estimator.predict_proba(X),
            interval=estimator.predict_interval(X, level=level) if has_band else None,
            level=level,
            labels=estimator.classes_,
            name=type(estimator).__name__ if name is None else name,
            **options,
        )

    @classmethod
    def from_predictions(
        cls,
        before: ArrayLike,
        after: ArrayLike,
        *,
        interval: tuple[ArrayLike, ArrayLike] | None = None,
        level: float | None = None,
        class_label: Any = None,
        labels: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes = None,
        **line_style: Any,
    ) -> Self:
        """Plot the probabilities of the same rows before and after calibration.

        Parameters
        ----------
        before, after : array-like of shape (n, K), or (n,) for two classes
            Probabilities.
        interval : pair of array-like, optional
            The result of ``predict_interval``.
        level : float, optional
            Its level, for the legend.
        class_label : label, optional
            The class to follow. By default the second of two, or else each row's top class
            before calibration.
        labels, name, ax, **line_style
            As in :meth:`ReliabilityDisplay.from_predictions`.
        """
        first, second, classes = _subjects.read_both_sides(before, after, labels)
        if class_label is None and len(classes) > 2:
            columns, subject = first.predicted, "Confidence"
        else:
            column = 1 if class_label is None else class_column(classes, class_label)
            columns = np.full(len(first), column)
            subject = f"Probability of class {classes[column]}"
        band = None
        if interval is not None:
            band = np.sort([_read_end(end, second).of(columns) for end in interval], axis=0)
        return cls(
            first.of(columns),
            second.of(columns),
            band=band,
            level=level,
            averaged=len(classes) > 2,
            subject=subject,
            name=name,
        ).plot(ax, **line_style)

    def plot(self, ax: Axes = None, **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        keys: Any = self.before
        if self.averaged:
            # The bins narrow towards 0 and 1, where maps are steep.
            keys = assign_bins(keys, np.sin(np.pi / 2 * equal_width_edges(_AVERAGED_BINS)) ** 2)
        values = [self.before, self.after, *(() if self.band is None else self.band)]
        _, counts, *sums = pool_ties(keys, np.ones(len(keys)), *values)
        before, after, *band = (total / counts for total in sums)

        ax = get_axes(ax, (4.6, 4.4))
        draw_guide(ax, "No change", [0, 1], [0, 1], linestyle=":")
        self.line_ = draw_series(ax, before, after, self.name, line_style)
        color = self.line_.get_color()
        if self.averaged:
            some = slice(None, None, 1 + len(keys) // _MOST_DOTS)
            ax.scatter(self.before[some], self.after[some], 4, color=color, alpha=0.25, linewidth=0)
        if band:
            entry = f"{100 * self.level:g}% credible band" if self.level else "Interval"
            draw_band(ax, before, band[0], band[1], color, entry)
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
        finish(ax, f"{self.subject}, before", f"{self.subject}, after")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _read_end(end: ArrayLike, after: Probabilities) -> Probabilities:
    values = as_numbers(end, "interval")
    values = values.reshape(len(values), -1)
    if values.shape != after.values.shape or not np.isfinite(values).all():
        raise ValueError("interval must be a pair (lower, upper), finite and shaped as after is.")
    return Probabilities(values)
