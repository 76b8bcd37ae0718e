"""The two architectures. Each maps a block of features to logits, in NumPy or in JAX."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calib_bnn._core.record import storable
from calib_bnn._variational.weights import Array, Block, Draw, relu_blocks, relu_layers
from calib_bnn.bnn._features import N_ROW_FEATURES

# The monotone part is linear in the gap between these points.
_SEGMENT_STARTS = np.array([0, 0.5, 1.25, 2.5, 4, 6, 9, 14], dtype=np.float32)[:, None]
_SEGMENT_WIDTHS = np.diff(_SEGMENT_STARTS, axis=0, append=np.float32(np.inf))


@storable
class PlainNetwork(NamedTuple):
    """A ReLU network from logits to logits, with the prior N(0, 1) on every weight."""

    n_classes: int
    widths: tuple[int, ...]

    def blocks(self, prior_scale: float | None = None) -> tuple[Block, ...]:
        sizes = (self.n_classes, *self.widths)
        blocks = [
            *relu_blocks("hidden", sizes, scaled_prior=False),
            Block("output", (sizes[-1], self.n_classes), start_spread=sizes[-1] ** -0.5),
            Block("output_bias", (1, self.n_classes)),
        ]
        return tuple(block._replace(prior_variance=(prior_scale or 1.0) ** 2) for block in blocks)

    def logits(self, xp: Any, draw: Draw, features: Array) -> Array:
        hidden = relu_layers(xp, draw, "hidden", len(self.widths), features)
        return draw.dense("output", hidden, "output_bias")


@storable
class StructuredNetwork(NamedTuple):
    """A network on the gaps that is the base map while its weights are zero.

    The monotone part bends the gaps of a row by one increasing function, so it keeps their order.
    The class part, absent when ``class_widths`` is None, treats each class in its own way.
    """

    n_classes: int
    slope_widths: tuple[int, ...]
    class_widths: tuple[int, ...] | None
    has_matrix: bool

    def blocks(self, prior_scale: float | None = None) -> tuple[Block, ...]:
        k, n_segments = self.n_classes, len(_SEGMENT_STARTS)
        prior = None if prior_scale is None else prior_scale**2
        slope_sizes = (N_ROW_FEATURES, *self.slope_widths)
        blocks = [
            # The base map has fitted the scale; a wide prior would let a few rows fit it again.
            Block("slope", (1, 1), 0.1),
            Block("segment_slopes", (1, n_segments), prior),
            *relu_blocks("slope_hidden", slope_sizes, scaled_prior=True),
            Block("slope_output", (slope_sizes[-1], n_segments), prior, 0.003),
        ]
        if self.class_widths is None:
            return tuple(blocks)
        blocks.append(Block("class_scale", (1, k), prior, 0.003, step_scale=0.3))
        blocks.append(Block("class_bias", (1, k), prior))
        if self.has_matrix:
            blocks.append(Block("matrix", (k, k), prior, 0.01 / k, step_scale=1 / k))
        if self.class_widths:
            blocks += relu_blocks("class_hidden", (k, *self.class_widths), scaled_prior=True)
            shape = (self.class_widths[-1], k)
            blocks.append(Block("class_output", shape, prior, 0.003, step_scale=0.3))
        return tuple(blocks)

    def logits(self, xp: Any, draw: Draw, features: Array) -> Array:
        k = self.n_classes
        gaps, white_gaps, row_features = (
            features[:, :k],
            features[:, k : 2 * k],
            features[:, 2 * k :],
        )
        hidden = relu_layers(xp, draw, "slope_hidden", len(self.slope_widths), row_features)
        log_slopes = draw.dense("slope_output", hidden, "segment_slopes") + draw.vector("slope")
        lengths = xp.minimum(xp.maximum(gaps[:, None] - _SEGMENT_STARTS, 0), _SEGMENT_WIDTHS)
        logits = _sum_segments(xp, -xp.exp(xp.minimum(log_slopes, 20)), lengths)
        if self.class_widths is None:
            return logits
        leads = gaps.mean(axis=1, keepdims=True) - gaps
        logits += draw.vector("class_scale") * leads
        if self.has_matrix:
            logits += draw.dense("matrix", leads)
        if self.class_widths:
            hidden = relu_layers(xp, draw, "class_hidden", len(self.class_widths), white_gaps)
            logits += draw.dense("class_output", hidden)
        logits += draw.vector("class_bias")
        return logits


def _sum_segments(xp: Any, slopes: Array, lengths: Array) -> Array:
    """Sum ``slopes`` (..., rows, segments) times ``lengths`` (rows, segments, K) over segments."""
    if xp is np:  # NumPy has draws on the first axis, and needs BLAS where JAX fuses the loop.
        return (slopes.swapaxes(0, 1) @ lengths).swapaxes(0, 1)
    return (slopes[:, :, None] * lengths).sum(axis=1)


Network: TypeAlias = PlainNetwork | StructuredNetwork
