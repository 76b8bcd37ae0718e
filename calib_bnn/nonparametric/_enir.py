"""The ensemble of nearly-isotonic regressions of Naeini and Cooper."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax, xlogy

from calib_bnn._core.curves import Lines, inside_unit
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import BinarySet, Curve
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.nonparametric._base import CurveCalibrator
from calib_bnn.nonparametric._near_isotonic import NearIsotonicPath, near_isotonic_path
from calib_bnn.nonparametric._tally import ramp_curve, run_starts, tally_rows

# A model this far behind the best has a relative weight under 1e-12.
_NEGLIGIBLE_NATS = 28.0


class ENIRCurve(Curve, name="enir_curve", version=1):
    curve: Lines
    # The models whose weight is not negligible.
    penalties: Floats
    weights: Floats

    def prepared(self) -> Map:
        return self.curve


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

    def _fit(self, data: CalibrationSet) -> Map:
        return self._fit_curves(data, self._fit_curve)

    def _fit_curve(self, problem: BinarySet) -> ENIRCurve:
        tally = tally_rows(problem)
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
        in_probability = self.input_type_ == "probabilities"
        curve = ramp_curve(tally, path.starts[finest[:-1]], mean, in_probability)
        return ENIRCurve(curve, np.array([model.penalty for model in models]), shares)
