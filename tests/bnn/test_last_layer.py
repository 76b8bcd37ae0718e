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
from calib_bnn._variational.weights import WeightDraw, unflatten
from calib_bnn.bnn import _derivatives, _fitting, _thinning
from calib_bnn.bnn._last_layer import Group, find_axes
from calib_bnn.bnn._training_rows import prepare_rows
from calib_bnn.datasets import make_scores
from tests.bnn.test_inference import x64
from tests.bnn.test_prior import bnn, with_pockets
from tests.common import events, overconfident
from tests.export.common import assert_exports_agree


def regression(features, labels):
    data = CalibrationSet(np.zeros((len(labels), 2)), labels, np.ones(len(labels)))
    size = features.shape[1]
    return _derivatives.CurveProblem(
        data, np.c_[data.logits, features], np.zeros(size), np.eye(size)
    )


def test_the_axes_give_the_posterior_of_logistic_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 3)) / 3
    labels = (rng.logistic(size=3000) < features @ [1, -1, 0]).astype(int)
    axes = find_axes(regression(features, labels), [Group(3, 2.0, slack=6.0, is_fixed=True)])

    oracle = LogisticRegression(C=2.0, fit_intercept=False, tol=1e-9).fit(features, labels)
    curvature = (features.T * oracle.predict_proba(features).prod(axis=1)) @ features
    np.testing.assert_allclose(axes.posterior.mean @ axes.directions, oracle.coef_[0], atol=0.02)
    for widening, variance in (1, 2), (axes.widening, 8):
        covariance = (
            axes.directions.T * (widening * axes.posterior.deviation) ** 2
        ) @ axes.directions
        np.testing.assert_allclose(
            covariance, np.linalg.inv(curvature + np.eye(3) / variance), rtol=0.15
        )


