import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid, trapezoid
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from calib_bnn.exceptions import SmallWeightsWarning
from calib_bnn.persistence import load, save
from calib_bnn.regression import (
    GPBetaCalibrator,
    QuantileCalibrator,
    VarianceScaling,
    interval_coverage,
    log_loss,
)
from tests.regression.common import CALIBRATORS, for_each_calibrator, skewed

X, Y, _ = skewed(300, drift=1.0)
LEVELS = [1e-6, 0.05, 0.5, 0.9, 1 - 1e-6]


@cache
def fitted(template, n_rows=300, drift=1.0):
    """By default, on ``X`` and ``Y``."""
    return clone(template).fit(*skewed(n_rows, drift=drift)[:2])


def test_variance_scaling_is_the_maximum_likelihood_fit():
    _, scale = stats.norm.fit((Y - X[:, 0]) / X[:, 1], floc=0)
    model, expected = VarianceScaling().fit(X, Y), stats.norm(X[:, 0], scale * X[:, 1])
    assert model.scale_ == pytest.approx(scale)
    assert_allclose(model.predict_interval(X, 0.8), expected.interval(0.8))
    assert_allclose(model.predict_density(X, Y), expected.pdf(Y))
    assert_allclose(model.predict_cdf(X, Y), expected.cdf(Y))


def test_quantile_map_is_the_empirical_distribution_of_the_predicted_cdf():
    moments, y, _ = skewed(5000)
    ranks = stats.rankdata(-stats.norm.logsf(y, *moments.T)) / len(y)
    assert_allclose(QuantileCalibrator().fit(moments, y).predict_cdf(moments, y), ranks, atol=0.005)


@pytest.mark.parametrize("template", CALIBRATORS[1:], ids=repr)
@pytest.mark.parametrize("drift", [0.0, 1.0])
def test_intervals_cover_skewed_heteroscedastic_noise(template, drift):
    new, y, _ = skewed(10_000, seed=1, drift=drift)
    lower, upper = fitted(template, 2000, drift).predict_interval(new, 0.9)
    assert 0.88 <= np.mean((lower <= y) & (y <= upper)) <= 0.92


def test_gp_beta_follows_errors_that_depend_on_the_mean():
    new, y, truth = skewed(10_000, seed=1, drift=1.0)
    quantile, gp_beta = (
        fitted(each, 2000, 1.0).predict_distribution(new) for each in CALIBRATORS[1:]
    )
    assert log_loss(y, gp_beta) < min(log_loss(y, truth) + 0.1, log_loss(y, quantile) - 0.3)
    for half in (new[:, 0] < 0, new[:, 0] > 0):
        assert interval_coverage(y, gp_beta, sample_weight=half) == pytest.approx(0.9, abs=0.04)


@for_each_calibrator
def test_density_cdf_quantiles_and_moments_describe_one_distribution(template):
    model, rows = fitted(template), X[:3]
    grid = np.sinh(np.linspace(-4.5, 5, 40_001))
    density = model.predict_density(rows, grid[None])
    assert_allclose(trapezoid(density, grid), 1, atol=1e-3)
    integral = cumulative_trapezoid(density, grid, initial=0)
    assert_allclose(model.predict_cdf(rows, grid[None]), integral, atol=1e-3)
    quantiles = model.predict_quantiles(rows, LEVELS)
    assert_allclose(model.predict_cdf(rows, quantiles), np.tile(LEVELS, (3, 1)), rtol=1e-7)

    mean, std = model.predict(rows, return_std=True)
    assert_allclose(mean, trapezoid(density * grid, grid), atol=0.01)
    assert_allclose(std**2, trapezoid(density * (grid - mean[:, None]) ** 2, grid), rtol=0.02)


@for_each_calibrator
def test_far_tails(template):
    distribution = fitted(template).predict_distribution([[0, 1], [1e9, 1e-9]])
    assert np.isfinite(distribution.logpdf([[-1e12], [1e12]])).all()
    assert_array_equal(distribution.cdf([[-np.inf], [np.inf]]), [[0, 0], [1, 1]])
    assert_array_equal(distribution.pdf([[-np.inf], [np.inf]]), 0)
    assert_array_equal(distribution.ppf([[0], [1]]), [[-np.inf] * 2, [np.inf] * 2])


@pytest.mark.parametrize("template", CALIBRATORS[1:], ids=repr)
def test_one_gross_outlier_leaves_the_intervals_alone(template):
    moments, y, _ = skewed(2000)
    y[0] = 1e8
    clean = fitted(template, 2000, 0.0).predict_interval(X, 0.8)
    spoiled = clone(template).fit(moments, y).predict_interval(X, 0.8)
    assert np.abs(np.subtract(spoiled, clean)).mean() < 0.15


