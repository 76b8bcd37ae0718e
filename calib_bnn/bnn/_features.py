"""The inputs of the structured network.

The *base map* is a temperature and a bias for each class, fitted first. A class's *gap* is how far
its logit then lies below the row's largest. The network reads the gaps, and five features of the
whole row: how sure it is, its entropy, its margin, the spread of its logits and their log-sum-exp.

``counts`` says how many classes each column stands for in a short list (see ``_symmetric``), and
is None for ordinary rows.
"""

import math

import numpy as np

from calib_bnn._core import CalibrationSet, Record
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import by_column, gaps_below_top, is_top
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks

N_ROW_FEATURES = 5
# Beyond this gap a class has no probability to speak of, and only its order of magnitude counts.
_COMPRESS_ABOVE = 14.0
_CLIP = 4.0
# These keep the logarithms of the row features finite.
_LEAST_COMPLEMENT = 1e-12
_GAP_OFFSET = 0.05
_LOG_OF_ZERO = -1e4
# Beyond this many classes a K×K matrix costs more than all the rest, and is left out.
MATRIX_CLASSES = 128
# Added to each variance before whitening, so that directions of pure noise are not blown up.
_WHITENING_RIDGE = 0.05


def counted(values: Array, counts: Array) -> Array:
    return values if counts is None else values * counts


def counts_of(counts: Floats | None, rows: Ints | slice) -> Floats | None:
    return None if counts is None else counts[rows]


def row_means(xp: Namespace, values: Array, counts: Array) -> Array:
    if counts is None:
        return xp.sum(values, axis=1) / values.shape[1]  # On one row, NumPy's mean is slower.
    return xp.sum(values * counts, axis=1) / xp.sum(counts, axis=1)


def log_counts(xp: Namespace, counts: Array) -> Array:
    """Finite, as gradients need, but so low for a count of 0 that its exponential is 0 again."""
    return xp.where(counts > 0, xp.log(xp.maximum(counts, 1.0)), _LOG_OF_ZERO)


class RowSummary(Record, name="row_summary", version=1):
    """The base map, and what is read of a row after it."""

    scale: float
    bias: Floats
    compress_above: float  # larger gaps grow only logarithmically
    least_doubt: float  # a floor for the complement of the top probability
    gap_offset: float

    def gaps(self, xp: Namespace, scaled: Array) -> Array:
        return gaps_below_top(xp, scaled, self.compress_above)

    def uncompressed(self, gap: float) -> float:
        return min(gap, self.compress_above) + float(np.expm1(max(gap - self.compress_above, 0)))

    def describe(
        self, xp: Namespace, logits: Array, counts: Array = None
    ) -> tuple[Array, Array, Array]:
        """The gaps, the first four row features, and the log-sum-exp."""
        scaled = by_column(xp, logits) * self.scale
        top = xp.max(scaled, axis=1, keepdims=True)
        terms = counted(xp.exp(scaled - top), counts)
        log_sum = top + xp.log(xp.sum(terms, axis=1, keepdims=True))
        scaled = scaled + self.bias
        gaps = self.gaps(xp, scaled)
        odds = counted(xp.exp(-gaps), counts)
        total = xp.sum(odds, axis=1)
        second = xp.min(xp.where(is_top(xp, scaled), math.inf, gaps), axis=1)
        variance = row_means(xp, (gaps - row_means(xp, gaps, counts)[:, None]) ** 2, counts)
        deviation = xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1.0)), 0.0)
        features = [
            xp.log(xp.maximum(1 - 1 / total, self.least_doubt)),
            xp.log(total) + xp.sum(odds * gaps, axis=1) / total,  # the entropy
            xp.log(second + self.gap_offset),
            xp.log(deviation + self.gap_offset),
        ]
        return gaps, xp.stack(features, axis=1), log_sum


