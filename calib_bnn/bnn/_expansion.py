"""The last layer's log loss with its gradient and curvature, by automatic differentiation.

One compiled program takes a chunk of rows of every fold, so the number of rows never compiles.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from calib_bnn._core.jax_maps import precision
from calib_bnn._devices.finding import is_accelerator
from calib_bnn._devices.programs import run_compiled
from calib_bnn._inference.variational.weights import WeightDraw, unflatten
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.bnn._architectures import LastLayerNetwork
from calib_bnn.bnn._laplace import Expansion
from calib_bnn.bnn._learned import LastLayerPrior

# A block should stay in a CPU's cache, but keep an accelerator busy.
_BLOCK_ROWS, _ACCELERATOR_BLOCK_ROWS = 128, 1024
# One call loops over so many of a fold's features, which outweigh its overhead.
CHUNK_FEATURES = 1 << 18
# On heavier rows, float32's rounding would rival the prior.
_SINGLE_WEIGHT = 1e3


class Rows(NamedTuple):
    table: Floats
    labels: Ints
    weights: Floats


class Chunk(NamedTuple):
    blocks: Rows  # (folds, blocks, rows, ...), filled up with rows of no weight
    n_blocks: Any  # that hold any rows


class _Sums(NamedTuple):
    loss: Any
    gradient: Any
    squares: Any  # for each class, of the derivatives of its logit
    squared_means: Any  # of those derivatives' means over the classes


class Objective(NamedTuple):
    """The log loss of a network that has only its last layer, on several folds at once."""

    network: LastLayerNetwork
    prior: LastLayerPrior
    device: Any
    heaviest_row: float

    def in_chunks(self, folds: Sequence[Rows]) -> Iterator[Chunk]:
        """The rows of all the folds, on the device."""
        block_rows = _ACCELERATOR_BLOCK_ROWS if is_accelerator(self.device) else _BLOCK_ROWS
        size = block_rows * -(-CHUNK_FEATURES // (block_rows * folds[0].table.shape[1]))
        n_rows = max(len(fold.labels) for fold in folds)
        for start in range(0, n_rows, size):
            parts = []
            for columns in zip(*folds, strict=True):
                row_shape = columns[0].shape[1:]
                lanes = np.zeros((len(folds), size, *row_shape), columns[0].dtype)
                for lane, column in zip(lanes, columns, strict=True):
                    rows = column[start : start + size]
                    lane[: len(rows)] = rows
                parts.append(lanes.reshape(len(folds), -1, block_rows, *row_shape))
            n_blocks = np.int32(-(-min(size, n_rows - start) // block_rows))
            with self._precision():
                chunk = jax.device_put(Chunk(Rows(*parts), n_blocks), self.device)
            yield chunk

    def expand(self, chunks: Iterable[Chunk], weights: Floats) -> list[Expansion]:
        """At each fold's row of ``weights``, summed over the chunks."""
        network, prior, (n_folds, size) = self.network, self.prior, weights.shape
        layer, places = prior.layer(network.last_blocks()), prior.places(network.n_classes)
        dtype = np.float32 if self.heaviest_row <= _SINGLE_WEIGHT else np.float64
        flat = layer.expand(weights).astype(dtype)
        # A logit depends on one class's weight only, so a single tangent serves all the classes.
        tangents = [
            (term.directions.sum(0, keepdims=True) if term.by_class else term.directions).astype(
                dtype
            )
            for term in prior.terms
        ]
        terms = tuple((term.block, term.by_class) for term in prior.terms)
        shapes = (), flat.shape[1:], (*places.shape, places.shape[1]), (size, size)
        with self._precision():
            zeros = _Sums(*(np.zeros((n_folds, *shape)) for shape in shapes))
            sums, *fixed = jax.device_put((zeros, flat, tangents), self.device)
            for chunk in chunks:
                sums = run_compiled(_add_chunk, (network, terms), sums, chunk, *fixed)
        found = []
        for loss, gradient, squares, squared_means in zip(*jax.device_get(sums), strict=True):
            curvature = -squared_means.astype(np.float64)
            np.add.at(curvature, (places[:, :, None], places[:, None]), squares)
            found.append(Expansion(float(loss), layer.directions @ gradient, curvature))
        return found

    def _precision(self) -> Any:
        return precision(is_wide=self.device.platform != "tpu")


def _add_chunk(
    fixed: tuple[LastLayerNetwork, tuple[tuple[str, bool], ...]],
    sums: _Sums,
    chunk: Chunk,
    weights: jax.Array,
    tangents: list[jax.Array],
) -> _Sums:
    network, terms = fixed

    def of_fold(rows: Rows, flat: jax.Array) -> _Sums:
        table, counts = rows.table.astype(flat.dtype), rows.weights.astype(flat.dtype)
        targets = jax.nn.one_hot(rows.labels, network.n_classes, dtype=flat.dtype)
        named = unflatten(jnp, network.last_blocks(), flat)

        def loss(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
            draw = WeightDraw(unflatten(jnp, network.last_blocks(), flat))
            log_proba = jax.nn.log_softmax(network.logits(jnp, draw, table))
            return -counts @ jnp.sum(targets * log_proba, axis=1), log_proba

        def derivatives(name: str, directions: jax.Array) -> jax.Array:
            """Of the logits: (K, directions, rows)."""
            _, linear = jax.linearize(
                lambda part: network.logits(jnp, WeightDraw(named | {name: part}), table).T,
                named[name],
            )
            return jax.vmap(linear, out_axes=1)(directions.reshape(-1, *named[name].shape))

        (value, log_proba), gradient = jax.value_and_grad(loss, has_aux=True)(flat)
        # Gauss-Newton: each row adds the covariance over classes of its logits' derivatives.
        roots = jnp.exp(log_proba.T / 2)[:, None]
        scaled, means = [], []
        for (name, by_class), directions in zip(terms, tangents, strict=True):
            scaled.append(derivatives(name, directions) * (roots * jnp.sqrt(counts)))
            means.append(jnp.sum(scaled[-1] * roots, axis=int(by_class)))
        each, mean = jnp.concat(scaled, axis=1), jnp.concat(means)
        return _Sums(value, gradient, each @ each.mT, mean @ mean.T)

    def add_block(index: jax.Array, sums: _Sums) -> _Sums:
        block = jax.tree.map(lambda column: column[:, index], chunk.blocks)
        return jax.tree.map(jnp.add, sums, jax.vmap(of_fold)(block, weights))

    return jax.lax.fori_loop(np.int32(0), chunk.n_blocks, add_block, sums)
