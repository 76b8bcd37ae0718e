"""The ensemble of nearly-isotonic regressions of Naeini and Cooper.

It minimises ``sum(w * (v - y)**2) / 2 + penalty * sum(max(v[i] - v[i + 1], 0))``. As the penalty
grows, peaks sink and valleys rise at constant speeds, and blocks that meet stay together.
"""

from heapq import heappop, heappush
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import softmax, xlogy

from calib_bnn._core import CalibrationSet
from calib_bnn._core.curves import Lines, inside_unit
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import Curve
from calib_bnn._core.tally import Tally, interpolated_steps, run_starts
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.nonparametric._base import CurveCalibrator, CurveProblem

# Blocks whose values are this close have met.
_LEVEL = 1e-12
_CLEAR_RISE = 1e-9
# A model this far behind the best has a relative weight under 1e-12.
_NEGLIGIBLE_NATS = 28.0


class NearIsotonicPath(NamedTuple):
    """Boundary ``i`` stands before run ``i``. The first and last are the ends, and never close."""

    starts: Ints  # the tally's entry at which each run of equal rates begins
    # At each boundary: the positives and weight before it, and whether the fit falls there.
    positives: Floats
    weights: Floats
    falls: NDArray[np.int8]
    # The penalty at which each boundary closes, and the open ones on either side of it just then.
    closes_at: Floats
    before: Ints
    after: Ints

    def blocks(self, bounds: Ints, penalty: float) -> tuple[Floats, Floats, Floats]:
        """The positives, weight and fitted value of the blocks between the open boundaries."""
        positives, weights = np.diff(self.positives[bounds]), np.diff(self.weights[bounds])
        values = (positives - penalty * np.diff(self.falls[bounds])) / weights
        return positives, weights, values.clip(0, 1)


def near_isotonic_path(tally: Tally) -> NearIsotonicPath:
    """Follow the path in O(n log n), from a penalty of 0 to isotonic regression."""
    starts = run_starts(tally.rates)
    positives = np.append(0, np.add.reduceat(tally.positives, starts).cumsum())
    weights = np.append(0, np.add.reduceat(tally.weights, starts).cumsum())
    # A run too light to move the running total cannot be told from no run.
    seen = np.append(True, np.diff(weights) > 0)
    positives, weights, starts = positives[seen], weights[seen], starts[seen[1:]]
    starts[0] = 0
    rates = np.diff(positives) / np.diff(weights)
    falls = np.pad(rates[:-1] > rates[1:], 1).astype(np.int8)
    bounds = np.arange(len(falls))
    path = NearIsotonicPath(
        starts, positives, weights, falls, np.full(len(falls), inf), bounds - 1, bounds + 1
    )
    # No merge crosses a rise of the isotonic fit, and the stretches between rises fit in cache.
    isotonic = isotonic_regression(rates, weights=np.diff(weights)).x
    rises = np.flatnonzero(np.diff(isotonic, prepend=-1, append=2) > _CLEAR_RISE)
    for first, last in pairwise(rises.tolist()):
        _merge(path, first, last)
    return path


def _merge(path: NearIsotonicPath, first: int, last: int) -> None:
    """Close the boundaries between two that stay open, in order, and record it in ``path``."""
    # Views give Python numbers, which are far quicker one at a time than NumPy's.
    views: list[Any] = [field.data for field in path[1:]]
    positives, weights, falls, closes_at, before, after = views
    # Whole-number counts meet at few distinct penalties, so the heap holds each penalty once.
    penalties: list[float] = []
    due: dict[float, list[int]] = {}

    def schedule(bound: int, now: float) -> None:
        low, high = before[bound], after[bound]
        left, right = weights[bound] - weights[low], weights[high] - weights[bound]
        gap = (positives[bound] - positives[low]) * right
        gap -= (positives[high] - positives[bound]) * left
        speed = (falls[bound] - falls[low]) * right - (falls[high] - falls[bound]) * left
        if speed:
            penalty = gap / speed
            if penalty < now * (1 + _LEVEL):
                penalty = now
        else:
            penalty = now if (gap if falls[bound] else -gap) <= _LEVEL * left * right else inf
        closes_at[bound] = penalty
        if penalty in due:
            due[penalty].append(bound)
        elif penalty < inf:
            due[penalty] = [bound]
            heappush(penalties, penalty)

    for bound in range(first + 1, last):
        schedule(bound, 0.0)
    while penalties:
        now = heappop(penalties)
        # The list grows while it is read, as one merge brings on another at the same penalty.
        for bound in due[now]:
            if closes_at[bound] == now and after[low := before[bound]] == bound:
                high = after[bound]
                after[low], before[high] = high, low
                if low > first:
                    schedule(low, now)
                if high < last:
                    schedule(high, now)
        del due[now]


