"""The fit of the last layer by Newton's method, when more is trained, and very large sets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn._core import CalibrationSet
from calib_bnn._inference.variational.weights import WeightDraw, unflatten
from calib_bnn.bnn import _last_layer, _members, _subsample
from calib_bnn.bnn._expansion import Rows
from calib_bnn.bnn._laplace import Expansion, Group, fit_laplace
from calib_bnn.bnn._training_rows import deal_rows, prepare_rows
from tests.bnn.test_inference import x64
from tests.bnn.test_prior import bnn
from tests.common import events, overconfident
from tests.export.common import assert_exports_agree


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
    model, rng = bnn(**params), np.random.default_rng(0)
    data = model._start_fit(*overconfident(300, n_classes)[:2], rng.integers(1, 3, 300))
    design, dealt, _ = deal_rows(data, model.get_params(), seed=0)
    rows, objective = prepare_rows(dealt, design), _last_layer._objective(design, 1)
    (_, labels, counts, *_), network = rows.data, objective.network
    weights = rng.normal(0, 0.1, design.prior.size)
    chunks = objective.in_chunks([Rows(rows.table, labels, counts)] * 6)
    found = objective.expand(chunks, np.tile(weights, (6, 1)))[-1]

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


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_wrong_temperature_needs_no_networks(n_classes, capsys):
    logits, labels, _ = overconfident(2000, n_classes)
    new, _, truth = overconfident(3000, n_classes, seed=1)
    quick = bnn(verbose=True).fit(logits, labels)
    assert len(quick.elbo_curve_) == quick.n_iter_ < 30
    assert quick.hidden_layer_sizes_ == ()
    assert "network" not in quick.held_out_log_loss_
    assert "Judging: 4member" in capsys.readouterr().err
    losses = [-np.sum(truth * np.log(proba)) for proba in (quick.predict_proba(new), truth)]
    assert losses[0] < 1.01 * losses[1]


def shifted_by_level(n_rows, n_classes, seed):
    """The level of a row's two logits, which its margin hides, tells how sure it should be."""
    logits, labels, _ = overconfident(n_rows, n_classes, seed, temperature=1)
    levels = np.random.default_rng([seed, 1]).normal(size=(n_rows, 1))
    return log_softmax(logits * np.exp(-2 * levels), axis=1) + 5 * levels, labels


def test_what_the_last_layer_cannot_learn_is_trained(monkeypatch):
    rows, (new, labels) = shifted_by_level(4000, 2, 0), shifted_by_level(4000, 2, 1)
    model = bnn().fit(*rows)
    assert model.n_iter_ == model.max_iter_
    monkeypatch.setattr(_members, "leaves_a_pattern", lambda *_, **__: False)
    losses = [log_loss(labels, one.predict_proba(new)) for one in (model, bnn().fit(*rows))]
    assert losses[0] < 0.99 * losses[1]


@pytest.mark.parametrize("params", [{"loss": "brier"}, {"hidden_layer_sizes": (64,)}])
def test_a_setting_that_only_training_reads_is_not_ignored(params):
    assert bnn(**params).fit(*overconfident()[:2]).n_iter_ == 700


@pytest.mark.parametrize("params", [{}, {"max_iter": 150}], ids=["last layer", "trained"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_either_network_is_saved_and_exported(n_classes, params, tmp_path):
    logits, labels, _ = overconfident(300, n_classes, seed=1)
    model = bnn(**params).fit(logits, labels)
    assert (model.hidden_layer_sizes_ == ()) == (not params)
    cb.save(model, tmp_path / "m.calib")
    np.testing.assert_array_equal(
        cb.load(tmp_path / "m.calib").predict_proba(logits), model.predict_proba(logits)
    )
    assert_exports_agree(model, logits)


@pytest.mark.parametrize(("n_rows", "n_classes", "n_sets"), [(3000, 3, 10), (1000, 12, 6)])
def test_intervals_of_several_classes_hold_their_level(n_rows, n_classes, n_sets, no_networks):
    shares = []
    for seed in range(n_sets):  # Few classes err together, so they need more sets.
        true_logits, labels, truth = overconfident(n_rows + 200, n_classes, seed, temperature=1)
        scales, biases = np.random.default_rng([seed, 1]).normal(0, 0.3, (2, n_classes))
        logits = true_logits * np.exp(scales) + biases
        model, true = bnn().fit(logits[:n_rows], labels[:n_rows]), truth[n_rows:]
        lower, upper = model.predict_interval(logits[n_rows:])
        shares.append(np.mean(((lower < true) & (true < upper))[true > 0.02]))
    assert 0.8 < np.mean(shares) < 0.99


@pytest.mark.parametrize("count", [2e5, 1e13])
def test_heavy_rows_without_an_error_are_fitted(count):
    model = bnn().fit(np.eye(5), np.arange(5), np.full(5, count))
    assert model.predict_proba(np.eye(5)).diagonal().min() > 0.999


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(_subsample, "_MOST_ROWS", 4000)
    monkeypatch.setattr(_subsample, "_MOST_ROWS_A_CLASS", 1)


def sampled(data):
    return _subsample.subsample(data)


def test_a_sample_keeps_every_rare_event_and_the_weight_of_the_rest(small_samples):
    log_odds, labels = events(100_000, level=-7.5)
    data = CalibrationSet(np.c_[0 * log_odds, log_odds], labels, np.ones(len(labels)))
    sample = sampled(data)
    assert len(sample.labels) <= 4000
    assert sample.labels.sum() == labels.sum() > 100
    rate = np.average(sample.labels, weights=sample.weights)
    assert rate == pytest.approx(labels.mean(), rel=0.05)
    assert 0.7 * len(labels) < sample.total_weight < len(labels)


def test_a_heavy_tie_does_not_crowd_the_other_rows_out_of_a_sample(small_samples):
    log_odds, labels = events(20_000)
    weights = np.r_[1e9, np.ones(len(labels) - 1)]
    sample = sampled(CalibrationSet(np.c_[0 * log_odds, log_odds], labels, weights))
    assert 3000 < len(sample.labels) <= 4000
    heavy = sample.weights.max()
    assert (sample.total_weight - heavy) / heavy == pytest.approx(20_000 / 1e9, rel=0.05)


def test_a_sample_depends_on_neither_order_nor_repeats(small_samples):
    logits, labels, _ = overconfident(20_000)
    counts = np.random.default_rng(0).integers(1, 4, len(labels))
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(labels)), counts))
    weighted = sampled(CalibrationSet(logits, labels, counts.astype(float)))
    repeated = sampled(CalibrationSet(logits[rows], labels[rows], np.ones(len(rows))))
    assert len(weighted.labels) <= 4000
    for one, other in zip(weighted[:3], repeated[:3], strict=True):
        np.testing.assert_allclose(one, other)


def test_every_row_counts_though_only_a_sample_is_dealt(small_samples, no_networks):
    logits, labels, truth = overconfident(101_000)
    new, true, divergences, shares = logits[-1000:], truth[-1000:], [], []
    for n_rows in (10_000, 100_000):
        model = bnn().fit(logits[:n_rows] + np.array([0, 1, 2]), labels[:n_rows])
        proba = model.predict_proba(new + np.array([0, 1, 2]))
        divergences.append(np.sum(true * np.log(true / proba)) / len(new))
        lower, upper = model.predict_interval(new + np.array([0, 1, 2]))
        shares.append(np.mean((lower < true) & (true < upper)))
    assert divergences[1] < 0.4 * divergences[0]
    assert shares[1] > 0.8
