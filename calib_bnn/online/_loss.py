"""The layer's log loss on labelled rows, and Laplace's posterior under a Gaussian prior."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from calib_bnn._core.maps import DRAW_ELEMENTS
from calib_bnn._core.numerics import by_column, softmax
from calib_bnn._inference.curvature import Curvature, DenseCurvature, DiagonalGaussian
from calib_bnn._inference.laplace import find_posterior
from calib_bnn._inference.newton import Newton, Point, Prior
from calib_bnn._inputs.arrays import Flags, Floats, Ints, row_blocks
from calib_bnn.online._layer import N_SLOPES, Design

# In nats. What the last step leaves is far less than this.
_TOLERANCE = 0.03


class Labelled(NamedTuple):
    design: Design
    labels: Ints
    weights: Floats
    is_in_sample: bool = False  # whether the offsets were fitted to these labels

    def sum_back(self, terms: Floats, size: int) -> Floats:
        """From a derivative in each logit to those in the first ``size`` weights."""
        features = self.design.features[:, : (size - N_SLOPES) // terms.shape[1]]
        terms = terms * self.weights[:, None]
        return np.append(
            self.design.slopes.reshape(N_SLOPES, -1) @ terms.ravel(), features.T @ terms
        )

    def evaluate(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """The loss, its gradient and the probabilities."""
        logits, at_label = self.design.logits(np, theta[None])[0], self._at_label()
        logits -= logits.max(axis=1, keepdims=True)
        totals = (proba := np.exp(logits)).sum(axis=1)
        proba /= totals[:, None]
        residuals = proba.copy()
        residuals[at_label] -= 1
        value = float(self.weights @ (np.log(totals) - logits[at_label]))
        return value, self.sum_back(residuals, len(theta)), proba

    def mean_proba(self, weights: Floats) -> Floats:
        """Over draws of the weights."""
        proba = np.empty_like(self.design.offsets)
        for rows in row_blocks(len(proba), len(weights) * proba.shape[1], DRAW_ELEMENTS):
            logits = by_column(np, self.design.take(rows).logits(np, weights))
            proba[rows] = softmax(np, logits, overwrite=True).mean(axis=0)
        return proba

    def centred_slopes(self, proba: Floats) -> Floats:
        return self.design.slopes - np.einsum("snk,nk->sn", self.design.slopes, proba)[..., None]

    def hessian(self, proba: Floats, size: int) -> Floats:
        n_rows, n_classes = proba.shape
        n_features = (size - N_SLOPES) // n_classes
        features = self.design.features[:, :n_features] * np.sqrt(self.weights)[:, None]
        means = (features[:, :, None] * proba[:, None]).reshape(n_rows, -1)
        matrix = -(means.T @ means).reshape(n_features, n_classes, n_features, n_classes)
        own = (means.T @ features).reshape(n_features, n_classes, n_features)
        matrix[:, np.arange(n_classes), :, np.arange(n_classes)] += own.transpose(1, 0, 2)
        hessian = np.empty((size, size))
        hessian[N_SLOPES:, N_SLOPES:] = matrix.reshape(size - N_SLOPES, -1)
        for index, centred in enumerate(self.centred_slopes(proba)):
            hessian[index] = hessian[:, index] = self.sum_back(proba * centred, size)
        return hessian

    def _at_label(self) -> tuple[Ints, Ints]:
        return np.arange(len(self.labels)), self.labels


class _WideCurvature(Curvature):
    """Of the slopes and biases of so many classes that only the diagonal is written out."""

    has_exact_inverse = False

    def __init__(self, rows: Labelled, proba: Floats) -> None:
        self._rows, self._proba = rows, proba

    def inverse(self, precision: Floats, free: Flags) -> DiagonalGaussian:
        proba, weights = self._proba, self._rows.weights
        slopes = np.einsum("snk,nk->sn", self._rows.centred_slopes(proba) ** 2, proba) @ weights
        return DiagonalGaussian(
            1 / (np.append(slopes, weights @ (proba * (1 - proba))) + precision)
        )

    def solve(self, vector: Floats, precision: Floats, free: Flags, decrement: float) -> Floats:
        def product(direction: Floats) -> Floats:
            change = np.tensordot(direction[:N_SLOPES], self._rows.design.slopes, 1)
            change += direction[N_SLOPES:]
            change -= np.einsum("nk,nk->n", change, self._proba)[:, None]
            return self._rows.sum_back(change * self._proba, len(vector)) + precision * direction

        shape, rough = (len(vector),) * 2, self.inverse(precision, free)
        system, guide = (LinearOperator(shape, f, dtype=float) for f in (product, rough.solve))
        return cg(system, vector, rtol=0.03, maxiter=20, M=guide)[0]


def draw(mean: Floats, covariance: Floats, noise: Floats) -> Floats:
    """Of shape (draws, P), from standard normal noise that is at least as wide."""
    noise = noise[:, : mean.size].reshape(-1, *covariance.shape[:2]).transpose(1, 2, 0)
    return mean.ravel() + (np.linalg.cholesky(covariance) @ noise).reshape(mean.size, -1).T


def posterior(
    rows: Labelled, mean: Floats, precision: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """A mean and a covariance. Matrices have the shape (blocks, d, d), with one block or P.

    Draws around the mode would overstate a rare class. So the centre is moved until the draws' mean
    probabilities fit the labels, as they do in variational inference.
    """
    mode, covariance = _laplace(rows, mean, precision, mean)
    if rows.is_in_sample:
        # A slope along the offsets would magnify whatever they have overfitted.
        design = rows.design._replace(slopes=rows.design.slopes * np.array([0, 1])[:, None, None])
        blind = rows._replace(design=design, is_in_sample=False)
        return posterior(blind, mean, precision, noise)[0], covariance
    at_mode, drawn = rows.mean_proba(mode[None]), rows.mean_proba(draw(mode, covariance, noise))
    pull = rows.sum_back(at_mode - drawn, len(mode))
    step = (covariance @ pull.reshape(len(covariance), -1, 1)).ravel()
    if pull @ step / 2 <= _TOLERANCE:
        return mode + step, covariance
    offsets = rows.design.offsets + np.log((drawn + 1e-300) / (at_mode + 1e-300))
    moved = rows._replace(design=rows.design._replace(offsets=offsets))
    return _laplace(moved, mean, precision, mode)


def _laplace(
    rows: Labelled, mean: Floats, precision: Floats, start: Floats
) -> tuple[Floats, Floats]:
    def dense_loss(theta: Floats) -> Point:
        """It includes the prior, whose weights are correlated."""
        value, gradient, proba = rows.evaluate(theta)
        pull = precision[0] @ (theta - mean)
        curvature = DenseCurvature(lambda: rows.hessian(proba, len(mean)) + precision[0])
        return Point(theta, value + float(pull @ (theta - mean)) / 2, gradient + pull, curvature)

    def wide_loss(theta: Floats) -> Point:
        value, gradient, proba = rows.evaluate(theta)
        return Point(theta, value, gradient, _WideCurvature(rows, proba))

    if len(precision) == 1:
        fit = find_posterior(Newton(dense_loss, start, atol=_TOLERANCE), Prior.around(mean))
        return fit.mean, (fit.root @ fit.root.T)[None]
    newton = Newton(wide_loss, start, atol=_TOLERANCE)
    newton.minimise(prior := Prior.around(mean, 1 / precision.ravel()))
    variances = newton.point.curvature.inverse(prior.precision, prior.free).variances()
    return newton.point.theta, variances[:, None, None]
