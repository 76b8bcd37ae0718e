"""Prediction in JAX: the draws run under ``vmap``, and the rows are shared among the devices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from calib_bnn._inputs.types import Floats
from calib_bnn._variational.devices import sharding
from calib_bnn._variational.weights import WeightDraw, unflatten
from calib_bnn.bnn._networks import Network

_LEAST_PADDED_ROWS = 64


def device_sampler(
    network: Network, weights: Floats, devices: Sequence[Any]
) -> Callable[[Floats], Floats]:
    """Move the draws to the devices once; the result maps features to (draws, n, K)."""
    resident = jax.device_put(weights.astype(np.float32), sharding(devices))

    def sample(features: Floats) -> Floats:
        # Padding to a power of two on each device keeps the compiled shapes few.
        rows_each = max(_LEAST_PADDED_ROWS, 1 << ((len(features) - 1) // len(devices)).bit_length())
        padded = np.zeros((rows_each * len(devices), features.shape[1]), dtype=np.float32)
        padded[: len(features)] = features
        with jax.default_matmul_precision("highest"):
            result = _proba(network, resident, jax.device_put(padded, sharding(devices, 0)))
        return np.asarray(result)[:, : len(features)]

    return sample


@partial(jax.jit, static_argnames="network")
def _proba(network: Network, weights: jax.Array, features: jax.Array) -> jax.Array:
    def one_draw(flat: jax.Array) -> jax.Array:
        draw = WeightDraw(unflatten(jnp, network.blocks(), flat))
        return jax.nn.softmax(network.logits(jnp, draw, features))

    return jax.vmap(one_draw)(weights)
