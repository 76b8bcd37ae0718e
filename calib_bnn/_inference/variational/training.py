"""The one variational training loop: Adam on the negative ELBO, compiled once for each model."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm.auto import tqdm

from calib_bnn._devices.finding import find_devices, sharding
from calib_bnn._devices.programs import run_compiled
from calib_bnn._inference.variational.elbo import (
    Model,
    Variational,
    expected_loss,
    is_random,
    kl_to_prior,
)
from calib_bnn._inference.variational.schedule import (
    CHUNK_STEPS,
    NOISE_OFFSETS,
    Chunk,
    Schedule,
    plan_chunks,
)
from calib_bnn._inference.variational.weights import GaussianWeights, per_weight
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.memory import check_memory
from calib_bnn.exceptions import DivergenceError

_LEAST_PADDED_ROWS = 8192
# Beyond this size, doubling an array costs more than compiling again.
_LARGE_BYTES = 1 << 26
# A mean and a deviation in float32, each with a gradient and Adam's two moments.
_BYTES_PER_WEIGHT = 32.0
# In deviations of a given start: the size of a step, for a learning rate of 1.
_START_STEP = 6.0
_ADAM = optax.scale_by_adam(b2=0.99)


class Run(NamedTuple):
    """The rows and the plan of one posterior."""

    # float32 or int32 arrays with one row an example. The likelihood gets a batch of each.
    table: tuple[np.ndarray, ...]
    weights: Floats
    schedule: Schedule
    seed: int
    constants: Any = ()  # float32 arrays, which the likelihood gets whole
    importance: Floats | None = None  # how much more often to draw each row
    # A rough posterior of the last weights, whose steps follow its width.
    start: GaussianWeights | None = None


class _State(NamedTuple):
    posterior: Variational
    moments: optax.ScaleByAdamState


class _Resident(NamedTuple):
    """What goes to the device once and stays there."""

    table: tuple[Any, ...]
    constants: Any
    noise_pool: Any
    step_scales: Any
    kl_weight: Any


def train(
    model: Model, runs: Sequence[Run], *, device: str = "auto", verbose: bool = False
) -> list[tuple[GaussianWeights, Floats]]:
    """Fit a posterior for each run, with its ELBO per row at each step.

    The runs go together under ``vmap``, so they must agree in their steps and their batch size.
    """
    devices, schedule = find_devices(device), runs[0].schedule
    batch_size = -(-schedule.batch_size // len(devices)) * len(devices)
    n_weights = sum(block.size for block in model.blocks)
    check_memory(
        f"A model of {n_weights:,} weights",
        _BYTES_PER_WEIGHT * n_weights * len(runs),
        "Use smaller hidden_layer_sizes, or TemperatureScaling.",
    )
    state, resident, plans = zip(*(_start(model, run, batch_size) for run in runs), strict=True)
    table = tuple(map(_stack_padded, zip(*(run.table for run in runs), strict=True)))
    state, resident = jax.device_put(
        (_stack(state), _stack(resident)._replace(table=table)), sharding(devices)
    )

    curves = []
    with tqdm(total=schedule.n_steps, disable=not verbose, desc="Training", unit="step") as bar:
        for planned in zip(*plans, strict=True):
            (n_steps, *_), chunks = zip(*planned, strict=True)
            chunk = _place(_stack(chunks), batch_size, devices)
            with jax.default_matmul_precision("highest"):
                state, elbo = run_compiled(
                    _run_chunk, model, state, resident, chunk, np.int32(n_steps)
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
    model: Model, state: _State, resident: _Resident, chunk: Chunk, n_steps: jax.Array
) -> tuple[_State, jax.Array]:
    def run(state: _State, resident: _Resident, chunk: Chunk) -> tuple[_State, jax.Array]:
        def advance(index: jax.Array, carry: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
            plan = jax.tree.map(lambda steps: steps[index], chunk)
            state, elbo = _step(model, carry[0], resident, plan)
            return state, carry[1].at[index].set(elbo)

        curve = jnp.zeros(CHUNK_STEPS, jnp.float32)
        return jax.lax.fori_loop(np.int32(0), n_steps, advance, (state, curve))

    if len(chunk.rows) > 1:
        return jax.vmap(run)(state, resident, chunk)
    # A batch axis of length 1 would slow the matrix products down.
    single = run(*jax.tree.map(lambda runs: runs[0], (state, resident, chunk)))
    return jax.tree.map(lambda part: part[None], single)


def _step(model: Model, state: _State, resident: _Resident, plan: Any) -> tuple[_State, jax.Array]:
    batch = tuple(column.at[plan.rows].get(mode="promise_in_bounds") for column in resident.table)
    noise_size = len(resident.noise_pool) - NOISE_OFFSETS
    noise = jax.lax.dynamic_slice(resident.noise_pool, [plan.noise_offset], [noise_size])
    noise = noise.reshape(model.n_independent_draws, -1)

    def objective(posterior: Variational) -> tuple[jax.Array, jax.Array]:
        loss = expected_loss(model, posterior, noise, batch, plan.shares, resident.constants)
        penalty = resident.kl_weight * kl_to_prior(model.blocks, posterior)
        return loss + plan.kl_annealing * penalty, -loss - penalty

    gradient, elbo = jax.grad(objective, has_aux=True)(state.posterior)
    direction, moments = _ADAM.update(gradient, state.moments)
    posterior = Variational(
        state.posterior.mean - plan.learning_rate * resident.step_scales * direction.mean,
        state.posterior.log_deviation - plan.learning_rate * direction.log_deviation,
    )
    return _State(posterior, moments), elbo


def _start(
    model: Model, run: Run, batch_size: int
) -> tuple[_State, _Resident, Iterator[tuple[int, Chunk]]]:
    """Built in NumPy, since each eager JAX operation would be compiled for itself."""
    blocks, rng = model.blocks, np.random.default_rng(run.seed)
    spread = per_weight(blocks, [block.start_spread for block in blocks])
    mean: Any = spread * rng.standard_normal(len(spread), dtype=np.float32)
    deviation = per_weight(blocks, [block.start_deviation or 1.0 for block in blocks])
    step_scales = per_weight(blocks, [block.step_scale for block in blocks])
    if run.start is not None:
        last = slice(-len(run.start.mean), None)
        mean[last], deviation[last] = run.start.mean, run.start.deviation
        step_scales[last] = np.minimum(_START_STEP * run.start.deviation, 1)
    posterior = Variational(mean, np.log(deviation))  # type: ignore[arg-type]
    zeros = jax.tree.map(np.zeros_like, posterior)
    noise_size = model.n_independent_draws * sum(b.size for b in model.noise_blocks(batch_size))
    pool = rng.standard_normal(noise_size + NOISE_OFFSETS, dtype=np.float32)
    importance = np.ones_like(run.weights) if run.importance is None else run.importance
    return (
        _State(posterior, optax.ScaleByAdamState(np.int32(0), zeros, zeros)),
        _Resident((), run.constants, pool, step_scales, np.float32(run.schedule.kl_weight)),
        plan_chunks(run.schedule, run.weights, importance, rng),
    )


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)


def _stack_padded(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Grow to one of a few sizes, so that sets of similar size share a compilation."""
    longest = max(columns, key=len)
    power_of_two = max(_LEAST_PADDED_ROWS, 1 << (len(longest) - 1).bit_length())
    step = power_of_two // 16 if longest.nbytes > _LARGE_BYTES else power_of_two
    n_rows = -(-len(longest) // step) * step
    padded = np.zeros((len(columns), n_rows, *longest.shape[1:]), longest.dtype)
    for run, column in enumerate(columns):
        padded[run, : len(column)] = column
    return padded


def _place(chunk: Chunk, batch_size: int, devices: Sequence[Any]) -> Chunk:
    """Give each device an equal slice of every batch, filled up with rows that have no share."""
    filler = [(0, 0), (0, 0), (0, batch_size - chunk.rows.shape[2])]
    batches = np.pad(chunk.rows, filler), np.pad(chunk.shares, filler)
    return Chunk(
        *jax.device_put(batches, sharding(devices, split_axis=2)),
        *jax.device_put(chunk[2:], sharding(devices)),
    )


def _check_finite(values: Floats, schedule: Schedule) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(
            f"Training diverged: the loss or the weights are no longer finite. Lower learning_rate "
            f"(it was {schedule.learning_rate:g}), or rescale very large scores."
        )
