"""The two architectures. Each maps a block of features to logits, in any array library."""

import math
from itertools import pairwise
from typing import TypeAlias

from calib_bnn._core import Record
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn._variational.weights import Draw, WeightBlock, relu_blocks, relu_layers


class PlainNetwork(Record, name="plain_network", version=1):
    """A ReLU network from logits to logits, with the prior N(0, 1) on every weight."""

    n_classes: int
    widths: tuple[int, ...]

    def blocks(self, prior_scale: float | None = None) -> tuple[WeightBlock, ...]:
        sizes = (self.n_classes, *self.widths)
        blocks = [
            *relu_blocks("hidden", sizes, scaled_prior=False),
            WeightBlock("output", (sizes[-1], self.n_classes), start_spread=sizes[-1] ** -0.5),
            WeightBlock("output_bias", (1, self.n_classes)),
        ]
        return tuple(block._replace(prior_variance=(prior_scale or 1.0) ** 2) for block in blocks)

    def logits(self, xp: Namespace, draw: Draw, features: Array) -> Array:
        hidden = relu_layers(xp, draw, "hidden", len(self.widths), features)
        return draw.dense("output", hidden, "output_bias")


class StructuredNetwork(Record, name="structured_network", version=1):
    """A network on the gaps that is the base map while its weights are zero.

    The monotone part bends the gaps of a row by one increasing function, so it keeps their order.
    The class part, absent when ``class_widths`` is None, treats each class in its own way.
    """

    n_classes: int
    slope_widths: tuple[int, ...]
    class_widths: tuple[int, ...] | None
    has_matrix: bool
    n_row_features: int
    segment_starts: tuple[float, ...]  # the monotone part is linear in the gap between these
    greatest_log_slope: float

    def blocks(self, prior_scale: float | None = None) -> tuple[WeightBlock, ...]:
        k, n_segments = self.n_classes, len(self.segment_starts)
        prior = None if prior_scale is None else prior_scale**2
        slope_sizes = (self.n_row_features, *self.slope_widths)
        blocks = [
            # The base map has fitted the scale; a wide prior would let a few rows fit it again.
            WeightBlock("slope", (1, 1), 0.1),
            WeightBlock("segment_slopes", (1, n_segments), prior),
            *relu_blocks("slope_hidden", slope_sizes, scaled_prior=True),
            WeightBlock("slope_output", (slope_sizes[-1], n_segments), prior, 0.003),
        ]
        if self.class_widths is None:
            return tuple(blocks)
        blocks.append(WeightBlock("class_scale", (1, k), prior, 0.003, step_scale=0.3))
        blocks.append(WeightBlock("class_bias", (1, k), prior))
        if self.has_matrix:
            blocks.append(WeightBlock("matrix", (k, k), prior, 0.01 / k, step_scale=1 / k))
        if self.class_widths:
            blocks += relu_blocks("class_hidden", (k, *self.class_widths), scaled_prior=True)
            shape = (self.class_widths[-1], k)
            blocks.append(WeightBlock("class_output", shape, prior, 0.003, step_scale=0.3))
        return tuple(blocks)

    def logits(self, xp: Namespace, draw: Draw, features: Array) -> Array:
        k = self.n_classes
        gaps, white_gaps, row_features = (
            features[:, :k],
            features[:, k : 2 * k],
            features[:, 2 * k :],
        )
        hidden = relu_layers(xp, draw, "slope_hidden", len(self.slope_widths), row_features)
        log_slopes = draw.dense("slope_output", hidden, "segment_slopes") + draw.vector("slope")
        segments = [(low, high - low) for low, high in pairwise((*self.segment_starts, math.inf))]
        table = xp.asarray(segments, dtype=gaps.dtype, device=getattr(gaps, "device", None))
        lengths = xp.minimum(xp.maximum(gaps[:, None, :] - table[:, :1], 0), table[:, 1:])
        logits = _sum_segments(
            xp, -xp.exp(xp.minimum(log_slopes, self.greatest_log_slope)), lengths
        )
        if self.class_widths is None:
            return logits
        leads = xp.mean(gaps, axis=1, keepdims=True) - gaps
        logits += draw.vector("class_scale") * leads
        if self.has_matrix:
            logits += draw.dense("matrix", leads)
        if self.class_widths:
            hidden = relu_layers(xp, draw, "class_hidden", len(self.class_widths), white_gaps)
            logits += draw.dense("class_output", hidden)
        logits += draw.vector("class_bias")
        return logits


def _sum_segments(xp: Namespace, slopes: Array, lengths: Array) -> Array:
    """Sum ``slopes`` (..., rows, segments) times ``lengths`` (rows, segments, K) over segments."""
    if slopes.ndim == 2:  # One draw, under JAX, which fuses the loop. A stack of them needs BLAS.
        return xp.sum(slopes[:, :, None] * lengths, axis=1)
    return xp.permute_dims(xp.matmul(xp.permute_dims(slopes, (1, 0, 2)), lengths), (1, 0, 2))


Network: TypeAlias = PlainNetwork | StructuredNetwork
