"""What every regression calibrator offers, and the input rules that come before its fit."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._inputs.arrays import Floats, as_numbers
from calib_bnn._inputs.params import check_flag, check_number
from calib_bnn._inputs.weights import (
    read_weights,
    warn_if_weights_are_small,
    warn_if_weights_look_sampled,
)
from calib_bnn._records.state import Versioned, with_parameters
from calib_bnn.regression import _moments
from calib_bnn.regression._distribution import PredictiveDistribution, Shape
from calib_bnn.regression._evidence import count_evidence
from calib_bnn.regression._moments import ResidualSet


def interval_levels(level: float) -> Floats:
    """The quantile levels at the two ends of a central interval."""
    tail = (1 - check_number("level", level, 0, 1, strict=True)) / 2
    return np.array([tail, 1 - tail])


class DistributionRegressor(RegressorMixin, Versioned, ABC):
    """A regressor that predicts a whole distribution for each row."""

    @abstractmethod
    def predict_distribution(self, X: Any) -> PredictiveDistribution:
        """The calibrated distribution of each row, which the metrics take."""

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mean of each calibrated distribution; with ``return_std``, its deviation too."""
        distribution = self.predict_distribution(X)
        if check_flag("return_std", return_std):
            return distribution.mean(), distribution.std()
        return distribution.mean()

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Floats:
        """Each row's quantiles at levels between 0 and 1, of shape (n, levels)."""
        return self.predict_distribution(X).ppf(_moments.read_levels(quantiles)[:, None]).T

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """A central interval that holds the target with this probability: ``(lower, upper)``."""
        lower, upper = self.predict_quantiles(X, interval_levels(level)).T
        return lower, upper

    def predict_cdf(self, X: Any, y: ArrayLike) -> Floats:
        """The probability of a target of at most ``y``.

        ``y`` is a number, a vector with one for each row, or a matrix of shape (n, values) or
        (1, values), which gives a result of shape (n, values).
        """
        return self.predict_distribution(X).cdf(np.asarray(y).T).T

    def predict_density(self, X: Any, y: ArrayLike) -> Floats:
        """The density at ``y``, which is read as in :meth:`predict_cdf`."""
        return self.predict_distribution(X).pdf(np.asarray(y).T).T


@with_parameters
class RegressionCalibrator(DistributionRegressor):
    """A regressor whose ``X`` is another model's mean and deviation.

    A subclass implements ``_fit``. Its only private state is the correction that this returns.
    """

    # Whether the sum of the weights sets how much the fit dares.
    _counts_evidence = True

    weight_type: str = "auto"

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        with_shared_docs(cls)

    @abstractmethod
    def _fit(self, data: ResidualSet) -> Any:
        """Set the public attributes, and return a record with ``shape(means, deviations)``."""

    @with_shared_docs
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the correction from rows that the regressor was not trained on.

        Parameters
        ----------
        X : array-like of shape (n, 2)
            The predicted mean and standard deviation, ``np.column_stack([mean, std])``.
        y : array-like of shape (n,)
            The true targets.
        sample_weight : array-like of shape (n,), optional
            2 repeats a row and 0 removes it. See ``weight_type``.
        {groups}
        """
        self._forget_fit()
        means, deviations = self._read_moments(X, reset=True)
        targets = _moments.read_targets(y, len(means))
        weights = read_weights(sample_weight, len(means), self.weight_type)
        if self.weight_type == "counts" and self._counts_evidence:
            warn_if_weights_are_small(weights)
            warn_if_weights_look_sampled(weights, np.column_stack([means, deviations, targets]))
        with np.errstate(over="ignore"):
            rows = np.column_stack([means, deviations]), (targets - means) / deviations
        weights, self.weight_type_ = count_evidence(*rows, weights, self.weight_type, groups)
        data = _moments.residual_set(means, deviations, targets, weights)
        self._fitted_map = self._fit(data)
        self.total_weight_ = self.n_observations_ = data.total_weight
        return self

    def predict_distribution(self, X: ArrayLike) -> PredictiveDistribution:
        """The calibrated distribution of each row of (mean, deviation), which the metrics take."""
        check_is_fitted(self)
        means, deviations = self._read_moments(X, reset=False)
        return PredictiveDistribution(means, deviations, self._shape(means, deviations))

    def _shape(self, means: Floats, deviations: Floats) -> Shape:
        return self._fitted_map.shape(means, deviations)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_map")

    def _read_moments(self, X: ArrayLike, *, reset: bool) -> tuple[Floats, Floats]:
        moments = _moments.read_moments(X)
        named = hasattr(X, "columns")
        validate_data(self, X if named else as_numbers(X, "X"), reset=reset, skip_check_array=True)
        return moments
