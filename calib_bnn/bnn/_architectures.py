"""The networks. Each maps a table of features to logits, in any array library.

The plain network reads the logits. The others read these columns, as far as they have them:

1. K gaps, K whitened gaps or log counts, and the row features (``_features``);
2. the last layer's units, K columns for the discriminant, and K ranks (``_learned_inputs``);
3. the row's level (``_level``).
"""

import math
import operator
from dataclasses import field
from typing import TypeAlias

from calib_bnn._core import Record
from calib_bnn._inference.variational.weights import Draw, WeightBlock, relu_blocks, relu_layers
from calib_bnn._inputs.arrays import Array, Floats, Namespace

# The knots of the monotone part, which is piecewise linear. The learned prior was trained on them.
SEGMENT_STARTS = (0.0, 0.5, 1.25, 2.5, 4.0, 6.0, 9.0, 14.0)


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

    The monotone part warps the gaps of a row by one increasing function, so it keeps their order.
    The class part, absent when ``class_widths`` is None, treats each class in its own way.
    """

    n_classes: int
    slope_widths: tuple[int, ...]
    class_widths: tuple[int, ...] | None
    has_matrix: bool
    n_row_features: int
    segment_starts: tuple[float, ...]  # the knots of the monotone part
    greatest_log_slope: float
    # Whether log counts take the place of the whitened gaps, which only the class part reads.
    has_counts: bool = field(default=False, kw_only=True)
    # Whether the class part reads the row's level. A matrix without it, as in formats 1 and 2,
    # reads the centred logits and not the whitened gaps.
    has_level: bool = field(default=False, kw_only=True)

    @property
    def has_class_terms(self) -> bool:
        """Whether the class part has a scale and a bias for each class."""
        return True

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
        if self.has_level:
            blocks.append(WeightBlock("class_level", (1, k), prior, 0.003, step_scale=0.3))
        if self.has_matrix:
            blocks.append(WeightBlock("matrix", (k, k), prior, 0.01 / k, step_scale=k**-0.5))
        if self.class_widths:
            sizes = (k + self.has_level, *self.class_widths)
            blocks += relu_blocks("class_hidden", sizes, scaled_prior=True)
            shape = (self.class_widths[-1], k)
            blocks.append(WeightBlock("class_output", shape, prior, 0.003, step_scale=0.3))
        return tuple(blocks)

    def logits(self, xp: Namespace, draw: Draw, features: Array) -> Array:
        return self._logits(xp, draw, features, draw.vector("slope"))

    def _logits(self, xp: Namespace, draw: Draw, features: Array, log_slopes: Array) -> Array:
        k = self.n_classes
        gaps, white_gaps = features[:, :k], features[:, k : 2 * k]
        logits = self._monotone_part(xp, draw, features, log_slopes)
        if self.has_counts:
            logits += features[:, k : 2 * k]
        if self.class_widths is None:
            return logits
        centred = xp.sum(gaps, axis=1, keepdims=True) / k - gaps
        if self.has_class_terms:
            logits += draw.vector("class_scale") * centred
        if self.has_level:
            logits = logits + draw.vector("class_level") * features[:, -1:]
        if self.has_matrix:
            logits += draw.dense("matrix", white_gaps if self.has_level else centred)
        if self.class_widths:
            if self.has_level:
                white_gaps = xp.concat([white_gaps, features[:, -1:]], axis=1)
            hidden = relu_layers(xp, draw, "class_hidden", len(self.class_widths), white_gaps)
            logits += draw.dense("class_output", hidden)
        if self.has_class_terms:
            logits += draw.vector("class_bias")
        return logits

    def _monotone_part(
        self, xp: Namespace, draw: Draw, features: Array, log_slopes: Array
    ) -> Array:
        row_features = features[:, 2 * self.n_classes : 2 * self.n_classes + self.n_row_features]
        hidden = relu_layers(xp, draw, "slope_hidden", len(self.slope_widths), row_features)
        log_slopes = draw.dense("slope_output", hidden, "segment_slopes") + log_slopes
        return self._warped_gaps(xp, features, log_slopes)

    def _warped_gaps(self, xp: Namespace, features: Array, log_slopes: Array) -> Array:
        lengths = segment_lengths(xp, features[:, : self.n_classes], self.segment_starts)
        return _sum_segments(xp, -xp.exp(xp.minimum(log_slopes, self.greatest_log_slope)), lengths)


class LastLayer(Record, name="last_layer", version=1):
    """From weights with the prior N(0, 1) to those that the network reads."""

    mean: Floats
    directions: Floats

    def expand(self, weights: Array) -> Array:
        return self.mean + weights @ self.directions


class LearnedShape(Record, name="learned_shape", version=1):
    """The sizes of the last layer's parts."""

    n_units: int  # the inputs of its block "learned"
    is_curve: bool  # whether the units add to two classes' log-odds, or else to the log slopes
    has_class_terms: bool
    n_local: int  # features with a column for each class and one weight, as the discriminant is
    n_weights: int
    # Of a curve that all classes share, from the rank of a class's log-odds to its logit's shift.
    n_pieces: int = 0


