"""The one variational training loop: Adam on the negative ELBO, compiled once for each model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm.auto import tqdm

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.memory import check_memory
from calib_bnn._variational.devices import find_devices, sharding
from calib_bnn._variational.elbo import Model, Variational, expected_loss, is_random, kl_to_prior
from calib_bnn._variational.programs import run_compiled
from calib_bnn._variational.schedule import CHUNK_STEPS, NOISE_OFFSETS, Chunk, Schedule, plan_chunks
from calib_bnn._variational.weights import GaussianWeights, WeightBlock, per_weight
from calib_bnn.exceptions import DivergenceError

_LEAST_PADDED_ROWS = 8192
# Beyond this size, doubling an array costs more than compiling again.
_LARGE_BYTES = 1 << 26
# A mean and a deviation in float32, each with a gradient and Adam's two moments.
_BYTES_PER_WEIGHT = 32.0
# In deviations of a given start: the size of a step, for a learning rate of 1.
_START_STEP = 6.0
_ADAM = optax.scale_by_adam(b2=0.99)


class _State(NamedTuple):
    posterior: Variational
    moments: optax.ScaleByAdamState


class _Resident(NamedTuple):
    """What goes to the device once and stays there."""

    table: tuple[jax.Array, ...]
    constants: Any
    noise_pool: jax.Array
    step_scales: jax.Array


def train(
    model: Model,
    table: tuple[np.ndarray, ...],
    weights: Floats,
    schedule: Schedule,
    *,
    seed: int,
    constants: Any = (),
    importance: Floats | None = None,
    start: GaussianWeights | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> list[tuple[GaussianWeights, Floats]]:
    """Fit one posterior for each of the schedule's KL weights, with its ELBO per row at each step.

    ``table`` holds float32 or int32 arrays with one row an example; the likelihood gets a batch of
    each, and ``constants`` (float32 arrays) whole. ``importance`` says how much more often to draw
    each row. ``start`` is a rough posterior of the last weights, whose steps follow its width.
    """
    devices = find_devices(device)
    rng = np.random.default_rng(seed)
    n_runs = len(schedule.kl_weights)
    batch_size = -(-schedule.batch_size // len(devices)) * len(devices)
    n_weights = sum(block.size for block in model.blocks)
    check_memory(
        f"A model of {n_weights:,} weights",
        _BYTES_PER_WEIGHT * n_weights * n_runs,
        "Use smaller hidden_layer_sizes, or TemperatureScaling.",
    )
    state = _start(model.blocks, rng, n_runs)
    step_scales = per_weight(model.blocks, [block.step_scale for block in model.blocks])
    if start is not None:
        last = slice(-len(start.mean), None)
        state.posterior.mean[:, last] = start.mean  # type: ignore[index]
        state.posterior.log_deviation[:, last] = np.log(start.deviation)  # type: ignore[index]
        step_scales[last] = np.minimum(_START_STEP * start.deviation, 1)
    noise_size = model.n_independent_draws * sum(b.size for b in model.noise_blocks(batch_size))
    resident = _Resident(
        tuple(_pad_rows(column) for column in table),  # type: ignore[misc]
        constants,
        rng.standard_normal(noise_size + NOISE_OFFSETS, dtype=np.float32),  # type: ignore[arg-type]
        step_scales,  # type: ignore[arg-type]
    )
    kl_weights = np.array(schedule.kl_weights, dtype=np.float32)
    state, resident, kl_weights = jax.device_put((state, resident, kl_weights), sharding(devices))

    curves = []
    importance = np.ones_like(weights) if importance is None else importance
    with tqdm(total=schedule.n_steps, disable=not verbose, desc="Training", unit="step") as bar:
        for n_steps, chunk in plan_chunks(schedule, weights, importance, rng):
            chunk = _place(chunk, batch_size, devices)
            with jax.default_matmul_precision("highest"):
                state, elbo = run_compiled(
                    _run_chunk, model, state, resident, kl_weights, chunk, np.int32(n_steps)
                )
            curves.append(np.asarray(elbo, dtype=np.float64)[:, :n_steps])
            _check_finite(curves[-1], schedule)
            bar.set_postfix(elbo=f"{curves[-1].mean():.4f}", refresh=False)
            bar.update(n_steps)

    means, log_deviations = jax.device_get(state.posterior)
    with np.errstate(over="ignore"):
        deviations = np.exp(log_deviations) * is_random(model.blocks)
    _check_finite(np.array([means, deviations]), schedule)
    return [
        (GaussianWeights(np.array(mean), deviation), curve)
        for mean, deviation, curve in zip(means, deviations, np.hstack(curves), strict=True)
    ]


def _run_chunk(
    model: Model,
    state: _State,
    resident: _Resident,
    kl_weights: jax.Array,
    chunk: Chunk,
    n_steps: jax.Array,
) -> tuple[_State, jax.Array]:
    def run(state: _State, kl_weight: jax.Array) -> tuple[_State, jax.Array]:
        def advance(index: jax.Array, carry: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
            plan = jax.tree.map(lambda steps: steps[index], chunk)
            state, elbo = _step(model, carry[0], resident, kl_weight, plan)
            return state, carry[1].at[index].set(elbo)

        curve = jnp.zeros(CHUNK_STEPS, jnp.float32)
        return jax.lax.fori_loop(np.int32(0), n_steps, advance, (state, curve))

    if len(kl_weights) > 1:
        return jax.vmap(run)(state, kl_weights)
    # A batch axis of length 1 would slow the matrix products down.
    single = run(*jax.tree.map(lambda runs: runs[0], (state, kl_weights)))
    return jax.tree.map(lambda part: part[None], single)


def _step(
    model: Model, state: _State, resident: _Resident, kl_weight: jax.Array, plan: Any
) -> tuple[_State, jax.Array]:
    batch = tuple(column.at[plan.rows].get(mode="promise_in_bounds") for column in resident.table)
    noise_size = len(resident.noise_pool) - NOISE_OFFSETS
    noise = jax.lax.dynamic_slice(resident.noise_pool, [plan.noise_offset], [noise_size])
    noise = noise.reshape(model.n_independent_draws, -1)

    def objective(posterior: Variational) -> tuple[jax.Array, jax.Array]:
        loss = expected_loss(model, posterior, noise, batch, plan.shares, resident.constants)
        penalty = kl_weight * kl_to_prior(model.blocks, posterior)
        return loss + plan.kl_ramp * penalty, -loss - penalty

    gradient, elbo = jax.grad(objective, has_aux=True)(state.posterior)
    direction, moments = _ADAM.update(gradient, state.moments)
    posterior = Variational(
        state.posterior.mean - plan.learning_rate * resident.step_scales * direction.mean,
        state.posterior.log_deviation - plan.learning_rate * direction.log_deviation,
    )
    return _State(posterior, moments), elbo


def _start(blocks: tuple[WeightBlock, ...], rng: np.random.Generator, n_runs: int) -> _State:
    """Built in NumPy, since each eager JAX operation would be compiled for itself."""
    spread = per_weight(blocks, [block.start_spread for block in blocks])
    mean = spread * rng.standard_normal(len(spread), dtype=np.float32)
    log_deviation = np.log(per_weight(blocks, [block.start_deviation or 1.0 for block in blocks]))
    posterior: Any = Variational(*(np.tile(part, (n_runs, 1)) for part in (mean, log_deviation)))  # type: ignore[arg-type]
    zeros = jax.tree.map(np.zeros_like, posterior)
    return _State(posterior, optax.ScaleByAdamState(np.zeros(n_runs, np.int32), zeros, zeros))


def _pad_rows(column: np.ndarray) -> np.ndarray:
    """Grow to one of a few sizes, so that sets of similar size share a compilation."""
    power_of_two = max(_LEAST_PADDED_ROWS, 1 << (len(column) - 1).bit_length())
    step = power_of_two // 16 if column.nbytes > _LARGE_BYTES else power_of_two
    n_rows = -(-len(column) // step) * step
    padded = np.zeros((n_rows, *column.shape[1:]), column.dtype)
    padded[: len(column)] = column
    return padded


def _place(chunk: Chunk, batch_size: int, devices: Sequence[Any]) -> Chunk:
    """Give each device an equal slice of every batch, filled up with rows that have no share."""
    filler = [(0, 0), (0, batch_size - chunk.rows.shape[1])]
    batches = np.pad(chunk.rows, filler), np.pad(chunk.shares, filler)
    return Chunk(
        *jax.device_put(batches, sharding(devices, split_axis=1)),
        *jax.device_put(chunk[2:], sharding(devices)),
    )


def _check_finite(values: Floats, schedule: Schedule) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(
            f"Training diverged: the loss or the weights are no longer finite. Lower learning_rate "
            f"(it was {schedule.learning_rate:g}), or rescale very large scores."
        )
