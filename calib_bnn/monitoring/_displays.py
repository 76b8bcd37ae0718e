"""The plots of a monitor and of a shift."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from calib_bnn._drawing.style import (
    Axes,
    draw_guide,
    draw_series,
    finish,
    get_axes,
    legend_share,
    plain,
)
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_count
from calib_bnn._inputs.times import as_time
from calib_bnn.monitoring._changes import as_evidence
from calib_bnn.monitoring._monitor import CalibrationMonitor
from calib_bnn.monitoring._shift import Shift, check_shift, read_samples, thin

# Of the evidence that raises the alarm. Beyond this it would flatten the rest of the plot.
_HEADROOM = 1e4
_LEAST_SHOWN = 1e-6


@dataclass(eq=False, repr=False)
class MonitorDisplay:
    """A monitor's evidence over time, with the line at which it alarms.

    Make one with :meth:`from_monitor` or :meth:`from_predictions`.

    Parameters
    ----------
    x : ndarray
        Row numbers, times or dates: at most 1,024.
    evidence : ndarray
        The highest evidence since the point before. Far above the alarm it leaves the view.
    level : float
        The monitor's. It alarms at ``1 / level``.
    alarm, since : optional
        Where on ``x`` the alarm came, and about where the strongest change began.
    xlabel : str, default="Row"

    Attributes
    ----------
    ax_, figure_, line_
        The matplotlib axes, the figure, and the line of the evidence.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.monitoring import CalibrationMonitor, MonitorDisplay
    >>> monitor = CalibrationMonitor().update([0, 1] * 50, [0.1] * 100)
    >>> display = MonitorDisplay.from_monitor(monitor, ax=Figure().subplots())
    >>> display.alarm == monitor.alarm_row_
    True
    """

    x: NDArray[Any]
    evidence: Floats
    level: float
    alarm: Any = None
    since: Any = None
    xlabel: str = "Row"

    @classmethod
    def from_monitor(
        cls,
        monitor: CalibrationMonitor,
        *,
        name: str | None = "Evidence",
        ax: Axes = None,
        **line_style: Any,
    ) -> Self:
        """Plot what a monitor has seen so far.

        Parameters
        ----------
        monitor : CalibrationMonitor
            After at least one ``update``.
        name : str, default="Evidence"
            Its entry in the legend.
        ax : matplotlib Axes, optional
            Where to draw. A second call on the same axes adds to the plot.
        **line_style
            Properties of the line, such as ``color``.
        """
        first = next(iter(monitor.changes_), None)
        history, kind = monitor.history_, monitor.time_kind_
        if kind is None:
            x, marks = history.rows, (monitor.alarm_row_, first and first.since_row)
        else:  # Late labels do not turn the clock back.
            x = np.array([as_time(time, kind) for time in np.maximum.accumulate(history.times)])
            marks = monitor.alarm_time_, first and first.since
        evidence = np.array(list(map(as_evidence, history.log_evidence)))
        xlabel = {None: "Row", "number": "Time", "date": "Date"}[kind]
        display = cls(x, evidence, monitor.settings_[0], *marks, xlabel)
        return display.plot(ax, name=name, **line_style)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        *,
        level: float = 0.05,
        tolerance: float = 0.2,
        name: str | None = "Evidence",
        ax: Axes = None,
        **options: Any,
    ) -> Self:
        """Run a new monitor over rows in time order, and plot it.

        The options are those of :meth:`CalibrationMonitor.update`, such as ``time``.
        """
        monitor = CalibrationMonitor(level, tolerance).update(y_true, y_proba, **options)
        return cls.from_monitor(monitor, name=name, ax=ax)

    def plot(self, ax: Axes = None, *, name: str | None = "Evidence", **line_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ax, threshold = get_axes(ax, (6.4, 3.6)), 1 / self.level
        self.line_ = draw_series(ax, self.x, self.evidence, name, line_style)
        color, line = self.line_.get_color(), f"Alarm at {threshold:.3g}"
        draw_guide(ax, line, linestyle="--")
        ax.axhline(threshold, color="0.45", linewidth=1.0, linestyle="--")
        if self.alarm is not None:
            ax.plot([self.alarm], [threshold], "o", color=color, zorder=4)
        if self.since is not None:
            ax.axvline(self.since, color=color, linewidth=1.0, linestyle=":")
            draw_guide(ax, "Estimated start of the change", linestyle=":")
        if self.x.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        # The limits come first, as autoscaling a logarithmic axis to 1e300 would overflow.
        ax.set_ylim(min(0.1, self.evidence.min() / 2), threshold * _HEADROOM)
        ax.set_yscale("log")
        finish(ax, self.xlabel, "Evidence of drift")
        self.ax_, self.figure_ = ax, ax.figure
        return self


@dataclass(eq=False, repr=False)
class ShiftDisplay:
    """The new probabilities beside the reference's, and beside what new class rates would give.

    Where the new rows follow the reweighted reference, new rates explain the move. With more than
    two classes the top probability is shown. Make one with :meth:`from_predictions`.

    Parameters
    ----------
    shift : Shift
        The result of :func:`check_shift`.
    edges : ndarray of shape (n_bins + 1,)
        The edges of the bins.
    reference, new, reweighted : ndarray of shape (n_bins,)
        The share in each bin: of the two samples, and of the reference under ``shift.priors``.

    Attributes
    ----------
    ax_, figure_, lines_
        The matplotlib axes, the figure, and the three lines.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.monitoring import ShiftDisplay
    >>> reference, new = [0.1] * 500 + [0.9] * 500, [0.1] * 740 + [0.9] * 260
    >>> display = ShiftDisplay.from_predictions(reference, new, n_bins=2, ax=Figure().subplots())
    >>> display.reweighted.round(2)
    array([0.74, 0.26])
    """

    shift: Shift
    edges: Floats
    reference: Floats
    new: Floats
    reweighted: Floats

    @classmethod
    def from_predictions(
        cls,
        reference_proba: ArrayLike,
        new_proba: ArrayLike,
        *,
        n_bins: int = 20,
        ax: Axes = None,
        **options: Any,
    ) -> Self:
        """Check two samples of probabilities, and plot them.

        Parameters
        ----------
        reference_proba, new_proba, **options
            As in :func:`check_shift`.
        n_bins : int, default=20
            The bins, of equal width in log-odds. The outer ones also hold what lies within 1e-6
            of 0 or 1.
        ax : matplotlib Axes, optional
            Where to draw.
        """
        n_bins = check_count("n_bins", n_bins)
        shift = check_shift(reference_proba, new_proba, **options)
        reference, new = map(thin, read_samples(reference_proba, new_proba))
        shown = [p[:, 1] if p.shape[1] == 2 else p.max(axis=1) for p in (reference, new)]
        # In log-odds, since a good model's scores differ most near 0 and 1.
        shown = [logit(values.clip(_LEAST_SHOWN, 1 - _LEAST_SHOWN)) for values in shown]
        edges = np.histogram_bin_edges(np.concatenate(shown).round(9), n_bins)
        shown = [values.clip(edges[0], edges[-1]) for values in shown]
        ratios = reference @ (shift.priors / shift.reference_priors.clip(min=1e-12))
        counts = (
            np.histogram(values, edges, weights=weights)[0]
            for values, weights in ((shown[0], None), (shown[1], None), (shown[0], ratios))
        )
        return cls(shift, expit(edges), *(each / (each.sum() or 1) for each in counts)).plot(ax)

    def plot(self, ax: Axes = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax, shift = get_axes(ax, (6.4, 4.0)), self.shift
        named = {"Reference": self.reference, "New": self.new}
        named["Reference under the new class rates"] = self.reweighted
        self.lines_ = [
            draw_series(ax, self.edges, np.append(shares, shares[-1]), name, {"ds": "steps-post"})
            for name, shares in named.items()
        ]
        ax.set_xscale("logit")
        ax.xaxis.get_major_locator().set_params(nbins=4)
        title = (
            f"Moved? {_print(shift.pvalue)}. Beyond new rates? {_print(shift.label_shift_pvalue)}"
        )
        plain(ax.set_title(title, fontsize="medium"))
        xlabel = "Predicted probability" if len(shift.priors) == 2 else "Top probability"
        finish(ax, xlabel, "Share of rows", strip=True)
        highest = max(shares.max() for shares in named.values())
        ax.set_ylim(0, 1.05 * highest / (1 - legend_share(ax)))
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _print(pvalue: float) -> str:
    return "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.2g}"