class LearnedNetwork(StructuredNetwork, name="learned_network", version=1):
    """The structured network with a last layer, whose weights start from the learned prior."""

    last: LearnedShape

    @property
    def has_class_terms(self) -> bool:
        return not self.last.is_curve  # The curve can form both.

    def last_blocks(self) -> tuple[WeightBlock, ...]:
        """What the network reads of the block ``"last"``, once that is expanded."""
        n_outputs = 1 if self.last.is_curve else len(self.segment_starts)
        blocks = [WeightBlock("learned", (self.last.n_units, n_outputs))]
        if self.last.has_class_terms:
            blocks += [
                WeightBlock(name, (1, self.n_classes)) for name in ("class_scale", "class_bias")
            ]
        if self.last.n_local:
            blocks.append(WeightBlock("local", (1, self.last.n_local)))
        if self.last.n_pieces:
            blocks.append(WeightBlock("shared_curve", (1, self.last.n_pieces)))
        if self.has_level and (self.last.is_curve or self.last.has_class_terms):
            blocks.append(WeightBlock("class_level", (1, self.n_classes)))
        return tuple(blocks)

    def blocks(self, prior_scale: float | None = None) -> tuple[WeightBlock, ...]:
        replaced = ["slope"]
        if self.last.is_curve or self.last.has_class_terms:
            replaced += ["class_scale", "class_bias", "class_level"]
        kept = (block for block in super().blocks(prior_scale) if block.name not in replaced)
        if self.last.is_curve:
            # The last layer leaves the rest little to learn, and their noise would linger.
            kept = (block if block.prior_variance else _narrower(block) for block in kept)
        return (*kept, WeightBlock("last", (1, self.last.n_weights), 1.0))

    def logits(self, xp: Namespace, draw: Draw, features: Array) -> Array:
        k = self.n_classes
        start = 2 * k + self.n_row_features
        stop = start + self.last.n_units
        learned = draw.dense("learned", features[:, start:stop])
        if self.last.is_curve:
            logits = self._logits(xp, draw, features, 0.0)
            return logits + xp.concat([-0.5 * learned, 0.5 * learned], axis=-1)
        logits = self._logits(xp, draw, features, learned)
        for index in range(self.last.n_local):
            local = features[:, stop + index * k : stop + (index + 1) * k]
            logits += draw.vector("local")[..., index : index + 1] * local
        if n_pieces := self.last.n_pieces:
            ranks = features[:, -1 - k : -1]  # They stand just before the level.
            basis = segment_lengths(xp, n_pieces * ranks, tuple(map(float, range(n_pieces))))
            logits += _sum_segments(xp, draw.vector("shared_curve"), basis)
        return logits


class LastLayerNetwork(LearnedNetwork, name="last_layer_network", version=1):
    """The learned network with no weights but those of its last layer."""

    @property
    def has_class_terms(self) -> bool:
        return self.last.has_class_terms

    def blocks(self, prior_scale: float | None = None) -> tuple[WeightBlock, ...]:
        return (WeightBlock("last", (1, self.last.n_weights), 1.0),)

    def _monotone_part(
        self, xp: Namespace, draw: Draw, features: Array, log_slopes: Array
    ) -> Array:
        if self.last.is_curve:
            return -features[:, :2]
        return self._warped_gaps(xp, features, log_slopes)


def _narrower(block: WeightBlock) -> WeightBlock:
    return block._replace(start_deviation=block.start_deviation / 10)


def segment_lengths(xp: Namespace, gaps: Array, starts: tuple[float, ...]) -> Array:
    """How much of each gap lies in each segment, of shape (rows, segments, K)."""
    segments = [starts, tuple(map(operator.sub, (*starts[1:], math.inf), starts))]
    table = xp.asarray(segments, dtype=gaps.dtype, device=getattr(gaps, "device", None))
    return xp.minimum(xp.maximum(gaps[:, None, :] - table[0, :, None], 0), table[1, :, None])


def _sum_segments(xp: Namespace, slopes: Array, lengths: Array) -> Array:
    """Sum ``slopes`` (..., rows, segments) times ``lengths`` (rows, segments, K) over segments."""
    if slopes.ndim == 2:  # One draw, under JAX, which fuses the loop. A stack of them needs BLAS.
        if slopes.shape[0] == 1:
            return xp.matmul(slopes, lengths)[:, 0, :]
        return sum(slopes[:, at, None] * lengths[:, at] for at in range(slopes.shape[1]))
    return xp.permute_dims(xp.matmul(xp.permute_dims(slopes, (1, 0, 2)), lengths), (1, 0, 2))


Network: TypeAlias = PlainNetwork | StructuredNetwork
