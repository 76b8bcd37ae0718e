"""A trained network as a map: from features to probabilities under draws of the weights."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from calib_bnn._core.draws import draw_stream
from calib_bnn._core.maps import Map, Posterior
from calib_bnn._core.numerics import by_column, in_memory, in_row_blocks, softmax
from calib_bnn._inference.variational.weights import GaussianWeights, WeightDraw, unflatten
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks
from calib_bnn.bnn._architectures import LastLayer, LearnedNetwork, Network

# Sizes in numbers, none of which affects a result. Weights beyond the first are not kept, but drawn
# again for each block of rows.
_KEPT_WEIGHTS = 1 << 25
_GROUP_WEIGHTS = 1 << 20
_ACTIVATIONS = 1 << 17
# With fewer rows than this, a matrix product spends its time loading the weights.
_PRODUCT_ROWS = 128


class NetworkPosterior(Posterior, name="network_posterior", version=1):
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
        return draw_networks([(self, n_draws)])


def draw_networks(counted: Sequence[tuple[NetworkPosterior, int]]) -> Map:
    """So many draws of each posterior in turn. They differ only in their weights."""
    first, groups = counted[0][0], _Groups(counted)
    is_small = sum(count for _, count in counted) * len(first.weights.mean) <= _KEPT_WEIGHTS
    names = tuple(first.named(first.weights.mean[None]))
    return _DrawnNetwork(first.network, names, tuple(groups) if is_small else groups)


class _Groups(Sequence[Any]):
    """The draws, a few at a time. A group has an array for each block, and is made on demand."""

    def __init__(self, counted: Sequence[tuple[NetworkPosterior, int]]) -> None:
        self._posteriors, counts = zip(*counted, strict=True)
        self._draws = [(at, draw) for at, count in enumerate(counts) for draw in range(count)]
        size = len(self._posteriors[0].weights.mean)
        self._spans = list(row_blocks(len(self._draws), size, _GROUP_WEIGHTS))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: Any) -> tuple[Floats, ...]:
        parts = []
        for at, pairs in groupby(self._draws[self._spans[index]], itemgetter(0)):
            posterior = self._posteriors[at]
            flat = _draw_weights(posterior.weights, posterior.seed, [draw for _, draw in pairs])
            parts.append(posterior.named(flat).values())
        blocks = zip(*parts, strict=True)
        return tuple(np.concatenate(each, dtype=posterior.dtype) for each in blocks)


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
        features = in_memory(xp, xp.astype(features, group[0].dtype, copy=False))

        def logits(blocks: tuple[Array, ...]) -> Array:
            draw = WeightDraw(dict(zip(self.names, blocks, strict=True)), xp.matmul)
            return self.network.logits(xp, draw, features)

        # JAX maps over the draws, and the other libraries broadcast.
        drawn = (xp.over_draws(logits) if hasattr(xp, "over_draws") else logits)(group)
        return softmax(xp, by_column(xp, drawn), overwrite=True)


def _draw_weights(posterior: GaussianWeights, seed: int, draws: Sequence[int]) -> Floats:
    """Flat float64 weights for these draws. Draws 2i and 2i + 1 mirror each other."""
    noise = np.empty((len(draws), size := len(posterior.mean)))
    for row, index in enumerate(draws):
        if index % 2 and row:
            noise[row] = -noise[row - 1]
        else:
            noise[row] = (-1) ** index * draw_stream(seed, index // 2).standard_normal(size)
    return noise * posterior.deviation + posterior.mean
