"""How many independent observations a batch is worth. One batch may be too small to tell."""

from typing import Self

import numpy as np
from scipy.sparse import csr_array

from calib_bnn._core import Record
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.observations import Observations

# Weights are compared with those of about so many earlier observations.
_MEMORY_ROWS = 200


class Counting(Record, name="online_counting", version=1):
    # Fading sums of the observations' weights, and of their squares.
    mass: float = 0.0
    squares: float = 0.0
    # Over the pairs of rows in one group: their residuals' products, and those if they were equal.
    # Until groups have been seen, their rows count as one.
    products: float = 1.0
    greatest_products: float = 1.0

    def weighed(self, seen: Observations, total: float) -> tuple[Self, Floats]:
        """Kish's rule over the recent stream, so that a lone row keeps its sampling weight.

        ``total`` is the sum of the batch's weights as they were given.
        """
        masses = seen.weights * (total / seen.weights.sum())
        counts = np.ones(len(masses)) if seen.is_sampled else seen.weights
        kept = max(1 - counts.sum() / _MEMORY_ROWS, 0.0)
        mass, squares = kept * self.mass + total, kept * self.squares + masses @ (masses / counts)
        return self.replace(mass=mass, squares=squares), masses * (mass / squares)

    def grouped(self, residuals: Floats, weights: Floats, groups: Ints) -> tuple[Self, Floats]:
        """Each group's weights over its design effect, by the stream's intraclass correlation."""
        sums = csr_array((weights, (groups, np.arange(len(groups))))) @ residuals
        sizes = np.bincount(groups, weights)
        squares = np.einsum("nk,nk->n", residuals, residuals)
        own, is_shared = np.bincount(groups, weights**2 * squares), np.bincount(groups) > 1
        products = self.products + (np.sum(sums**2, axis=1) - own) @ is_shared
        greatest = (sizes * np.bincount(groups, weights * squares) - own) @ is_shared
        greatest += self.greatest_products
        effects = 1 + (sizes - 1).clip(0) * is_shared * np.clip(products / greatest, 0, 1)
        return self.replace(products=products, greatest_products=greatest), weights / effects[
            groups
        ]
