"""The classification losses of a network."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from calib_bnn._core.jax_maps import WIDE
from calib_bnn._core.rows_last import RowsLast, WithRowsLast, in_memory, in_usual_order
from calib_bnn._inference.variational.weights import Draw, JoinedDraw, WeightDraw, unflatten
from calib_bnn.bnn._architectures import LastLayer, LearnedNetwork, Network

_MMCE_BANDWIDTH = 0.4


class ClassificationLoss(NamedTuple):
    network: Network
    loss: str
    has_mmce: bool

    def __call__(self, draw: Draw, batch: Any, shares: jax.Array, constants: Any) -> jax.Array:
        (features, labels), (mmce_weight, *last_layer) = batch, constants
        if isinstance(self.network, LearnedNetwork):
            # Its weights are drawn once for all rows, even where the others are drawn for each.
            flat = LastLayer(*last_layer).expand(draw.vector("last")[0])
            draw = JoinedDraw(draw, WeightDraw(unflatten(jnp, self.network.last_blocks(), flat)))
        logits = self.network.logits(WithRowsLast(WIDE), draw, RowsLast(in_memory(features.T)))
        log_proba = jax.nn.log_softmax(in_usual_order(logits).T, axis=0)
        targets = jax.nn.one_hot(labels, len(log_proba), dtype=log_proba.dtype, axis=0)
        terms = (
            (jnp.exp(log_proba) - targets) ** 2 if self.loss == "brier" else -targets * log_proba
        )
        total = jnp.sum(terms * shares)
        if self.has_mmce:
            total += mmce_weight * batch_mmce(jnp.exp(log_proba).T, labels, shares)
        return total


def batch_mmce(proba: jax.Array, labels: jax.Array, shares: jax.Array) -> jax.Array:
    """The maximum mean calibration error of a batch, which is small enough for the double sum."""
    confidence = proba.max(axis=1)
    residuals = shares * ((proba.argmax(axis=1) == labels) - confidence)
    kernel = jnp.exp(-jnp.abs(confidence[:, None] - confidence) / _MMCE_BANDWIDTH)
    return jnp.sqrt(jnp.maximum(residuals @ kernel @ residuals, 1e-12))
