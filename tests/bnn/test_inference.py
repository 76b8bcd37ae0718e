"""The variational machinery against integration, finite differences and quadrature."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import log_expit, softmax

from calib_bnn import BNNCalibrator
from calib_bnn._core.base_map import fit_base_map
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inference.variational.elbo import Model, Variational, expected_loss, kl_to_prior
from calib_bnn._inference.variational.schedule import Schedule, plan_chunks
from calib_bnn._inference.variational.training import Run, train
from calib_bnn._inference.variational.weights import WeightBlock, WeightDraw, unflatten
from calib_bnn.bnn._architectures import PlainNetwork
from calib_bnn.bnn._likelihood import ClassificationLoss, batch_mmce
from calib_bnn.bnn._training import build_network
from calib_bnn.bnn._training_rows import deal_rows, prepare_rows
from calib_bnn.metrics import maximum_mean_calibration_error
from tests.common import overconfident

MEANS, DEVIATIONS = np.array([0.3, -1.2, 0.0]), np.array([0.5, 0.1, 2.0])


def generic_rows(n_rows, architecture):
    params = BNNCalibrator(architecture=architecture, prior="generic").get_params()
    data = CalibrationSet(*overconfident(n_rows)[:2], np.ones(n_rows))
    design, dealt, _ = deal_rows(data, params, seed=0)
    return prepare_rows(dealt, design), design


def integrated_kl(prior_deviation):
    def one(mean, deviation):
        q, p = stats.norm(mean, deviation), stats.norm(0, prior_deviation)
        grid = np.linspace(mean - 10 * deviation, mean + 10 * deviation, 2001)
        return integrate.simpson(q.pdf(grid) * (q.logpdf(grid) - p.logpdf(grid)), x=grid)

    return sum(map(one, MEANS, DEVIATIONS))


def test_kl_matches_numerical_integration():
    posterior = Variational(jnp.asarray(MEANS), jnp.log(DEVIATIONS))
    fixed = kl_to_prior((WeightBlock("w", (1, 3), 0.49),), posterior)
    assert fixed == pytest.approx(integrated_kl(0.7), rel=1e-5)
    learned = kl_to_prior((WeightBlock("w", (1, 3), None),), posterior)
    best = optimize.minimize_scalar(integrated_kl, bounds=(0.1, 10))
    assert learned == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize(
    ("architecture", "sampling", "loss", "mmce_weight"),
    [
        ("structured", "weights", "log_loss", 0.0),
        ("structured", "local", "brier", 0.0),
        ("mlp", "local", "log_loss", 2.0),
    ],
)
def test_gradients_match_finite_differences(architecture, sampling, loss, mmce_weight):
    rows, design = generic_rows(20, architecture)
    network = build_network((4,), design)
    model = Model(network.blocks(), ClassificationLoss(network, loss, mmce_weight > 0), sampling)
    rng = np.random.default_rng(0)
    size = sum(block.size for block in model.blocks)
    noise = rng.normal(size=(1, sum(block.size for block in model.noise_blocks(20))))
    point = rng.normal([[0], [-3]], 0.1, (2, size))

    @jax.jit
    @jax.value_and_grad
    def objective(point):
        posterior, batch = Variational(*point), (jax.numpy.asarray(rows.table), rows.data.labels)
        fit = expected_loss(model, posterior, noise, batch, np.full(20, 0.05), [mmce_weight])
        return fit + kl_to_prior(model.blocks, posterior) / 1000

    with x64():
        for step in 1e-6 * rng.normal(size=(5, 2, size)):
            change = (objective(point + step)[0] - objective(point - step)[0]) / 2
            assert np.vdot(objective(point)[1], step) == pytest.approx(float(change), rel=1e-4)


def x64():
    if hasattr(jax, "enable_x64"):
        return jax.enable_x64(True)
    from jax.experimental import enable_x64

    return enable_x64()


class LogisticLoss(NamedTuple):
    def __call__(self, draw, batch, shares, constants):
        inputs, signs = batch
        return -shares @ jax.nn.log_sigmoid(signs * draw.dense("slope", inputs)[:, 0])


@pytest.mark.parametrize("sampling", ["weights", "local"])
def test_the_posterior_of_a_tiny_model_matches_quadrature(sampling):
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=40), rng.integers(1, 4, 40).astype(float)
    signs = np.sign(inputs + rng.logistic(size=40))
    grid = np.linspace(-3, 5, 4001)
    density = softmax(log_expit(np.outer(grid, signs * inputs)) @ weights - grid**2 / 2)
    mean = density @ grid

    table = inputs[:, None].astype(np.float32), signs.astype(np.float32)
    schedule = Schedule(3000, 128, 0.03, 1 / weights.sum())
    [(posterior, curve)] = train(
        Model((WeightBlock("slope", (1, 1), 1.0),), LogisticLoss(), sampling),
        [Run(table, weights, schedule, seed=0, importance=1 + np.abs(inputs))],
    )
    assert posterior.mean[0] == pytest.approx(mean, abs=0.02)
    assert posterior.deviation[0] == pytest.approx(np.sqrt(density @ (grid - mean) ** 2), rel=0.06)
    joint = np.exp(log_expit(np.outer(grid, signs * inputs)) @ weights) * stats.norm.pdf(grid)
    log_evidence = np.log(integrate.simpson(joint, x=grid))
    assert curve[-1000:].mean() * weights.sum() == pytest.approx(log_evidence, abs=0.2)


def test_local_and_weight_sampling_estimate_the_same_loss():
    logits, labels, _ = overconfident(8)
    network, rng = PlainNetwork(3, (5,)), np.random.default_rng(0)
    size = sum(block.size for block in network.blocks())
    posterior = Variational(jnp.asarray(rng.normal(0, 0.3, size)), jnp.full(size, -1.0))
    losses = []
    for sampling in ("weights", "local"):
        likelihood = ClassificationLoss(network, "log_loss", False)
        model = Model(network.blocks(), likelihood, sampling, 20_000, antithetic=False)
        noise = rng.normal(size=(20_000, sum(block.size for block in model.noise_blocks(8))))
        estimate = jax.jit(expected_loss, static_argnums=0)
        losses.append(float(estimate(model, posterior, noise, (logits, labels), np.ones(8), [0])))
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_batches_give_each_row_its_weight_whatever_its_importance():
    weights, importance = np.array([1.0, 2, 3, 4]), np.array([5.0, 0.2, 1, 1])
    chunks = plan_chunks(Schedule(250, 64, 1, 1.0), weights, importance, np.random.default_rng(0))
    [(_, chunk)] = chunks
    shares = np.bincount(chunk.rows.ravel(), chunk.shares.ravel()) / 250
    np.testing.assert_allclose(shares, weights / 10, rtol=0.05)


def test_the_mmce_term_is_the_metric():
    logits, labels, _ = overconfident(100)
    proba = softmax(logits, axis=1)
    term = jax.jit(batch_mmce)(proba, labels, np.full(100, 0.01))
    assert term == pytest.approx(maximum_mean_calibration_error(labels, proba), rel=1e-4)


def test_the_base_map_recovers_a_known_distortion():
    logits, labels, _ = overconfident(50_000, temperature=1.0)
    bias = np.array([1.0, -0.25, -0.75])
    scale, found = fit_base_map(
        CalibrationSet((logits - bias) * 4, labels, np.ones(50_000)), with_bias=True
    )
    assert scale == pytest.approx(0.25, rel=0.02)
    np.testing.assert_allclose(found, bias, atol=0.04)


def test_the_structured_network_is_the_base_map_at_zero():
    rows, design = generic_rows(50, "structured")
    network = build_network((8,), design)
    zeros = np.zeros((1, sum(block.size for block in network.blocks())))
    output = network.logits(np, WeightDraw(unflatten(np, network.blocks(), zeros)), rows.table)
    scale, bias = rows.features.scale, rows.features.bias
    expected = softmax(rows.data.logits * scale + bias, axis=1)
    np.testing.assert_allclose(softmax(output[0], axis=1), expected, atol=1e-5)
