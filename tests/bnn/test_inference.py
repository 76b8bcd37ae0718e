"""The BNN's numerical parts, each against an outside truth. The other files test it whole."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, optimize, stats
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from calib_bnn._core import CalibrationSet
from calib_bnn._core.base_map import fit_base_map
from calib_bnn._core.maps import Map, MeanOfDraws, Posterior, Scale
from calib_bnn._inference.laplace import Group
from calib_bnn._inference.stacking import stacking_weights
from calib_bnn._inference.variational.elbo import Model, Variational, expected_loss, kl_to_prior
from calib_bnn._inference.variational.schedule import Schedule, plan_chunks
from calib_bnn._inference.variational.training import Run, train
from calib_bnn._inference.variational.weights import WeightBlock, WeightDraw, unflatten
from calib_bnn.bnn import _last_layer
from calib_bnn.bnn._architectures import PlainNetwork
from calib_bnn.bnn._discriminant import learn_discriminant
from calib_bnn.bnn._draw_count import draws_by_validation
from calib_bnn.bnn._laplace import Expansion, fit_laplace
from calib_bnn.bnn._likelihood import ClassificationLoss, batch_mmce
from calib_bnn.bnn._members import CrossFit
from calib_bnn.bnn._mixture import MeanOfMixture, Mixture, Unchanged
from calib_bnn.bnn._subsample import subsample
from calib_bnn.bnn._training import build_network
from calib_bnn.bnn._training_rows import deal_rows, prepare_rows
from calib_bnn.metrics import maximum_mean_calibration_error
from tests.bnn.common import bnn, unoptimised, x64
from tests.common import events, overconfident

MEANS, DEVIATIONS = np.array([0.3, -1.2, 0.0]), np.array([0.5, 0.1, 2.0])


def deal(logits, labels, weights=None, groups=None, **params):
    model = bnn(**params)
    data = model._read_rows(logits, labels, weights, groups).data
    return deal_rows(data, model.get_params(), seed=0)[:2]


def generic_rows(n_rows, architecture):
    design, dealt = deal(*overconfident(n_rows)[:2], architecture=architecture, prior="generic")
    return prepare_rows(dealt, design), design


def integrated_kl(prior_deviation):
    def one(mean, deviation):
        q, p = stats.norm(mean, deviation), stats.norm(0, prior_deviation)
        grid = np.linspace(mean - 10 * deviation, mean + 10 * deviation, 2001)
        return integrate.simpson(q.pdf(grid) * (q.logpdf(grid) - p.logpdf(grid)), x=grid)

    return sum(map(one, MEANS, DEVIATIONS))


@unoptimised()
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
@unoptimised()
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


@unoptimised()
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


@unoptimised()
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


def discriminant_of(logits, labels):
    gaps = logits.max(axis=1, keepdims=True) - logits
    data, folds = CalibrationSet(logits, labels, np.ones(len(labels))), np.arange(len(labels)) % 5
    return gaps, *learn_discriminant(data, gaps, folds)


def test_on_many_rows_the_discriminant_has_student_densities_with_each_class_s_moments():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=30_000)
    logits = 2 * np.eye(3)[labels] + rng.normal(size=(30_000, 3)) * (1 + np.eye(3)[labels - 1])
    gaps, discriminant, _ = discriminant_of(logits, labels)

    plane, sizes = logits[:, 1:] - logits[:, :1], softmax(logits, axis=1).sum(axis=0)
    members = (plane[labels == label] for label in range(3))
    densities = [
        stats.multivariate_t(x.mean(axis=0), np.cov(x.T), df=6).pdf(plane) for x in members
    ]
    expected = np.transpose(densities) * sizes
    found = discriminant.replace(softness=1e9).apply(np, gaps) - gaps
    np.testing.assert_allclose(softmax(found, 1), softmax(np.log(expected), 1), atol=0.01)


def test_a_row_s_discriminant_in_training_knows_nothing_of_its_label():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(300, 20)), rng.integers(20, size=300)
    gaps, discriminant, features = discriminant_of(np.tile(logits, (2, 1)), np.tile(labels, 2))
    assert np.mean((discriminant.apply(np, gaps) - gaps)[:300].argmax(axis=1) == labels) > 0.6
    assert np.mean((features - gaps)[:300].argmax(axis=1) == labels) < 0.1


class KnownDraws(Posterior):
    """Whatever the row, the draws give the second class these probabilities in turn."""

    proba: np.ndarray

    def draws(self, n_draws):
        return Repeated(np.resize(self.proba, n_draws))


class Repeated(Map):
    proba: np.ndarray

    def apply(self, xp, logits):
        return np.repeat(np.transpose([1 - self.proba, self.proba])[:, None], len(logits), axis=1)


@pytest.mark.parametrize(
    ("draws", "expected"),
    [([0.5], 2), ([0.8] * 4 + [0.2] * 4, 8), ([0.9] * 2 + [0.5] * 254, 64)],
)
def test_the_draws_stop_where_their_mean_is_as_good_as_the_truth(draws, expected):
    # Half the labels are 1, so a mean of 0.5 + e costs 2 e² more than ln 2. In the last case
    # e = 0.8 / M, which costs 0.18% at M = 32 and 0.05% at M = 64.
    validation = CalibrationSet(np.zeros((2, 2)), np.array([0, 1]), np.ones(2))
    assert draws_by_validation(MeanOfDraws(KnownDraws(np.array(draws)), 2), validation) == expected


def test_the_axes_give_the_posterior_of_logistic_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 3)) / 3
    labels = (rng.logistic(size=3000) < features @ [1, -1, 0]).astype(int)

    def expand(weights):
        p = expit(features @ weights[0])
        loss, gradient = log_loss(labels, p, normalize=False), (p - labels) @ features
        return [Expansion(loss, gradient, (features.T * p * (1 - p)) @ features)]

    [fit] = fit_laplace(expand, [[Group(3, 2.0, is_fixed=True)]], np.zeros((1, 3)))
    axes, posterior = fit.along_axes()

    oracle = LogisticRegression(C=2.0, fit_intercept=False, tol=1e-9).fit(features, labels)
    curvature = (features.T * oracle.predict_proba(features).prod(axis=1)) @ features
    np.testing.assert_allclose(posterior.mean @ axes, oracle.coef_[0], atol=0.02)
    covariance = (axes.T * posterior.deviation**2) @ axes
    np.testing.assert_allclose(covariance, np.linalg.inv(curvature + np.eye(3) / 2), rtol=0.15)


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [(2, {}), (3, {}), (3, {"preserve_accuracy": True}), (3, {"symmetric": True})],
)
def test_the_sums_over_blocks_match_the_whole_jacobian(n_classes, params):
    rng = np.random.default_rng(0)
    design, dealt = deal(*overconfident(300, n_classes)[:2], rng.integers(1, 3, 300), **params)
    rows, objective = prepare_rows(dealt, design), _last_layer._objective(design, 1)
    (_, labels, counts, *_), network = rows.data, _last_layer._network(design)
    weights = rng.normal(0, 0.1, design.prior.size)
    chunks = objective.in_chunks(rows.table, labels, counts)
    found = objective.expand(chunks, np.array([0 * weights, weights]))[-1]

    def logits_of(weights):
        flat = design.prior.layer(network.last_blocks()).expand(weights)
        draw = WeightDraw(unflatten(jnp, network.last_blocks(), flat))
        logits = network.logits(jnp, draw, jnp.asarray(rows.table, float))
        return logits, logits

    with x64():
        slopes, logits = map(np.array, jax.jit(jax.jacfwd(logits_of, has_aux=True))(weights))
    proba, at_label = softmax(logits, axis=1), (np.arange(len(labels)), labels)
    slopes -= proba[:, None] @ slopes
    curvature = np.einsum("r,rk,rka,rkb->ab", counts, proba, slopes, slopes, optimize=True)
    assert found.loss == pytest.approx(-counts @ log_softmax(logits, axis=1)[at_label], rel=1e-5)
    np.testing.assert_allclose(found.gradient, -counts @ slopes[at_label], rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(found.curvature, curvature, rtol=1e-3, atol=1e-2)


def test_a_sample_keeps_every_rare_event_and_the_weight_of_the_rest(small_samples):
    log_odds, labels = events(100_000, level=-7.5)
    data = CalibrationSet(np.c_[0 * log_odds, log_odds], labels, np.ones(len(labels)))
    sample = subsample(data)
    assert len(sample.labels) <= 4000
    assert sample.labels.sum() == labels.sum() > 100
    rate = np.average(sample.labels, weights=sample.weights)
    assert rate == pytest.approx(labels.mean(), rel=0.05)
    assert 0.7 * len(labels) < sample.total_weight < len(labels)


def test_a_heavy_tie_does_not_crowd_the_other_rows_out_of_a_sample(small_samples):
    log_odds, labels = events(20_000)
    weights = np.r_[1e9, np.ones(len(labels) - 1)]
    sample = subsample(CalibrationSet(np.c_[0 * log_odds, log_odds], labels, weights))
    assert 3000 < len(sample.labels) <= 4000
    heavy = sample.weights.max()
    assert (sample.total_weight - heavy) / heavy == pytest.approx(20_000 / 1e9, rel=0.05)


def test_a_sample_depends_on_neither_order_nor_repeats(small_samples):
    logits, labels, _ = overconfident(20_000)
    counts = np.random.default_rng(0).integers(1, 4, len(labels))
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(labels)), counts))
    weighted = subsample(CalibrationSet(logits, labels, counts.astype(float)))
    repeated = subsample(CalibrationSet(logits[rows], labels[rows], np.ones(len(rows))))
    assert len(weighted.labels) <= 4000
    for one, other in zip(weighted[:3], repeated[:3], strict=True):
        np.testing.assert_allclose(one, other)


def test_stacking_finds_the_shares_of_a_mixture_whose_parts_do_not_overlap():
    shares = stacking_weights(np.eye(3), np.array([10.0, 30, 58]), np.array([1.0, 0.5, 0.5]))
    np.testing.assert_allclose(shares, [0.11, 0.305, 0.585], rtol=1e-6)


def test_stacking_takes_a_slightly_worse_model_s_weight_to_nothing():
    likelihoods, counts = np.array([[0.7, 0.3], [0.69, 0.31]]), np.array([7.01e9, 2.99e9])
    assert stacking_weights(likelihoods, counts, 0.01)[1] < 1e-3


@given(arrays(float, (4, 9), elements=st.floats(1e-6, 1)))
def test_a_stack_is_no_worse_than_its_best_model(likelihoods):
    shares = stacking_weights(likelihoods, np.ones(9), 1e-6)
    assert shares.sum() == pytest.approx(1)
    assert np.log(shares @ likelihoods).sum() > np.log(likelihoods).sum(axis=1).max() - 1e-2


class Constant(Unchanged):
    proba: np.ndarray

    def draws(self, n_draws):
        return Scale(np.tile(self.proba, (n_draws, 1, 1)))


@given(st.floats(1e-4, 1 - 1e-4), st.integers(1, 64))
def test_a_small_weight_neither_vanishes_nor_is_rounded_up(weight, n_draws):
    weights = np.array([weight, 1 - weight])
    mixture = Mixture(tuple(map(Constant, np.eye(2))), ("a", "b"), weights, np.ones(2))
    mean = MeanOfMixture(mixture, n_draws).apply(np, np.ones((1, 2)))
    np.testing.assert_allclose(mean[0], weights)
    counts = mixture.draws(n_draws).apply(np, np.ones((1, 2))).sum(axis=(0, 1))
    np.testing.assert_allclose(counts, n_draws * weights, atol=3)


@pytest.mark.parametrize(("n_classes", "shift"), [(2, 0), (2, 40), (3, 0)])
def test_no_held_out_label_reaches_the_fit_that_it_judges(n_classes, shift, no_networks):
    logits, labels, _ = overconfident(200, n_classes)
    logits[:, 0] += shift
    data = (model := bnn())._read_rows(logits, labels, None, None).data
    design, dealt, _ = deal_rows(data, model.get_params(), seed=0)
    held_out = np.flatnonzero(dealt.folds == 0)
    changed = dealt.data.labels.copy()
    changed[held_out[1:]] = (changed[held_out[1:]] + 1) % n_classes

    starts = _last_layer.fit_last_layers(prepare_rows(dealt, design), design)

    def likelihoods(labels):
        rows = dealt._replace(data=dealt.data._replace(labels=labels))
        cross_fit = CrossFit(design, rows, None, model._to_given(), model.get_params(), 0)
        return cross_fit._judge(0, starts)[1][:, 0]

    np.testing.assert_allclose(likelihoods(changed), likelihoods(dealt.data.labels), rtol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["noisy", "errors in the fold alone"])
def test_a_fold_forgets_the_whole_fit_from_which_it_starts(n_classes, kind, monkeypatch):
    logits, labels, _ = overconfident(200, n_classes)
    design, dealt = deal(logits, labels)
    if kind != "noisy":
        # So flat a loss leaves the posterior's width unsettled by a tenth, from any start.
        monkeypatch.setattr("calib_bnn.bnn._laplace._SETTLED", 1e-4)
        labels = np.where(dealt.folds == 0, dealt.data.labels, dealt.data.logits.argmax(axis=1))
        dealt = dealt._replace(data=dealt.data._replace(labels=labels))
    cross_fit = CrossFit(design, dealt, None, None, bnn().get_params(), 0)
    losses = []
    for seen in dealt, dealt.take(dealt.folds != 0):
        starts = _last_layer.fit_last_layers(prepare_rows(seen, design), design)
        losses.append(-np.log(cross_fit._judge(0, starts)[1][2:]).sum(axis=1))
    np.testing.assert_allclose(*losses, rtol=0.01)


def test_groups_and_copies_share_a_fold():
    logits, labels, _ = overconfident(200)
    copies = np.tile(logits, (3, 1)), np.tile(labels, 3)
    for groups in None, np.arange(600), np.arange(600) // 2:  # Identifiers do not part copies.
        assert len(deal(*copies, groups=groups)[1].folds) == 200

    logits[:, 0] = groups = np.arange(200) // 20
    _, dealt = deal(logits, labels, groups=groups)
    assert len(set(zip(dealt.data.logits[:, 0], dealt.folds, strict=True))) == 10
    assert len(set(dealt.folds)) == 5
