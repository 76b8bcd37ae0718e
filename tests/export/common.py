"""Each export as a function from float32 rows to a NumPy array."""

import tempfile

import jax
import numpy as np
import onnxruntime
import torch

from calib_bnn.export import to_jax, to_onnx, to_torch


def onnx_session(calibrator):
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(calibrator, f"{folder}/model.onnx")
        return onnxruntime.InferenceSession(f"{folder}/model.onnx")


def through_onnx(calibrator):
    session = onnx_session(calibrator)
    return lambda X: session.run(["probabilities"], {"scores": X})[0]


def through_torch(calibrator):
    module = to_torch(calibrator)
    return lambda X: module(torch.from_numpy(X)).numpy()


def through_jax(calibrator):
    return jax.jit(to_jax(calibrator))


EXPORTS = [through_onnx, through_torch, through_jax]


def assert_exports_agree(calibrator, X, sizes=(None,), exports=EXPORTS):
    X = np.ascontiguousarray(X, dtype=np.float32).reshape(len(X), -1)
    expected = calibrator.predict_proba(X)
    for export in exports:
        served = export(calibrator)
        for size in sizes:
            found = served(X[:size])
            assert found.dtype == np.float32
            np.testing.assert_allclose(found, expected[:size], atol=1e-6, err_msg=export.__name__)
