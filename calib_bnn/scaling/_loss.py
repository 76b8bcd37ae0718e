"""The loss of the vector and matrix maps. It knows no solver, penalty or estimator."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calib_bnn._inference.curvature import Curvature, DenseCurvature
from calib_bnn._inference.newton import Point
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.scaling._designs import Design


class LossBlock(NamedTuple):
    """Some rows of data, as columns."""

    features: Floats
    targets: Floats  # (K, n), each column a distribution
    weights: Floats


def soft_targets(logits: Floats, labels: Ints, share: float) -> Floats:
    """One-hot columns, with a ``share`` moved to the best wrong classes."""
    at_label = labels, np.arange(len(labels))
    targets = logits.copy()
    targets[at_label] = -np.inf
    np.equal(targets, targets.max(axis=0), out=targets)
    targets *= share / targets.sum(axis=0)
    targets[at_label] = 1 - share
    return targets


class LogLoss:
    """The weighted sum of the cross-entropies between targets and the softmax of linear logits."""

    def __init__(self, design: Design, blocks: list[LossBlock]) -> None:
        self.design = design
        self.blocks = blocks
        self.total_weight = sum(float(block.weights.sum(dtype=np.float64)) for block in blocks)
        # Products of two probabilities then stay clear of the slow denormal numbers.
        self._least_exponent = 0.4 * float(np.log(np.finfo(blocks[0].features.dtype).tiny))

    def __call__(self, theta: Floats) -> Point:
        value, gradient, probas = 0.0, np.zeros(len(theta)), []
        for features, targets, weights in self.blocks:
            gaps = self.design.logits(theta, features)
            gaps -= gaps.max(axis=0)
            expected_gap = np.einsum("kn,kn->n", targets, gaps)
            proba = np.exp(gaps.clip(self._least_exponent, 0.0, out=gaps), out=gaps)
            total = proba.sum(axis=0)
            proba /= total
            value += float(weights @ (np.log(total, dtype=np.float64) - expected_gap))
            residuals = proba - targets
            residuals *= weights
            gradient += self.design.gradient(residuals, features)
            probas.append(proba)
        return Point(theta, value, gradient, self.curvature(probas))

    def curvature(self, probas: list[Floats]) -> Curvature:
        """``probas`` has each block's probabilities."""
        return DenseCurvature(lambda: self.hessian(probas))

    def hessian(self, probas: list[Floats]) -> Floats:
        hessian = np.zeros((self.design.n_params, self.design.n_params))
        for (features, _, weights), proba in zip(self.blocks, probas, strict=True):
            hessian += self.design.hessian(proba, weights, features)
        return hessian

    def hessian_product(self, probas: list[Floats], direction: Floats) -> Floats:
        product = np.zeros(len(direction))
        for (features, _, weights), proba in zip(self.blocks, probas, strict=True):
            change = self.design.logits(direction, features)
            change -= np.einsum("kn,kn->n", proba, change)
            change *= proba
            change *= weights
            product += self.design.gradient(change, features)
        return product

    def logit_curvatures(self, probas: list[Floats]) -> Iterator[tuple[Floats, Floats]]:
        """Each block's features, and the second derivative of the loss in each of its logits."""
        for (features, _, weights), proba in zip(self.blocks, probas, strict=True):
            curvature = 1 - proba
            curvature *= proba
            curvature *= weights
            yield features, curvature
