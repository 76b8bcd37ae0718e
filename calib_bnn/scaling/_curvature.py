"""The Hessian of the loss at a point: written out where it is small, and implicit beyond that."""

from contextlib import suppress
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from calib_bnn._inputs.arrays import Floats
from calib_bnn.scaling import _covariances
from calib_bnn.scaling._covariances import FullGaussian, Gaussian
from calib_bnn.scaling._designs import MatrixDesign
from calib_bnn.scaling._loss import LogLoss, Point

Mask: TypeAlias = NDArray[np.bool_]

# The softmax ignores some directions, so without a penalty the Hessian is singular.
_JITTERS = (1e-10, 1e-7, 1e-4, 1e-1)
_LEAST_CURVATURE = 1e-10
_MAX_CG_STEPS = 200


class ExplicitCurvature:
    def __init__(self, loss: LogLoss, point: Point) -> None:
        self._hessian = loss.hessian(point)
        self.diagonal = np.maximum(self._hessian.diagonal(), 0) + _LEAST_CURVATURE

    def product(self, direction: Floats) -> Floats:
        return self._hessian @ direction

    def inverse(self, ridge: Floats, free: Mask) -> FullGaussian:
        """The inverse of the Hessian plus ``diag(ridge)``, among the free parameters."""
        matrix, diagonal = self._hessian[free][:, free], (self.diagonal + ridge)[free]
        for jitter in _JITTERS:
            np.fill_diagonal(matrix, diagonal * (1 + jitter))
            with suppress(np.linalg.LinAlgError):
                # SciPy's triangular inverse would wake a second thread pool, which fights NumPy's.
                root = np.zeros((len(free), len(matrix)))
                root[free] = np.linalg.inv(np.linalg.cholesky(matrix).T)
                return FullGaussian(root)
        return FullGaussian(np.diag(free / np.sqrt(self.diagonal + ridge)))

    def solve(self, vector: Floats, ridge: Floats, free: Mask, accuracy: float) -> Floats:
        return self.inverse(ridge, free).solve(vector)

    def profiled(self, ridge: Floats, free: Mask) -> Floats:
        """The curvature in each parameter when the other free ones adjust to it."""
        inverse = self.inverse(ridge, free)
        curvature = self.diagonal + ridge - ((self._hessian @ inverse.root) ** 2).sum(axis=1)
        curvature[free] = 1 / inverse.variances()[free]
        # What the free parameters can already do leaves only rounding noise.
        return np.maximum(curvature, 1e-6 * self.diagonal)


class ImplicitCurvature:
    """Exact products with the Hessian, and an inverse that leaves out the ties between classes."""

    def __init__(self, loss: LogLoss, point: Point, basis: Floats) -> None:
        self._loss, self._point, self._basis = loss, point, basis

    def product(self, direction: Floats) -> Floats:
        return self._loss.hessian_product(self._point, direction)

    @cached_property
    def _common(self) -> float:
        total = 0.0
        for (features, _, weights), proba in zip(self._loss.blocks, self._point.proba, strict=True):
            centred = features - np.einsum("kn,kn->n", proba, features)
            total += float(weights @ np.einsum("kn,kn,kn->n", proba, centred, centred))
        return total

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """For each class, curvature-weighted sums of 1, x, x², and of z, x z, z².

        x is the class's own feature, and z holds all features in the basis.
        """
        own, cross = np.zeros((3, len(self._basis))), np.zeros((3, *self._basis.shape))
        for features, curvature in self._loss.logit_curvatures(self._point):
            weighted = curvature * features
            own[0] += np.einsum("kn->k", curvature)
            own[1] += np.einsum("kn->k", weighted)
            own[2] += np.einsum("kn,kn->k", weighted, features)
            if self._basis.size:
                rotated = features.T @ self._basis.astype(features.dtype)
                cross[0] += curvature @ rotated
                cross[1] += weighted @ rotated
                cross[2] += curvature @ np.square(rotated, out=rotated)
        return own, cross

    @cached_property
    def diagonal(self) -> Floats:
        (count, _, slopes), _ = self._moments
        if self._basis.size:
            pairs = self._loss.logit_curvatures(self._point)
            slopes = sum(curvature @ (features**2).T for features, curvature in pairs)
        return np.append(self._common, np.column_stack([slopes, count])) + _LEAST_CURVATURE

    def inverse(self, ridge: Floats, free: Mask) -> Gaussian:
        if not free.all():
            return _covariances.DiagonalGaussian(free / (self.diagonal + ridge))
        (count, mean, square), (entry_mean, entry_cross, entry_square) = self._moments
        ridges = {name: ridge[at[0]] for name, at in self._loss.design.groups.items()}
        # A Cholesky factorisation, from the intercept to the slope to the entries.
        intercept = count + ridges["intercept"] + _LEAST_CURVATURE
        intercept_per_slope = mean / intercept
        slope = _remainder(square, intercept_per_slope * mean) + ridges["diagonal"]
        intercept_per_entry = entry_mean / intercept[:, None]
        entry_cross = entry_cross - intercept_per_slope[:, None] * entry_mean
        slope_per_entry = entry_cross / slope[:, None]
        explained = intercept_per_entry * entry_mean + slope_per_entry * entry_cross
        return _covariances.ClasswiseGaussian(
            common_variance=float(1 / (self._common + ridge[0] + _LEAST_CURVATURE)),
            basis=self._basis,
            entry_variance=1
            / (_remainder(entry_square, explained) + ridges.get("off_diagonal", 0)),
            slope_variance=1 / slope,
            intercept_variance=1 / intercept,
            slope_per_entry=slope_per_entry,
            intercept_per_entry=intercept_per_entry,
            intercept_per_slope=intercept_per_slope,
        )

    def solve(self, vector: Floats, ridge: Floats, free: Mask, accuracy: float) -> Floats:
        """Preconditioned conjugate gradients. Even an unfinished run gives a descent direction."""
        inverse, shape = self.inverse(ridge, free), (len(vector), len(vector))
        damped = ridge + _LEAST_CURVATURE * self._loss.total_weight
        system = LinearOperator(shape, lambda v: free * (self.product(v) + damped * v), dtype=float)
        preconditioner = LinearOperator(shape, inverse.solve, dtype=float)
        return cg(system, free * vector, rtol=accuracy, maxiter=_MAX_CG_STEPS, M=preconditioner)[0]

    def profiled(self, ridge: Floats, free: Mask) -> Floats:
        return self.diagonal + ridge


Curvature: TypeAlias = ExplicitCurvature | ImplicitCurvature


def principal_axes(loss: LogLoss, point: Point) -> Floats:
    """The basis in which a matrix map's features are uncorrelated within a typical class."""
    n_classes = len(point.proba[0])
    if not isinstance(loss.design, MatrixDesign):
        return np.empty((n_classes, 0))
    scatter, sums = np.zeros((2, n_classes, n_classes))
    counts = np.full(n_classes, _LEAST_CURVATURE)
    for features, curvature in loss.logit_curvatures(point):
        scatter += (features * curvature.sum(axis=0)) @ features.T
        sums += curvature @ features.T
        counts += curvature.sum(axis=1)
    # A little of the class means stays in, or with few rows rounding would choose their axes.
    return np.linalg.eigh(scatter - 0.99 * (sums.T / counts) @ sums)[1]


def _remainder(total: Floats, explained: Floats) -> Floats:
    return np.maximum(total - explained, 1e-6 * total) + _LEAST_CURVATURE
