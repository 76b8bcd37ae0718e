"""A Student-t discriminant: where each class's rows lie among the scores.

A density for each class needs far fewer labels than a network needs to find the same borders. It
also sees how widely the classes are apart, which rows without an error do not tell a likelihood.
"""

import numpy as np
from scipy.special import softmax

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks

_FREEDOM = 6.0
# A class's covariance borrows this many rows from that of all classes.
_POOLED_ROWS = 8.0
# A share of the mean variance, which is added in every direction.
_RIDGE = 0.005
_LEAST_VARIANCE = 1e-4
_SOFTNESS = 12.0


class Discriminant(Map, name="clouds", version=1):
    """From a row's gaps to the step from its logits to those of a Student t for each class."""

    whitening: Floats  # (K, K × K): for each class, from the gaps to round residuals
    centres: Floats  # (K × K,), once whitened
    log_heights: Floats
    power: float
    softness: float  # a class that trails by more than this is compressed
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
        offsets = xp.reshape(xp.matmul(gaps, whitening) - centres, (-1, k))
        squares = xp.reshape(xp.matmul(offsets * offsets, xp.ones_like(log_heights)), (-1, k))
        densities = log_heights - self.power * xp.log(1 + squares)
        trails = xp.max(densities, axis=1, keepdims=True) - densities
        return gaps - self.softness * xp.log(1 + trails / self.softness)


def learn_discriminant(
    data: CalibrationSet, gaps: Floats, folds: Ints
) -> tuple[Discriminant, Floats]:
    """Also gives each row's feature from the other folds, so that it hides the row's label."""
    k, n_folds = data.n_classes, folds.max() + 1
    leads = gaps.mean(axis=1, keepdims=True, dtype=np.float64) - gaps
    # Before its rows are seen, a class is expected to lead as the labels do on average.
    own = np.average(leads[np.arange(len(leads)), data.labels], weights=data.weights)
    expected = own * (k * np.eye(k) - 1) / (k - 1)
    rows = np.c_[leads - expected[data.labels], np.ones(len(leads))]
    rows *= np.sqrt(data.weights)[:, None]
    cells = folds * k + data.labels
    ends = np.cumsum(np.bincount(cells, minlength=n_folds * k))[:-1]
    parts = np.split(rows[np.argsort(cells, kind="stable")], ends)
    moments = np.reshape([part.T @ part for part in parts], (n_folds, k, k + 1, k + 1))
    sizes = data.weights @ softmax(-gaps.astype(np.float64), axis=1)
    features = np.empty(gaps.shape, np.float32)
    for fold in np.unique(folds):
        others = _from_moments(np.delete(moments, fold, axis=0).sum(axis=0), expected, sizes)
        held_out = np.flatnonzero(folds == fold)
        for rows in row_blocks(len(held_out), k * k):
            features[held_out[rows]] = others.apply(np, gaps[held_out[rows]])
    return _from_moments(moments.sum(axis=0), expected, sizes), features


def _from_moments(moments: Floats, expected: Floats, sizes: Floats) -> Discriminant:
    """``moments`` has each class's sums of products of ``[leads - expected, 1]``."""
    k, counts, sums = len(moments), moments[:, -1, -1], moments[:, -1, :-1]
    shifts = sums / (counts[:, None] + 1)
    scatters = moments[:, :-1, :-1] - shifts[:, :, None] * sums[:, None]
    pooled, total = scatters.sum(axis=0), counts.sum()
    variance = np.trace(pooled) / (k - 1) / max(total, 1) + _LEAST_VARIANCE
    pooled = (pooled + k * variance * np.eye(k)) / (total + k)
    covariances = (scatters + _POOLED_ROWS * pooled) / (counts + _POOLED_ROWS)[:, None, None]
    # Leads sum to 0. The 1 makes all classes equally wide in that unused direction.
    covariances += variance * (_RIDGE * np.eye(k) + 1)
    roots = np.linalg.inv(np.linalg.cholesky(_FREEDOM * covariances))
    whitening = roots.mean(axis=2, keepdims=True) - roots  # It also turns gaps into leads.
    margins = np.diff(expected + shifts)
    return Discriminant(
        whitening.reshape(-1, k).T.astype(np.float32),
        (roots @ (expected + shifts)[..., None]).ravel(),
        np.log(np.einsum("kii->ki", roots)).sum(axis=1) + np.log(sizes),
        (_FREEDOM + k - 1) / 2,
        _SOFTNESS,
        (float(margins.min()), float(margins.max())) if k == 2 else None,
    )
