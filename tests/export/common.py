"""Each export as a function from float32 rows to a NumPy array."""

import tempfile

import jax
import numpy as np
import onnx
import onnxruntime
import torch

from calib_bnn.export import to_jax, to_onnx, to_torch
from tests.bnn.common import unoptimised


def assert_nothing_can_fuse_with_a_product(graph):
    """onnxruntime before 1.26 would fuse these with a float64 MatMul, and then fail to load it."""
    producers = {name: node.op_type for node in graph.node for name in node.output}
    fusible = {"Transpose", "Mul", "Div", "Cast"}
    for node in graph.node:
        before = {producers.get(name) for name in node.input}
        assert not (node.op_type == "MatMul" and before & fusible), node.name
        assert not (node.op_type in fusible and "MatMul" in before), node.name


def onnx_session(calibrator, **options):
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(calibrator, f"{folder}/model.onnx", **options)
        assert_nothing_can_fuse_with_a_product(onnx.load(f"{folder}/model.onnx").graph)
        return onnxruntime.InferenceSession(f"{folder}/model.onnx")


def through_onnx(calibrator):
    session = onnx_session(calibrator)
    return lambda X: session.run(["probabilities"], {"scores": X})[0]


def through_torch(calibrator):
    module = to_torch(calibrator)
    return lambda X: module(torch.from_numpy(X)).numpy()


def through_jax(calibrator):
    return unoptimised()(jax.jit(to_jax(calibrator)))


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
        if export is not through_jax:  # It would compile again.
            assert served(X[:0]).shape == expected[:0].shape
