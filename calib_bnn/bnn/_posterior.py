"""A trained network as a map: from features to probabilities under draws of the weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from calib_bnn._core.draws import draw_stream
from calib_bnn._core.maps import Map, Posterior
from calib_bnn._core.numerics import by_column, in_row_blocks, softmax
from calib_bnn._core.on_device import on_device
from calib_bnn._inference.variational.weights import GaussianWeights, WeightDraw, unflatten
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks
from calib_bnn._records.record import holds, parts_of
from calib_bnn.bnn._architectures import LastLayer, LearnedNetwork, Network
from calib_bnn.bnn._symmetric import Shortlist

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
        groups = _Groups(self, n_draws)
        is_small = n_draws * len(self.weights.mean) <= _KEPT_WEIGHTS
        names = tuple(self.named(self.weights.mean[None]))
        return _DrawnNetwork(self.network, names, tuple(groups) if is_small else groups)


def network_on_device(fitted: Map, device: str, n_classes: int) -> Map:
    """The map as it runs under a ``device`` parameter."""
    networks = [posterior.network for posterior in parts_of(fitted, NetworkPosterior)]
    widths = [block.shape[1] for one in networks for block in one.blocks() if block.name != "last"]
    # A symmetric network sorts each row, and on a CPU it is three times slower in JAX.
    jit_bulk = not holds(fitted, Shortlist)
    return on_device(fitted, device, max([n_classes, *widths]), jit_bulk=jit_bulk)


class _Groups(Sequence[Any]):
    """The draws, a few at a time. A group has an array for each block, and is made on demand."""

    def __init__(self, posterior: NetworkPosterior, n_draws: int) -> None:
        self._posterior = posterior
        self._spans = list(row_blocks(n_draws, len(posterior.weights.mean), _GROUP_WEIGHTS))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: Any) -> tuple[Floats, ...]:
        posterior, span = self._posterior, self._spans[index]
        flat = _draw_weights(posterior.weights, posterior.seed, range(span.start, span.stop))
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


def _draw_weights(posterior: GaussianWeights, seed: int, draws: range) -> Floats:
    """Flat float64 weights for these draws. Draws 2i and 2i + 1 mirror each other."""
    noise = np.empty((len(draws), size := len(posterior.mean)))
    for row, index in enumerate(draws):
        if index % 2 and row:
            noise[row] = -noise[row - 1]
        else:
            noise[row] = (-1) ** index * draw_stream(seed, index // 2).standard_normal(size)
    return noise * posterior.deviation + posterior.mean