class NetworkInputs(Map, name="network_inputs", version=1):
    """From logits to the columns ``[gaps, whitened gaps, standardised row features]``."""

    summary: RowSummary
    typical_level: float  # the median log-sum-exp
    centre: Floats
    spread: Floats
    clip: float
    whitening: Floats | None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        gaps, features, log_sum = self.summary.describe(xp, logits)
        standard = self._standardise(xp, [gaps, features], log_sum)
        if self.whitening is None:
            return xp.concat([gaps, standard], axis=1)
        k = self.whitening.shape[0]
        return xp.concat(
            [gaps, xp.matmul(standard[:, :k], self.whitening), standard[:, k:]], axis=1
        )

    def _standardise(self, xp: Namespace, columns: list[Array], log_sum: Array) -> Array:
        table = xp.concat([*columns, xp.asinh(log_sum - self.typical_level)], axis=1)
        return xp.clip((table - self.centre) / self.spread, -self.clip, self.clip)


class CountedInputs(NetworkInputs, name="counted_inputs", version=1):
    """From a short list to the columns ``[gaps, log counts, standardised row features]``."""

    def apply(self, xp: Namespace, short: Array) -> Array:
        k = short.shape[1] // 2
        gaps, features, log_sum = self.summary.describe(xp, short[:, :k], short[:, k:])
        standard = self._standardise(xp, [features], log_sum)
        return xp.concat([gaps, log_counts(xp, short[:, k:]), standard], axis=1)


def learn_features(
    data: CalibrationSet, scale: float, bias: Floats, counts: Floats | None = None
) -> tuple[NetworkInputs, Floats]:
    """Learn the standardisation. Also returns the float32 features of the rows."""
    summary = RowSummary(scale, bias, _COMPRESS_ABOVE, _LEAST_COMPLEMENT, _GAP_OFFSET)
    n_rows, n_classes = data.logits.shape
    features = np.empty((n_rows, 2 * n_classes + N_ROW_FEATURES), dtype=np.float32)
    columns, log_sums = features[:, n_classes:], np.empty(n_rows)
    blocks = list(row_blocks(n_rows, n_classes))
    for rows in blocks:
        logits = data.logits[rows].astype(np.float64)
        described = np.hstack(summary.describe(np, logits, counts_of(counts, rows)))
        columns[rows], log_sums[rows] = described, described[:, -1]
    features[:, :n_classes] = columns[:, :n_classes]

    order = np.argsort(log_sums)
    middle = np.searchsorted(np.cumsum(data.weights[order]), data.total_weight / 2)
    median = float(log_sums[order[middle]])
    columns[:, -1] = np.arcsinh(log_sums - median)

    shares = data.weights / data.total_weight
    centre = np.sum([shares[rows] @ columns[rows] for rows in blocks], axis=0)
    variance = np.sum([shares[rows] @ (columns[rows] - centre) ** 2 for rows in blocks], axis=0)
    spread = np.sqrt(variance) + 1e-3
    for rows in blocks:
        columns[rows] = np.clip((columns[rows] - centre) / spread, -_CLIP, _CLIP)
    if counts is not None:
        columns[:, :n_classes] = log_counts(np, counts)
        standard = centre[n_classes:], spread[n_classes:]
        return CountedInputs(summary, median, *standard, _CLIP, None), features
    whitening = None
    if n_classes <= MATRIX_CLASSES:
        whitening = _whiten(columns[:, :n_classes], shares, blocks)
    return NetworkInputs(summary, median, centre, spread, _CLIP, whitening), features


def _whiten(standard: Floats, shares: Floats, blocks: list[slice]) -> Floats:
    """Decorrelate the columns in place, and return the matrix that does it.

    A factorised posterior cannot express the correlations that correlated inputs give to the
    weights, and pays for that by switching units off.
    """
    covariance = sum((standard[rows].T * shares[rows]) @ standard[rows] for rows in blocks)
    variances, axes = np.linalg.eigh(covariance)
    gains = (variances + _WHITENING_RIDGE) ** -0.5
    gains /= np.sqrt(max(np.mean(variances * gains**2), _WHITENING_RIDGE))
    whitening = (axes * gains) @ axes.T
    for rows in blocks:
        standard[rows] = standard[rows] @ whitening
    return whitening
