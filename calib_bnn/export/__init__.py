"""A fitted calibrator as an ONNX model, a PyTorch module or a JAX function; see :doc:`/serving`."""

from calib_bnn.export._targets import to_jax, to_onnx, to_torch

__all__ = ["to_jax", "to_onnx", "to_torch"]
