"""The nested members, their weights, and the one posterior that they form."""

import pickle
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn._core.maps import Scale
from calib_bnn._inference.stacking import stacking_weights
from calib_bnn.bnn._members import CrossFit
from calib_bnn.bnn._mixture import MeanOfMixture, Mixture, Unchanged
from calib_bnn.bnn._training_rows import deal_rows
from tests.bnn.test_prior import bnn
from tests.common import overconfident
from tests.export.common import assert_exports_agree

MEMBERS = ["identity", "temperature", "last_layer", "network"]


def leaking(n_rows, seed):
    """The truth is a linear map of 12 logits."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (n_rows, 12))
    matrix = 0.5 * np.eye(12) + np.random.default_rng(7).normal(0, 0.4, (12, 12))
    logits -= logits.mean(axis=1, keepdims=True)
    return logits, (logits @ matrix + rng.gumbel(size=logits.shape)).argmax(axis=1)


@cache
def with_networks():
    return bnn().fit(*leaking(2000, 0))


def test_stacking_finds_the_shares_of_a_mixture_whose_parts_do_not_overlap():
    shares = stacking_weights(np.eye(3), np.array([10.0, 30, 58]), np.array([1.0, 0.5, 0.5]))
    np.testing.assert_allclose(shares, [0.11, 0.305, 0.585], rtol=1e-6)


def test_stacking_takes_a_slightly_worse_model_s_weight_to_nothing():
    of_label, counts = np.array([[0.7, 0.3], [0.69, 0.31]]), np.array([7.01e9, 2.99e9])
    assert stacking_weights(of_label, counts, 0.01)[1] < 1e-3


@given(arrays(float, (4, 9), elements=st.floats(1e-6, 1)))
def test_a_stack_is_no_worse_than_its_best_model(of_label):
    shares = stacking_weights(of_label, np.ones(9), 1e-6)
    assert shares.sum() == pytest.approx(1)
    assert np.log(shares @ of_label).sum() > np.log(of_label).sum(axis=1).max() - 1e-2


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


def test_leaking_classes_are_calibrated_as_by_logistic_regression():
    new, labels = leaking(6000, 1)
    theirs = LogisticRegression(max_iter=500).fit(*leaking(2000, 0))
    losses = [log_loss(labels, model.predict_proba(new)) for model in (with_networks(), theirs)]
    assert losses[0] < 1.025 * losses[1]


def test_the_members_can_be_inspected():
    model, (logits, labels) = with_networks(), leaking(2000, 0)
    assert list(model.member_weights_) == list(model.held_out_log_loss_) == MEMBERS
    assert sum(model.member_weights_.values()) == pytest.approx(1)
    assert model.member_weights_["network"] > 0.9
    raw, *losses = model.held_out_log_loss_.values()
    assert raw == pytest.approx(log_loss(labels, softmax(logits, axis=1)), rel=0.02)
    assert raw > losses[0] > losses[1] > losses[2]

    scale, deviation = model.posterior_["temperature"]["inverse_temperature"]
    assert scale[0, 0] == pytest.approx(
        1 / cb.TemperatureScaling().fit(logits, labels).temperature_
    )
    mean, deviation = model.posterior_["network"]["matrix"]
    assert mean.shape[0] in (5, 10)
    assert mean.shape[1:] == deviation.shape[1:] == (12, 12)
    assert deviation.min() > 0
    with pytest.raises(ValueError, match="read-only"):
        mean[0] = 0
    with pytest.raises(AttributeError):
        model.posterior_ = {}


def test_a_prediction_is_the_mean_of_the_posterior_s_draws():
    model, new = with_networks(), leaking(50, 1)[0]
    assert np.abs(model.sample_proba(new, 2000).mean(0) - model.predict_proba(new)).mean() < 0.002


def test_another_seed_predicts_within_the_intervals():
    new = leaking(500, 1)[0]
    other = bnn(random_state=1).fit(*leaking(2000, 0)).predict_proba(new)
    lower, upper = with_networks().predict_interval(new)
    assert np.mean((lower < other) & (other < upper)) > 0.95


def test_the_networks_are_saved_and_exported_without_a_calibration_row(tmp_path):
    model, logits = with_networks(), leaking(2000, 0)[0]
    cb.save(model, tmp_path / "m.calib")
    loaded = cb.load(tmp_path / "m.calib")
    np.testing.assert_array_equal(loaded.predict_proba(logits), model.predict_proba(logits))
    np.testing.assert_equal(loaded.posterior_, model.posterior_)
    assert_exports_agree(loaded.set_params(mc_samples=4), logits[:20])


def test_beyond_the_classes_that_have_a_matrix():
    logits, labels, truth = overconfident(1500, 129)
    model = bnn(classes=range(129), mc_samples=8).fit(logits[:1000], labels[:1000])
    assert list(model.held_out_log_loss_) == MEMBERS
    assert np.abs(model.predict_proba(logits[1000:]) - truth[1000:]).sum(axis=1).mean() < 0.15


def test_a_model_s_size_does_not_grow_with_its_rows(no_networks):
    sizes = [len(pickle.dumps(bnn().fit(*overconfident(n)[:2]))) for n in (200, 4000)]
    assert sizes[1] < sizes[0] + 1000  # The digest of the rows has up to 1 kB.


@pytest.mark.parametrize(("n_classes", "shift"), [(2, 0), (2, 40), (3, 0)])
def test_no_held_out_label_reaches_the_fit_that_it_judges(n_classes, shift, no_networks):
    logits, labels, _ = overconfident(200, n_classes)
    logits[:, 0] += shift
    data = (model := bnn())._start_fit(logits, labels, None)
    design, dealt, _ = deal_rows(data, model.get_params(), seed=0)
    held_out = np.flatnonzero(dealt.folds == 0)
    changed = dealt.data.labels.copy()
    changed[held_out[1:]] = (changed[held_out[1:]] + 1) % n_classes
    first, second = (
        [
            candidate.of_label[held_out[0]]
            for candidate in CrossFit(
                design, rows, None, model._to_given(), model.get_params(), 0
            ).candidates()
        ]
        for rows in (dealt, dealt._replace(data=dealt.data._replace(labels=changed)))
    )
    np.testing.assert_allclose(first, second, rtol=1e-9)


def test_groups_and_copies_share_a_fold():
    logits, labels, _ = overconfident(200)
    copies = np.tile(logits, (3, 1)), np.tile(labels, 3)

    def deal(*rows, groups):
        return deal_rows(bnn()._start_fit(*rows, None, groups), bnn().get_params(), seed=0)[1]

    for groups in None, np.arange(600), np.arange(600) // 2:  # Identifiers do not part copies.
        assert len(deal(*copies, groups=groups).folds) == 200

    logits[:, 0] = groups = np.arange(200) // 20
    dealt = deal(logits, labels, groups=groups)
    assert len(set(zip(dealt.data.logits[:, 0], dealt.folds, strict=True))) == 10
    assert len(set(dealt.folds)) == 5


def test_groups_keep_near_copies_from_judging_each_other(no_networks):
    logits, labels, _ = overconfident(3060)
    groups = np.repeat(np.arange(60), 20)
    rows = logits[groups] + np.random.default_rng(0).normal(0, 0.01, (1200, 3)), labels[groups]
    losses = [
        log_loss(labels[60:], bnn().fit(*rows, groups=given).predict_proba(logits[60:]))
        for given in (groups.astype(str), None)
    ]
    assert losses[0] < 0.95 * losses[1]


def test_groups_of_the_wrong_length_are_refused():
    with pytest.raises(ValueError, match="groups"):
        bnn().fit(*overconfident()[:2], groups=[1, 2])


def test_one_group_leaves_only_a_temperature():
    model = bnn().fit(*overconfident()[:2], groups=np.zeros(300))
    assert (model.member_weights_["temperature"], model.held_out_log_loss_) == (1, {})


def test_a_given_setting_is_one_network_on_all_rows():
    model = bnn(max_iter=100).fit(*overconfident()[:2])
    assert model.member_weights_ == dict(zip(MEMBERS, [0, 0, 0, 1], strict=True))
    assert model.posterior_["network"]["matrix"][0].shape == (1, 3, 3)


def test_a_second_fit_of_similar_size_compiles_nothing():
    with_networks(), bnn(random_state=2).fit(*leaking(1900, 2))
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compiled.append(name)
    )
    model = bnn().fit(*leaking(1700, 3))
    assert "network" in model.held_out_log_loss_
    assert not compiled
    jax.jit(lambda x: x + 1)(1)
    assert compiled
