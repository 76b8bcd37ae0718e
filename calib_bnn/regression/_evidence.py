"""How many independent observations the rows of a regression are worth."""

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._core.design_effect import mean_effect
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.observations import Rows, find_observations
from calib_bnn._inputs.weights import as_evidence


def count_evidence(
    forecasts: Floats,
    residuals: Floats,
    weights: Floats,
    weight_type: str,
    groups: ArrayLike | None,
) -> tuple[Floats, str]:
    """What each row is worth, and how the weights were read. ``forecasts`` has a row for each."""
    given = Rows(
        forecasts[:, :1], (residuals > 0).astype(np.intp), [forecasts], [residuals[:, None]]
    )
    seen = find_observations(given, weights, weight_type, groups)
    counts = as_evidence(seen.weights) if seen.is_sampled else seen.weights
    if seen.groups is not None:
        residuals = residuals[seen.rows]
        quartiles = np.quantile(residuals, [0.25, 0.5, 0.75], weights=counts, method="inverted_cdf")
        counts = counts / mean_effect(1.0 * (residuals[:, None] <= quartiles), counts, seen.groups)
    rows = np.arange(len(weights))[seen.rows]
    return np.bincount(rows, counts, len(weights)).astype(np.float64), seen.weight_type
