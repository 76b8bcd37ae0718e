"""A sparse variational Gaussian process, trained by the variational loop.

That loop keeps independent Gaussians. So the weights are whitened, which makes the prior
independent, and rotated to the axes of the likelihood's curvature, which does the same for the
posterior.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from calib_bnn._core import Record
from calib_bnn._core.draws import antithetic_noise
from calib_bnn._inference.variational.schedule import Schedule
from calib_bnn._inference.variational.weights import GaussianWeights, WeightBlock
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.params import check_count, is_auto
from calib_bnn._processes.evidence import Quadratic, fit_amplitudes
from calib_bnn._processes.kernel import InducingPoints

_BATCH_SIZE = 256
_LEARNING_RATE = 0.05
_TYPICAL_AMPLITUDE = 0.5
START_DEVIATION = 0.03


class SparsePosterior(Record, name="sparse_posterior", version=1):
    inducing: InducingPoints
    basis: Floats  # from the first weights to the coefficients of the features
    weights: GaussianWeights  # those, then the weights of any further blocks

    def mean(self) -> Floats:
        """The coefficients, followed by the further weights."""
        return self._to_coefficients(self.weights.mean.astype(np.float64))

    def draws(self, n_draws: int, seed: int) -> Floats:
        """Rows like :meth:`mean`, in antithetic pairs."""
        noise = antithetic_noise(n_draws, self.weights.mean.shape, seed)
        return self._to_coefficients(self.weights.mean + self.weights.deviation * noise)

    def _to_coefficients(self, weights: Floats) -> Floats:
        rotated, further = np.split(weights, [len(self.basis)], axis=-1)
        return np.concatenate([rotated @ self.basis.T, further], axis=-1)


class Problem(Protocol):
    """Rows, and a likelihood for them that depends on linear functions of kernel features."""

    weights: Floats
    table: tuple[np.ndarray, ...]  # the columns of which the loss gets a batch
    further_blocks: tuple[WeightBlock, ...]

    def loss(self) -> Any:
        """A likelihood for training, whose constants are the kernel's fields and the basis."""

    def prior(self, inducing: InducingPoints) -> tuple[Floats, Ints]:
        """The whitening of the coefficients at unit amplitude, and the group of each."""

    def expand(
        self, candidates: Sequence[InducingPoints], around: SparsePosterior | None
    ) -> list[Quadratic]:
        """The likelihood of each candidate's coefficients, near a fit or else the prior mean."""


def count_steps(max_iter: int | str, total_weight: float) -> int:
    """More rows make a narrower posterior, which takes more batches to find."""
    if is_auto(max_iter):
        return int(np.clip(total_weight / 10, 500, 10_000))
    return check_count("max_iter", max_iter)


def fit_sparse_posterior(
    problem: Problem, candidates: Sequence[InducingPoints], n_steps: int, seed: int, device: str
) -> tuple[SparsePosterior, Floats]:
    """The posterior under the best of the candidate kernels, and its ELBO curve.

    The evidence is a quadratic approximation, which is only good near the answer. So a shorter
    pilot run comes first, and the kernel is chosen again around its result.
    """
    posterior = None
    for steps in (n_steps // 2 + 1, n_steps):
        inducing, basis = _choose_basis(problem, candidates, posterior)
        posterior, curve = _train(problem, inducing, basis, steps, seed, device)
    assert posterior is not None
    return posterior, curve


def _choose_basis(
    problem: Problem, candidates: Sequence[InducingPoints], around: SparsePosterior | None
) -> tuple[InducingPoints, Floats]:
    options = []
    for inducing, likelihood in zip(candidates, problem.expand(candidates, around), strict=True):
        whitening, groups = problem.prior(inducing)
        likelihood = likelihood.whitened(whitening)
        evidence, scales = fit_amplitudes(likelihood, groups, _TYPICAL_AMPLITUDE)
        options.append((evidence, inducing, whitening * scales, likelihood.scaled(scales)))
    _, inducing, basis, likelihood = max(options, key=lambda option: option[0])
    return inducing, basis @ np.linalg.eigh(likelihood.curvature)[1]


def _train(
    problem: Problem, inducing: InducingPoints, basis: Floats, n_steps: int, seed: int, device: str
) -> tuple[SparsePosterior, Floats]:
    from calib_bnn._inference.variational.elbo import Model
    from calib_bnn._inference.variational.training import Run, train

    blocks = (
        WeightBlock("process", (1, len(basis)), 1.0, START_DEVIATION),
        *problem.further_blocks,
    )
    basis = basis.astype(np.float32)
    kernel = inducing.points.astype(np.float32), inducing.length_scales.astype(np.float32)
    schedule = Schedule(n_steps, _BATCH_SIZE, _LEARNING_RATE, 1 / float(problem.weights.sum()))
    run = Run(problem.table, problem.weights, schedule, seed, (kernel, basis))
    [(weights, curve)] = train(Model(blocks, problem.loss()), [run], device=device)
    return SparsePosterior(inducing, basis, weights), curve
