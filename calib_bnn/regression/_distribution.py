"""A predictive distribution for each row: a shape, moved to the row's mean and deviation."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from calib_bnn._core import Record
from calib_bnn._inputs.arrays import Floats

LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


class Shape(Protocol):
    """The distribution of the standardised residual. The last axis of an argument is the row."""

    def cdf(self, residuals: Floats) -> Floats: ...

    def logpdf(self, residuals: Floats) -> Floats: ...

    def ppf(self, levels: Floats) -> Floats: ...

    def moments(self) -> tuple[Floats | float, Floats | float]:
        """The mean and the standard deviation."""


class ScaledNormal(Record, name="normal_shape", version=1):
    scale: float = 1.0

    def cdf(self, residuals: Floats) -> Floats:
        return ndtr(residuals / self.scale)

    def logpdf(self, residuals: Floats) -> Floats:
        return -((residuals / self.scale) ** 2) / 2 - np.log(self.scale) - LOG_ROOT_TWO_PI

    def ppf(self, levels: Floats) -> Floats:
        return self.scale * ndtri(levels)

    def moments(self) -> tuple[float, float]:
        return 0.0, self.scale


class PredictiveDistribution:
    """The distributions of n rows, as ``predict_distribution`` returns them.

    The methods are named as in a frozen ``scipy.stats`` distribution with n parameters, and
    broadcast alike: a number applies to all rows, a vector has an entry for each row, and a column
    of shape (q, 1) gives a result of shape (q, n).

    Examples
    --------
    >>> from calib_bnn.regression import VarianceScaling
    >>> model = VarianceScaling().fit([[0, 1], [0, 1]], [-2, 2])
    >>> distribution = model.predict_distribution([[0, 1], [10, 3]])
    >>> distribution.cdf([0, 16]).round(2), distribution.std()
    (array([0.5 , 0.84]), array([2., 6.]))
    """

    def __init__(self, means: Floats, deviations: Floats, shape: Shape) -> None:
        self._means = means
        self._deviations = deviations
        self._shape = shape

    def __len__(self) -> int:
        return len(self._means)

    def cdf(self, y: ArrayLike) -> Floats:
        """The probability of a target of at most ``y``."""
        return self._shape.cdf(self._standardise(y))

    def pdf(self, y: ArrayLike) -> Floats:
        """The density at ``y``."""
        return np.exp(self.logpdf(y))

    def logpdf(self, y: ArrayLike) -> Floats:
        """The log density at ``y``, which stays finite where the density rounds to 0."""
        return self._shape.logpdf(self._standardise(y)) - np.log(self._deviations)

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile at level ``q``: the inverse of :meth:`cdf`."""
        levels = self._read(q, "q")
        if np.any((levels < 0) | (levels > 1)):
            raise ValueError("q has a level outside [0, 1]. Pass 0.95, not 95, for a percentile.")
        return self._means + self._deviations * self._shape.ppf(levels)

    def mean(self) -> Floats:
        """The mean of each row."""
        return self._means + self._deviations * self._shape.moments()[0]

    def std(self) -> Floats:
        """The standard deviation of each row."""
        return self._deviations * self._shape.moments()[1]

    def _standardise(self, y: ArrayLike) -> Floats:
        return (self._read(y, "y") - self._means) / self._deviations

    def _read(self, values: ArrayLike, name: str) -> Floats:
        array = np.asarray(values, dtype=np.float64)
        if len(self) > 1 and array.shape[-1:] not in ((), (1,), (len(self),)):
            raise ValueError(
                f"{name} has shape {array.shape}, but there are {len(self)} rows. Pass a number, "
                "one for each row, or a column of values for all rows."
            )
        if np.isnan(array).any():
            raise ValueError(f"{name} contains NaN. Drop those rows.")
        return array
