"""The nested members, their weights, and the one posterior that they form."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn._records.record import parts_of
from calib_bnn.bnn._discriminant import Discriminant
from calib_bnn.bnn._posterior import NetworkPosterior
from tests.bnn.common import bnn, compilations, fitted
from tests.common import overconfident
from tests.export.common import assert_exports_agree, through_torch

MEMBERS = ["identity", "temperature", "last_layer", "network"]


def leaking(n_rows, seed):
    """The truth is a linear map of 12 logits."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (n_rows, 12))
    matrix = 0.5 * np.eye(12) + np.random.default_rng(7).normal(0, 0.4, (12, 12))
    logits -= logits.mean(axis=1, keepdims=True)
    return logits, (logits @ matrix + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.fixture(scope="module")
def with_networks():
    return bnn(device="cpu").fit(*leaking(2000, 0))  # It predicts without compiling.


def test_leaking_classes_are_calibrated_as_by_logistic_regression(with_networks):
    new, labels = leaking(6000, 1)
    theirs = LogisticRegression(max_iter=500).fit(*leaking(2000, 0))
    losses = [log_loss(labels, model.predict_proba(new)) for model in (with_networks, theirs)]
    assert losses[0] < 1.025 * losses[1]


def test_the_members_can_be_inspected(with_networks):
    model, (logits, labels) = with_networks, leaking(2000, 0)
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


def test_a_prediction_is_the_mean_of_the_posterior_s_draws(with_networks):
    model, new = with_networks, leaking(50, 1)[0]
    assert np.abs(model.sample_proba(new, 2000).mean(0) - model.predict_proba(new)).mean() < 0.002


def test_another_seed_and_size_compile_nothing_and_predict_alike(with_networks):
    new = leaking(500, 1)[0]
    lower, upper = with_networks.predict_interval(new)
    with compilations() as steps:
        other = bnn(random_state=1).fit(*(part[:1900] for part in leaking(2000, 0)))
    assert "network" in other.held_out_log_loss_
    assert not steps
    proba = other.predict_proba(new)
    assert np.mean((lower < proba) & (proba < upper)) > 0.95


def test_the_networks_are_saved_and_exported_without_a_calibration_row(with_networks, tmp_path):
    model, logits = with_networks, leaking(2000, 0)[0]
    cb.save(model, tmp_path / "m.calib")
    loaded = cb.load(tmp_path / "m.calib")
    np.testing.assert_array_equal(loaded.predict_proba(logits), model.predict_proba(logits))
    np.testing.assert_equal(loaded.posterior_, model.posterior_)
    assert_exports_agree(loaded.set_params(mc_samples=4), logits[:20], exports=[through_torch])


def test_all_networks_share_their_features_and_about_mc_samples_draws(with_networks):
    mean = with_networks._fitted_map
    assert len(list(parts_of(mean, NetworkPosterior))) >= 7
    assert len(list(parts_of(mean, Discriminant))) == 1
    _, weights = mean.replace(n_draws=1000).weighted_draws()
    assert 1000 <= len(weights) < 1030
    assert weights.sum() == pytest.approx(1)


def test_beyond_the_classes_that_have_a_matrix():
    logits, labels, truth = overconfident(1500, 129)
    model = bnn(classes=range(129), mc_samples=8, device="cpu").fit(logits[:1000], labels[:1000])
    assert list(model.held_out_log_loss_) == MEMBERS
    assert np.abs(model.predict_proba(logits[1000:]) - truth[1000:]).sum(axis=1).mean() < 0.15


def test_a_model_s_size_does_not_grow_with_its_rows(no_networks):
    sizes = [len(pickle.dumps(bnn().fit(*overconfident(n)[:2]))) for n in (200, 4000)]
    assert sizes[1] < sizes[0] + 1000  # The digest of the rows has up to 1 kB.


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
    model = fitted(max_iter=100)
    assert model.member_weights_ == dict(zip(MEMBERS, [0, 0, 0, 1], strict=True))
    assert model.posterior_["network"]["matrix"][0].shape == (1, 3, 3)