@for_each_calibrator
@pytest.mark.parametrize("unit", [2.0**-27, 2.0**27])
def test_units_do_not_matter(template, unit):
    scaled = clone(template).fit(X * unit, Y * unit).predict_quantiles(X * unit, [0.1, 0.9])
    expected = fitted(template).predict_quantiles(X, [0.1, 0.9])
    assert_allclose(
        scaled / unit, expected, atol=0.02 if "random_state" in vars(template) else 1e-9
    )


@for_each_calibrator
def test_weights_are_counts(template):
    counts = np.random.default_rng(0).integers(0, 4, len(Y))
    weighted = clone(template).fit(X[::-1], Y[::-1], counts[::-1])
    repeated = clone(template).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert_array_equal(weighted.predict_cdf(X, Y), repeated.predict_cdf(X, Y))


def test_weights_that_sum_to_one_get_a_warning():
    with pytest.warns(SmallWeightsWarning):
        QuantileCalibrator(weight_type="counts").fit(X, Y, np.full(len(Y), 1 / len(Y)))


@for_each_calibrator
def test_copies_and_single_rows_predict_the_same(template, tmp_path):
    model = fitted(template)
    expected = model.predict_quantiles(X, LEVELS)
    save(model, tmp_path / "model.calib")
    for copy in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model.calib")):
        assert_array_equal(copy.predict_quantiles(X, LEVELS), expected)
    assert_allclose(model.predict_quantiles(X[7:8], LEVELS), expected[7:8], rtol=1e-9)


@for_each_calibrator
@settings(max_examples=15)
@given(
    table=st.integers(1, 8).flatmap(lambda n: arrays(int, (n, 3), elements=st.integers(-99, 99))),
    weight=st.sampled_from([0.5, 1.0, 1e6]),
)
def test_any_rows_give_rising_quantiles_and_a_finite_loss(template, table, weight):
    assume(np.any(table[:, 0] != table[:, 2]))
    moments, y = np.column_stack([table[:, 0], 1.2 ** table[:, 1]]), table[:, 2]
    model = clone(template)
    model.set_params(**{"max_iter": 60, "n_inducing": 4} if "max_iter" in vars(model) else {})
    model.fit(moments, y, np.full(len(y), weight))
    assert np.all(np.diff(model.predict_quantiles(moments, LEVELS)) >= 0)
    assert np.isfinite(log_loss(y + 1, model.predict_distribution(moments)))


@pytest.mark.parametrize("deviation", [0.0, -1.0, np.nan, np.inf])
def test_a_bad_deviation_names_its_row(deviation):
    bad = X.copy()
    bad[4, 1] = deviation
    message = f"deviation in row 4 of X is {deviation}, but must be positive"
    with pytest.raises(ValueError, match=message):
        VarianceScaling().fit(bad, Y)
    with pytest.raises(ValueError, match=message):
        VarianceScaling().fit(X, Y).predict_interval(bad)


@pytest.mark.parametrize(
    ("moments", "y", "message"),
    [
        (X[:, 0], Y, "must have two columns"),
        (np.hstack([X, X]), Y, "must have two columns"),
        ((X[:2, 0], X[:2, 1]), Y[:2], "pair of arrays"),
        ([[np.nan, 1]], [0], "mean in row 0"),
        (X, Y[1:], "299 rows"),
        (X, X, "one number a row"),
        (X[:2], [0, np.inf], "infinity in row 1"),
        (X, X[:, 0], "no error to learn"),
        ([[0, 1e-320]], [1], "as good as 0"),
    ],
)
def test_bad_rows_leave_no_fit(moments, y, message):
    model = QuantileCalibrator().fit(X, Y)
    with pytest.raises(ValueError, match=message):
        model.fit(moments, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict_quantiles(X, [5, 95]), "between 0 and 1"),
        (lambda model: model.predict_interval(X, 90), "level"),
        (lambda model: model.predict_cdf(X, Y[:5]), "300 rows"),
        (lambda model: model.predict_density(X, np.nan), "NaN"),
        (lambda model: model.predict_distribution(X).ppf(95), "outside"),
        (lambda _: QuantileCalibrator(n_bins=1).fit(X, Y), "n_bins"),
        (lambda _: GPBetaCalibrator(n_inducing=0).fit(X, Y), "n_inducing"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(VarianceScaling().fit(X, Y))


def test_column_names_are_checked():
    frame = pd.DataFrame(np.abs(X), columns=["mean", "std"], index=np.arange(300) + 100)
    model = VarianceScaling().fit(frame, pd.Series(Y, index=frame.index))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["std", "mean"]])
