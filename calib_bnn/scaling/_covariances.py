"""Zero-mean Gaussians over the parameters, whose covariance is an inverse Hessian.

One record serves as Newton's preconditioner, as the variances in the evidence, and as the Laplace
posterior. ``solve`` multiplies by the covariance.
"""

from typing import TypeAlias

import numpy as np

from calib_bnn._core import Record
from calib_bnn._inference.curvature import DiagonalGaussian, FullGaussian
from calib_bnn._inputs.arrays import Floats


class ClasswiseGaussian(Record, name="classwise_gaussian", version=1):
    """Independent classes, each drawn in three stages that depend on the earlier ones.

    First come the class's matrix entries, independent along the columns of ``basis``; then its own
    slope; then its intercept. A vector map has no first stage: its ``basis`` has no columns.
    """

    common_variance: float
    basis: Floats  # (K, J)
    entry_variance: Floats  # (K, J)
    slope_variance: Floats  # (K,)
    intercept_variance: Floats  # (K,)
    # How far a later parameter falls for each unit of an earlier one.
    slope_per_entry: Floats
    intercept_per_entry: Floats
    intercept_per_slope: Floats

    def solve(self, vector: Floats) -> Floats:
        table = vector[1:].reshape(len(self.basis), -1)
        intercept = table[:, -1]
        own = table.diagonal() if self.basis.size else table[:, 0]
        slope = own - self.intercept_per_slope * intercept
        entries = table[:, :-1] @ self.basis if self.basis.size else self.basis.copy()
        entries -= self.slope_per_entry * slope[:, None]
        entries -= self.intercept_per_entry * intercept[:, None]
        return self._chain(
            self.common_variance * vector[0],
            self.entry_variance * entries,
            self.slope_variance * slope,
            self.intercept_variance * intercept,
        )

    def variances(self) -> Floats:
        """Exact for slopes and intercepts; a class's matrix entries all get their mean."""
        via_entries = (
            self.intercept_per_entry - self.intercept_per_slope[:, None] * self.slope_per_entry
        )
        slope = self.slope_variance + (self.slope_per_entry**2 * self.entry_variance).sum(axis=1)
        intercept = (
            self.intercept_variance
            + self.intercept_per_slope**2 * self.slope_variance
            + (via_entries**2 * self.entry_variance).sum(axis=1)
        )
        slopes = slope
        if self.basis.size:
            slopes = np.repeat(self.entry_variance.mean(axis=1, keepdims=True), len(slope), axis=1)
            np.fill_diagonal(slopes, slope)
        return np.append(self.common_variance, np.column_stack([slopes, intercept]))

    def draw(self, rng: np.random.RandomState) -> Floats:
        stages = self.entry_variance, self.slope_variance, self.intercept_variance
        noise = [np.sqrt(variance) * rng.standard_normal(variance.shape) for variance in stages]
        return self._chain(np.sqrt(self.common_variance) * rng.standard_normal(), *noise)

    def _chain(self, common: float, entries: Floats, slope: Floats, intercept: Floats) -> Floats:
        slope = slope - np.einsum("kj,kj->k", self.slope_per_entry, entries)
        intercept = intercept - np.einsum("kj,kj->k", self.intercept_per_entry, entries)
        intercept -= self.intercept_per_slope * slope
        slopes = slope
        if self.basis.size:
            slopes = entries @ self.basis.T
            slopes.flat[:: len(slope) + 1] += slope
        return np.append(common, np.column_stack([slopes, intercept]))


Gaussian: TypeAlias = FullGaussian | DiagonalGaussian | ClasswiseGaussian


def draw_around(gaussian: Gaussian, n_draws: int, rng: np.random.RandomState) -> Floats:
    """Draws as rows, in opposite pairs, so that their mean is exact."""
    first = gaussian.draw(rng)
    draws = np.empty((n_draws, len(first)))
    draws[0] = first
    for index in range(1, n_draws):
        draws[index] = -draws[index - 1] if index % 2 else gaussian.draw(rng)
    return draws
