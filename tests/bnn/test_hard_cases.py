"""Inputs on which a flexible calibrator can do harm with no sign of it."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from calib_bnn.datasets import make_scores
from tests.bnn.common import bnn, coverage, divergence, unoptimised
from tests.common import events, loss_over_truth, overconfident
from tests.export.common import assert_exports_agree


@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 100), (3, 100), (12, 300)])
def test_scores_that_are_right_lose_little(n_classes, n_rows, no_networks):
    new, _, truth = overconfident(2000, n_classes, seed=99, temperature=1)
    losses = []
    for seed in range(16):  # One set of 100 rows in twenty shows a false pattern.
        model = bnn(classes=range(n_classes))
        model.fit(*overconfident(n_rows, n_classes, seed, temperature=1)[:2])
        losses.append(np.sum(truth * np.log(model.predict_proba(new))))
    assert np.mean(losses) / np.sum(truth * np.log(truth)) < 1.02


@pytest.mark.parametrize("params", [{}, {"max_iter": 100}], ids=str)
def test_a_hopeless_class_stays_hopeless(params):
    logits, labels, _ = overconfident(600, temperature=3)
    model = bnn(**params).fit(logits, labels)
    logits[:, 2] = -1000
    assert model.predict_proba(logits)[:, 2].max() < 1e-4


@pytest.mark.parametrize("stray", [-1e4, -np.inf])
def test_also_after_one_stray_logit_in_the_fit(stray, no_networks):
    logits, labels, _ = overconfident(1000, 4)
    labels[::3] = 3  # So this class wins often from far behind.
    logits[0, 0] = stray
    model = bnn().fit(logits, labels)
    logits[:, 3] = -1000
    assert model.predict_proba(logits[1:])[:, 3].max() < 1e-4


@pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.AmbiguousScoresWarning")
def test_a_fit_s_own_line_does_not_turn_a_monotone_curve_round(no_networks):
    log_odds, labels = events(400, signal=0.3)  # It falls too little to be refused.
    model = bnn(monotone=True, weight_type="sampling")
    model.fit(-log_odds, labels, sample_weight=np.where(labels, 1, 10))
    assert np.diff(model.sample_proba(np.linspace(-3, 3, 7))[..., 1]).min() >= 0


def test_the_class_terms_see_a_row_s_level(no_networks):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (21_000, 3))
    truth = softmax(logits * [0.2, 0.7, 0.7], axis=1)
    model = bnn().fit(logits[1000:], rng.multinomial(1, truth[1000:]).argmax(axis=1))
    assert divergence(truth[:1000], model.predict_proba(logits[:1000])) < 0.001
    assert coverage(model, logits[:1000], truth[:1000]) > 0.75


def test_intervals_hold_on_a_sharp_map():
    shares = []
    for seed in (10, 11):
        X, y, truth = make_scores(3500, n_classes=3, distortion="non_monotone", random_state=seed)
        shares.append(coverage(bnn().fit(X[:3000], y[:3000]), X[3000:], truth[3000:]))
    assert np.mean(shares) > 0.75


@pytest.mark.parametrize("params", [{}, {"monotone": True}, {"preserve_accuracy": True}], ids=str)
@pytest.mark.parametrize("factor", [0.01, 10])
def test_a_segment_may_have_a_scale_of_its_own(factor, params, no_networks):
    log_odds, labels = events(8000)
    version = np.arange(8000) % 4 == 0
    X = np.c_[log_odds * np.where(version, factor, 1), version]
    model = bnn(covariates=[1], **params).fit(X[1000:], labels[1000:])
    for rows in (np.flatnonzero(version[:1000]), np.flatnonzero(~version[:1000])):
        assert loss_over_truth(model.predict_proba(X[rows]), log_odds[rows]) < 1.004
    if factor == 10 and not params:
        with unoptimised():
            assert_exports_agree(model, X[:50])


def test_a_segment_whose_scores_are_rightly_bolder_keeps_them(no_networks):
    log_odds = events(4000)[0] * np.where(is_easy := np.arange(4000) % 2, 4, 1)
    labels = np.random.default_rng(1).random(4000) < expit(log_odds)
    model = bnn(covariates=[1]).fit(X := np.c_[log_odds, is_easy], labels)
    assert loss_over_truth(model.predict_proba(X), log_odds) < 1.003
