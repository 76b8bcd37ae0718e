"""The best scale for a set of logits. Most calibrators start from it.

In one dimension a bracket replaces the line search, so the loss itself is never needed. The shared
Newton solver takes 1.2 to 1.5 times as long on 10 to 100 classes.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Floats, row_blocks

# Beyond this many scores float32 pays for itself; its error is far below the sampling error.
FLOAT32_FROM = 1 << 18
# NumPy reduces short rows slowly, so narrow blocks are stored by column.
_BY_COLUMN_BELOW = 48
# A scale this far below the natural one gives uniform output, and still keeps the order.
_LEAST_SCALE = 1e-6
# exp of anything lower is negligible, and would be a slow denormal in float32.
_LEAST_EXPONENT = -60.0
# The best temperature of useless or reversed scores is infinite, which would erase them.
_LEAST_MARGIN = 0.3
_WARM_START_ROWS = 1000
_WARM_START_STEPS = 100
# A margin this many times the median comes from a mask such as -1e9, and says nothing of the scale.
_MASK_RATIO = 1e3
# After scaling, a logit this far below the top has probability 0 in float64: it is a mask.
MASK_GAP = 745.0


class TemperatureFit(NamedTuple):
    inverse_temperature: float
    curvature: float  # second derivative of the summed loss in the inverse temperature
    n_iter: int
    typical_margin: float  # mean distance between the logits of a label and of its best rival


class _ScaleLoss:
    """The log loss of ``softmax(scale * logits)``, on logits in units of a typical margin."""

    def __init__(
        self, data: CalibrationSet, smoothing: bool, dtype: type, counts: Floats | None = None
    ) -> None:
        self.counts = counts
        n_rows, n_classes = data.logits.shape
        self.blocks: list[tuple[Floats, slice]] = []
        own, rival = np.empty(n_rows), np.empty(n_rows)
        for rows in row_blocks(n_rows, n_classes):
            logits = data.logits[rows]
            if n_classes < _BY_COLUMN_BELOW:
                logits = np.asfortranarray(logits)
            gaps: Floats = np.empty_like(logits, dtype=dtype)
            top = row_maxima(logits)[:, None]
            np.subtract(logits, top, out=gaps, dtype=np.result_type(logits, dtype))
            at_label = np.arange(len(gaps)), data.labels[rows]
            own[rows] = gaps[at_label]
            gaps[at_label] = -np.inf
            rival[rows] = row_maxima(gaps)
            gaps[at_label] = own[rows]
            self.blocks.append((gaps, rows))
        # A pseudo-count of a half goes to the nearest wrong class. That bounds the scale on
        # separated rows, and unlike a uniform target it is not swayed by hugely negative logits.
        share = 0.5 / (data.total_weight + 1) if smoothing else 0.0
        margins = np.subtract(own, rival, out=rival)
        median = _median_size(margins, data.weights)
        margins[margins > _MASK_RATIO * median] = median
        # Smoothing gives a masked label the same probability at any scale, so it has no say.
        self.weights = data.weights * ~(smoothing & (margins < -_MASK_RATIO * median))
        self.target = float(self.weights @ (own - share * margins))
        self.unit = float(self.weights @ np.abs(margins)) / data.total_weight

    def derivatives(self, scale: float) -> tuple[float, float]:
        slope, curvature = -self.target * scale, 0.0
        for gaps, rows in self.blocks:
            weights = self.weights[rows]
            scaled = gaps * scale
            scaled.clip(_LEAST_EXPONENT, 0.0, out=scaled)  # Much faster than np.maximum.
            terms = np.exp(scaled)
            if self.counts is not None:
                terms *= self.counts[rows]
            total = np.einsum("ij->i", terms)
            terms *= scaled
            mean = np.einsum("ij->i", terms) / total
            slope += float(weights @ mean)
            curvature += float(weights @ (np.einsum("ij,ij->i", terms, scaled) / total - mean**2))
        return slope / scale, curvature / scale**2


def row_maxima(values: Floats) -> Floats:
    if not values.flags.c_contiguous:
        return values.max(axis=1)
    # Along short contiguous rows, NumPy's argmax is about three times as fast as its max.
    return values[np.arange(len(values)), values.argmax(axis=1)]


def _median_size(margins: Floats, weights: Floats) -> float:
    """The weighted median of the sizes that are not 0."""
    order = np.argsort(np.abs(margins))
    totals = weights[order].astype(np.float64, copy=False)
    totals[: np.count_nonzero(margins == 0)] = 0
    np.cumsum(totals, out=totals)
    return abs(float(margins[order[np.searchsorted(totals, totals[-1] / 2)]]))


def fit_temperature(
    data: CalibrationSet,
    *,
    smoothing: bool = True,
    max_iter: int = 100,
    counts: Floats | None = None,
) -> TemperatureFit:
    """Minimise the log loss over one positive scale, by Newton steps kept inside a bracket.

    ``counts`` says how many classes each logit stands for.
    """
    # The tolerances are relative step sizes. The error left after a step is below their square.
    if data.logits.size <= FLOAT32_FROM or counts is not None:
        return _minimise(_ScaleLoss(data, smoothing, np.float64, counts), 0.0, 1e-6, max_iter)
    start = 0.0
    if len(data.labels) >= 4 * _WARM_START_ROWS:
        sample = data.take(slice(None, None, len(data.labels) // _WARM_START_ROWS))
        rough = _minimise(_ScaleLoss(sample, True, np.float32), 0.0, 0.1, _WARM_START_STEPS)
        start = rough.inverse_temperature
    return _minimise(_ScaleLoss(data, smoothing, np.float32), start, 1e-2, max_iter)


def usable_scale(data: CalibrationSet) -> float:
    """The best inverse temperature, unless that would leave nothing of the scores."""
    best = fit_temperature(data)
    least = _LEAST_MARGIN / best.typical_margin if best.typical_margin else 0.0
    return float(max(best.inverse_temperature, least))


def _minimise(loss: _ScaleLoss, start: float, tolerance: float, max_iter: int) -> TemperatureFit:
    if loss.unit == 0:  # Every label ties with its best rival, so no scale is better than 1.
        return TemperatureFit(1.0, 0.0, 0, 0.0)
    least = _LEAST_SCALE / loss.unit
    scale = max(start or 2.0 / loss.unit, least)
    low, high, curvature = 0.0, np.inf, 0.0
    last_scale = last_curvature = 0.0
    for n_iter in range(1, max_iter + 1):
        slope, curvature = loss.derivatives(scale)
        if loss.target == 0 and -slope * scale < 1e-12 * loss.weights.sum():
            _warn(
                "every row's top class is right, so the best temperature is 0; keep smoothing=True"
            )
            return TemperatureFit(scale, curvature, n_iter, loss.unit)
        low, high = (low, scale) if slope > 0 else (scale, high)
        step = -slope / curvature if curvature > 0 else -np.copysign(np.inf, slope)
        if abs(step) <= tolerance * scale and last_scale and scale != last_scale:
            # Two curvatures give the third derivative, which saves a pass over the rows.
            bend = (1 - last_curvature / curvature) / (scale - last_scale)
            step -= float(np.clip(bend * step / 2, -0.5, 0.5)) * step
            return TemperatureFit(scale + step, curvature, n_iter, loss.unit)
        if abs(step) <= tolerance**2 * scale:
            return TemperatureFit(scale + step, curvature, n_iter, loss.unit)
        if high <= least or high - low <= tolerance**2 * low:
            return TemperatureFit(scale, curvature, n_iter, loss.unit)
        last_scale, last_curvature = scale, curvature
        proposal = float(np.clip(scale + step, scale / 8, scale * 8))
        scale = proposal if low < proposal < high else float(np.sqrt(low * high))
    _warn(f"it reached max_iter={max_iter}; raise max_iter")
    return TemperatureFit(scale, curvature, max_iter, loss.unit)


def _warn(reason: str) -> None:
    warnings.warn(f"The temperature fit stopped early: {reason}.", ConvergenceWarning, stacklevel=5)
