"""What a calibrator does to the probabilities of three classes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._drawing.style import COLORS, Axes, get_axes, plain
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import pool_ties
from calib_bnn.plots._subjects import check_calibrator, probe, read_both_sides, uncalibrated

_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, np.sqrt(3) / 2]])
_CELLS_A_SIDE = 8


class SimplexDisplay:
    """Arrows from three-class probabilities before calibration to those after it.

    Each corner of the triangle is certainty of one class, and the dashed lines are where the
    predicted class changes. Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    before, after : ndarray of shape (arrows, 3)
        The probabilities at the tail and the head of each arrow.
    labels : sequence of 3 labels, default=(0, 1, 2)
        The classes at the left, right and top corners.

    Attributes
    ----------
    ax_, figure_, arrows_
        The matplotlib axes, the figure and the quiver of arrows.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from calib_bnn.plots import SimplexDisplay
    >>> before, after = [[0.9, 0.05, 0.05]], [[0.6, 0.3, 0.1]]
    >>> SimplexDisplay.from_predictions(before, after, ax=Figure().subplots()).after
    array([[0.6, 0.3, 0.1]])
    """

    def __init__(self, before: Floats, after: Floats, *, labels: Sequence[Any] = (0, 1, 2)) -> None:
        self.before = before
        self.after = after
        self.labels = labels

    @classmethod
    def from_estimator(cls, estimator: Any, X: ArrayLike | None = None, **options: Any) -> Self:
        """Plot a fitted calibrator.

        Parameters
        ----------
        estimator : calibrator
            A calibrator of three classes.
        X : array-like of shape (n, 3), optional
            Scores, as for ``predict_proba``. The default is a grid of probabilities, or their
            logarithms. Pass real logits for a map that depends on their offset, as vector
            scaling and the BNN do.
        **options
            Those of :meth:`from_predictions`.
        """
        check_calibrator(estimator)
        _check_three(len(estimator.classes_))
        if X is None:
            estimator, X = probe(estimator, _cell_centres())
        before, after = uncalibrated(estimator, X), estimator.predict_proba(X)
        return cls.from_predictions(before, after, labels=estimator.classes_, **options)

    @classmethod
    def from_predictions(
        cls,
        before: ArrayLike,
        after: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        ax: Axes = None,
        **arrow_style: Any,
    ) -> Self:
        """Plot the same rows before and after calibration. Rows that start close share an arrow.

        Parameters
        ----------
        before, after : array-like of shape (n, 3)
            Probabilities.
        labels : array-like of shape (3,), optional
            The class of each column.
        ax : matplotlib Axes, optional
            Where to draw.
        **arrow_style
            Properties of the quiver, such as ``color``.
        """
        first, second, classes = read_both_sides(before, after, labels)
        _check_three(len(classes))
        tails, heads = first.rows(), second.rows()
        cells = np.minimum(np.floor(tails * _CELLS_A_SIDE), _CELLS_A_SIDE - 1)
        keys = cells @ _CELLS_A_SIDE ** np.arange(3.0)
        _, counts, *sums = pool_ties(keys, np.ones(len(keys)), *tails.T, *heads.T)
        means = np.transpose(sums) / counts[:, None]
        return cls(means[:, :3], means[:, 3:], labels=classes.tolist()).plot(ax, **arrow_style)

    def plot(self, ax: Axes = None, **arrow_style: Any) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax = get_axes(ax, (5.0, 4.6))
        ax.fill(*_CORNERS.T, fill=False, edgecolor="0.2", linewidth=1.0)
        centre = _CORNERS.mean(axis=0)
        for corner, label in zip(_CORNERS, self.labels, strict=True):
            boundary = np.array([centre, (3 * centre - corner) / 2])
            ax.plot(*boundary.T, color="0.6", linestyle="--", linewidth=0.8, zorder=1)
            is_top = corner[1] > 0
            place = corner[0], corner[1] + (0.02 if is_top else -0.025)
            alignment = "center" if is_top else "right" if corner[0] else "left"
            plain(ax.text(*place, str(label), ha=alignment, va="bottom" if is_top else "top"))

        tails, heads = self.before @ _CORNERS, self.after @ _CORNERS
        style = {"color": COLORS[0], "width": 0.0035, "headwidth": 4.5, "zorder": 3} | arrow_style
        self.arrows_ = ax.quiver(
            *tails.T, *(heads - tails).T, angles="xy", scale_units="xy", scale=1, **style
        )
        ax.scatter(*tails.T, s=5, color=style["color"], linewidth=0)
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.09, 0.95), aspect="equal")
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _check_three(n_classes: int) -> None:
    if n_classes != 3:
        raise ValueError(
            f"The simplex shows three classes, but there are {n_classes}. Use "
            "CalibrationMapDisplay for any number."
        )


def _cell_centres() -> Floats:
    """The centres of the upright triangles of a regular grid on the simplex."""
    last = _CELLS_A_SIDE - 1
    cells = [(i, j, last - i - j) for i in range(last + 1) for j in range(last + 1 - i)]
    return (np.array(cells) + 1 / 3) / _CELLS_A_SIDE
