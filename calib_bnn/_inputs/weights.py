"""What a sample weight means."""

import warnings
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._inputs.arrays import Floats, as_numbers, check_length, first_row
from calib_bnn.exceptions import SmallWeightsWarning

# Below this mean weight, the priors would count for ten times what the user expects.
_SMALL_MEAN_WEIGHT = 0.1


def read_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Read non-negative float64 weights, which are all 1 by default."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_numbers(sample_weight, "sample_weight").astype(np.float64)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight has shape {weights.shape}; pass one weight a row.")
    check_length("sample_weight", len(weights), n_rows)
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = first_row(bad)
        raise ValueError(
            f"sample_weight is {weights[row]} in row {row}. Weights are counts: they must be "
            "finite and not negative."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights


def warn_if_weights_are_small(weights: Floats) -> None:
    """For uses in which the sum of the weights is the amount of evidence."""
    n_rows, total = np.count_nonzero(weights), weights.sum()
    if total < _SMALL_MEAN_WEIGHT * n_rows:
        warnings.warn(
            f"sample_weight sums to {total:.3g} over {n_rows} rows. Weights are counts, so this is "
            f"read as {total:.3g} rows of evidence. Rescale them to a mean of 1: "
            "sample_weight / sample_weight.mean().",
            SmallWeightsWarning,
            stacklevel=4,
        )


def small_weights_expected() -> AbstractContextManager[None]:
    """For an inner fit on a part of the weights: the outer fit has judged them whole."""
    return warnings.catch_warnings(action="ignore", category=SmallWeightsWarning)
