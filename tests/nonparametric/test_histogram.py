import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logit
from sklearn.calibration import calibration_curve

from calib_bnn import HistogramBinning
from calib_bnn.datasets import make_scores
from calib_bnn.exceptions import NoEffectWarning
from tests.nonparametric.problems import noisy_problem, positive


@pytest.mark.parametrize(("strategy", "decimals"), [("uniform", 3), ("quantile", 12)])
def test_raw_shares_match_the_calibration_curve(strategy, decimals):
    proba, y, _ = noisy_problem(800, 0, decimals=decimals)
    shares, means = calibration_curve(y, proba, n_bins=8, strategy=strategy)
    model = HistogramBinning(n_bins=8, strategy=strategy, smoothing=False).fit(proba, y)
    assert_allclose(positive(model, means), shares)
    assert_array_equal(model.n_bins_, [8])


@pytest.mark.parametrize(
    "form", [np.array, logit, lambda p: np.column_stack([(1 - np.array(p)).round(2), p])]
)
def test_given_edges_are_probabilities_closed_on_the_right(form):
    model = HistogramBinning(bin_edges=[0, 0.3, 0.7, 1], smoothing=False)
    model.fit(form([0.1, 0.3, 0.31, 0.7, 0.71]), [0, 1, 0, 0, 1])
    assert_allclose(positive(model, form([0.2, 0.3, 0.5, 0.7, 0.9])), [0.5, 0.5, 0, 0, 1])


def test_zero_stays_in_the_first_bin_and_an_empty_bin_gives_its_centre():
    model = HistogramBinning(n_bins=10, strategy="uniform", smoothing=False)
    model.fit([0, 0.5, 1], [0, 0, 1])
    assert_allclose(model.bin_table().weight, [1, 0, 0, 0, 1, 0, 0, 0, 0, 1])
    assert_allclose(positive(model, [0.22, 0.61]), [0.25, 0.65])


def test_ties_share_a_bin():
    model = HistogramBinning(n_bins=5).fit([0.2] * 9 + [0.8], [0, 1] * 5)
    assert_allclose(model.bin_table().weight, [9, 1])
    assert_allclose(model.bin_table().edges, [0, 0.5, 1])


def test_intervals_are_jeffreys_and_the_draws_agree():
    model = HistogramBinning(n_bins=2, smoothing=False, random_state=0)
    model.fit([0.2, 0.2, 0.8], [0, 1, 1], sample_weight=[17, 3, 20])
    expected = stats.beta([3.5, 20.5], [17.5, 0.5]).interval(0.8)
    assert_allclose(model.bin_table(level=0.8)[-2:], expected)
    sampled = model.predict_interval([0.2, 0.8], level=0.8, n_draws=10_000)
    assert_allclose(np.array(sampled)[..., 1], expected, atol=0.006)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_automatic_count_grows_with_the_evidence(strategy):
    def count(scores, y):
        return HistogramBinning(strategy=strategy).fit(scores, y).n_bins_[0]

    scores, y, _ = make_scores(30_000, distortion="none", random_state=0)
    assert count(scores, y[::-1]) < 5 < count(scores[:1000], y[:1000]) < count(scores, y)


@pytest.mark.parametrize("edges", [[0.5], [0, 0.6, 0.4], [-2, 0, 2], [0, np.nan], [[0, 1], [0, 1]]])
def test_bad_edges_are_refused(edges):
    with pytest.raises(ValueError, match="increasing probabilities"):
        HistogramBinning(bin_edges=edges).fit([0.1, 0.9], [0, 1])


def test_a_count_beside_edges_is_flagged():
    with pytest.warns(NoEffectWarning, match="bin_edges"):
        HistogramBinning(n_bins=4, bin_edges=[0, 1]).fit([0.1, 0.9], [0, 1])
