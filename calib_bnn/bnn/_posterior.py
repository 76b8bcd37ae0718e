"""A trained network as a map: from features to probabilities under draws of the weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from calib_bnn._core.draws import draw_stream
from calib_bnn._core.maps import Map, Posterior
from calib_bnn._core.numerics import by_column, in_row_blocks, softmax
from calib_bnn._core.record import parts_of
from calib_bnn._core.serving import HasNumpyForm
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks
from calib_bnn._variational.devices import on_device
from calib_bnn._variational.weights import GaussianWeights, WeightDraw, unflatten
from calib_bnn.bnn._architectures import LearnedNetwork, Network
from calib_bnn.bnn._last_layer import LastLayer

# Sizes in numbers, none of which affects a result. Weights beyond the first are not kept, but drawn
# again for each block of rows.
_KEPT_WEIGHTS = 1 << 25
_GROUP_WEIGHTS = 1 << 20
_ACTIVATIONS = 1 << 17
# With fewer rows than this, a matrix product spends its time loading the weights.
_PRODUCT_ROWS = 128
# BLAS rounds some rows of a wider tile differently from others.
_TILE_ROWS, _TILED_CLASSES = 16, 128
# The logits in a block of tiles: enough that threads seldom wait for the interpreter.
_TILED_LOGITS = 1 << 18
# exp of anything lower would be 0, or a slow denormal, in float32.
_LEAST_EXPONENT = -80.0


class NetworkPosterior(Posterior, HasNumpyForm, name="network_posterior", version=1):
    network: Network
    weights: GaussianWeights
    seed: int
    dtype: str  # in which the network runs
    last_layer: LastLayer | None = None

    def named(self, flat: Floats) -> dict[str, Floats]:
        """The blocks that the network reads, from rows of flat weights."""
        blocks = unflatten(np, self.network.blocks(), flat)
        if self.last_layer is not None:
            assert isinstance(self.network, LearnedNetwork)
            expanded = self.last_layer.expand(blocks.pop("last")[:, 0])
            blocks |= unflatten(np, self.network.last_blocks(), expanded)
        return blocks

    def draws(self, n_draws: int) -> Map:
        return _DrawnNetwork(self.network, *self._drawn(n_draws))

    def for_numpy(self) -> Map:
        if self.network.n_classes > _TILED_CLASSES:
            return self
        # float32 could tie two classes whose order must be kept, or two rows on one curve. The
        # plain network's inputs have no bound.
        is_free = getattr(self.network, "class_widths", None) is not None
        dtype = "float32" if is_free and self.network.n_classes > 2 else self.dtype
        return _TiledPosterior(**vars(self)).replace(dtype=dtype)

    def _drawn(self, n_draws: int) -> tuple[tuple[str, ...], Sequence[tuple[Floats, ...]]]:
        groups = _Groups(self, n_draws)
        is_small = n_draws * len(self.weights.mean) <= _KEPT_WEIGHTS
        return tuple(self.named(self.weights.mean[None])), tuple(groups) if is_small else groups


class _TiledPosterior(NetworkPosterior):
    def draws(self, n_draws: int) -> Map:
        return _TiledNetwork(self.network, *self._drawn(n_draws))


def network_on_device(fitted: Map, device: str) -> Map:
    """For a map that holds one network."""
    network = network_of(fitted)
    widths = (block.shape[1] for block in network.blocks())
    return on_device(fitted, device, max(network.n_classes, *widths))


def network_of(fitted: Map) -> Network:
    return next(parts_of(fitted, NetworkPosterior)).network


class _Groups(Sequence[Any]):
    """The draws, a few at a time. A group has an array for each block, and is made on demand."""

    def __init__(self, posterior: NetworkPosterior, n_draws: int) -> None:
        self._posterior = posterior
        self._spans = list(row_blocks(n_draws, len(posterior.weights.mean), _GROUP_WEIGHTS))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: Any) -> tuple[Floats, ...]:
        posterior, span = self._posterior, self._spans[index]
        flat = draw_weights(posterior.weights, posterior.seed, range(span.start, span.stop))
        blocks = posterior.named(flat).values()
        return tuple(block.astype(posterior.dtype, copy=False) for block in blocks)


class _DrawnNetwork(Map):
    network: Network
    names: tuple[str, ...]
    groups: Sequence[tuple[Array, ...]]

    def apply(self, xp: Namespace, features: Array) -> Array:
        parts = []
        for group in self.groups:
            proba = partial(self._proba, xp, group)
            parts.append(in_row_blocks(xp, proba, features, 1, self._block_rows(group)))
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=0)

    def _block_rows(self, group: tuple[Array, ...]) -> int:
        row_size = group[0].shape[0] * max(block.shape[2] for block in group)
        return max(_ACTIVATIONS // row_size, _PRODUCT_ROWS)

    def _proba(self, xp: Namespace, group: tuple[Array, ...], features: Array) -> Array:
        features = xp.astype(features, group[0].dtype, copy=False)

        def logits(blocks: tuple[Array, ...]) -> Array:
            draw = WeightDraw(dict(zip(self.names, blocks, strict=True)), xp.matmul)
            return self.network.logits(xp, draw, features)

        # JAX maps over the draws, and the other libraries broadcast.
        drawn = (xp.over_draws(logits) if hasattr(xp, "over_draws") else logits)(group)
        return softmax(xp, by_column(xp, drawn), overwrite=True)


class _TiledNetwork(_DrawnNetwork):
    """Rows are stored last, which NumPy is quickest at, and come in whole tiles.

    Every product then has one shape, so not even a row's rounding depends on the other rows.
    """

    def _block_rows(self, group: tuple[Array, ...]) -> int:
        width = max(self.network.n_classes, *(block.shape[2] // 8 for block in group))
        # An odd number of tiles keeps the columns from sharing lines of the cache.
        return _TILE_ROWS * (_TILED_LOGITS // (group[0].shape[0] * width * _TILE_ROWS) | 1)

    def _proba(self, xp: Namespace, group: tuple[Array, ...], features: Array) -> Array:
        n_rows, n_columns = features.shape
        tiled = np.zeros((n_rows + -n_rows % _TILE_ROWS, n_columns), group[0].dtype, order="F")
        tiled[:n_rows] = features
        draw = WeightDraw(dict(zip(self.names, group, strict=True)), _product_of_tiles)
        logits = self.network.logits(np, draw, tiled)
        least = _LEAST_EXPONENT if logits.dtype == np.float32 else None
        return softmax(np, logits, overwrite=True, least=least)[:, :n_rows]


def _product_of_tiles(inputs: Floats, weights: Floats) -> Floats:
    def tiles(values: Floats) -> Floats:
        return values.reshape(*values.shape[:-2], -1, _TILE_ROWS, values.shape[-1]).mT

    outputs = np.empty((len(weights), weights.shape[2], inputs.shape[-2]), inputs.dtype).mT
    np.matmul(weights.mT[:, None], tiles(inputs), out=tiles(outputs))
    return outputs


def draw_weights(posterior: GaussianWeights, seed: int, draws: range) -> Floats:
    """Flat float64 weights for these draws. Draws 2i and 2i + 1 mirror each other."""
    noise = np.empty((len(draws), size := len(posterior.mean)))
    for row, index in enumerate(draws):
        if index % 2 and row:
            noise[row] = -noise[row - 1]
        else:
            noise[row] = (-1) ** index * draw_stream(seed, index // 2).standard_normal(size)
    return noise * posterior.deviation + posterior.mean
