"""The log loss of a network that has only its last layer, with derivatives in those weights.

They are written out so that a fit which needs no more than that layer needs no JAX. Rows are the
last axis throughout, which gives NumPy long loops.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from calib_bnn._core import CalibrationSet
from calib_bnn._core.threads import map_blocks
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn.bnn._architectures import SEGMENT_STARTS, LearnedShape, segment_lengths
from calib_bnn.bnn._features import N_ROW_FEATURES
from calib_bnn.bnn._last_layer import Expansion
from calib_bnn.bnn._prior import GREATEST_LOG_SLOPE

# Under more weight than this, float32's rounding would rival the prior.
_SINGLE_WEIGHT = 1e6
_BLOCK_SCORES, _KEPT_SCORES, _LEAST_WIDTH = 1 << 17, 1 << 20, 48
# Products of two probabilities stay clear of float32's slow denormals.
LEAST_EXPONENT = -35.0


def _total(parts: Iterable[Expansion], rounding: float) -> Expansion:
    loss, gradient, curvature = 0.0, np.zeros(1), np.zeros((1, 1))
    for part in parts:
        loss += part.loss
        gradient = gradient + part.gradient
        curvature = curvature if part.curvature is None else curvature + part.curvature
    # Rounding must not leave a flat direction curving downwards.
    curvature[np.diag_indices_from(curvature)] += rounding * curvature.diagonal().max()
    return Expansion(loss, gradient, None if part.curvature is None else curvature)


class CurveProblem(NamedTuple):
    """Two classes, whose log-odds gain ``units @ (mean + weights @ directions)``."""

    data: CalibrationSet
    table: Floats  # the gaps first, and the units last
    mean: Floats
    directions: Floats

    def logits(self, weights: Floats, rows: slice) -> Floats:
        return np.outer([-0.5, 0.5], self._log_odds(weights[None], rows)[0][0])

    def expand(self, draws: Floats, with_curvature: bool) -> Expansion:
        blocks = row_blocks(len(self.table), len(self.mean))
        return _total(map_blocks(partial(self._expand, draws), blocks), 1e-12)

    def _log_odds(self, draws: Floats, rows: slice) -> tuple[Floats, Floats]:
        table = self.table[rows]
        units = table[:, -len(self.mean) :].T.astype(np.float64)
        return table[:, 0] - table[:, 1] + (self.mean + draws @ self.directions) @ units, units

    def _expand(self, draws: Floats, rows: slice) -> Expansion:
        log_odds, units = self._log_odds(draws, rows)
        weights, signs = self.data.weights[rows], 1 - 2 * self.data.labels[rows]
        wrong, design = expit(signs * log_odds), self.directions @ units
        gradient = design @ (weights * signs * wrong.mean(axis=0))
        design *= np.sqrt(weights * (wrong * (1 - wrong)).mean(axis=0))
        loss = np.logaddexp(0, signs * log_odds).mean(axis=0) @ weights
        return Expansion(float(loss), gradient, design @ design.T)


class _Block(NamedTuple):
    rows: slice
    lengths: Floats  # (segments, K, rows)
    outputs: Floats  # (1 + rank, segments, rows): the prior's mean log slopes, and its directions
    ramps: Floats  # (ramps, rows)
    leads: Floats  # (K, rows)
    local: Floats  # (features, K, rows)
    offsets: Floats | float


@dataclass
class SlopeProblem:
    """The weights: the prior's directions, ramps, class scales, class biases and local features."""

    data: CalibrationSet
    table: Floats
    shape: LearnedShape
    prior: Floats  # (1 + rank, units, segments)
    further_mean: Floats  # of the weights after the ramps
    has_counts: bool
    _kept: dict[int, _Block] = field(default_factory=dict)

    @property
    def dtype(self) -> type:
        return np.float32 if self.data.total_weight <= _SINGLE_WEIGHT else np.float64

    def logits(self, weights: Floats, rows: slice) -> Floats:
        return self._forward(weights[None].astype(self.dtype), self._read(rows))[0][0]

    def expand(self, draws: Floats, with_curvature: bool) -> Expansion:
        draws, rounding = draws.astype(self.dtype), 4 * float(np.finfo(self.dtype).eps) + 1e-12

        def expand_rows(rows: slice) -> Expansion:
            block = self._kept.get(rows.start) or self._read(rows)
            if self.data.logits.size <= _KEPT_SCORES:
                self._kept[rows.start] = block
            return self._expand(draws, block, with_curvature)

        n_rows, k = self.data.logits.shape
        blocks = list(row_blocks(n_rows, max(k, _LEAST_WIDTH), _BLOCK_SCORES))
        return _total((map_blocks if blocks[1:] else map)(expand_rows, blocks), rounding)

    def _read(self, rows: slice) -> _Block:
        k, table = self.data.n_classes, self.table[rows].T
        gaps: Floats = np.ascontiguousarray(table[:k], self.dtype)
        rest: Floats = np.ascontiguousarray(table[2 * k + N_ROW_FEATURES :], self.dtype)
        units, ramps, local = np.split(rest, [self.prior.shape[1], self.shape.n_units])
        return _Block(
            rows,
            segment_lengths(np, gaps, SEGMENT_STARTS).swapaxes(0, 1),
            self.prior.mT.astype(self.dtype) @ units,
            ramps,
            gaps.mean(axis=0) - gaps,
            local.reshape(-1, *gaps.shape),
            np.ascontiguousarray(table[k : 2 * k]) if self.has_counts else 0.0,
        )

    def _forward(self, draws: Floats, block: _Block) -> tuple[Floats, Floats]:
        """The logits (draws, K, rows) and the slopes (draws, segments, rows)."""
        k, rank = self.data.n_classes, len(self.prior) - 1
        bends, steps, further = np.split(draws, [rank, rank + len(block.ramps)], axis=1)
        log_slopes = block.outputs[0] + np.tensordot(bends, block.outputs[1:], 1)
        log_slopes += (steps @ block.ramps)[:, None]
        slopes = np.exp(log_slopes.clip(-np.inf, GREATEST_LOG_SLOPE))
        logits = block.offsets - np.einsum("dsr,skr->dkr", slopes, block.lengths)
        if self.shape.has_class_terms:
            further = further + self.further_mean.astype(draws.dtype)
            logits += further[:, :k, None] * block.leads + further[:, k : 2 * k, None]
        if self.shape.n_local:
            logits += np.tensordot(further[:, 2 * k :], block.local, 1)
        return logits, slopes

    def _expand(self, draws: Floats, block: _Block, with_curvature: bool) -> Expansion:
        labels, counts = self.data.labels[block.rows], self.data.weights[block.rows]
        weights = counts.astype(draws.dtype)
        at_label = slice(None), labels, np.arange(len(labels))
        logits, slopes = self._forward(draws, block)
        logits -= logits.max(axis=1, keepdims=True)
        proba = np.exp(logits.clip(LEAST_EXPONENT, 0))
        totals = proba.sum(axis=1)
        loss = (np.log(totals) - logits[at_label]).mean(axis=0) @ counts
        proba /= totals[:, None]

        errors = proba * weights
        errors[at_label] -= weights
        by_slope = -np.mean(slopes * np.einsum("dkr,skr->dsr", errors, block.lengths), axis=0)
        errors = errors.mean(axis=0)
        gradient = [np.tensordot(block.outputs[1:], by_slope), block.ramps @ by_slope.sum(axis=0)]
        if self.shape.has_class_terms:
            gradient += [np.einsum("kr,kr->k", errors, block.leads), errors.sum(axis=1)]
        gradient.append(np.tensordot(block.local, errors))
        curvature = None
        if with_curvature:
            curvature = self._curvature(block, slopes.mean(axis=0), proba.mean(axis=0), weights)
        return Expansion(float(loss), np.concatenate(gradient), curvature)

    def _curvature(self, block: _Block, slopes: Floats, proba: Floats, weights: Floats) -> Floats:
        """Each row adds the covariance over classes of the logits' derivatives."""
        bends = np.concatenate([-slopes[None], block.outputs[1:] * -slopes])
        moves = np.concatenate([np.einsum("csr,skr->ckr", bends, block.lengths), block.local])
        moves -= np.einsum("ckr,kr->cr", moves, proba)[:, None]
        moves *= (roots := np.sqrt(proba * weights))
        # The first move scales all slopes alike, and each ramp is a multiple of it.
        ramps, k, flat = block.ramps, len(proba), moves[1:].reshape(len(moves) - 1, -1)
        with_first = np.einsum("ckr,kr->cr", moves, moves[0])

        rank = len(bends) - 1
        at_ramps = slice(rank, rank + len(ramps))
        at_classes = slice(at_ramps.stop, at_ramps.stop + 2 * k * self.shape.has_class_terms)
        at_others = np.r_[:rank, at_classes.stop : self.shape.n_weights]
        half = np.zeros((self.shape.n_weights, self.shape.n_weights), proba.dtype)
        half[np.ix_(at_others, at_others)] = flat @ flat.T / 2
        half[at_ramps, at_ramps] = (ramps * with_first[0]) @ ramps.T / 2
        half[at_others, at_ramps] = with_first[1:] @ ramps.T
        if self.shape.has_class_terms:
            # A class's scale and bias move its logit alone, which spares a factor of K.
            own = np.stack([block.leads * roots, roots])
            across = moves[1:].swapaxes(0, 1) @ own.transpose(1, 2, 0)
            half[at_others, at_classes] = across.transpose(1, 2, 0).reshape(-1, 2 * k)
            half[at_ramps, at_classes] = ramps @ (own * moves[0]).reshape(2 * k, -1).T
            means = (own * np.sqrt(proba)).reshape(2 * k, -1)
            among = -(means @ means.T).reshape(2, k, 2, k)
            among[:, range(k), :, range(k)] = np.einsum("akr,bkr->kab", own * (1 - proba), own)
            half[at_classes, at_classes] = among.reshape(2 * k, -1) / 2
        return half + half.T
