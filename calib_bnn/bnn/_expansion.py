"""The last layer's log loss with its gradient and curvature, by automatic differentiation.

One compiled program takes a chunk of rows, so neither their number nor the fold ever compiles.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from calib_bnn._core.jax_maps import WIDE, precision
from calib_bnn._core.rows_last import RowsLast, WithRowsLast, in_memory
from calib_bnn._devices.finding import has_float64, is_accelerator
from calib_bnn._devices.programs import run_compiled
from calib_bnn._inference.variational.weights import WeightDraw, unflatten
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn.bnn._architectures import LastLayerNetwork
from calib_bnn.bnn._laplace import Expansion
from calib_bnn.bnn._learned import LastLayerPrior

# A block should stay in a CPU's cache, but keep an accelerator busy.
_BLOCK_ROWS, _ACCELERATOR_BLOCK_ROWS = 240, 1024
# One call loops over so many features, which outweigh its overhead.
CHUNK_FEATURES = 1 << 18
# On heavier rows, float32's rounding would rival the prior.
_SINGLE_WEIGHT = 1e3


class Chunk(NamedTuple):
    # The table, labels and weights, as (blocks, ..., rows), filled up with rows of no weight.
    columns: tuple[Any, ...]
    n_blocks: Any  # that hold any rows


class _Sums(NamedTuple):
    loss: Any
    gradient: Any  # for each class, along the weights that its logit depends on
    squares: Any  # likewise, of the derivatives of that logit
    squared_means: Any  # of those derivatives' means over the classes


class Objective:
    """The log loss of a network that has only its last layer. Both priors share it."""

    def __init__(
        self, network: LastLayerNetwork, prior: LastLayerPrior, device: Any, heaviest_row: float
    ) -> None:
        self._device, self._layer = device, prior.layer(network.last_blocks())
        self._places = prior.places(network.n_classes)
        self._fixed = network, tuple((term.block, term.by_class) for term in prior.terms)
        self._dtype = np.float32 if heaviest_row <= _SINGLE_WEIGHT else np.float64
        # A logit depends on one class's weight only, so a single tangent serves all the classes.
        tangents = [
            term.directions.sum(0, keepdims=True) if term.by_class else term.directions
            for term in prior.terms
        ]
        places = self._places.shape
        shapes = (), places, (*places, places[1]), (prior.size, prior.size)
        self._tangents = self._place([each.astype(self._dtype) for each in tangents])
        self._zeros = self._place(_Sums(*map(np.zeros, shapes)))

    def in_chunks(self, table: Floats, labels: Ints, weights: Floats) -> Iterator[Chunk]:
        """The rows, on the device."""
        block_rows = _ACCELERATOR_BLOCK_ROWS if is_accelerator(self._device) else _BLOCK_ROWS
        n_blocks = -(-CHUNK_FEATURES // (block_rows * table.shape[1]))
        columns = table, labels.astype(np.int32), weights.astype(self._dtype)
        for rows in row_blocks(len(table), 1, n_blocks * block_rows):
            parts, n_rows = [], rows.stop - rows.start
            for column in columns:
                padded = np.zeros((n_blocks * block_rows, *column.shape[1:]), column.dtype)
                padded[:n_rows] = column[rows]
                blocks = padded.reshape(n_blocks, block_rows, *column.shape[1:])
                parts.append(np.ascontiguousarray(blocks.swapaxes(1, -1)))
            yield self._place(Chunk(tuple(parts), np.int32(-(-n_rows // block_rows))))

    def expand(self, chunks: Iterable[Chunk], weights: Floats) -> list[Expansion]:
        """At each row of ``weights``, in one pass over the chunks."""
        flats = self._place(list(self._layer.expand(weights).astype(self._dtype)))
        totals = [self._zeros] * len(flats)
        for chunk in chunks:
            with precision(has_float64(self._device)):
                totals = [
                    run_compiled(_add_chunk, self._fixed, sums, chunk, flat, self._tangents)
                    for sums, flat in zip(totals, flats, strict=True)
                ]
        return [self._assemble(sums) for sums in jax.device_get(totals)]

    def _assemble(self, sums: _Sums) -> Expansion:
        places, size = self._places, len(sums.squared_means)
        cells = (places[:, :, None] * size + places[:, None]).ravel()
        curvature = np.bincount(cells, sums.squares.ravel(), size * size).reshape(size, size)
        gradient: Any = np.bincount(places.ravel(), sums.gradient.ravel(), size)
        return Expansion(float(sums.loss), gradient, curvature - sums.squared_means)

    def _place(self, arrays: Any) -> Any:
        with precision(has_float64(self._device)):
            return jax.device_put(arrays, self._device)


def _add_chunk(
    fixed: tuple[LastLayerNetwork, tuple[tuple[str, bool], ...]],
    sums: _Sums,
    chunk: Chunk,
    weights: jax.Array,
    tangents: list[jax.Array],
) -> _Sums:
    (network, terms), xp = fixed, WithRowsLast(WIDE)
    named = unflatten(jnp, network.last_blocks(), weights)

    def of_block(table: jax.Array, labels: jax.Array, counts: jax.Array) -> _Sums:
        """Its arrays have the classes first, and the rows last."""
        features = RowsLast(in_memory(table.astype(weights.dtype)))

        def logits_with(name: str, part: jax.Array) -> jax.Array:
            return network.logits(xp, WeightDraw(named | {name: part}), features).stored

        def derivatives(name: str, directions: jax.Array) -> jax.Array:
            def along(direction: jax.Array) -> jax.Array:
                return jax.jvp(partial(logits_with, name), [named[name]], [direction])[1]

            return jax.vmap(along, out_axes=1)(directions.reshape(-1, *named[name].shape))

        log_proba = jax.nn.log_softmax(network.logits(xp, WeightDraw(named), features).stored, 0)
        is_label, proba = labels == jnp.arange(network.n_classes)[:, None], jnp.exp(log_proba)
        pairs = list(zip(terms, tangents, strict=True))
        each = jnp.concat([derivatives(name, along) for (name, _), along in pairs], axis=1)
        n_shared = sum(len(along) for (_, by_class), along in pairs if not by_class)
        # Gauss-Newton: each row adds the covariance over classes of its logits' derivatives.
        roots = jnp.sqrt(counts * proba)[:, None]
        scaled, weighted = each * roots, each * (proba * jnp.sqrt(counts))[:, None]
        own = weighted[:, n_shared:].swapaxes(0, 1).reshape(-1, len(counts))
        mean = jnp.concat([weighted[:, :n_shared].sum(axis=0), own])
        return _Sums(
            -jnp.sum(jnp.where(is_label, log_proba, 0) * counts),
            jnp.einsum("kdr,kr->kd", each, (proba - is_label) * counts),
            scaled @ scaled.mT,
            mean @ mean.T,
        )

    def add_block(index: jax.Array, sums: _Sums) -> _Sums:
        return jax.tree.map(jnp.add, sums, of_block(*(column[index] for column in chunk.columns)))

    return jax.lax.fori_loop(np.int32(0), chunk.n_blocks, add_block, sums)
