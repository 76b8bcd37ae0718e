"""What the structured network sees of a row of logits."""

from typing import NamedTuple

import numpy as np

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._core.record import storable
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Floats
from calib_bnn.bnn._base_map import BaseMap

N_ROW_FEATURES = 5
# Beyond this gap a class has no probability to speak of, and only its order of magnitude counts.
_COMPRESS_ABOVE = 14.0
_CLIP = 4.0
# Beyond this many classes a K×K matrix costs more than all the rest, and is left out.
MATRIX_CLASSES = 128
# Added to each variance before whitening, so that directions of pure noise are not blown up.
_WHITENING_RIDGE = 0.05


@storable
class GapFeatures(NamedTuple):
    """Turns logits into the columns ``[gaps, whitened gaps, standardised row features]``.

    A gap is how far a class trails the top class after the base map.
    """

    base_map: BaseMap
    typical_level: float
    centre: Floats
    spread: Floats
    whitening: Floats | None

    def transform(self, logits: Floats) -> Floats:
        columns = _describe(logits, self.base_map)
        gaps = columns[:, : logits.shape[1]]
        columns[:, -1] = np.arcsinh(columns[:, -1] - self.typical_level)
        standard = np.clip((columns - self.centre) / self.spread, -_CLIP, _CLIP)
        if self.whitening is not None:
            standard[:, :-N_ROW_FEATURES] = standard[:, :-N_ROW_FEATURES] @ self.whitening
        return np.hstack([gaps, standard])


def learn_features(data: CalibrationSet, base_map: BaseMap) -> tuple[GapFeatures, Floats]:
    """Learn the standardisation. Also returns the float32 features of the rows."""
    n_rows, n_classes = data.logits.shape
    features = np.empty((n_rows, 2 * n_classes + N_ROW_FEATURES), dtype=np.float32)
    columns, levels = features[:, n_classes:], np.empty(n_rows)
    blocks = list(row_blocks(n_rows, n_classes))
    for rows in blocks:
        described = _describe(data.logits[rows].astype(np.float64), base_map)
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
    whitening = None
    if n_classes <= MATRIX_CLASSES:
        whitening = _whiten(columns[:, :n_classes], shares, blocks)
    return GapFeatures(base_map, typical_level, centre, spread, whitening), features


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


def _describe(logits: Floats, base_map: BaseMap) -> Floats:
    """The gaps, then the row features. The last is the row's level, which a softmax discards."""
    # Classes run down the first axis here, because NumPy reduces short rows slowly.
    scaled = np.multiply(logits.T, base_map.scale, order="C")
    peak = scaled.max(axis=0)
    level = peak + np.log(np.exp(scaled - peak).sum(axis=0))
    scaled += base_map.bias[:, None]
    gaps = scaled.max(axis=0) - scaled
    gaps = np.minimum(gaps, _COMPRESS_ABOVE) + np.log1p(np.maximum(gaps - _COMPRESS_ABOVE, 0))
    odds = np.exp(-gaps)
    total = odds.sum(axis=0)
    is_top = gaps == 0
    second = np.where(is_top.sum(axis=0) > 1, 0, np.where(is_top, np.inf, gaps).min(axis=0))
    row_features = [
        np.log(np.maximum(1 - 1 / total, 1e-12)),
        np.log(total) + (odds * gaps).sum(axis=0) / total,  # the entropy
        np.log(second + 0.05),
        np.log(gaps.std(axis=0) + 0.05),
        level,
    ]
    return np.vstack([gaps, row_features]).T
