"""How a model lays its weights out in one flat vector, and how it reads a draw of them.

A network is written once, against a ``Draw`` and an array module ``xp``. JAX then trains it,
and any array library serves it.
"""

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calib_bnn._inputs.arrays import Array, Floats
from calib_bnn._records.record import Record


class WeightBlock(NamedTuple):
    """A matrix of weights that share a prior and a start. A vector has one row."""

    name: str
    shape: tuple[int, int]
    # Of a zero-mean Gaussian. None learns it by empirical Bayes.
    prior_variance: float | None = None
    # The posterior's first deviation. 0 makes the block a point estimate, with no prior.
    start_deviation: float = 0.01
    # The deviation of the random numbers at which the means start.
    start_spread: float = 0.0
    # Multiplies the optimiser's step for the means.
    step_scale: float = 1.0

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


class GaussianWeights(Record, name="gaussian_weights", version=1):
    """Independent Gaussians on the flat vector of weights."""

    mean: Floats
    deviation: Floats


def per_weight(blocks: Sequence[WeightBlock], values: Sequence[float]) -> Floats:
    """Spread one value for each block over the flat vector."""
    return np.repeat(np.array(values, dtype=np.float32), [block.size for block in blocks])


def unflatten(xp: Any, blocks: Sequence[WeightBlock], flat: Array) -> dict[str, Array]:
    """Name the parts of a flat vector. Leading axes, such as one of draws, are kept."""
    parts = xp.split(flat, np.cumsum([block.size for block in blocks])[:-1].tolist(), axis=-1)
    return {
        block.name: part.reshape(*flat.shape[:-1], *block.shape)
        for block, part in zip(blocks, parts, strict=True)
    }


class WeightDraw(NamedTuple):
    """Sampled weights, shared by all rows. A stack of samples has them along a first axis."""

    weights: dict[str, Array]
    matmul: Any = operator.matmul

    def dense(self, name: str, inputs: Array, bias: str | None = None) -> Array:
        outputs = self.matmul(inputs, self.weights[name])
        if bias is not None:
            outputs += self.weights[bias]
        return outputs

    def vector(self, name: str) -> Array:
        return self.weights[name]


class LocalDraw(NamedTuple):
    """The local reparameterisation: each row gets its own noise, on the outputs of a block."""

    means: dict[str, Array]
    variances: dict[str, Array]
    noise: dict[str, Array]  # (rows, outputs) for each block

    def dense(self, name: str, inputs: Array, bias: str | None = None) -> Array:
        mean = WeightDraw(self.means).dense(name, inputs, bias)
        return self._sample(name, mean, WeightDraw(self.variances).dense(name, inputs**2, bias))

    def vector(self, name: str) -> Array:
        return self._sample(name, self.means[name], self.variances[name])

    def _sample(self, name: str, mean: Array, variance: Array) -> Array:
        # The square root has no gradient at 0, which dead units reach.
        return mean + (variance + 1e-16) ** 0.5 * self.noise[name]


class JoinedDraw(NamedTuple):
    """A draw, with further weights that were computed from it."""

    drawn: Any
    derived: WeightDraw

    def dense(self, name: str, inputs: Array, bias: str | None = None) -> Array:
        return self._holder(name).dense(name, inputs, bias)

    def vector(self, name: str) -> Array:
        return self._holder(name).vector(name)

    def _holder(self, name: str) -> Any:
        return self.derived if name in self.derived.weights else self.drawn


Draw: TypeAlias = WeightDraw | LocalDraw | JoinedDraw


def relu_blocks(prefix: str, widths: Sequence[int], *, scaled_prior: bool) -> list[WeightBlock]:
    """The hidden layers of a ReLU network whose input is ``widths[0]`` wide."""
    blocks = []
    for layer, shape in enumerate(pairwise(widths)):
        variance = 1 / shape[0] if scaled_prior else 1.0
        blocks.append(
            WeightBlock(f"{prefix}{layer}", shape, variance, start_spread=shape[0] ** -0.5)
        )
        blocks.append(WeightBlock(f"{prefix}{layer}_bias", (1, shape[1]), 1.0))
    return blocks


def relu_layers(xp: Any, draw: Draw, prefix: str, n_layers: int, inputs: Array) -> Array:
    for layer in range(n_layers):
        inputs = draw.dense(f"{prefix}{layer}", inputs, f"{prefix}{layer}_bias")
        # NumPy can work in place, which spares the largest temporary.
        inputs = inputs.clip(0, np.inf, out=inputs) if xp is np else xp.maximum(inputs, 0)
    return inputs
