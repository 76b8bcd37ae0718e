import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from calib_bnn.regression import CalibratedRegressor, QuantileCalibrator, VarianceScaling

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = X @ [1, 2, 0] + RNG.exponential(size=200)
WEIGHTS, GROUPS = RNG.integers(1, 4, 200), np.arange(200) % 8


def moments(regressor, features):
    return np.column_stack(regressor.predict(features, return_std=True))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [KFold(3), GroupKFold(4), TimeSeriesSplit(3)], ids=repr)
def test_equals_a_calibrator_on_held_out_predictions(cv, routing):
    groups = GROUPS if isinstance(cv, GroupKFold) else None
    parts = [
        (moments(BayesianRidge().fit(X[a], Y[a], WEIGHTS[a]), X[b]), Y[b], WEIGHTS[b])
        for a, b in cv.split(X, Y, groups)
    ]
    calibrator = QuantileCalibrator().fit(*map(np.concatenate, zip(*parts, strict=True)))
    expected = calibrator.predict_interval(moments(BayesianRidge().fit(X, Y, WEIGHTS), X))

    regressor = BayesianRidge()
    with config_context(enable_metadata_routing=routing):
        if routing:
            regressor.set_fit_request(sample_weight=True)
        model = CalibratedRegressor(regressor, cv=cv).fit(X, Y, WEIGHTS, groups)
        assert_allclose(model.predict_interval(X), expected)
    assert not hasattr(regressor, "coef_")


def test_a_regressor_that_interpolates_gets_honest_intervals():
    model = CalibratedRegressor(GaussianProcessRegressor(alpha=1e-4, optimizer=None)).fit(X, Y)
    new = np.random.default_rng(1).normal(size=(2000, 3))
    y = new @ [1, 2, 0] + np.random.default_rng(2).exponential(size=2000)
    lower, upper = model.predict_interval(new, 0.9)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("routing", [False, True])
def test_a_frozen_search_over_a_pipeline_is_not_refitted(routing):
    pipeline = make_pipeline(StandardScaler(), BayesianRidge())
    search = GridSearchCV(pipeline, {"bayesianridge__alpha_1": [1e-6]}).fit(X[:50], Y[:50])
    mean, std = search.best_estimator_.predict(X, return_std=True)
    with config_context(enable_metadata_routing=routing):
        model = CalibratedRegressor(FrozenEstimator(search), VarianceScaling()).fit(X, Y)
        found = model.predict(X, return_std=True)
    assert_allclose(found, [mean, std * np.sqrt(np.mean(((Y - mean) / std) ** 2))])


def test_a_table_of_strings_reaches_the_regressor():
    frame = pd.DataFrame({"city": np.where(X[:, 1] > 0, "Oslo", "Lima")}, index=GROUPS)
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["city"]))
    model = CalibratedRegressor(make_pipeline(encoder, BayesianRidge())).fit(frame, Y)
    assert_allclose(model.predict(frame)[X[:, 1] > 0], Y[X[:, 1] > 0].mean(), atol=0.15)


def test_the_default_calibrator_can_be_searched():
    model = CalibratedRegressor(BayesianRidge()).set_params(calibrator__n_bins=3)
    assert model.fit(X, Y).calibrator_.n_bins_ == 3


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (CalibratedRegressor(LinearRegression()), TypeError, "does not take return_std"),
        (CalibratedRegressor(DummyRegressor()), ValueError, "DummyRegressor's prediction is 0.0"),
        (CalibratedRegressor(BayesianRidge(), "quantile"), ValueError, "pass an instance"),
        (CalibratedRegressor(BayesianRidge(), cv=[]), ValueError, "no splits"),
    ],
)
def test_misuse(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, Y)
