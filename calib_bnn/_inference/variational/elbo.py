"""The evidence lower bound of any model with a factorised Gaussian posterior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from calib_bnn._inference.variational.weights import (
    Draw,
    LocalDraw,
    WeightBlock,
    WeightDraw,
    per_weight,
    unflatten,
)


class Model(NamedTuple):
    """All that is fixed at compile time."""

    blocks: tuple[WeightBlock, ...]
    # Of a draw, a batch, the rows' shares and constants. It must be hashable, as a NamedTuple is.
    likelihood: Any
    sampling: str = "weights"
    n_draws: int = 2
    antithetic: bool = True

    @property
    def n_independent_draws(self) -> int:
        return (self.n_draws + 1) // 2 if self.antithetic else self.n_draws

    def noise_blocks(self, batch_size: int) -> tuple[WeightBlock, ...]:
        """The layout of one draw's noise."""
        if self.sampling == "weights":
            return self.blocks
        return tuple(WeightBlock(block.name, (batch_size, block.shape[1])) for block in self.blocks)


class Variational(NamedTuple):
    """The parameters that are trained."""

    mean: jax.Array
    log_deviation: jax.Array


def is_random(blocks: tuple[WeightBlock, ...]) -> np.ndarray | float:
    """1 for each weight that has a posterior, and 0 for a point estimate."""
    flags = [float(block.start_deviation > 0) for block in blocks]
    return 1.0 if all(flags) else per_weight(blocks, flags)


def kl_to_prior(blocks: tuple[WeightBlock, ...], posterior: Variational) -> jax.Array:
    """KL(posterior ‖ prior). A learned prior takes its best variance, the mean second moment."""
    second_moments = posterior.mean**2 + jnp.exp(2 * posterior.log_deviation)
    moments = unflatten(jnp, blocks, second_moments)
    total = -jnp.sum(posterior.log_deviation * is_random(blocks))
    for block in blocks:
        if block.start_deviation > 0:
            moment, variance = moments[block.name].mean(), block.prior_variance
            if variance is None:
                total += block.size / 2 * jnp.log(moment)
            else:
                total += block.size / 2 * (moment / variance - 1 + float(np.log(variance)))
    return total


def expected_loss(
    model: Model,
    posterior: Variational,
    noise: jax.Array,
    batch: Any,
    shares: jax.Array,
    constants: Any,
) -> jax.Array:
    """The mean loss over the draws that ``noise``, one row for each independent draw, gives."""
    deviation = jnp.exp(posterior.log_deviation) * is_random(model.blocks)

    def loss(noise: jax.Array) -> jax.Array:
        draw: Draw
        if model.sampling == "weights":
            draw = WeightDraw(unflatten(jnp, model.blocks, posterior.mean + deviation * noise))
        else:
            draw = LocalDraw(
                unflatten(jnp, model.blocks, posterior.mean),
                unflatten(jnp, model.blocks, deviation**2),
                unflatten(jnp, model.noise_blocks(len(shares)), noise),
            )
        return model.likelihood(draw, batch, shares, constants)

    if model.antithetic:
        noise = jnp.concatenate([noise, -noise])[: model.n_draws]
    return loss(noise[0]) if model.n_draws == 1 else jax.vmap(loss)(noise).mean()
