"""Local evidence: steps in a curve, and regions of the simplex where a model is wrong."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from calib_bnn._core import CalibrationSet
from calib_bnn._core.curves import Lines, quantile_warp
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import in_row_blocks
from calib_bnn._inputs.agreement import PLAIN
from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Array, Floats, Namespace, row_blocks, row_keys

# Prototypes count the labels of no more rows than this.
COUNTED_ROWS = 20_000
_MOST_PROTOTYPES, _ROWS_A_PROTOTYPE = 384, 4
_SOFTNESS = 4.0
# One feature heeds a single label, and the other waits for more.
_PSEUDO_COUNTS = (0.02, 0.5)
# A row is a near copy if its nearest neighbour is this many times nearer than its tenth.
_COPY_NEARNESS, _COPY_PROBES = 10.0, 64


class Ramps(Map, name="ramps", version=1):
    """From a vector of scores to ramps that each rise by 1 over an equal share of the evidence."""

    ranks: Lines
    starts: Floats

    def apply(self, xp: Namespace, scores: Array) -> Array:
        ranks = self.ranks.apply(xp, scores)[:, None]
        return xp.clip(ranks * self.starts.shape[0] - self.starts, 0.0, 1.0) - 0.5


def learn_ramps(scores: Floats, log_odds: Floats, weights: Floats, count: int) -> Ramps:
    """They stand closest where the outcome is least certain."""
    doubt = expit(-np.abs(log_odds, dtype=np.float64))
    ranks = quantile_warp(scores, weights * np.sqrt(doubt * (1 - doubt)), n_knots=count + 1)
    return Ramps(ranks, np.arange(float(count)))


class Prototypes(Map, name="prototypes", version=1):
    """From a row's gaps to the log of the labels observed near it, over those expected there."""

    places: Floats  # (m, K)
    observed: Floats
    expected: Floats
    softness: float  # a row's place is exp(-gaps / softness)
    blur: float  # a squared distance below which all places are equally near
    pseudo_counts: tuple[float, ...]

    def apply(self, xp: Namespace, gaps: Array) -> Array:
        parts = self.observed, self.expected, xp.ones_like(self.observed[:, :1])
        totals, k = xp.astype(xp.concat(parts, axis=1), gaps.dtype), self.places.shape[1]

        def near(rows: Array) -> Array:
            return xp.matmul(self.nearness(xp, rows), totals)

        sums = in_row_blocks(xp, near, gaps, self.places.shape[0], CACHE_ELEMENTS)
        means = sums / sums[:, 2 * k :]
        return self.log_ratios(xp, means[:, :k], means[:, k : 2 * k])

    def nearness(self, xp: Namespace, gaps: Array) -> Array:
        """Each row's shares in the prototypes, up to a factor: a power of the distance."""
        points, places = xp.exp(gaps / -self.softness), xp.astype(self.places, gaps.dtype)
        own, theirs = (xp.sum(each * each, axis=1, keepdims=True) for each in (points, places))
        # One product gives all three terms of the squared distances.
        distances = xp.matmul(
            xp.concat([-2 * points, own + self.blur, xp.ones_like(own)], axis=1),
            xp.matrix_transpose(xp.concat([places, xp.ones_like(theirs), theirs], axis=1)),
        )
        squares = distances * distances
        return self.blur**4 / (squares * squares)

    def log_ratios(self, xp: Namespace, observed: Array, expected: Array) -> Array:
        ratios = [(observed + count) / (expected + count) for count in self.pseudo_counts]
        return xp.log(xp.concat(ratios, axis=1))


def learn_prototypes(
    data: CalibrationSet, gaps: Floats, importance: Floats
) -> tuple[Prototypes | None, Floats]:
    """Also gives each row's features without the labels of its own scores, as training needs.

    There are none unless those features plainly predict the labels.
    """
    count = min(_MOST_PROTOTYPES, len(gaps) // _ROWS_A_PROTOTYPE)
    cumulative = np.cumsum(importance)
    marks = (np.arange(count) + 0.5) * (cumulative[-1] / count)
    places = np.exp(gaps[np.unique(np.searchsorted(cumulative, marks))] / -_SOFTNESS)
    squares = (places**2).sum(axis=1)
    apart = squares[:, None] + squares - 2 * places @ places.T
    np.fill_diagonal(apart, np.inf)
    blur = float(np.clip(np.median(apart.min(axis=1)) / 2, 1e-4, 1.0))
    empty = Prototypes(places, places, places, _SOFTNESS, blur, _PSEUDO_COUNTS)

    shares = np.empty((len(gaps), len(places)), gaps.dtype)
    for rows in row_blocks(*shares.shape, CACHE_ELEMENTS):
        nearness = empty.nearness(np, gaps[rows])
        shares[rows] = nearness / nearness.sum(axis=1, keepdims=True)
    own = np.einsum("ij,ij->i", shares, shares)[:, None]
    parts = np.eye(data.n_classes, dtype=np.float32)[data.labels], softmax(-gaps, axis=1)
    weighted = data.weights.astype(np.float32)[:, None] * np.hstack(parts)
    totals = shares.T @ weighted
    groups = np.unique(row_keys(data.logits), return_inverse=True)[1]
    alike = np.stack([np.bincount(groups, column) for column in weighted.T], 1, dtype=np.float32)
    others = (shares @ totals - own * alike[groups]).clip(0)
    features = empty.log_ratios(np, *np.hsplit(others, 2))
    # The score test of adding their sum to the logits.
    summed = features.reshape(len(gaps), -1, data.n_classes).sum(axis=1)
    summed -= (parts[1] * summed).sum(axis=1, keepdims=True)
    gain, variance = (
        np.minimum(data.weights, 1) @ (part * summed**n).sum(axis=1)
        for n, part in enumerate(parts, 1)
    )
    if gain <= PLAIN * np.sqrt(variance):
        return None, features[:, :0]
    observed, expected = np.hsplit(totals, 2)
    return empty.replace(observed=observed, expected=expected), features


def has_near_copies(data: CalibrationSet, gaps: Floats) -> bool:
    """Augmented or jittered copies of a row would hand it its own label."""
    gaps = gaps[np.unique(row_keys(data.logits), return_index=True)[1]]
    if len(gaps) <= 10:
        return False
    distances = np.sort(np.partition(cdist(gaps[:_COPY_PROBES], gaps), 10, axis=1)[:, :11])
    return bool(np.mean(_COPY_NEARNESS * distances[:, 1] < distances[:, 10]) > 0.3)
