"""A Student-t discriminant: where each class's rows lie among the scores.

A density for each class needs far fewer labels than a network needs to find the same borders. It
also sees how widely the classes are apart, which rows without an error do not tell a likelihood.
"""

import numpy as np
from scipy.special import softmax

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks

_DEGREES_OF_FREEDOM = 6.0
# The pseudo-count with which a class's covariance is shrunk towards the pooled one.
_POOLED_ROWS = 8.0
# A share of the mean variance, which is added in every direction.
_RIDGE = 0.005
_LEAST_VARIANCE = 1e-4
_COMPRESS_ABOVE = 12.0


class Discriminant(Map, name="clouds", version=1):
    """From a row's gaps to what must be added to its logits to give the discriminant's."""

    whitening: Floats  # (K, K × K): for each class, from the gaps to whitened coordinates
    centres: Floats  # (K × K,), once whitened
    log_heights: Floats  # of each class's density at its centre, times the class's size
    power: float  # half the sum of the degrees of freedom and the dimensions
    softness: float  # a log density further than this below the best is compressed
    # For two classes, the log-odds at their centres. Beyond those the heavy tails would meet again.
    span: tuple[float, float] | None = None

    def apply(self, xp: Namespace, gaps: Array) -> Array:
        whitening, centres, log_heights = (
            xp.astype(part, gaps.dtype) for part in (self.whitening, self.centres, self.log_heights)
        )
        k = self.whitening.shape[0]
        if self.span is not None:
            log_odds = xp.clip(gaps[:, :1] - gaps[:, 1:], *self.span)
            gaps = xp.maximum(xp.concat([log_odds, -log_odds], axis=1), 0.0)
        offsets = xp.reshape(xp.matmul(gaps, whitening) - centres, (-1, k, k))
        squares = xp.matmul(offsets * offsets, xp.ones_like(log_heights))
        log_densities = log_heights - self.power * xp.log(1 + squares)
        own_gaps = xp.max(log_densities, axis=1, keepdims=True) - log_densities
        return gaps - self.softness * xp.log(1 + own_gaps / self.softness)


def learn_discriminant(
    data: CalibrationSet, gaps: Floats, folds: Ints
) -> tuple[Discriminant, Floats]:
    """Also gives each row's feature from a fit to the other folds, which has not seen its label."""
    k, n_folds = data.n_classes, folds.max() + 1
    centred = gaps.mean(axis=1, keepdims=True, dtype=np.float64) - gaps
    # The prior mean of each class: its own logit stands out as much as a label's does on average.
    own = np.average(centred[np.arange(len(centred)), data.labels], weights=data.weights)
    prior_means = own * (k * np.eye(k) - 1) / (k - 1)
    rows = np.c_[centred - prior_means[data.labels], np.ones(len(centred))]
    rows *= np.sqrt(data.weights)[:, None]
    cells = folds * k + data.labels
    ends = np.cumsum(np.bincount(cells, minlength=n_folds * k))[:-1]
    parts = np.split(rows[np.argsort(cells, kind="stable")], ends)
    moments = np.reshape([part.T @ part for part in parts], (n_folds, k, k + 1, k + 1))
    sizes = data.weights @ softmax(-gaps.astype(np.float64), axis=1)
    features = np.empty(gaps.shape, np.float32)
    for fold in np.unique(folds):
        others = _from_moments(np.delete(moments, fold, axis=0).sum(axis=0), prior_means, sizes)
        held_out = np.flatnonzero(folds == fold)
        for rows in row_blocks(len(held_out), k * k):
            features[held_out[rows]] = others.apply(np, gaps[held_out[rows]])
    return _from_moments(moments.sum(axis=0), prior_means, sizes), features


def _from_moments(moments: Floats, prior_means: Floats, sizes: Floats) -> Discriminant:
    """``moments`` has each class's sums of products of ``[centred logits - prior mean, 1]``."""
    k, counts, sums = len(moments), moments[:, -1, -1], moments[:, -1, :-1]
    shifts = sums / (counts[:, None] + 1)
    scatters = moments[:, :-1, :-1] - shifts[:, :, None] * sums[:, None]
    pooled, total = scatters.sum(axis=0), counts.sum()
    variance = np.trace(pooled) / (k - 1) / max(total, 1) + _LEAST_VARIANCE
    pooled = (pooled + k * variance * np.eye(k)) / (total + k)
    covariances = (scatters + _POOLED_ROWS * pooled) / (counts + _POOLED_ROWS)[:, None, None]
    # Centred logits sum to 0. The 1 makes all classes equally wide in that unused direction.
    covariances += variance * (_RIDGE * np.eye(k) + 1)
    roots = np.linalg.inv(np.linalg.cholesky(_DEGREES_OF_FREEDOM * covariances))
    whitening = roots.mean(axis=2, keepdims=True) - roots  # It also turns gaps into logits.
    margins = np.diff(prior_means + shifts)
    return Discriminant(
        whitening.reshape(-1, k).T.astype(np.float32),
        (roots @ (prior_means + shifts)[..., None]).ravel(),
        np.log(np.einsum("kii->ki", roots)).sum(axis=1) + np.log(sizes),
        (_DEGREES_OF_FREEDOM + k - 1) / 2,
        _COMPRESS_ABOVE,
        (float(margins.min()), float(margins.max())) if k == 2 else None,
    )
