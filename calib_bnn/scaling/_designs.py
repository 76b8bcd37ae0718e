"""The linear maps from parameters to logits.

Arrays here have one column per row of data, so that sums over the classes are vectorised.
"""

from abc import ABC, abstractmethod

import numpy as np

from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Floats, Ints, row_blocks

# Matrix products lose speed on fewer rows than this.
_LEAST_BLOCK_ROWS = 1024


class Design(ABC):
    """Logits that are linear in a flat vector of parameters.

    After the common slope comes a table with one row per class, which ends in its intercept.
    """

    groups: dict[str, Ints]  # the parameters that a penalty may shrink, by kind
    block_elements: int = CACHE_ELEMENTS

    def __init__(self, n_classes: int, width: int) -> None:
        self.n_classes = n_classes
        self.n_params = 1 + n_classes * width

    def table(self, theta: Floats) -> Floats:
        return theta[1:].reshape(self.n_classes, -1)

    def simplest(self, theta: Floats) -> Floats:
        """Of the parameters that give one softmax, those nearest to a diagonal map."""
        theta = theta.copy()
        table = self.table(theta)
        table[:, -1] -= table[:, -1].mean()
        if "off_diagonal" in self.groups:
            table[:, :-1] -= (table[:, :-1].sum(axis=0) - table.diagonal()) / (self.n_classes - 1)
        return theta

    @abstractmethod
    def logits(self, theta: Floats, features: Floats) -> Floats:
        """A new array of shape (K, n), in the dtype of ``features``."""

    @abstractmethod
    def gradient(self, residuals: Floats, features: Floats) -> Floats:
        """The transpose of ``logits``: derivatives in the logits become ones in the parameters."""

    @abstractmethod
    def slopes(self, theta: Floats) -> Floats:
        """The vector or matrix that multiplies the features, with the common slope added."""

    @abstractmethod
    def _class_features(self, features: Floats) -> Floats:
        """What each row of the table multiplies, of shape (K, width, n) after broadcasting."""

    def hessian(self, proba: Floats, weights: Floats, features: Floats) -> Floats:
        """Of the weighted log loss."""
        width = (self.n_params - 1) // self.n_classes
        hessian = np.zeros((self.n_params, self.n_params))
        blocks = np.zeros((self.n_classes, width, width))
        for rows in row_blocks(len(weights), self.n_params, self.n_params * _LEAST_BLOCK_ROWS):
            inputs = self._class_features(features[:, rows]) * np.sqrt(weights[rows])
            weighted = proba[:, None, rows] * inputs
            blocks += weighted @ inputs.transpose(0, 2, 1)
            flat = weighted.reshape(self.n_params - 1, -1)
            hessian[1:, 1:] -= flat @ flat.T
        at = np.arange(1, self.n_params).reshape(self.n_classes, width)
        hessian[at[:, :, None], at[:, None, :]] += blocks
        # The common slope moves the whole diagonal.
        diagonal = self.groups["diagonal"]
        hessian[0] = hessian[diagonal].sum(axis=0)
        hessian[:, 0] = hessian[:, diagonal].sum(axis=1)
        return hessian


class VectorDesign(Design):
    """``(a + d) * x + b``."""

    def __init__(self, n_classes: int) -> None:
        super().__init__(n_classes, 2)
        diagonal = np.arange(1, self.n_params, 2)
        self.groups = {"diagonal": diagonal, "intercept": diagonal + 1}

    def slopes(self, theta: Floats) -> Floats:
        return theta[0] + theta[1::2]

    def logits(self, theta: Floats, features: Floats) -> Floats:
        theta = theta.astype(features.dtype, copy=False)
        logits = self.slopes(theta)[:, None] * features
        logits += theta[2::2, None]
        return logits

    def gradient(self, residuals: Floats, features: Floats) -> Floats:
        gradient = np.empty(self.n_params)
        gradient[1::2] = np.einsum("kn,kn->k", residuals, features)
        gradient[2::2] = np.einsum("kn->k", residuals)
        gradient[0] = gradient[1::2].sum()
        return gradient

    def _class_features(self, features: Floats) -> Floats:
        return np.stack([features, np.ones_like(features)], axis=1)


class MatrixDesign(Design):
    """``(a * I + D) @ x + b``."""

    def __init__(self, n_classes: int) -> None:
        super().__init__(n_classes, n_classes + 1)
        at = np.arange(1, self.n_params).reshape(n_classes, -1)
        self.groups = {
            "diagonal": at.diagonal().copy(),
            "off_diagonal": at[:, :-1][~np.eye(n_classes, dtype=bool)],
            "intercept": at[:, -1].copy(),
        }
        self.block_elements = max(CACHE_ELEMENTS, 2 * _LEAST_BLOCK_ROWS * n_classes)

    def slopes(self, theta: Floats) -> Floats:
        matrix = self.table(theta)[:, :-1].copy()
        matrix.flat[:: self.n_classes + 1] += theta[0]
        return matrix

    def logits(self, theta: Floats, features: Floats) -> Floats:
        theta = theta.astype(features.dtype, copy=False)
        logits = self.slopes(theta) @ features
        logits += self.table(theta)[:, -1:]
        return logits

    def gradient(self, residuals: Floats, features: Floats) -> Floats:
        gradient = np.empty(self.n_params)
        table = self.table(gradient)
        table[:, :-1] = residuals @ features.T
        table[:, -1] = np.einsum("kn->k", residuals)
        gradient[0] = table.trace()
        return gradient

    def _class_features(self, features: Floats) -> Floats:
        return np.vstack([features, np.ones_like(features[:1])])[None]
