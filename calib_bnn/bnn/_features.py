"""What the structured network sees of a row of logits: its gaps after a base map."""

import math

import numpy as np

from calib_bnn._core import CalibrationSet, Record
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import by_column, is_top
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks

N_ROW_FEATURES = 5
# Beyond this gap a class has no probability to speak of, and only its order of magnitude counts.
_COMPRESS_ABOVE = 14.0
_CLIP = 4.0
# These keep the logarithms of the row features finite.
_LEAST_DOUBT = 1e-12
_GAP_OFFSET = 0.05
_LOG_OF_NONE = -1e4
# Beyond this many classes a K×K matrix costs more than all the rest, and is left out.
MATRIX_CLASSES = 128
# Added to each variance before whitening, so that directions of pure noise are not blown up.
_WHITENING_RIDGE = 0.05


def counted(values: Array, counts: Array) -> Array:
    return values if counts is None else values * counts


def row_means(xp: Namespace, values: Array, counts: Array) -> Array:
    if counts is None:
        return xp.mean(values, axis=1)
    return xp.sum(values * counts, axis=1) / xp.sum(counts, axis=1)


def log_counts(xp: Namespace, counts: Array) -> Array:
    """Finite, as gradients need, but so low for a count of 0 that its exponential is 0 again."""
    return xp.where(counts > 0, xp.log(xp.maximum(counts, 1.0)), _LOG_OF_NONE)


class RowSummary(Record, name="row_summary", version=1):
    """A gap is how far a class trails the top class after the base map, a scale and a bias."""

    scale: float
    bias: Floats
    compress_above: float
    least_doubt: float
    gap_offset: float

    def gaps(self, xp: Namespace, scaled: Array) -> Array:
        gaps = xp.max(scaled, axis=1, keepdims=True) - scaled
        excess = xp.maximum(gaps - self.compress_above, 0.0)
        return xp.minimum(gaps, self.compress_above) + xp.log1p(excess)

    def describe(
        self, xp: Namespace, logits: Array, counts: Array = None
    ) -> tuple[Array, Array, Array]:
        """The gaps, four features of each row, and its level, which a softmax discards.

        ``counts`` says how many classes each logit stands for, where that is not one.
        """
        scaled = by_column(xp, logits) * self.scale
        peak = xp.max(scaled, axis=1, keepdims=True)
        level = peak + xp.log(xp.sum(counted(xp.exp(scaled - peak), counts), axis=1, keepdims=True))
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
        return gaps, xp.stack(features, axis=1), level


class NetworkInputs(Map, name="network_inputs", version=1):
    """From logits to the columns ``[gaps, whitened gaps, standardised row features]``."""

    summary: RowSummary
    typical_level: float
    centre: Floats
    spread: Floats
    clip: float
    whitening: Floats | None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        gaps, features, level = self.summary.describe(xp, logits)
        columns = xp.concat([gaps, features, xp.asinh(level - self.typical_level)], axis=1)
        standard = xp.clip((columns - self.centre) / self.spread, -self.clip, self.clip)
        if self.whitening is None:
            return xp.concat([gaps, standard], axis=1)
        k = self.whitening.shape[0]
        return xp.concat(
            [gaps, xp.matmul(standard[:, :k], self.whitening), standard[:, k:]], axis=1
        )


class CountedInputs(NetworkInputs, name="counted_inputs", version=1):
    """From ``[logits, counts]`` to ``[gaps, log counts, standardised row features]``."""

    def apply(self, xp: Namespace, short: Array) -> Array:
        k = short.shape[1] // 2
        gaps, features, level = self.summary.describe(xp, short[:, :k], short[:, k:])
        columns = xp.concat([features, xp.asinh(level - self.typical_level)], axis=1)
        standard = xp.clip((columns - self.centre) / self.spread, -self.clip, self.clip)
        return xp.concat([gaps, log_counts(xp, short[:, k:]), standard], axis=1)


def learn_features(
    data: CalibrationSet, scale: float, bias: Floats, counts: Floats | None = None
) -> tuple[NetworkInputs, Floats]:
    """Learn the standardisation. Also returns the float32 features of the rows."""
    summary = RowSummary(scale, bias, _COMPRESS_ABOVE, _LEAST_DOUBT, _GAP_OFFSET)
    n_rows, n_classes = data.logits.shape
    features = np.empty((n_rows, 2 * n_classes + N_ROW_FEATURES), dtype=np.float32)
    columns, levels = features[:, n_classes:], np.empty(n_rows)
    blocks = list(row_blocks(n_rows, n_classes))
    for rows in blocks:
        logits, sizes = (
            data.logits[rows].astype(np.float64),
            None if counts is None else counts[rows],
        )
        described = np.hstack(summary.describe(np, logits, sizes))
        columns[rows], levels[rows] = described, described[:, -1]
    features[:, :n_classes] = columns[:, :n_classes]

    order = np.argsort(levels)
    middle = np.searchsorted(np.cumsum(data.weights[order]), data.total_weight / 2)
    typical_level = float(levels[order[middle]])
    columns[:, -1] = np.arcsinh(levels - typical_level)

    shares = data.weights / data.total_weight
    centre = np.sum([shares[rows] @ columns[rows] for rows in blocks], axis=0)
    variance = np.sum([shares[rows] @ (columns[rows] - centre) ** 2 for rows in blocks], axis=0)
    spread = np.sqrt(variance) + 1e-3
    for rows in blocks:
        columns[rows] = np.clip((columns[rows] - centre) / spread, -_CLIP, _CLIP)
    if counts is not None:
        columns[:, :n_classes] = log_counts(np, counts)
        standard = centre[n_classes:], spread[n_classes:]
        return CountedInputs(summary, typical_level, *standard, _CLIP, None), features
    whitening = None
    if n_classes <= MATRIX_CLASSES:
        whitening = _whiten(columns[:, :n_classes], shares, blocks)
    return NetworkInputs(summary, typical_level, centre, spread, _CLIP, whitening), features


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
