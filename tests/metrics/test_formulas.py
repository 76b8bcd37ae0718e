"""The fast algorithms against their definitions, written out directly."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from scipy.spatial.distance import cdist
from scipy.stats import entropy, norm
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss, log_loss

from calib_bnn import metrics
from calib_bnn.metrics import squared_kernel_calibration_error as skce
from tests.metrics.common import draw


def top_label_rows():
    """Rounding makes ties, and confidences of exactly 1."""
    y, proba = draw(300, 2, sharpen=3)
    proba = proba.round(2)
    return y, proba, proba.max(axis=1), (proba.argmax(axis=1) == y) - proba.max(axis=1)


def pair_terms(y, proba, bandwidth=0.4):
    residuals = np.eye(proba.shape[1])[y] - proba
    return np.exp(-cdist(proba, proba) / np.sqrt(2) / bandwidth) * (residuals @ residuals.T)


@pytest.mark.parametrize("bandwidth", [0.4, 1e-4, 50])
def test_mmce(bandwidth):
    y, proba, confidence, residuals = top_label_rows()
    kernel = np.exp(-np.abs(confidence[:, None] - confidence) / bandwidth)
    assert metrics.maximum_mean_calibration_error(y, proba, bandwidth=bandwidth) == pytest.approx(
        np.sqrt(residuals @ kernel @ residuals) / len(y), rel=1e-10
    )


def test_kolmogorov_smirnov():
    y, proba, confidence, residuals = top_label_rows()
    expected = np.abs((confidence <= confidence[:, None]) @ residuals).max() / len(y)
    assert metrics.ks_calibration_error(y, proba) == pytest.approx(expected)
    assert metrics.ks_calibration_error([1, 0], [0.5, 0.5]) == 0


def test_smooth_ece_is_the_fixed_point_of_the_reflected_kernel():
    y, proba = draw(300, 2, sharpen=3)
    forecasts, grid = proba[:, 1].round(2), np.linspace(0, 1, 1001)

    def direct(width):
        images = [shift + sign * forecasts for shift in (-2, 0, 2) for sign in (1, -1)]
        kernel = sum(norm.pdf(grid[:, None], image, width) for image in images)
        return trapezoid(np.abs(kernel @ (y - forecasts)), grid) / len(y)

    fixed = metrics.smooth_calibration_error(y, forecasts, kind="positive", bandwidth=0.02)
    automatic = metrics.smooth_calibration_error(y, forecasts, kind="positive")
    assert fixed == pytest.approx(direct(0.02), rel=1e-4)
    assert automatic == pytest.approx(direct(automatic), rel=1e-4)


def test_smooth_ece_reaches_both_ends_of_its_range():
    assert metrics.smooth_calibration_error([0, 1], [0.0, 1.0]) == 0
    assert metrics.smooth_calibration_error([1, 0], [0.0, 1.0]) == pytest.approx(1)


@pytest.mark.parametrize("n_classes", [2, 7])
def test_skce(n_classes):
    y, proba = draw(600, n_classes)
    proba[:50] = proba[50:100]
    terms = pair_terms(y, proba, 0.7)
    unbiased = pytest.approx(terms[np.triu_indices(600, 1)].mean(), rel=1e-7)
    assert skce(y, proba, bandwidth=0.7) == unbiased
    assert skce(y, proba, bandwidth=0.7, estimator="block", block_size=600) == unbiased
    assert skce(y, proba, bandwidth=0.7, estimator="biased") == pytest.approx(terms.mean())


def test_skce_with_fractional_weights_never_pairs_a_row_with_itself():
    y, proba = draw(50)
    weights = np.linspace(0, 0.1, 50)
    expected = np.average(pair_terms(y, proba), weights=np.triu(np.outer(weights, weights), 1))
    for estimator in ("unbiased", "block"):
        assert skce(y, proba, estimator=estimator, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize(("estimator", "size"), [("linear", 2), ("block", 7)])
def test_block_estimators_use_the_pairs_within_shuffled_blocks(estimator, size):
    y, proba = draw(101)
    blocks = np.argsort(np.random.RandomState(0).permutation(101)) // size
    expected = pair_terms(y, proba)[np.triu(blocks[:, None] == blocks, 1)].mean()
    assert skce(y, proba, estimator=estimator, block_size=size) == pytest.approx(expected)


def test_sorting_by_label_does_not_bias_the_linear_estimator():
    y = np.repeat([0, 1], 5000)
    assert abs(skce(y, np.full(10_000, 0.5), estimator="linear")) < 0.03  # Unshuffled, 0.5.


def test_skce_makes_no_square_array():
    y, proba = draw(4000)
    tracemalloc.start()
    skce(y, proba)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2 * 8 / 20


@pytest.mark.parametrize("estimator", ["unbiased", "linear"])
def test_skce_needs_a_pair(estimator):
    with pytest.raises(ValueError, match="pairs of rows"):
        skce([1], [0.7], estimator=estimator)


@pytest.mark.parametrize("metric", ["log_loss", "brier"])
def test_two_class_decomposition_matches_scikit_learn(metric):
    y, proba = draw(300, 2)
    forecasts = proba[:, 1].round(2).clip(0.01, 0.99)
    score = log_loss if metric == "log_loss" else lambda *rows: 2 * brier_score_loss(*rows)
    original = score(y, forecasts)
    best = score(y, IsotonicRegression().fit_transform(forecasts, y))
    constant = score(y, np.full(300, y.mean()))
    assert metrics.decompose_score(y, forecasts, metric=metric) == pytest.approx(
        (original, original - best, constant - best, constant)
    )


@given(st.integers(1, 60), st.integers(3, 6), st.integers(0, 999))
def test_multiclass_parts_are_not_negative(n_rows, n_classes, seed):
    y, proba = draw(n_rows, n_classes, seed)
    labels, shares = range(n_classes), np.bincount(y) / n_rows
    nll, brier = (metrics.decompose_score(y, proba, metric=m) for m in ("log_loss", "brier"))
    assert min(*nll, *brier) >= -1e-12
    assert nll.score == pytest.approx(log_loss(y, proba, labels=labels))
    assert brier.score == pytest.approx(brier_score_loss(y, proba, labels=labels))
    assert nll.uncertainty == pytest.approx(entropy(shares))
    assert brier.uncertainty == pytest.approx(1 - shares @ shares)