class ENIRCurve(Curve, name="enir_curve", version=1):
    curve: Lines
    # The models whose weight is not negligible.
    penalties: Floats
    weights: Floats


class _Model(NamedTuple):
    penalty: float
    bounds: Ints  # the open boundaries
    score: float  # minus half the BIC


def _log_likelihood(positives: Floats, weights: Floats, values: Floats) -> Floats:
    values = inside_unit(values)
    return xlogy(positives, values) + xlogy(weights - positives, 1 - values)


def _breakpoints(path: NearIsotonicPath, block_cost: float) -> tuple[Ints, Ints, Floats]:
    """The boundaries in closing order, the number closed at each breakpoint, and a score ceiling.

    The ceiling is the score with every block at its own rate, which one merge changes in O(1).
    """

    def best_fit(low: Ints, high: Ints) -> Floats:
        positives = path.positives[high] - path.positives[low]
        weights = path.weights[high] - path.weights[low]
        return _log_likelihood(positives, weights, positives / weights)

    order = np.argsort(path.closes_at)
    closed = order[: np.isfinite(path.closes_at).sum()]
    runs = np.arange(len(path.starts))
    start = best_fit(runs, runs + 1).sum() - block_cost * len(runs)
    if len(closed) == 0:
        return order, np.array([0]), np.array([start])
    low, high = path.before[closed], path.after[closed]
    gains = best_fit(low, high) - best_fit(low, closed) - best_fit(closed, high) + block_cost
    n_closed = np.append(run_starts(path.closes_at[closed])[1:], len(closed))
    return order, n_closed, start + gains.cumsum()[n_closed - 1]


def _plausible_models(path: NearIsotonicPath) -> list[_Model]:
    """The breakpoints with any weight. Scoring them all would take quadratic time."""
    block_cost = np.log(max(path.weights[-1], 1.0)) / 2
    order, n_closed, ceilings = _breakpoints(path, block_cost)
    models, best = [], -np.inf
    for index in np.argsort(-ceilings):
        if ceilings[index] < best - _NEGLIGIBLE_NATS:
            break
        penalty = path.closes_at[order[n_closed[index] - 1]] if n_closed[index] else 0.0
        bounds = np.sort(order[n_closed[index] :])
        score = _log_likelihood(*path.blocks(bounds, penalty)).sum() - block_cost * (
            len(bounds) - 1
        )
        best = max(best, score)
        if score >= best - _NEGLIGIBLE_NATS:
            models.append(_Model(penalty, bounds, score))
    kept = (model for model in models if model.score >= best - _NEGLIGIBLE_NATS)
    return sorted(kept, key=lambda model: model.penalty)


class ENIRCalibrator(CurveCalibrator):
    """Average nearly-isotonic regressions: monotone, except where the data insists otherwise.

    A penalty on each fall of the map runs from 0 up to where the fit is isotonic. The models at the
    breakpoints of that path, less the one at 0, are averaged with the weights ``exp(-BIC / 2)``.

    Parameters
    ----------
    {multiclass}
    smoothing : bool, default=True
        Add a pseudo-row to each block, and mix the output with the uniform distribution by
        ``1 / (n + 1)``.
    {reading}

    Attributes
    ----------
    maps_ : list
        Each map's ``penalties`` and ``weights`` are those of its models, less any with under 1e-12
        of the best one's weight.

    Examples
    --------
    >>> from calib_bnn import ENIRCalibrator
    >>> from calib_bnn.datasets import make_scores
    >>> scores, y, _ = make_scores(10_000, distortion="non_monotone", random_state=0)
    >>> left, right = ENIRCalibrator().fit(scores, y).predict_proba([[0, -0.5], [0, 0.5]])[:, 1]
    >>> bool(left > right)
    True
    """

    _rises = _has_pure_blocks = True

    def _fit(self, data: CalibrationSet) -> Map:
        return self._fit_curves(data, self._fit_curve)

    def _fit_curve(self, problem: CurveProblem) -> ENIRCurve:
        tally = problem.tally
        path = near_isotonic_path(tally)
        models = _plausible_models(path)
        shares = softmax([model.score for model in models])
        finest = models[0].bounds
        mean = np.zeros(len(finest) - 1)
        for (penalty, bounds, _), share in zip(models, shares, strict=True):
            _, weights, values = path.blocks(bounds, penalty)
            if self.smoothing:
                values = (values * weights + problem.prior) / (weights + 1)
            mean += share * values.repeat(np.diff(np.searchsorted(finest, bounds)))
        in_probability = self._reader.input_type == "probabilities"
        curve = interpolated_steps(tally, path.starts[finest[:-1]], mean, in_probability)
        return ENIRCurve(curve, np.array([model.penalty for model in models]), shares)
