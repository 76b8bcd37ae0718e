"""The three exports. Each imports its library only when it is called."""

from collections.abc import Callable
from typing import Any

from calib_bnn._inputs.extras import require_extra
from calib_bnn._inputs.params import check_choice, check_count
from calib_bnn._records.atomic import FilePath, atomic_write
from calib_bnn.export._portable import layout_of, portable_map


def to_onnx(
    calibrator: Any,
    path: FilePath,
    *,
    dtype: str = "float32",
    upstream: Any = None,
    upstream_output: str | None = None,
    opset: int | None = None,
) -> None:
    """Write a fitted calibrator as an ONNX model, which runs without Python.

    The input ``"scores"`` is float32 of shape (n, width), for any n, with the columns that ``fit``
    saw. The output ``"probabilities"`` is float32 of shape (n, K). The metadata entry ``"classes"``
    names its columns, as a JSON list. A row that ``predict_proba`` would refuse gives NaN.

    Parameters
    ----------
    calibrator : calibrator
        Any fitted classification calibrator. Later changes to it do not reach the file.
    path : str or path-like
        Where to write, atomically.
    dtype : {"float32", "float64"}, default="float32"
        Of ``"scores"`` and the output. Covariates that float32 cannot hold need ``"float64"``.
    upstream : onnx.ModelProto, str or path-like, optional
        The model that gives the scores, which is not changed. The file then leads from that
        model's inputs to ``"probabilities"``; see :ref:`joining`. Its scores are found by running
        it on a few made-up rows, and a model whose scores do not suit the calibrator is refused.
    upstream_output : str, optional
        The output or inner tensor of ``upstream`` that holds the scores, where that is in doubt.
    opset : int, optional
        The version of ONNX's operators, 13 or later. By default that of ``upstream``, or else 21.

    Examples
    --------
    >>> import tempfile, numpy as np, onnxruntime
    >>> from calib_bnn import IdentityCalibrator
    >>> from calib_bnn.export import to_onnx
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     to_onnx(IdentityCalibrator().fit([0.2, 0.9], [0, 1]), f"{folder}/model.onnx")
    ...     session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    >>> session.run(None, {"scores": np.float32([[0.25]])})
    [array([[0.75, 0.25]], dtype=float32)]
    """
    check_choice("dtype", dtype, ("float32", "float64"))
    if upstream_output is not None and (upstream is None or not isinstance(upstream_output, str)):
        raise ValueError(
            f"upstream_output is {upstream_output!r}, but must be the name of a tensor in the "
            "model that is passed as upstream."
        )
    portable = portable_map(calibrator)
    require_extra("Export to ONNX", "onnx", "ndonnx", "onnxruntime")
    from calib_bnn.export._joining import join
    from calib_bnn.export._onnx import build_model
    from calib_bnn.export._opsets import DEFAULT, check_opset, convert_calibrator
    from calib_bnn.export._upstream import read_model

    if opset is not None:
        check_opset(opset := check_count("opset", opset))
    if upstream is None:
        model = convert_calibrator(
            build_model(portable, calibrator, dtype, dtype), opset or DEFAULT
        )
    else:
        model = read_model(upstream, path)
        model = join(model, portable, calibrator, dtype=dtype, opset=opset, chosen=upstream_output)
    content = model.SerializeToString()
    with atomic_write(path) as file:
        file.write(content)


def to_torch(calibrator: Any) -> Any:
    """A fitted calibrator as a ``torch.nn.Module`` from scores (n, width) to probabilities (n, K).

    Its arrays are buffers, so ``.to(device)`` moves it. Gradients pass through it to the scores.
    It works in float64, and answers in the scores' precision, or in float32 if theirs is lower. A
    row that ``predict_proba`` would refuse gives NaN.

    Parameters
    ----------
    calibrator : calibrator
        Any fitted classification calibrator. Later changes to it do not reach the module.

    Examples
    --------
    >>> import torch
    >>> from calib_bnn import IdentityCalibrator
    >>> from calib_bnn.export import to_torch
    >>> to_torch(IdentityCalibrator().fit([0.2, 0.9], [0, 1]))(torch.tensor([[0.25]]))
    tensor([[0.7500, 0.2500]])
    """
    portable = portable_map(calibrator)
    require_extra("Export to PyTorch", "torch", "torch", "array-api-compat")
    from calib_bnn.export._torch import CalibratorModule

    return CalibratorModule(portable, layout_of(calibrator))


def to_jax(calibrator: Any) -> Callable[[Any], Any]:
    """A fitted calibrator as a pure function from scores (n, width) to probabilities (n, K).

    ``jit``, ``vmap`` and ``grad`` accept it, and it takes a single row too. It works in float64
    whatever ``jax_enable_x64`` is, and answers in the scores' precision, or in float32 if theirs is
    lower. A row that ``predict_proba`` would refuse gives NaN.

    Parameters
    ----------
    calibrator : calibrator
        Any fitted classification calibrator. Later changes to it do not reach the function.

    Examples
    --------
    >>> import jax
    >>> from calib_bnn import IdentityCalibrator
    >>> from calib_bnn.export import to_jax
    >>> calibrate = jax.jit(to_jax(IdentityCalibrator().fit([0.2, 0.9], [0, 1])))
    >>> calibrate(jax.numpy.array([[0.25]])).tolist()
    [[0.75, 0.25]]
    """
    portable = portable_map(calibrator)
    from calib_bnn.export._jax import build_function

    return build_function(portable, layout_of(calibrator))
