import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import trapezoid
from sklearn import config_context
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from calib_bnn.regression import (
    CalibratedRegressor,
    QuantileCalibrator,
    QuantileReliabilityDisplay,
    VarianceScaling,
    crps,
    get_scorer,
    get_scorer_names,
    interval_coverage,
    log_loss,
    pinball_loss,
    quantile_calibration_error,
)
from tests.regression.common import skewed

X, Y, TRUTH = skewed(500)
NORMAL = stats.norm(*X.T)
COUNTS = np.random.default_rng(0).integers(0, 4, len(Y))
for_each_metric = pytest.mark.parametrize(
    "metric", [crps, interval_coverage, log_loss, pinball_loss, quantile_calibration_error]
)


@pytest.mark.parametrize("z", [0.0, 0.7, -2.5, 5.0, 9.0, -1e3])
def test_crps_of_a_normal_matches_the_closed_form(z):
    expected = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert crps([1 + 2 * z], [[1, 2]]) == pytest.approx(expected, rel=1e-5)


def test_crps_of_a_calibrated_shape_matches_its_definition():
    distribution = QuantileCalibrator().fit(X, Y).predict_distribution(X[:5])
    grid = np.linspace(-20, 40, 60_001)[:, None]
    expected = trapezoid((distribution.cdf(grid) - (grid >= Y[:5])) ** 2, grid, axis=0).mean()
    assert crps(Y[:5], distribution) == pytest.approx(expected, rel=1e-3)


def test_metrics_match_direct_formulas():
    levels = np.linspace(0.05, 0.95, 19)
    pinball = [mean_pinball_loss(Y, NORMAL.ppf(level), alpha=level) for level in levels]
    gaps = [abs(np.mean(NORMAL.ppf(level) >= Y) - level) for level in levels]
    lower, upper = NORMAL.interval(0.8)
    assert pinball_loss(Y, X) == pytest.approx(np.mean(pinball))
    assert quantile_calibration_error(Y, X) == pytest.approx(np.mean(gaps))
    assert interval_coverage(Y, X, level=0.8) == np.mean((lower <= Y) & (upper >= Y))
    assert log_loss(Y, X) == pytest.approx(-NORMAL.logpdf(Y).mean())


@for_each_metric
def test_weights_are_counts_and_scipy_distributions_are_read(metric):
    repeated = metric(Y.repeat(COUNTS), X.repeat(COUNTS, axis=0))
    assert metric(Y, NORMAL, sample_weight=COUNTS) == pytest.approx(repeated)
    assert metric(Y, stats.norm(1, 2)) == pytest.approx(metric(Y, [[1, 2]] * len(Y)))


@for_each_metric
@pytest.mark.parametrize(
    ("y", "predicted", "message"),
    [
        ([0, 1], [[0, 1], [0, 0]], "deviation in row 1"),
        ([0, 1], stats.norm([0, 0], [1, -1]), "no distribution in row 1"),
        ([0, 1], stats.norm([[0], [0]]), "shape"),
        ([0, 1], [0.5, 0.5], "two columns"),
        ([0, 1], [[0, 1]], "2 rows"),
        ([np.nan], [[0, 1]], "NaN"),
    ],
)
def test_bad_input(metric, y, predicted, message):
    with pytest.raises(ValueError, match=message):
        metric(y, predicted)


def test_scorers_see_the_whole_shape_through_pipelines_and_searches():
    expected = -log_loss(Y, QuantileCalibrator().fit(X, Y).predict_distribution(X))
    pipeline = make_pipeline(FunctionTransformer(), "passthrough", VarianceScaling())
    grid = {"variancescaling": [VarianceScaling(), QuantileCalibrator()]}
    scoring = {name: get_scorer(name) for name in get_scorer_names()}
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit="crps", cv=2).fit(X, Y)
    assert get_scorer("neg_log_loss")(search, X, Y) == pytest.approx(expected)


def test_scorers_take_a_plain_regressor_and_options():
    regressor = BayesianRidge().fit(X, Y)
    lower, upper = stats.norm.interval(0.5, *regressor.predict(X, return_std=True))
    expected = -abs(np.mean((lower <= Y) & (upper >= Y)) - 0.5)
    assert get_scorer("coverage_error", level=0.5)(regressor, X, Y) == pytest.approx(expected)
    with pytest.raises(ValueError, match="level"):
        get_scorer("coverage_error", level=90)
    with pytest.raises(ValueError, match="crps"):
        get_scorer("ece")


def test_scorers_get_routed_weights():
    with config_context(enable_metadata_routing=True):
        model = VarianceScaling().set_fit_request(sample_weight=False)
        rows, params = np.arange(len(Y)), {"sample_weight": COUNTS}
        found = cross_validate(
            model, X, Y, cv=[(rows, rows)], scoring=get_scorer("crps"), params=params
        )
    expected = crps(Y, model.fit(X, Y).predict_distribution(X), sample_weight=COUNTS)
    assert found["test_score"][0] == pytest.approx(-expected)


@pytest.mark.parametrize("kind", ["quantile", "interval"])
def test_display_draws_the_observed_shares(kind):
    display = QuantileReliabilityDisplay.from_predictions(
        Y, {"$raw$": X, "truth": TRUTH}, kind=kind, ax=Figure().subplots()
    )
    for line, distribution in zip(display.lines_, (NORMAL, TRUTH), strict=True):
        levels = line.get_xdata()[:, None]
        ends = (
            distribution.interval(levels)
            if kind == "interval"
            else (-np.inf, distribution.ppf(levels))
        )
        assert_allclose(line.get_ydata(), np.mean((ends[0] <= Y) & (ends[1] >= Y), axis=1))
    assert [text.get_text() for text in display.ax_.get_legend().texts][:2] == ["$raw$", "truth"]


def test_display_band_is_binomial():
    model = CalibratedRegressor(BayesianRidge()).fit(X, Y)
    display = QuantileReliabilityDisplay.from_estimator(model, X, Y, ax=Figure().subplots())
    outline = display.ax_.collections[0].get_paths()[0].vertices
    expected = np.divide(stats.binom.interval(0.95, len(Y), 0.3), len(Y))
    assert_allclose(np.sort(outline[outline[:, 0] == 0.3, 1]), expected, atol=0.003)
