import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calib_bnn import HistogramBinning, IsotonicCalibrator, PlattScaling
from calib_bnn._core.reductions import EventLogOdds
from calib_bnn.datasets import make_scores

ONE_VS_REST = EventLogOdds("ovr", 1.0)


@given(arrays(float, (3, 4), elements=st.floats(-2000, 2000)))
def test_log_odds_are_each_logit_against_the_rest(logits):
    rest = np.transpose([logsumexp(np.delete(logits, k, axis=1), axis=1) for k in range(4)])
    assert_allclose(ONE_VS_REST.apply(np, logits), logits - rest, atol=1e-9)


@pytest.mark.parametrize("first", [0.5, 0.3, 0.01, 0.96])
def test_equal_probabilities_tie_whatever_the_rest_of_the_row(first):
    rest = np.random.default_rng(0).dirichlet(np.ones(5), 200) * (1 - first)
    log_odds = ONE_VS_REST.apply(np, np.log(np.column_stack([np.full(200, first), rest])))
    assert len(np.unique(log_odds[:, 0])) == 1


def test_top_label_shares_the_rest_in_proportion():
    model = HistogramBinning(n_bins=1, multiclass="top_label", smoothing=False)
    model.fit([[0.8, 0.1, 0.1], [0.1, 0.7, 0.2]], [0, 2], sample_weight=[3, 2])
    assert_allclose(model.predict_proba([[0.03, 0.01, 0.96]]), [[0.3, 0.1, 0.6]])


def test_a_row_that_every_map_rejects_is_uniform():
    model = IsotonicCalibrator(interpolation="step", smoothing=False)
    model.fit(np.eye(3) * 0.7 + 0.1, [0, 1, 2])
    assert_allclose(model.predict_proba([[0.4, 0.3, 0.3]]), [[1 / 3] * 3])


@pytest.mark.parametrize("multiclass", ["ovr", "top_label"])
def test_logits_get_a_scale_before_their_softmax(multiclass):
    scores, y, _ = make_scores(300, n_classes=4, random_state=0)
    small, large = (
        IsotonicCalibrator(multiclass=multiclass).fit(scores * c, y).predict_proba(scores * c)
        for c in (1e-4, 1e4)
    )
    assert_allclose(small, large, atol=1e-7)


def test_unsmoothed_maps_read_the_plain_softmax_of_logits():
    scores, y, _ = make_scores(300, n_classes=3, random_state=0)
    isotonic, platt = np.empty((2, 300, 3))
    for k, proba in enumerate(softmax(scores, axis=1).T):
        isotonic[:, k] = IsotonicRegression().fit_transform(proba, y == k)
        log_odds = (scores[:, k] - logsumexp(np.delete(scores, k, axis=1), axis=1))[:, None]
        regression = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds, y == k)
        platt[:, k] = regression.predict_proba(log_odds)[:, 1]
    for model, own in (IsotonicCalibrator(), isotonic), (PlattScaling(penalty=None), platt):
        found = model.set_params(smoothing=False).fit(scores, y).predict_proba(scores)
        assert_allclose(found, own / own.sum(axis=1, keepdims=True), atol=1e-6)


def test_a_map_is_found_by_its_label():
    model = HistogramBinning(n_bins=1, smoothing=False).fit(np.eye(3), list("abc"), [1, 3, 6])
    assert_allclose(model.bin_table("b").proba, [0.3])
    with pytest.raises(ValueError, match="pass label= one of"):
        model.bin_table()
    with pytest.raises(ValueError, match="only map is that of class 'b'"):
        model.fit([0.1, 0.9], ["a", "b"]).bin_table("a")
