"""What each library's users expect of an export, and what is refused."""

import io
import json
import sys
from functools import cache

import jax
import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import calib_bnn as cb
from calib_bnn._core.maps import Map
from calib_bnn.export import _onnx, to_jax, to_onnx, to_torch
from calib_bnn.regression import VarianceScaling
from tests.bnn.common import x64
from tests.common import make, overconfident
from tests.export.common import assert_exports_agree, onnx_session
from tests.persistence.fixtures import SAVED

LOGITS, LABELS, _ = overconfident()
ROWS = LOGITS[:6].astype(np.float32)


@cache
def fitted(kind):
    return make(kind).fit(LOGITS, LABELS)


def test_the_onnx_model_describes_itself(tmp_path):
    names = np.array(["cat", "été", "bee"])
    frame = pd.DataFrame(LOGITS, columns=names)
    calibrator = cb.IdentityCalibrator().fit(frame, names[LABELS])
    session = onnx_session(calibrator)
    ends = [(end.name, end.type, end.shape) for end in session.get_inputs() + session.get_outputs()]
    assert ends == [(name, "tensor(float)", ["n", 3]) for name in ("scores", "probabilities")]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["bee", "cat", "été"]
    assert json.loads(metadata["score_columns"]) == ["cat", "été", "bee"]
    expected = softmax(ROWS, axis=1)[:, [2, 0, 1]]
    assert_allclose(session.run(None, {"scores": ROWS})[0], expected, atol=1e-6)
    to_onnx(calibrator, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_an_onnx_model_that_would_be_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(_onnx, "MOST_BYTES", 10_000)
    with pytest.raises(ValueError, match="mc_samples"):
        to_onnx(fitted(cb.BNNCalibrator), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [cb.BNNCalibrator, cb.SplineCalibrator, cb.GPCalibrator])
def test_the_torch_module_moves_casts_and_saves(kind):
    module, expected = to_torch(fitted(kind)), fitted(kind).predict_proba(ROWS)
    assert not list(module.parameters())
    torch.save(module, file := io.BytesIO())
    # An array that was no buffer would stay behind, and could not meet the scores.
    assert module.to("meta")(torch.empty(6, 3, device="meta")).shape == (6, 3)
    module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    rounding = 1e-6 if kind is cb.BNNCalibrator else 1e-12  # NumPy runs its draws in float32.
    assert_allclose(module(torch.tensor(ROWS).double()), expected, atol=rounding)
    assert_allclose(module.float()(torch.tensor(ROWS)), expected, atol=1e-4)
    with torch.autocast("cpu"):
        assert_allclose(module.bfloat16()(torch.tensor(ROWS)), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [cb.TemperatureScaling, cb.BNNCalibrator])
def test_a_state_dict_carries_the_whole_map(kind):
    params = {"max_iter": 20} if kind is cb.BNNCalibrator else {}  # Both get the whole network.
    model = make(kind, **params).fit(LOGITS, LABELS)
    other = to_torch(make(kind, **params).fit(3 * LOGITS[:100], LABELS[:100]))
    other.load_state_dict(to_torch(model).state_dict())
    assert_allclose(other(torch.tensor(ROWS)), model.predict_proba(ROWS), atol=1e-6)


class Assorted(Map):
    """Forms of the standard's functions that no map of ours uses."""

    edges: np.ndarray

    def apply(self, xp, logits):
        pieces = xp.searchsorted(self.edges, xp.round(logits), side="right")
        steps = xp.reshape(xp.take(self.edges, xp.reshape(pieces, (-1,))), (-1, 3))
        return xp.maximum(0.0, steps) + xp.clip(logits, min=-1.0) / xp.max(self.edges)


def test_a_map_may_use_the_standard_as_it_is_written():
    calibrator = cb.IdentityCalibrator().fit(LOGITS, LABELS)
    calibrator._fitted_map = Assorted(np.array([-3.0, 0, 1, 2, 99]))
    assert_exports_agree(calibrator, ROWS)
    assert np.isfinite(jax.grad(lambda X: to_jax(calibrator)(X).sum())(ROWS)).all()


@pytest.mark.parametrize("symmetric", [False, True])
def test_torch_export_traces_the_module_for_any_number_of_rows(symmetric):
    calibrator, shapes = fitted(cb.BNNCalibrator), ({0: torch.export.Dim.AUTO},)
    if symmetric:
        calibrator = cb.load(SAVED / "BNNCalibrator-last-layer-symmetric.calib")
    X = overconfident(n_classes=calibrator.n_features_in_)[0].astype(np.float32)
    example = (torch.tensor(X[:6]),)
    traced = torch.export.export(to_torch(calibrator), example, dynamic_shapes=shapes)
    assert_allclose(traced.module()(torch.tensor(X)), calibrator.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("kind", [cb.BNNCalibrator, cb.BetaCalibrator, cb.GPCalibrator])
def test_gradients_match_finite_differences(kind):
    calibrator, rows = fitted(kind), ROWS.astype(np.float64)
    moved = [
        [calibrator.predict_proba(rows + s * h)[:, 0] for s in (1, -1)] for h in np.eye(3) / 1e4
    ]
    expected = np.transpose([(up - down) / 2e-4 for up, down in moved])

    scores = torch.tensor(ROWS, requires_grad=True)
    to_torch(calibrator)(scores)[:, 0].sum().backward()
    assert_allclose(scores.grad, expected, atol=1e-4)
    calibrate = to_jax(calibrator)
    gradient = jax.jit(jax.vmap(jax.grad(lambda row: calibrate(row)[0])))(ROWS)
    assert_allclose(gradient, expected, atol=1e-4)


@pytest.mark.parametrize("kind", [cb.BNNCalibrator, cb.IsotonicCalibrator])
def test_gradients_are_finite_at_zeros_and_ties(kind):
    calibrator = make(kind).fit(softmax(LOGITS, axis=1).round(2), LABELS)
    scores = torch.tensor([[1, 0, 0], [0.5, 0.5, 0], [1 / 3] * 3], requires_grad=True)
    to_torch(calibrator)(scores)[:, 0].sum().backward()
    assert scores.grad.isfinite().all()


def test_the_jax_function_composes_and_sets_nothing_global():
    calibrator = fitted(cb.VennAbersCalibrator)
    calibrate, expected = to_jax(calibrator), calibrator.predict_proba(ROWS)
    assert_allclose(calibrate(ROWS), expected, atol=1e-6)
    batched = jax.vmap(jax.jit(jax.vmap(calibrate)))(ROWS.reshape(2, 3, 3))
    assert_allclose(batched, expected.reshape(2, 3, 3), atol=1e-6)
    assert not jax.config.jax_enable_x64
    with x64():
        assert_allclose(jax.jit(calibrate)(LOGITS), calibrator.predict_proba(LOGITS), atol=1e-12)


def test_a_vector_is_one_column_where_fit_saw_one():
    calibrator = cb.IdentityCalibrator().fit([0.2, 0.9], [0, 1])
    scores, expected = np.float32([0.25, 0.5, 1]), [[0.75, 0.25], [0.5, 0.5], [0, 1]]
    assert_allclose(to_torch(calibrator)(torch.tensor(scores)), expected, atol=1e-7)
    assert_allclose(to_jax(calibrator)(scores), expected, atol=1e-7)


@pytest.mark.parametrize("export", [to_torch, to_jax])
def test_scores_of_another_width_are_refused(export):
    scores = torch.zeros(4, 2) if export is to_torch else np.zeros((4, 2))
    with pytest.raises(ValueError, match=r"shape \(4, 2\), but fit saw 3 columns"):
        export(fitted(cb.TemperatureScaling))(scores)


class Sharpened(cb.TemperatureScaling):
    def predict_proba(self, X):
        return softmax(2 * np.log(super().predict_proba(X)), axis=1)


MODEL, INNER = LogisticRegression(), cb.TemperatureScaling()


@pytest.mark.parametrize(
    ("estimator", "remedy"),
    [
        (cb.CalibratedClassifier(MODEL, INNER), r"calibrators_\[0\]"),
        (make_pipeline(cb.ClassifierScores(MODEL), INNER), r"pipeline\[-1\]"),
        (cb.AutoCalibrator([MODEL], cv=2), "holds your LogisticRegression.*calibrators alone"),
        (MODEL, "fitted on this model's scores"),
        (Sharpened(), "its own predict_proba"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_holds_a_users_model_is_refused_with_what_to_export(estimator, remedy, tmp_path):
    estimator.fit(LOGITS, LABELS)
    for export in (to_torch, to_jax, lambda model: to_onnx(model, tmp_path / "model.onnx")):
        with pytest.raises(TypeError, match=remedy):
            export(estimator)
    assert not list(tmp_path.iterdir())


def test_other_mistakes_are_named():
    with pytest.raises(NotFittedError, match="Call fit"):
        to_jax(cb.BNNCalibrator())
    with pytest.raises(TypeError, match="only calibrators of classifiers"):
        to_jax(VarianceScaling().fit([[0, 1]], [1]))
    with pytest.raises(TypeError, match=r"calib_bnn\.load"):
        to_jax("model.calib")


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ndonnx", None)
    monkeypatch.setitem(sys.modules, "array_api_compat", None)
    with pytest.raises(ImportError, match=r"calib-bnn\[onnx\].*pip install ndonnx"):
        to_onnx(fitted(cb.TemperatureScaling), tmp_path / "model.onnx")
    with pytest.raises(ImportError, match=r"calib-bnn\[torch\].*pip install array-api-compat"):
        to_torch(fitted(cb.TemperatureScaling))
