"""The last layer's posterior, when more is trained, and very large sets."""

import copy
from functools import cache

import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import norm
from sklearn.metrics import log_loss

import calib_bnn as cb
from tests.bnn.common import bnn, coverage, divergence, fitted, unoptimised
from tests.common import overconfident
from tests.export.common import assert_exports_agree

THREE_CLASSES = [[3, 1, 0], [0, 4, -1]], [[700, 200, 100], [300, 450, 250]]


@pytest.mark.parametrize(
    ("logits", "counts", "params"),
    [
        ([[1, -1], [0, 0.5], [-2, 2]], [[900, 100], [300, 700], [200, 800]], {}),
        (*THREE_CLASSES, {"preserve_accuracy": True}),
        (*THREE_CLASSES, {"symmetric": True}),
    ],
)
def test_on_a_few_scores_with_many_labels_the_posterior_is_binomial(logits, counts, params):
    logits, counts = np.array(logits, float), 4 * np.array(counts)
    rows, labels = np.nonzero(counts)
    model = bnn(weight_type="counts", **params).fit(logits[rows], labels, counts.ravel())
    top = np.arange(len(logits)), logits.argmax(axis=1)
    rates = counts[top] / 4000
    errors = np.sqrt(rates * (1 - rates) / 4000)
    draws = model.sample_proba(logits, 2000)[:, *top]
    low, median, high = np.quantile(draws, norm.cdf([-1, 0, 1]), axis=0)
    np.testing.assert_array_less(np.abs(median - rates), errors)
    np.testing.assert_allclose((high - low) / 2, errors, rtol=0.12)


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


@cache
def with_networks():
    return bnn().fit(*shifted_by_level(4000, 2, 0))


def test_what_the_last_layer_cannot_learn_is_trained(request):
    rows, (new, labels) = shifted_by_level(4000, 2, 0), shifted_by_level(4000, 2, 1)
    model = with_networks()
    assert model.n_iter_ == model.max_iter_
    request.getfixturevalue("no_networks")
    losses = [log_loss(labels, one.predict_proba(new)) for one in (model, bnn().fit(*rows))]
    assert losses[0] < 0.99 * losses[1]


def test_trained_networks_are_exported():
    folds, single = copy.copy(with_networks()).set_params(mc_samples=4), fitted(max_iter=100)
    assert folds.member_weights_["network"] > 0
    with unoptimised():
        assert_exports_agree(folds, shifted_by_level(20, 2, 1)[0])
        assert_exports_agree(single, overconfident(seed=1)[0])


@pytest.mark.parametrize("params", [{"loss": "brier"}, {"hidden_layer_sizes": (64,)}])
def test_a_setting_that_only_training_reads_is_not_ignored(params):
    assert bnn(**params).fit(*overconfident()[:2]).n_iter_ == 700


@pytest.mark.parametrize("params", [{}, {"max_iter": 150}], ids=["last layer", "trained"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_either_network_is_saved(n_classes, params, tmp_path):
    logits, labels, _ = overconfident(
        300, n_classes, seed=1
    )  # So few that all have a discriminant.
    model = bnn(**params).fit(logits, labels)
    assert (model.hidden_layer_sizes_ == ()) == (not params)
    cb.save(model, tmp_path / "m.calib")
    loaded = cb.load(tmp_path / "m.calib")
    np.testing.assert_array_equal(loaded.predict_proba(logits), model.predict_proba(logits))


@pytest.mark.parametrize(("n_rows", "n_classes", "n_sets"), [(3000, 3, 10), (1000, 12, 6)])
def test_intervals_of_several_classes_hold_their_level(n_rows, n_classes, n_sets, no_networks):
    shares = []
    for seed in range(n_sets):  # Few classes err together, so they need more sets.
        true_logits, labels, truth = overconfident(n_rows + 200, n_classes, seed, temperature=1)
        scales, biases = np.random.default_rng([seed, 1]).normal(0, 0.3, (2, n_classes))
        logits = true_logits * np.exp(scales) + biases
        model = bnn().fit(logits[:n_rows], labels[:n_rows])
        shares.append(coverage(model, logits[n_rows:], truth[n_rows:]))
    assert 0.8 < np.mean(shares) < 0.99


@pytest.mark.parametrize("count", [2e5, 1e13])
@unoptimised()
def test_heavy_rows_without_an_error_are_fitted(count):
    model = bnn().fit(np.eye(5), np.arange(5), np.full(5, count))
    assert model.predict_proba(np.eye(5)).diagonal().min() > 0.999


def test_every_row_counts_though_only_a_sample_is_dealt(small_samples, no_networks):
    logits, labels, truth = overconfident(101_000)
    new, true, divergences, shares = logits[-1000:], truth[-1000:], [], []
    for n_rows in (10_000, 100_000):
        model = bnn().fit(logits[:n_rows] + np.array([0, 1, 2]), labels[:n_rows])
        proba = model.predict_proba(new + np.array([0, 1, 2]))
        divergences.append(divergence(true, proba))
        lower, upper = model.predict_interval(new + np.array([0, 1, 2]))
        shares.append(np.mean((lower < true) & (true < upper)))
    assert divergences[1] < 0.4 * divergences[0]
    assert shares[1] > 0.8
