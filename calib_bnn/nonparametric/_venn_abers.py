"""The inductive Venn-Abers predictor of Vovk, Petej and Fedorova."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import CalibrationSet
from calib_bnn._core.curves import Steps
from calib_bnn._core.maps import Map, Reweigh
from calib_bnn._core.reductions import Curve
from calib_bnn._core.tally import Tally, run_starts
from calib_bnn._inputs.arrays import Array, Floats, Namespace
from calib_bnn._inputs.params import check_number
from calib_bnn.exceptions import NoEffectWarning
from calib_bnn.nonparametric._base import CurveCalibrator, CurveProblem
from calib_bnn.nonparametric._rounding import Rounding


def refit_with_positive(tally: Tally, rounding: Rounding) -> Steps:
    """The isotonic fit at a new score, once that score is added with a positive outcome.

    Plot cumulative positives against cumulative weight. The block that takes in the new row starts
    at some point on its left and ends at a corner of the lower convex hull, so its rate is the
    steepest tangent to the hull from any of those points, moved back by the new row.
    """
    x, y = np.append(0, tally.weights.cumsum()), np.append(0, tally.positives.cumsum())
    corners = np.append(tally.isotonic_starts(), len(tally.scores))
    hull_x, hull_y = x[corners], y[corners]
    # One row cannot bring a point down to the hull from more than 1 above it; 2 allows rounding.
    points = np.flatnonzero((y - np.interp(x, hull_x, hull_y))[:-1] <= 2)
    x, y = x[points], y[points]

    def slope_to(corner: ArrayLike) -> Floats:
        return (hull_y.take(corner) - y + 1) / (hull_x.take(corner) - x + 1)

    low = np.searchsorted(corners, points, side="right")
    high = np.full_like(low, len(corners) - 1)
    while (low < high).any():
        middle = (low + high) // 2
        beyond = slope_to(np.minimum(middle + 1, high)) < slope_to(middle)
        low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)

    values = np.append(np.maximum.accumulate(slope_to(low)).clip(0, 1), 1.0)
    edges = np.append(np.where(points > 0, tally.scores[points - 1], -np.inf), tally.scores[-1])
    kept = run_starts(values)
    return Steps(np.append(rounding.clear(edges[kept], tally.scores), np.inf), values[kept])


class VennAbersCurve(Curve, name="venn_abers_curve", version=1):
    upper: Steps
    mirrored_upper: Steps  # the same for negated scores and swapped outcomes

    def apply(self, xp: Namespace, scores: Array) -> Array:
        lower, upper = self.ends(xp, scores)
        return upper / (1 - lower + upper)

    def prepared(self) -> Map:
        return self

    def ends(self, xp: Namespace, scores: Array) -> tuple[Array, Array]:
        return 1 - self.mirrored_upper.apply(xp, -scores), self.upper.apply(xp, scores)


class _Ends(Map):
    """The two ends of a curve's interval, in the place of two draws."""

    curve: VennAbersCurve
    level: float | None

    def apply(self, xp: Namespace, scores: Array) -> Array:
        ends = np.stack(self.curve.ends(np, scores))
        if self.level is None:
            return ends
        # There are few distinct pairs, and a Beta quantile is slow.
        pairs, places = np.unique(ends[0] + 1j * ends[1], return_inverse=True)
        return _at_level(pairs.real, pairs.imag, self.level)[:, places]


def _at_level(p0: Floats, p1: Floats, level: float) -> Floats:
    """Clopper and Pearson's interval for the block that a pair stands for.

    A block with k events in m rows has the pair ``k / (m + 1)`` and ``(k + 1) / (m + 1)``.
    """
    size, tail = 1 / np.maximum(p1 - p0, np.finfo(float).eps), (1 - level) / 2
    lower = betaincinv(p0 * size, (1 - p0) * size, tail)
    upper = betaincinv(p1 * size, (1 - p1) * size, 1 - tail)
    # At a count of 0 there is no quantile, and the end stays at 0 or 1.
    return np.stack([np.fmin(lower, p0), np.fmax(upper, p1)])


class VennAbersCalibrator(CurveCalibrator):
    """Isotonic regression refitted with each new score as a negative, and then as a positive.

    That gives two probabilities, ``p0`` and ``p1``. For exchangeable rows, the one that assumed the
    true label is calibrated at any sample size. The prediction is ``p1 / (1 - p0 + p1)``. Both
    refits are worked out in ``fit`` for all scores, so predicting is a binary search.

    Parameters
    ----------
    {multiclass}
    {smoothing}
    {reading}

    Examples
    --------
    >>> from calib_bnn import VennAbersCalibrator
    >>> model = VennAbersCalibrator().fit([0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 1, 0, 1, 1])
    >>> lower, upper = model.predict_interval([0.75])
    >>> lower[:, 1].round(2), upper[:, 1].round(2)
    (array([0.33]), array([1.]))
    """

    _rises = True

    def predict_interval(
        self, X: ArrayLike, level: float | None = None, n_draws: int | None = None
    ) -> tuple[Floats, Floats]:
        """The Venn-Abers interval of each probability: ``(lower, upper)``, each (n, K).

        For two classes it is ``(p0, p1)``; with more, the range of each probability as every map
        moves within its own interval. It widens to hold ``predict_proba`` where smoothing has moved
        that outside. That pair promises no coverage. With a ``level``, it widens to a binomial
        interval for the true probability. ``n_draws`` has no effect.
        """
        check_is_fitted(self)
        if level is not None:
            check_number("level", level, 0, 1, strict=True)
        if n_draws is not None:
            message = "A Venn-Abers interval needs no draws. Omit n_draws."
            warnings.warn(message, NoEffectWarning, stacklevel=2)
        scores = self._read_scores(X, reset=False)
        lower, upper = np.empty((2, len(scores), len(self.classes_)))
        columns = self._table_columns()
        for rows, logits in columns.blocks(scores, len(self.classes_)):
            ends = np.concatenate(
                [self._ends(logits, level), self._current_map().apply(np, logits)[None]]
            )
            ends = columns.with_masks(scores[rows], ends)
            lower[rows], upper[rows] = ends.min(axis=0), ends.max(axis=0)
        return lower, upper

    def _ends(self, logits: Floats, level: float | None) -> Floats:
        intervals: Any = self._fitted_map.replace(
            curves=[_Ends(curve, level) for curve in self.maps_]
        )
        # The intervals are valid as they are, so only the factors of a sample apply.
        factors = self._factors() if self.weight_type_ == "sampling" else np.ones(logits.shape[1])
        if self.reduction_ != "ovr":
            return Reweigh(factors).apply(np, intervals.apply(np, logits))
        own = intervals.events(np, logits) * factors
        # A class's share is least when it is at its lower end and the rest are at their upper.
        totals = own + (own.sum(axis=-1, keepdims=True) - own)[::-1]
        return np.divide(own, totals, out=np.zeros_like(own), where=totals > 0)

    def _fit(self, data: CalibrationSet) -> Map:
        return self._fit_curves(data, self._fit_curve)

    def _fit_curve(self, problem: CurveProblem) -> VennAbersCurve:
        scores, positives, weights = tally = problem.tally
        mirrored = Tally(-scores[::-1], (weights - positives)[::-1], weights[::-1])
        return VennAbersCurve(
            *(refit_with_positive(t, problem.rounding) for t in (tally, mirrored))
        )
