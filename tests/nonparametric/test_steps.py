"""What the stepped maps share: ties that survive float32, and intervals across a bin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import calib_bnn as cb
from calib_bnn.exceptions import AmbiguousScoresWarning
from tests.common import events, make, overconfident

STEPPED = [
    cb.VennAbersCalibrator(),
    cb.VennAbersCalibrator(multiclass="top_label"),
    cb.HistogramBinning(n_bins=10, strategy="uniform"),
    cb.HistogramBinning(n_bins=30),
    cb.BBQCalibrator(),
    cb.IsotonicCalibrator(interpolation="step"),
    cb.IsotonicCalibrator(smoothing=False),
    cb.ENIRCalibrator(),
]


def tied_scores(form, n_classes, n_trees, seed):
    logits, y, truth = overconfident(300, n_classes, seed)
    votes = np.random.default_rng(seed).multinomial(n_trees, truth) / n_trees
    forms = {
        "votes": votes,
        "last share": votes[:, -1],
        "rounded": softmax(logits, axis=1).round(3),
        "logits": (logits + 20).round(1),
        "margin": (logits[:, 1] - logits[:, 0]).round(1),
    }
    return forms[form], y


@pytest.mark.parametrize("model", STEPPED, ids=str)
@settings(max_examples=12)
@given(
    case=st.sampled_from(
        [("last share", 2), ("margin", 2)]
        + [(form, k) for form in ("votes", "rounded", "logits") for k in (2, 3)]
    ),
    n_trees=st.sampled_from([7, 10, 100]),
    seed=st.integers(0, 100),
)
def test_tied_scores_give_one_result_in_either_precision(model, case, n_trees, seed):
    X, y = tied_scores(*case, n_trees, seed)
    expected = model.fit(X[:200], y[:200]).predict_proba(X)
    assert_allclose(model.predict_proba(np.float32(X)), expected, atol=1e-3)
    if case != ("logits", 3):  # Those log-odds are nearly continuous, and hardly ever tie.
        model.fit(np.float32(X[:200]), y[:200])
        assert_allclose(model.predict_proba(X), expected, atol=1e-3)


@pytest.mark.parametrize("scores", [1e9 + np.arange(200.0), 0.5 + 1e-10 * np.arange(200)])
def test_scores_too_close_for_float32_keep_their_order(scores):
    proba = cb.VennAbersCalibrator().fit(scores, np.arange(200) >= 100).predict_proba(scores)
    assert proba[90, 1] < 0.1 < 0.9 < proba[110, 1]


@pytest.mark.parametrize(
    "kind",
    [cb.HistogramBinning, cb.BBQCalibrator, cb.VennAbersCalibrator, cb.DirichletGPCalibrator],
)
def test_intervals_cover_the_probability_at_a_score(kind):
    new, covered, widths = np.linspace(-4, 4, 100), [], []
    for seed in range(4):
        log_odds, y = events(3000, seed=seed, signal=2.5)
        lower, upper = make(kind).fit(2 * log_odds, y).predict_interval(2 * new, level=0.9)
        covered.append((lower[:, 1] <= expit(new)) & (expit(new) <= upper[:, 1]))
        widths.append(upper - lower)
    assert np.mean(covered) > 0.85
    assert np.mean(widths) < 0.16


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_more_rows_do_not_shrink_a_wide_bin_s_interval_to_its_mean(strategy):
    log_odds, y = events(50_000)
    model = make(cb.HistogramBinning, n_bins=4, strategy=strategy).fit(log_odds, y)
    new = np.linspace(-5, 5, 41)
    lower, upper = model.predict_interval(new)
    assert np.all((lower[:, 1] - 0.02 < expit(new)) & (expit(new) < upper[:, 1] + 0.02))


def test_probabilities_in_one_given_bin_get_its_rate_and_a_warning():
    log_odds, y = events(3000, level=-4, signal=1)
    with pytest.warns(AmbiguousScoresWarning, match="one bin"):
        model = cb.HistogramBinning(bin_edges=[0, 0.9, 1]).fit(expit(log_odds), y)
    assert_allclose(model.predict_proba([0.01])[0, 1], y.mean(), atol=1e-3)
