"""The network without a weight for any one class."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr, softmax

import calib_bnn as cb
from tests.bnn.common import unoptimised
from tests.common import assert_is_distribution, make, overconfident
from tests.export.common import assert_exports_agree


def questions(n_rows=400, seed=0):
    """Two to five options, with logits three times too large."""
    rng = np.random.default_rng(seed)
    is_offered = np.arange(5) < rng.integers(2, 6, (n_rows, 1))
    logits = np.where(is_offered, rng.normal(0, 1.5, (n_rows, 5)), -np.inf)
    return 3 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(logits, axis=1)


@pytest.fixture(scope="module")
def fitted():
    return make(cb.BNNCalibrator, symmetric=True).fit(*questions()[:2])


@unoptimised()
def test_a_row_of_a_vocabulary_is_not_padded_to_many(jax_calls):
    logits, labels, _ = overconfident(40, 40_000)
    model = make(cb.BNNCalibrator, max_iter=5).fit(logits, labels)
    model.set_params(device="cpu:0").predict_proba(logits[:2])
    [(blocks, _)] = jax_calls
    assert blocks.size <= 4 * 40_000


def test_only_options_on_offer_get_probability(fitted):
    X, _, truth = questions(seed=1)
    proba = fitted.predict_proba(X)
    assert_is_distribution(proba, X.shape)
    assert rel_entr(truth, proba).sum(axis=1).mean() < 0.01
    for found in (proba, *fitted.predict_interval(X), *fitted.sample_proba(X, 2)):
        assert_array_equal(found == 0, np.isinf(X))
    lone = np.float32([[np.finfo(np.float32).min, -7, -np.inf, -np.inf, -np.inf]])
    assert fitted.predict_proba(lone).tolist() == [[0, 1, 0, 0, 0]]


def test_smoothing_spreads_over_the_options_on_offer(fitted):
    X, share = questions(20)[0], 1 / (fitted.smoothing_rows_ + 1)
    unsmoothed = copy.copy(fitted).set_params(smoothing=False).predict_proba(X)
    uniform = np.isfinite(X) / np.isfinite(X).sum(axis=1, keepdims=True)
    assert_allclose(fitted.predict_proba(X), (1 - share) * unsmoothed + share * uniform)


@given(order=st.permutations(range(5)))
def test_the_order_of_the_options_does_not_matter(fitted, order):
    X = questions(20, seed=2)[0]
    proba = fitted.predict_proba(X)
    assert_allclose(fitted.predict_proba(X[:, order]), proba[:, order], atol=1e-12)
    assert_array_equal(np.argsort(proba, kind="stable"), np.argsort(X, kind="stable"))


@unoptimised()
def test_exports(fitted):
    assert_exports_agree(fitted, questions(50, seed=3)[0])


@unoptimised()
def test_a_vocabulary_is_symmetric_by_default_and_saves_small(tmp_path, fitted):
    X, y, truth = overconfident(500, 2500)
    wide = make(cb.BNNCalibrator, mc_samples=8).fit(X[:400], y[:400])
    assert wide.symmetric_
    assert rel_entr(truth[400:], wide.predict_proba(X[400:])).sum(axis=1).mean() < 0.04
    sizes = []
    for model in (fitted, wide):
        cb.save(model, tmp_path / "model.calib")
        sizes.append((tmp_path / "model.calib").stat().st_size)
    assert sizes[1] < sizes[0] + 10 * 2500  # the list of classes


@unoptimised()
def test_a_search_keeps_the_exact_zeros():
    X, y, _ = questions()
    inner = cb.BNNCalibrator(symmetric=True, max_iter=150)
    search = make(cb.BNNCalibratorCV, calibrator=inner, hidden_layer_sizes=[(16,)]).fit(X, y)
    assert_array_equal(search.predict_proba(X) == 0, np.isinf(X))


def test_a_label_that_is_not_on_offer():
    X, y, _ = questions()
    X[7, y[7]] = -np.inf
    with pytest.raises(ValueError, match="first in row 7"):
        cb.BNNCalibrator(symmetric=True).fit(X, y)
    X, y, _ = overconfident(40, 2500)
    X[7, y[7]] = -np.inf
    with pytest.raises(ValueError, match="first in row 7"):
        make(cb.BNNCalibrator).fit(X, y)


@pytest.mark.parametrize("params", [{"symmetric": 1}, {"symmetric": True, "architecture": "mlp"}])
def test_bad_parameters(params):
    with pytest.raises(ValueError, match="symmetric"):
        cb.BNNCalibrator(**params).fit(*overconfident()[:2])


@unoptimised()
def test_a_label_among_many_tied_zeros():
    logits, y, _ = overconfident(600, 300, temperature=1.5)
    proba = softmax(np.where(logits >= np.sort(logits)[:, -26, None], logits, -np.inf), axis=1)
    found = make(cb.BNNCalibrator, symmetric=True).fit(proba, y).predict_proba(proba)
    share = np.mean(proba[np.arange(600), y] == 0)
    assert np.sum(found * (proba == 0)) / 600 == pytest.approx(share, abs=0.04)
