"""An export gives NaN for a row that Python refuses, and refuses what float32 cannot carry."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax

import calib_bnn as cb
from calib_bnn.export import to_jax, to_torch
from tests.bnn.common import x64
from tests.common import events, make, overconfident
from tests.export.common import EXPORTS, onnx_session, through_onnx, through_torch

LOGITS, LABELS, _ = overconfident()
LOGS = log_softmax(LOGITS, axis=1)
FORMS = {
    "logits": (LOGITS, LABELS),
    "probabilities": (softmax(LOGITS, axis=1), LABELS),
    "percent": (100 * expit(LOGITS[:, :1]), LABELS == 0),
    "log_probabilities": (LOGS, LABELS),
    "top_k": (-np.sort(-LOGS)[:, :2], (LOGS[np.arange(300), LABELS, None] < LOGS).sum(axis=1)),
    "multilabel": (LOGITS, np.eye(3)[LABELS]),
}
VALUES = [np.nan, np.inf, -np.inf, -3e38, 3e38, -9999, -2, -0.1, 0, 0.3, 1, 1.0005, 37, 101]
GOOD, BAD = [[-1, -2, -3], [0.3, 0.3, 0.4]], [[-np.inf] * 3, [-2, -1, 0], [-0.1] * 3, [np.nan] * 3]


@cache
def served(form):
    calibrator = cb.IsotonicCalibrator(input_type=form)
    calibrator = cb.MultilabelCalibrator() if form == "multilabel" else calibrator
    calibrator.fit(*FORMS[form])
    # JAX compiles slowly, and traces the same checks.
    return calibrator, [export(calibrator) for export in EXPORTS[: 3 if form == "top_k" else 2]]


def answer_or_nan(calibrator, row):
    try:
        return calibrator.predict_proba(row[None])[0]
    except ValueError:
        return np.full(len(calibrator.classes_), np.nan)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=10)
@given(rows=arrays(np.float32, (6, 3), elements=st.sampled_from(np.float32(VALUES))))
@example(rows=np.float32(GOOD + BAD))
def test_a_row_is_nan_just_where_python_refuses_it(form, rows):
    calibrator, exports = served(form)
    rows = rows[:, : calibrator.n_features_in_].copy()
    expected = [answer_or_nan(calibrator, row) for row in rows]
    for export in exports:
        assert_allclose(export(rows), expected, atol=1e-6)


def test_a_refused_row_spoils_no_gradient():
    scores = torch.tensor([[np.nan, 0, 0], [1.0, 2, 3]], requires_grad=True)
    to_torch(cb.VectorScaling().fit(LOGITS, LABELS))(scores)[1, 0].backward()
    assert scores.grad.isfinite().all()


def test_an_image_has_nan_at_its_refused_pixels_alone_and_may_be_empty():
    X = LOGITS.reshape(10, 30, 3).astype(np.float32)
    dense = cb.DenseCalibrator(cb.TemperatureScaling()).fit(X, LABELS.reshape(10, 30))
    expected = dense.predict_proba(X)
    X[2, 5, 1], expected[2, 5] = np.inf, np.nan
    for export in through_onnx(dense), through_torch(dense):
        assert_allclose(export(X), expected, atol=1e-6)
        assert (export(X[:0]).shape, export(X[:, :0]).shape) == ((0, 30, 3), (10, 0, 3))


def fit_beside(values):
    """The covariate's first and second half shift the scores in opposite ways."""
    log_odds, y = events(300)
    X = pd.DataFrame({"score": log_odds + np.repeat([2, -2], 150), "extra": values})
    return make(cb.BNNCalibrator, covariates=["extra"], mc_samples=2).fit(X, y), X


@pytest.mark.parametrize(
    "values",
    [
        np.repeat([100_000_001, 100_000_002], 150),
        30_001_001 + np.arange(300) // 100,
        1.7e9 + np.linspace(0, 600, 300),
        pd.date_range("2025-01-01", periods=300, freq="min"),
    ],
    ids=["two codes", "three codes", "seconds", "minutes"],
)
def test_float32_is_refused_for_a_covariate_that_it_cannot_hold(values):
    model, _ = fit_beside(values)
    rows = np.zeros((1, 2), np.float32)
    for export in EXPORTS:
        with pytest.raises(ValueError, match=r"'extra'.*float64"):
            export(model)(rows)
    with pytest.raises(ValueError, match="'extra'"):
        to_torch(model).float()(torch.tensor(rows).double())


def test_float64_carries_long_codes():
    model, X = fit_beside(np.repeat([100_000_001, 100_000_002], 150))
    rows, expected = X.to_numpy().copy(order="C"), model.predict_proba(X)
    in_onnx = onnx_session(model, dtype="float64").run(None, {"scores": rows})[0]
    assert_allclose(in_onnx, expected, atol=1e-6)
    assert_allclose(through_torch(model)(rows), expected, atol=1e-6)
    with x64():
        assert jax.eval_shape(to_jax(model), rows).dtype == np.float64


@pytest.mark.parametrize("step", ["D", "7h"])
def test_ordinary_dates_pass_in_float32(step):
    model, X = fit_beside(pd.date_range("2025-01-01", periods=300, freq=step))
    days = (X["extra"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    rows = X.assign(extra=days).to_numpy(np.float32)
    assert_allclose(through_torch(model)(rows), model.predict_proba(X), atol=3e-4)


def test_a_number_that_is_no_code_of_a_category_gives_nan():
    model, _ = fit_beside(np.repeat(["501", "502"], 150))
    rows = np.float32([[0, code] for code in (0, 1, -1, np.nan, 501, 2, 0.5, -2, np.inf)])
    assert np.isnan(through_torch(model)(rows)[:, 0]).tolist() == [False] * 4 + [True] * 5
