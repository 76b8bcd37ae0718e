"""The Hessian of a loss, and its inverse once a diagonal prior is added."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Protocol

import numpy as np

from calib_bnn._inputs.arrays import Flags, Floats
from calib_bnn._records.record import Record

# The softmax ignores some directions, so without a prior the Hessian is singular.
_JITTERS = (1e-10, 1e-7, 1e-4, 1e-1)
LEAST_CURVATURE = 1e-10


class Covariance(Protocol):
    def solve(self, vector: Floats) -> Floats:
        """The covariance times ``vector``."""

    def variances(self) -> Floats: ...


class FullGaussian(Record, name="full_gaussian", version=1):
    root: Floats  # the covariance is root @ root.T

    def solve(self, vector: Floats) -> Floats:
        return self.root @ (vector @ self.root)

    def variances(self) -> Floats:
        return np.sum(self.root**2, axis=1)

    def draw(self, rng: np.random.RandomState) -> Floats:
        return self.root @ rng.standard_normal(self.root.shape[1])


class DiagonalGaussian(Record, name="diagonal_gaussian", version=1):
    variance: Floats

    def solve(self, vector: Floats) -> Floats:
        return self.variance * vector

    def variances(self) -> Floats:
        return self.variance

    def draw(self, rng: np.random.RandomState) -> Floats:
        return np.sqrt(self.variance) * rng.standard_normal(len(self.variance))


class Curvature(ABC):
    """A Hessian, in whatever form its structure makes cheap."""

    has_exact_inverse = True

    @abstractmethod
    def inverse(self, precision: Floats, free: Flags) -> Covariance:
        """The inverse of the Hessian plus ``diag(precision)``, among the free parameters."""

    def solve(self, vector: Floats, precision: Floats, free: Flags, decrement: float) -> Floats:
        """That inverse times ``vector``.

        An iterative method can be the rougher, the larger Newton's last ``decrement`` was.
        """
        return self.inverse(precision, free).solve(vector)


class DenseCurvature(Curvature):
    """A matrix, or a function that gives it. A line search never calls that function."""

    def __init__(
        self, hessian: Floats | Callable[[], Floats], least: float = LEAST_CURVATURE
    ) -> None:
        self._hessian, self._least = hessian, least

    @cached_property
    def matrix(self) -> Floats:
        return self._hessian() if callable(self._hessian) else self._hessian

    @property
    def diagonal(self) -> Floats:
        return np.maximum(self.matrix.diagonal(), 0) + self._least

    def product(self, direction: Floats) -> Floats:
        return self.matrix @ direction

    def inverse(self, precision: Floats, free: Flags) -> FullGaussian:
        """Where all are free, the root is triangular."""
        if not free.all():
            part = DenseCurvature(self.matrix[free][:, free], self._least)
            root = np.zeros((len(free), free.sum()))
            root[free] = part.inverse(precision[free], free[free]).root
            return FullGaussian(root)
        matrix, diagonal = self.matrix.copy(), self.diagonal + precision
        for jitter in _JITTERS:
            matrix.flat[:: len(matrix) + 1] = diagonal * (1 + jitter)
            with suppress(np.linalg.LinAlgError):
                # SciPy's triangular inverse would wake a second thread pool, which fights NumPy's.
                return FullGaussian(np.linalg.inv(np.linalg.cholesky(matrix).T))
        return FullGaussian(np.diag(diagonal**-0.5))
