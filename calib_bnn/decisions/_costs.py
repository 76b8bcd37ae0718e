"""Acting at the least expected cost, and what that costs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._evaluation.curves import isotonic_fit
from calib_bnn._evaluation.predictions import read_predictions, read_probabilities
from calib_bnn._inputs.arrays import Floats, as_numbers, first_row
from calib_bnn._inputs.binning import pool_ties


class CostCurve(NamedTuple):
    """The corners of a cost curve, which is straight between them."""

    thresholds: Floats  #: The cost ratios, from 0 to 1. One is listed twice where the curve jumps.
    costs: Floats  #: The cost per row of using the cost ratio as the threshold.
    #: The cost per row at the best threshold for these rows. The gap is due to miscalibration.
    least_costs: Floats
    baseline_costs: Floats  #: The cost per row of the better of "always yes" and "always no".


def least_cost_actions(
    y_proba: ArrayLike, costs: ArrayLike, *, actions: ArrayLike | None = None
) -> NDArray[Any]:
    """The action of least expected cost for each row; the first, where several tie.

    Parameters
    ----------
    y_proba : array-like of shape (n, K), or (n,) for two classes
        Calibrated probabilities. A single column is the probability of the second class.
    costs : array-like of shape (K, n_actions)
        ``costs[true, action]``, with rows in the order of the columns of ``y_proba``. There may
        be more actions than classes, such as "abstain". A gain is a negative cost.
    actions : array-like of shape (n_actions,), optional
        The value to return for each action. By default its index.

    Examples
    --------
    >>> from calib_bnn.decisions import least_cost_actions
    >>> costs = [[0, 1], [9, 0]]  # A miss costs nine times as much as a false alarm.
    >>> least_cost_actions([0.05, 0.2], costs, actions=["wait", "treat"]).tolist()
    ['wait', 'treat']
    """
    proba = read_probabilities(y_proba)
    matrix = as_numbers(costs, "costs").astype(np.float64)
    if matrix.ndim != 2 or len(matrix) != proba.n_classes:
        raise ValueError(
            f"costs has shape {matrix.shape}, but y_proba is for {proba.n_classes} classes. Pass "
            "one row for each true class and one column for each action."
        )
    if (bad := ~np.isfinite(matrix)).any():
        raise ValueError(
            f"costs contains NaN or infinity in row {first_row(bad)}. To rule an action out, give "
            "it a large finite cost."
        )
    names = np.arange(matrix.shape[1]) if actions is None else _read_actions(actions, matrix)
    return names[np.concatenate([(block @ matrix).argmin(axis=1) for _, block in proba.blocks()])]


def _read_actions(actions: Any, matrix: Floats) -> NDArray[Any]:
    names = np.asarray(actions)
    if names.shape != matrix.shape[1:]:
        raise ValueError(
            f"actions has shape {names.shape}, but costs has {matrix.shape[1]} columns. Name each "
            "column once."
        )
    # NumPy would turn the numbers of [0, 1, "abstain"] into text.
    is_mixed = names.dtype.kind == "U" and not all(isinstance(name, str) for name in actions)
    return np.array(actions, dtype=object) if is_mixed else names


def cost_curve(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> CostCurve:
    """The cost of acting on two-class probabilities, for every ratio of the two error costs.

    At a cost ratio ``c``, a false positive costs ``2c`` and a false negative ``2(1 - c)``, so
    the rational rule is to say yes where the probability exceeds ``c``. The area under the curve
    is the Brier score of the positive class (scikit-learn's ``scale_by_half=True``).

    The arguments are those of :func:`~calib_bnn.metrics.expected_calibration_error`.

    Examples
    --------
    >>> from scipy.integrate import trapezoid
    >>> from calib_bnn.decisions import cost_curve
    >>> curve = cost_curve([0, 1], [0.25, 0.75])
    >>> print(trapezoid(curve.costs, curve.thresholds))
    0.0625
    """
    events = read_predictions(y_true, y_proba, labels, sample_weight).positive_events()
    forecasts, masses, hits = pool_ties(events.forecasts, events.weights, events.outcomes)
    recalibrated = isotonic_fit(events)[2]
    misses = np.concatenate([[0.0], np.cumsum(hits)]) / masses.sum()
    false_alarms = np.concatenate([np.cumsum((masses - hits)[::-1])[::-1], [0.0]]) / masses.sum()
    corners = np.unique(np.concatenate([[0.0, misses[-1], 1.0], forecasts, recalibrated]))
    ratios = np.repeat(corners, 2)[1:-1]

    def costs(n_refused: Any) -> Floats:
        return 2 * (ratios * false_alarms[n_refused] + (1 - ratios) * misses[n_refused])

    # Each straight piece keeps the decisions made at its left end.
    starts = np.repeat(corners[:-1], 2)
    return CostCurve(
        ratios,
        costs(np.searchsorted(forecasts, starts, side="right")),
        costs(np.searchsorted(recalibrated, starts, side="right")),
        np.minimum(costs(0), costs(-1)),
    )
