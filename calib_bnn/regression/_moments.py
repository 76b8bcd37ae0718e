"""The input rules for predicted means and deviations, numeric targets and quantile levels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.utils import column_or_1d

from calib_bnn._inputs.arrays import Floats, as_numbers, first_row, preview

# Squares and sums of residuals up to this many deviations stay finite.
_LARGEST_RESIDUAL = 1e100
# In widths of the central 80% of the residuals: for normal ones, about 75 deviations.
_OUTLIER_REACH = 30.0


class ResidualSet(NamedTuple):
    """Distinct validated rows, sorted, so that weights and repeats give one fit."""

    means: Floats
    deviations: Floats
    residuals: Floats  # (y - mean) / deviation
    weights: Floats  # positive counts

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def root_mean_square(self) -> float:
        return float(np.sqrt(np.average(self.residuals**2, weights=self.weights)))


def inlier_range(residuals: Floats, weights: Floats) -> tuple[float, float]:
    """Beyond this a residual is an outlier. Where nearly all are equal, none is."""
    low, high = np.quantile(residuals, [0.1, 0.9], weights=weights, method="inverted_cdf")
    reach = _OUTLIER_REACH * (high - low) or np.inf
    return low - reach, high + reach


def read_moments(X: ArrayLike, name: str = "X") -> tuple[Floats, Floats]:
    """The two columns, mean and standard deviation, as new float64 vectors."""
    moments = as_numbers(X, name)
    if isinstance(X, tuple) and len(X) == 2 and hasattr(X[0], "shape"):
        # With two rows, the pair that return_std gives would be read sideways.
        raise ValueError(
            f"{name} is a pair of arrays, but must have a row for each example. Pass "
            "np.column_stack([mean, std])."
        )
    if moments.shape[1:] != (2,):
        raise ValueError(
            f"{name} has shape {moments.shape}, but must have two columns: the predicted mean and "
            "standard deviation. Reshape your data with np.column_stack([mean, std]), or use "
            "CalibratedRegressor on features."
        )
    means, deviations = moments.T.astype(np.float64, order="C")
    if (bad := ~np.isfinite(means)).any():
        raise ValueError(
            f"The predicted mean in row {first_row(bad)} of {name} is {means[bad][0]}. NaN and "
            "infinity cannot be calibrated: drop those rows or predict them again."
        )
    if (bad := ~(np.isfinite(deviations) & (deviations > 0))).any():
        raise ValueError(
            f"The predicted deviation in row {first_row(bad)} of {name} is {deviations[bad][0]}, "
            "but must be positive, and neither NaN nor infinite. Check that the columns are (mean, "
            "standard deviation). If the model is certain of some rows, give it a noise term."
        )
    return means, deviations


def predict_moments(regressor: Any, X: Any) -> Floats:
    """A fitted regressor's means and deviations, as two checked columns."""
    while hasattr(regressor, "best_estimator_"):  # A search passes no arguments on to predict.
        regressor = regressor.best_estimator_
    name = type(regressor).__name__
    remedy = "Use a regressor that predicts its own deviation, such as BayesianRidge."
    try:
        # With routing on, a pipeline would refuse an argument that its last step never requested.
        with config_context(enable_metadata_routing=False):
            predicted = regressor.predict(X, return_std=True)
    except TypeError as error:
        if "return_std" not in str(error):
            raise
        raise TypeError(f"{name}.predict does not take return_std=True. {remedy}") from error
    if not isinstance(predicted, tuple | list) or len(predicted) != 2:
        raise TypeError(f"{name}.predict(return_std=True) gave no (mean, std) pair. {remedy}")
    return np.column_stack(read_moments(np.column_stack(predicted), f"{name}'s prediction"))


def read_targets(y: Any, n_rows: int | None = None, name: str = "y") -> Floats:
    """One finite number a row."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target y is None.")
    targets = as_numbers(y, name)
    if targets.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} has shape {targets.shape}, but y should be a 1d array with one number a row. "
            "Calibrate several outputs one at a time."
        )
    if n_rows is not None and len(targets) != n_rows:
        raise ValueError(
            f"{name} has {len(targets)} rows but there are {n_rows} predictions: inconsistent "
            "numbers of samples. Pass one target for each row, in the same order."
        )
    targets = column_or_1d(targets, warn=True).astype(np.float64)
    if (bad := ~np.isfinite(targets)).any():
        raise ValueError(
            f"{name} contains NaN or infinity in row {first_row(bad)}. Drop rows with no target."
        )
    return targets


def read_levels(quantiles: ArrayLike) -> Floats:
    """A vector of quantile levels. One number gives a vector of one."""
    levels = np.atleast_1d(np.asarray(quantiles, dtype=np.float64))
    if levels.ndim != 1 or not levels.size or not np.all((levels > 0) & (levels < 1)):
        raise ValueError(
            "quantiles must list levels strictly between 0 and 1, such as [0.05, 0.5, 0.95]; got "
            f"{preview(levels)}."
        )
    return levels


def residual_set(
    means: Floats, deviations: Floats, targets: Floats, weights: Floats
) -> ResidualSet:
    with np.errstate(over="ignore"):
        residuals = (targets - means) / deviations
    if (bad := (np.abs(residuals) > _LARGEST_RESIDUAL) & (weights > 0)).any():
        raise ValueError(
            f"y in row {first_row(bad)} is {residuals[bad][0]:.3g} deviations from its mean, so "
            f"the deviation there ({deviations[bad][0]:.3g}) is as good as 0. Give the model a "
            "noise term, or drop the row."
        )
    order = np.lexsort([deviations, means, residuals])
    order = order[weights[order] > 0]
    table = np.stack([means, deviations, residuals])[:, order]
    starts = np.flatnonzero(np.diff(table, prepend=np.nan).any(axis=0))
    data = ResidualSet._make([*table[:, starts], np.add.reduceat(weights[order], starts)])
    if data.root_mean_square() == 0:
        raise ValueError(
            "y equals the predicted mean in every row, so there is no error to learn a spread "
            "from. Calibrate on rows that the regressor was not trained on."
        )
    return data