def test_rows_without_an_error_get_the_posterior_s_mean_and_not_its_mode():
    axes = find_axes(regression(np.ones((20, 1)), np.ones(20, int)), [Group(1, 9.0, is_fixed=True)])
    grid = np.linspace(-5, 20, 5001)
    density = softmax(20 * np.log(expit(grid)) - grid**2 / 18)
    assert density @ grid - grid[density.argmax()] > 0.5
    assert axes.weights[0] == pytest.approx(density @ grid, abs=0.25)


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [(2, {}), (4, {}), (4, {"preserve_accuracy": True}), (4, {"symmetric": True})],
)
def test_the_derivatives_are_those_of_the_network_that_predicts(n_classes, params, monkeypatch):
    monkeypatch.setattr(_derivatives, "_BLOCK_SCORES", 6000)
    logits, labels = (overconfident(400, 2) if n_classes == 2 else with_pockets(400, 0))[:2]
    model, rng = bnn(**params), np.random.default_rng(0)
    params = model.get_params()
    rows = prepare_rows(model._start_fit(logits, labels, rng.integers(1, 3, 400)), params)
    learned, (_, labels, counts) = rows.learned, rows.data
    network = _fitting._last_layer_alone(rows, params, 0).network.replace(
        n_classes=rows.data.n_classes
    )
    weights = rng.normal(0, 0.1, learned.shape.n_weights)
    found = learned.problem.expand(weights[None], True)

    def logits_of(weights):
        flat = learned.last_layer.expand(weights @ np.linalg.inv(learned.axes.directions))
        draw = WeightDraw(unflatten(jnp, network.last_blocks(), flat))
        logits = network.logits(jnp, draw, jnp.asarray(rows.table, float))
        return logits, logits

    with x64():
        design, logits = map(np.array, jax.jit(jax.jacfwd(logits_of, has_aux=True))(weights))
    proba, at_label = softmax(logits, axis=1), (np.arange(len(labels)), labels)
    design -= proba[:, None] @ design
    curvature = np.einsum("r,rk,rka,rkb->ab", counts, proba, design, design, optimize=True)
    assert found.loss == pytest.approx(-counts @ log_softmax(logits, axis=1)[at_label], rel=1e-5)
    np.testing.assert_allclose(found.gradient, -counts @ design[at_label], rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(found.curvature, curvature, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("n_classes", [2, 5, 40])
def test_a_wrong_temperature_needs_no_training_and_loses_nothing_by_it(n_classes, capsys):
    logits, labels, _ = overconfident(2000, n_classes)
    new, _, truth = overconfident(3000, n_classes, seed=1)
    quick, trained = bnn(verbose=True).fit(logits, labels), bnn(max_iter=700).fit(logits, labels)
    assert len(quick.elbo_curve_) == quick.n_iter_ < 30 < trained.n_iter_
    assert quick.hidden_layer_sizes_ == ()
    assert f"{quick.n_iter_} Newton steps" in capsys.readouterr().err
    losses = [-np.sum(truth * np.log(model.predict_proba(new))) for model in (quick, trained)]
    assert losses[0] < 1.002 * losses[1]


def confused(n_rows, n_classes, seed):
    """Each class is likelier where the next one leads, which no scale or bias can mend."""
    logits = np.random.default_rng(seed).normal(0, 1.5, (n_rows, n_classes))
    truth = logits + np.roll(logits, 1, axis=1) / 2
    return logits, (truth + np.random.default_rng([seed, 1]).gumbel(size=truth.shape)).argmax(
        axis=1
    )


def shifted_by_level(n_rows, n_classes, seed):
    """The level of a row's two logits, which its margin hides, tells how sure it should be."""
    logits, labels, _ = overconfident(n_rows, n_classes, seed, temperature=1)
    levels = np.random.default_rng([seed, 1]).normal(size=(n_rows, 1))
    return log_softmax(logits * np.exp(-2 * levels), axis=1) + 5 * levels, labels


@pytest.mark.parametrize(("make", "n_classes"), [(confused, 12), (shifted_by_level, 2)])
def test_what_the_last_layer_cannot_learn_is_trained(make, n_classes, monkeypatch):
    rows, (new, labels) = make(4000, n_classes, 0), make(4000, n_classes, 1)
    model = bnn().fit(*rows)
    assert model.n_iter_ == model.max_iter_
    monkeypatch.setattr(_fitting, "leaves_a_pattern", lambda *_, **__: False)
    alone = bnn().fit(*rows)
    assert log_loss(labels, model.predict_proba(new)) < 0.99 * log_loss(
        labels, alone.predict_proba(new)
    )


def test_a_class_network_that_only_overfits_is_not_trained_again():
    rows, (new, labels) = confused(4000, 40, 0), confused(4000, 40, 1)
    losses = [
        log_loss(labels, model.fit(*rows).predict_proba(new))
        for model in (bnn(), cb.TemperatureScaling())
    ]
    assert losses[0] < losses[1]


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


@pytest.mark.parametrize(("n_rows", "n_classes"), [(3000, 3), (1000, 10), (3000, 40)])
def test_intervals_of_several_classes_hold_their_level_without_training(n_rows, n_classes):
    shares = []
    for seed in range(5 + 60 // n_classes):  # Few classes err together, so they need more sets.
        logits, labels, truth = make_scores(n_rows + 200, n_classes=n_classes, random_state=seed)
        rows = prepare_rows(
            (model := bnn())._start_fit(logits[:n_rows], labels[:n_rows], None), model.get_params()
        )
        source = rows.source(_fitting._last_layer_alone(rows, model.get_params(), seed))
        at_top = slice(None), range(200), truth[n_rows:].argmax(axis=1)
        draws = source.draws(100).apply(np, logits[n_rows:])[at_top]
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
        true = truth[n_rows:].max(axis=1)
        shares.append(np.mean((lower < true) & (true < upper)))
    assert 0.86 < np.mean(shares) < 0.99


def test_intervals_allow_for_a_step_that_the_last_layer_only_approximates():
    shares = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        logits = rng.normal(0, 2, (2300, 4))
        truth = softmax(0.25 * logits + 1.5 * (softmax(logits, axis=1) > 0.6), axis=1)
        labels = rng.multinomial(1, truth).argmax(axis=1)
        model = bnn().fit(logits[:2000], labels[:2000])
        lower, upper = model.predict_interval(logits[2000:])
        shares.append(np.mean((lower < truth[2000:]) & (truth[2000:] < upper)))
    assert 0.82 < np.mean(shares) < 0.98


@pytest.mark.parametrize("count", [2e5, 1e13])
def test_heavy_rows_without_an_error_are_fitted(count):
    model = bnn().fit(np.eye(5), np.arange(5), np.full(5, count))
    assert model.predict_proba(np.eye(5)).diagonal().min() > 0.999


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(_thinning, "_MOST_ROWS", 4000)
    monkeypatch.setattr(_thinning, "_MOST_ROWS_A_CLASS", 1)


def test_a_sample_keeps_every_rare_event_and_the_weight_of_the_rest(small_samples):
    log_odds, labels = events(100_000, level=-7.5)
    data = CalibrationSet(np.c_[0 * log_odds, log_odds], labels, np.ones(len(labels)))
    sample = _thinning.distinct_rows(data)
    assert len(sample.labels) <= 4000
    assert sample.labels.sum() == labels.sum() > 100
    rate = np.average(sample.labels, weights=sample.weights)
    assert rate == pytest.approx(labels.mean(), rel=0.05)
    assert 0.7 * len(labels) < sample.total_weight < len(labels)


def test_a_heavy_tie_does_not_crowd_the_other_rows_out_of_a_sample(small_samples):
    log_odds, labels = events(20_000)
    weights = np.r_[1e9, np.ones(len(labels) - 1)]
    sample = _thinning.distinct_rows(CalibrationSet(np.c_[0 * log_odds, log_odds], labels, weights))
    assert 3000 < len(sample.labels) <= 4000
    heavy = sample.weights.max()
    assert (sample.total_weight - heavy) / heavy == pytest.approx(20_000 / 1e9, rel=0.05)


def test_a_sample_depends_on_neither_order_nor_repeats(small_samples):
    logits, labels, _ = overconfident(20_000)
    counts = np.random.default_rng(0).integers(1, 4, len(labels))
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(labels)), counts))
    weighted = _thinning.distinct_rows(CalibrationSet(logits, labels, counts.astype(float)))
    repeated = _thinning.distinct_rows(
        CalibrationSet(logits[rows], labels[rows], np.ones(len(rows)))
    )
    assert len(weighted.labels) <= 4000
    for one, other in zip(weighted, repeated, strict=True):
        np.testing.assert_allclose(one, other)


def test_intervals_from_a_sample_claim_no_more_than_it_shows(small_samples):
    shares = []
    for seed in range(8):
        log_odds, labels = events(100_000, seed=seed)
        lower, upper = bnn().fit(2 * log_odds, labels).predict_interval(2 * log_odds[:200])
        shares.append(
            np.mean((lower[:, 1] < expit(log_odds[:200])) & (expit(log_odds[:200]) < upper[:, 1]))
        )
    assert 0.8 < np.mean(shares) < 0.999
