"""onnxruntime, PyTorch and ``jax.jit`` give what ``predict_proba`` gives."""

import numpy as np
import pytest
from scipy.special import softmax

import calib_bnn as cb
from calib_bnn.bnn import _posterior
from tests.common import for_each_calibrator, make, overconfident
from tests.export.common import (
    EXPORTS,
    assert_exports_agree,
    through_jax,
    through_onnx,
    through_torch,
)


def scores_of(form, n_classes, n_rows=10_000):
    logits, labels, _ = overconfident(n_rows, n_classes)
    proba = softmax(logits, axis=1)
    forms = {
        "logits": lambda: logits,
        "probabilities": lambda: proba.round(2),  # exact zeros, and ties within and between rows
        "tenths": lambda: (10 * proba).round() / (10 * proba).round().sum(axis=1, keepdims=True),
        "percentages": lambda: (100 * proba).round(),
        "tiny": lambda: softmax(30 * logits, axis=1),
        "masks": lambda: np.where(logits < logits.max(axis=1, keepdims=True) - 8, -np.inf, logits),
        "margin": lambda: logits[:, 1] - logits[:, 0],
        "probability": lambda: proba[:, 1].round(2),
        "constant": lambda: np.tile(logits[0], (n_rows, 1)),
    }
    return forms[form]().astype(np.float32), labels


@for_each_calibrator()
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("form", ["logits", "probabilities"])
def test_every_calibrator(kind, n_classes, form):
    X, y = scores_of(form, n_classes)
    fewer = {"mc_samples": 8} if kind is cb.BNNCalibrator else {}
    calibrator = make(kind, **fewer).fit(X[:300], y[:300])
    # JAX compiles slowly, so it meets each form and each number of classes once.
    if (form, n_classes) in [("logits", 5), ("probabilities", 2)]:
        assert_exports_agree(calibrator, X, sizes=(1, 10_000) if n_classes == 2 else (10_000,))
    else:
        assert_exports_agree(calibrator, X[:2000], (1, 2000), [through_onnx, through_torch])


LAPLACE, TOP = {"posterior": "laplace"}, {"multiclass": "top_label"}


@pytest.mark.parametrize(
    ("kind", "params", "form", "n_classes"),
    [
        (cb.TemperatureScaling, LAPLACE, "tiny", 3),
        (cb.VectorScaling, LAPLACE, "masks", 3),
        (cb.DirichletCalibrator, LAPLACE, "percentages", 3),
        (cb.BetaCalibrator, LAPLACE | TOP, "masks", 3),
        (cb.PlattScaling, {"feature": "raw"}, "tenths", 3),
        (cb.IsotonicCalibrator, {"smoothing": False}, "probability", 2),
        (cb.IsotonicCalibrator, {}, "constant", 3),
        (cb.VennAbersCalibrator, {}, "masks", 2),
        (cb.VennAbersCalibrator, {}, "margin", 2),
        (cb.VennAbersCalibrator, {"classes": [2, 0, 1]}, "tenths", 3),
        (cb.BNNCalibrator, {"architecture": "mlp"}, "logits", 2),
        (cb.BNNCalibrator, {"preserve_accuracy": True}, "tenths", 2),
        (cb.GPCalibrator, {"fit_intercept": False}, "masks", 2),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_other_settings_and_forms(kind, params, form, n_classes):
    X, y = scores_of(form, n_classes, 1000)
    # JAX compiles slowly, and differs from the others only in its least and greatest numbers.
    exports = EXPORTS if form in ("tiny", "masks", "constant") else [through_onnx, through_torch]
    assert_exports_agree(make(kind, **params).fit(X[:300], y[:300]), X, exports=exports)


@pytest.mark.parametrize("kind", [cb.HistogramBinning, cb.BBQCalibrator, cb.VennAbersCalibrator])
@pytest.mark.parametrize("form", ["probability", "percentages"])
def test_scores_that_lie_on_an_edge(kind, form):
    # Even hundredths calibrate, so each odd one lies midway between two of them.
    X, y = scores_of(form, 2)
    hundredths = np.rint(X * 100 if X.ndim == 1 else X[:, 1])
    seen = hundredths % 2 == 0
    calibrator = make(kind, **{"n_bins": 200} if kind is cb.HistogramBinning else {})
    assert_exports_agree(calibrator.fit(X[seen], y[seen]), X, exports=[through_onnx, through_torch])


def test_a_fit_in_float64_meets_tied_scores_in_float32():
    proba = np.random.RandomState(0).randint(0, 11, 300) / 10
    X, y = np.column_stack([1 - proba, proba]), np.random.RandomState(1).rand(300) < proba
    calibrator = cb.VennAbersCalibrator().fit(X, y)
    served = through_onnx(calibrator)(X.astype(np.float32))
    np.testing.assert_allclose(served, calibrator.predict_proba(X), atol=1e-6)


def test_the_first_of_two_equal_probabilities_is_the_top_label():
    X, y = scores_of("probabilities", 5, 300)
    calibrator = make(cb.IsotonicCalibrator, **TOP).fit(X, y)
    served = through_onnx(calibrator)
    # onnxruntime takes the last logarithm of a request by another routine than the first.
    for top in np.arange(26, 50) / 100:
        row = np.float32([[top, (1 - 2 * top) / 2, 0, (1 - 2 * top) / 2, top]])
        np.testing.assert_allclose(served(row), calibrator.predict_proba(row), atol=1e-6)


def test_masks_that_appear_only_after_the_fit():
    (X, y), (masked, _) = scores_of("logits", 3, 300), scores_of("masks", 3, 300)
    assert_exports_agree(cb.MatrixScaling().fit(X, y), masked)


def test_a_blend_of_the_default_candidates():
    X, y = scores_of("logits", 2, 300)
    calibrator = cb.AutoCalibrator(cv=2, random_state=0).fit(X, y)
    assert len(calibrator.calibrators_) > 1
    assert_exports_agree(calibrator, X, exports=[through_onnx, through_torch])


def test_draws_too_large_to_keep_in_numpy(monkeypatch):
    X, y = scores_of("logits", 3, 300)
    calibrator = make(cb.BNNCalibrator, mc_samples=4).fit(X, y)
    monkeypatch.setattr(_posterior, "_GROUP_WEIGHTS", 2200)
    monkeypatch.setattr(_posterior, "_KEPT_WEIGHTS", 0)
    assert_exports_agree(calibrator, X, exports=[through_torch, through_jax])


def test_parameters_that_act_after_the_fit_are_exported():
    X, y = scores_of("logits", 3, 300)
    calibrator = make(cb.BNNCalibrator).fit(X, y)
    before, served_before = calibrator.predict_proba(X), through_torch(calibrator)
    after = calibrator.set_params(mc_samples=1, smoothing=False).predict_proba(X)
    assert np.abs(after - before).max() > 1e-3
    calibrator.set_params(device="tpu")
    np.testing.assert_allclose(through_torch(calibrator)(X), after, atol=1e-6)
    np.testing.assert_allclose(served_before(X), before, atol=1e-6)
