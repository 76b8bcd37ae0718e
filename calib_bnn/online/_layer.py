"""The layer that corrects a fitted calibrator's logits. It is linear in its weights.

A weight vector has two slopes that all classes share, and then a row of K weights for each feature
of a row of scores. The first feature is 1, so its first ``2 + K`` weights are slopes and biases.
"""

from typing import NamedTuple, Self

import numpy as np

from calib_bnn._core import Record
from calib_bnn._core.draws import draw_stream
from calib_bnn._core.maps import DRAW_ELEMENTS
from calib_bnn._core.numerics import gaps_below_top
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn._inputs.sampling import probe_rows

N_SLOPES = 2
_MOST_WEIGHTS, _MOST_WAVES, _MOST_LINEAR = 200, 40, 13
_FREQUENCIES = 1.0, 30.0
# Scores are taken to be logits, with a typical gap of 2, until more rows than this say otherwise.
_TYPICAL_GAP, _PRIOR_ROWS = 2.0, 5.0


class Design(NamedTuple):
    """Rows as the layer sees them."""

    offsets: Array  # (n, K), the fitted calibrator's logits
    slopes: Array  # (2, n, K), along those and along the raw scores
    features: Array  # (n, H)

    def take(self, rows: Ints | slice) -> "Design":
        return Design(self.offsets[rows], self.slopes[:, rows], self.features[rows])

    def logits(self, xp: Namespace, weights: Array) -> Array:
        """Of shape (draws, n, K), for weights of shape (draws, P) that may omit later features."""
        n_draws, n_classes = weights.shape[0], self.offsets.shape[1]
        matrices = xp.reshape(weights[:, N_SLOPES:], (n_draws, -1, n_classes))
        logits = self.offsets + xp.matmul(self.features[:, : matrices.shape[1]], matrices)
        for index in range(N_SLOPES):
            logits = logits + weights[:, index, None, None] * self.slopes[index, ...]
        return logits


class Features(Record, name="online_features", version=1):
    """A constant and, for few classes, each class's gap and random waves over the gaps.

    The waves are random Fourier features, which stand for a Gaussian process.
    """

    scale: float  # of the raw logits
    centre: Floats
    linear: Floats  # (K, columns)
    frequencies: Floats  # (K, waves)
    phases: Floats
    amplitudes: Floats
    compress_above: float = 8.0
    least_probability: float = 1e-12

    @classmethod
    def learn(cls, logits: Floats, weights: Floats, seed: int) -> Self:
        n_classes = logits.shape[1]
        if logits.size > DRAW_ELEMENTS:
            rows = probe_rows(*logits.shape)
            logits, weights = logits[rows], weights[rows]
        logits, trust = logits.astype(np.float64), weights.sum() / (weights.sum() + _PRIOR_ROWS)
        # The nearest rivals, since far classes may be masked.
        rivals = np.sort(logits.max(axis=1, keepdims=True) - logits)[:, 1:5]
        gaps = rivals[:, (rivals.shape[1] - 1) // 2]
        typical = _median(gaps[gaps > 0], weights[gaps > 0]) if gaps.any() else _TYPICAL_GAP
        scale = (_TYPICAL_GAP / typical) ** trust

        gaps = gaps_below_top(np, logits * scale, cls.compress_above)
        gaps -= gaps.mean(axis=1, keepdims=True)
        centre = trust * np.average(gaps, axis=0, weights=weights)
        variance = np.average((gaps - centre) ** 2, axis=0, weights=weights).mean()
        spread = np.sqrt(trust * variance + 1 - trust)

        n_linear = n_classes * (2 < n_classes <= _MOST_LINEAR)
        n_waves = int(np.clip(_MOST_WEIGHTS // n_classes - 1 - n_linear, 0, _MOST_WAVES))
        n_waves *= n_classes <= _MOST_LINEAR
        rng = draw_stream(seed)
        directions = rng.standard_normal((n_classes, n_waves))
        directions -= directions.mean(axis=0)
        directions /= np.linalg.norm(directions, axis=0) * np.sqrt(n_classes / (n_classes - 1))
        frequencies = np.geomspace(*_FREQUENCIES, n_waves)
        return cls(
            scale,
            centre,
            (np.eye(n_classes, n_linear) - 1 / n_classes) / spread,
            directions * frequencies / spread,
            rng.uniform(0, 2 * np.pi, n_waves),
            np.sqrt(2 / frequencies / np.sum(1 / frequencies)),
        )

    def deviations(self, bias: float, slope: float, linear: float, wave: float) -> Floats:
        """Of each weight, from those of each kind."""
        counts = 1, self.linear.shape[1], len(self.phases)
        per_feature = np.repeat([bias, linear, wave], counts)
        return np.append([slope] * N_SLOPES, per_feature.repeat(len(self.centre)))

    def offsets(self, xp: Namespace, proba: Array) -> Array:
        return xp.log(xp.maximum(xp.astype(proba, xp.float64), self.least_probability))

    def design(self, xp: Namespace, proba: Array, logits: Array) -> Design:
        offsets = self.offsets(xp, proba)
        gaps = gaps_below_top(xp, logits * self.scale, self.compress_above)
        slopes = -xp.stack([gaps_below_top(xp, offsets, self.compress_above), gaps])
        parts, centred = [xp.ones_like(gaps[:, :1])], gaps - self.centre
        if self.linear.shape[1]:
            parts.append(xp.matmul(centred, self.linear))
        if self.phases.shape[0]:
            angles = xp.matmul(centred, self.frequencies) + self.phases
            parts.append(xp.sin(angles) * self.amplitudes)
        return Design(offsets, slopes, xp.concat(parts, axis=1))


def _median(values: Floats, weights: Floats) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
