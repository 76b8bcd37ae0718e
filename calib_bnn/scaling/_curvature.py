"""The Hessian of a vector or matrix map with so many classes that it is not written out."""

from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from calib_bnn._inference.curvature import LEAST_CURVATURE, Curvature, DiagonalGaussian
from calib_bnn._inputs.arrays import Flags, Floats
from calib_bnn.scaling._covariances import ClasswiseGaussian, Gaussian
from calib_bnn.scaling._designs import MatrixDesign
from calib_bnn.scaling._loss import LogLoss

_MAX_CG_STEPS = 200


class ImplicitLoss(LogLoss):
    """The same loss, for Newton's method with conjugate gradients."""

    _basis: Floats | None = None  # found at the first point, and kept

    def curvature(self, probas: list[Floats]) -> "ImplicitCurvature":
        if self._basis is None:
            self._basis = _principal_axes(self, probas)
        return ImplicitCurvature(self, probas, self._basis)


class ImplicitCurvature(Curvature):
    """Exact products with the Hessian, and an inverse that leaves out the ties between classes."""

    has_exact_inverse = False

    def __init__(self, loss: LogLoss, probas: list[Floats], basis: Floats) -> None:
        self._loss, self._probas, self._basis = loss, probas, basis

    def product(self, direction: Floats) -> Floats:
        return self._loss.hessian_product(self._probas, direction)

    @cached_property
    def _common(self) -> float:
        total = 0.0
        for (features, _, weights), proba in zip(self._loss.blocks, self._probas, strict=True):
            centred = features - np.einsum("kn,kn->n", proba, features)
            total += float(weights @ np.einsum("kn,kn,kn->n", proba, centred, centred))
        return total

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """For each class, curvature-weighted sums of 1, x, x², and of z, x z, z².

        x is the class's own feature, and z holds all features in the basis.
        """
        own, cross = np.zeros((3, len(self._basis))), np.zeros((3, *self._basis.shape))
        for features, curvature in self._loss.logit_curvatures(self._probas):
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
            pairs = self._loss.logit_curvatures(self._probas)
            slopes = sum(curvature @ (features**2).T for features, curvature in pairs)
        return np.append(self._common, np.column_stack([slopes, count])) + LEAST_CURVATURE

    def inverse(self, precision: Floats, free: Flags) -> Gaussian:
        if not free.all():
            return DiagonalGaussian(free / (self.diagonal + precision))
        (count, mean, square), (entry_mean, entry_cross, entry_square) = self._moments
        priors = {name: precision[at[0]] for name, at in self._loss.design.groups.items()}
        # A Cholesky factorisation, from the intercept to the slope to the entries.
        intercept = count + priors["intercept"] + LEAST_CURVATURE
        intercept_per_slope = mean / intercept
        slope = _remainder(square, intercept_per_slope * mean) + priors["diagonal"]
        intercept_per_entry = entry_mean / intercept[:, None]
        entry_cross = entry_cross - intercept_per_slope[:, None] * entry_mean
        slope_per_entry = entry_cross / slope[:, None]
        explained = intercept_per_entry * entry_mean + slope_per_entry * entry_cross
        return ClasswiseGaussian(
            common_variance=float(1 / (self._common + precision[0] + LEAST_CURVATURE)),
            basis=self._basis,
            entry_variance=1
            / (_remainder(entry_square, explained) + priors.get("off_diagonal", 0)),
            slope_variance=1 / slope,
            intercept_variance=1 / intercept,
            slope_per_entry=slope_per_entry,
            intercept_per_entry=intercept_per_entry,
            intercept_per_slope=intercept_per_slope,
        )

    def solve(self, vector: Floats, precision: Floats, free: Flags, decrement: float) -> Floats:
        """Preconditioned conjugate gradients. Even an unfinished run gives a descent direction."""
        # They work harder as the minimum nears, which keeps Newton's method superlinear.
        accuracy = float(np.clip((decrement / self._loss.total_weight) ** 0.25, 1e-3, 0.1))
        inverse, shape = self.inverse(precision, free), (len(vector), len(vector))
        damped = precision + LEAST_CURVATURE * self._loss.total_weight
        system = LinearOperator(shape, lambda v: free * (self.product(v) + damped * v), dtype=float)
        preconditioner = LinearOperator(shape, inverse.solve, dtype=float)
        return cg(system, free * vector, rtol=accuracy, maxiter=_MAX_CG_STEPS, M=preconditioner)[0]


def _principal_axes(loss: LogLoss, probas: list[Floats]) -> Floats:
    """The basis in which a matrix map's features are uncorrelated within a typical class."""
    n_classes = len(probas[0])
    if not isinstance(loss.design, MatrixDesign):
        return np.empty((n_classes, 0))
    scatter, sums = np.zeros((2, n_classes, n_classes))
    counts = np.full(n_classes, LEAST_CURVATURE)
    for features, curvature in loss.logit_curvatures(probas):
        scatter += (features * curvature.sum(axis=0)) @ features.T
        sums += curvature @ features.T
        counts += curvature.sum(axis=1)
    # A little of the class means stays in, or with few rows rounding would choose their axes.
    return np.linalg.eigh(scatter - 0.99 * (sums.T / counts) @ sums)[1]


def _remainder(total: Floats, explained: Floats) -> Floats:
    return np.maximum(total - explained, 1e-6 * total) + LEAST_CURVATURE
