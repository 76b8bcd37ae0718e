"""The plan of a training run: which rows, which noise and which rates each step gets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calib_bnn._inputs.arrays import Floats, Ints

# The device runs this many steps between visits to the host.
CHUNK_STEPS = 250
# Each step reads its noise at one of this many offsets into a pool that is drawn once. Drawing it
# afresh would cost more than the rest of the step.
NOISE_OFFSETS = 1 << 17
_RATE_WARMUP = 0.05


class Schedule(NamedTuple):
    n_steps: int
    batch_size: int
    learning_rate: float  # the peak, between a linear rise and a cosine decay
    kl_weight: float  # what the KL term is multiplied by
    kl_warmup: float = 0.0  # the share of the steps over which the KL weight rises from 0


class Chunk(NamedTuple):
    """Arrays with one entry a step, padded to ``CHUNK_STEPS`` so that one compilation serves."""

    rows: Ints
    shares: Floats
    noise_offset: Ints
    learning_rate: Floats
    kl_annealing: Floats


def plan_chunks(
    schedule: Schedule, weights: Floats, importance: Floats, rng: np.random.Generator
) -> Iterator[tuple[int, Chunk]]:
    """Yield each chunk with its number of real steps.

    Rows are drawn in proportion to ``weights * importance``. Their shares undo the importance, so
    a batch's loss is an unbiased estimate of the weighted mean loss.
    """
    cumulative = np.cumsum(weights * importance)
    shares = (cumulative[-1] / weights.sum() / schedule.batch_size / importance).astype(np.float32)
    for first in range(0, schedule.n_steps, CHUNK_STEPS):
        # One row from each of batch_size equal strata varies less than independent draws.
        shifts = rng.random((CHUNK_STEPS, schedule.batch_size))
        points = (shifts + np.arange(schedule.batch_size)) * (cumulative[-1] / schedule.batch_size)
        rows = np.searchsorted(cumulative[:-1], points.T, side="right").T.astype(np.int32)
        progress = np.minimum((first + np.arange(CHUNK_STEPS) + 0.5) / schedule.n_steps, 1)
        decay = np.cos(np.pi / 2 * (progress - _RATE_WARMUP) / (1 - _RATE_WARMUP)) ** 2
        rate = np.where(progress < _RATE_WARMUP, progress / _RATE_WARMUP, decay)
        chunk = Chunk(
            rows,
            shares[rows],
            rng.integers(NOISE_OFFSETS, size=CHUNK_STEPS, dtype=np.int32),
            (schedule.learning_rate * rate).astype(np.float32),
            np.minimum(progress / max(schedule.kl_warmup, 1e-12), 1).astype(np.float32),
        )
        yield min(CHUNK_STEPS, schedule.n_steps - first), chunk
