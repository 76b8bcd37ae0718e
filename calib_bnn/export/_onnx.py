"""A map as an ONNX graph, traced by ndonnx."""

import json
import math
import operator
from functools import partial
from typing import Any

import ndonnx as ndx
import numpy as np
import onnx
from spox.opset.ai.onnx import v21 as op

from calib_bnn._core.fitted import Fitted
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import Patched
from calib_bnn._inputs.arrays import Array
from calib_bnn._records.record import transform
from calib_bnn._version import __version__
from calib_bnn.export._fusion import keep_products_apart
from calib_bnn.export._portable import is_lone, layout_of
from calib_bnn.export._precision import refuse_float32

# A protocol buffer holds under 2 GiB, and the graph itself needs some of that.
MOST_BYTES = 2_000_000_000


def _searchsorted(edges: Array, scores: Array, side: str = "left") -> Array:
    """First among the rows of a square table of the edges, and then within one row.

    ndonnx's own search compares each score with every edge, all in memory at once.
    """
    if scores.ndim != 1:
        found = _searchsorted(edges, ndx.reshape(scores, (-1,)), side)
        return ndx.reshape(found, scores.dynamic_shape)
    known = edges.unwrap_numpy()
    size = math.isqrt(len(known)) + 1
    table = np.pad(known, (0, size**2 - len(known)), constant_values=np.inf).reshape(size, size)

    is_below = operator.lt if side == "left" else operator.le

    def count_below(candidates: Array) -> Array:
        return ndx.sum(ndx.astype(is_below(candidates, scores[..., None]), ndx.int64), axis=-1)

    row = count_below(ndx.asarray(table[:, -1].copy()))
    return row * size + count_below(ndx.take(ndx.asarray(table), row, axis=0))


def _reduce(node: Any, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    axes = None if axis is None else op.const(np.atleast_1d(axis))
    return ndx.asarray(node(x.unwrap_spox(), axes, keepdims=int(keepdims)))


def _any(flags: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """Opsets before 20 reduce no Booleans."""
    return ndx.sum(ndx.astype(flags, ndx.int64), axis=axis, keepdims=keepdims) > 0


def _asinh(x: Array) -> Array:
    """onnxruntime has it in float32 only."""
    size = ndx.abs(x)
    magnitude = ndx.log1p(size + size * size / (1 + ndx.sqrt(1 + size * size)))
    return ndx.where(x < 0, -magnitude, magnitude)


# Around a maximum or a product, ndonnx adds branches for NaN and for empty arrays. They take long
# to build and slow every request.
_NAMESPACE = Patched(
    ndx,
    searchsorted=_searchsorted,
    any=_any,
    asinh=_asinh,
    matmul=lambda a, b: ndx.asarray(op.matmul(a.unwrap_spox(), b.unwrap_spox())),
    max=partial(_reduce, op.reduce_max),
    min=partial(_reduce, op.reduce_min),
)


def _on_any_rows(portable: Map, rows: Array) -> Array:
    """An empty batch becomes a row of zeros, as it crashes some of onnxruntime's kernels."""
    zeros = op.const(np.zeros((1, rows.shape[1]), rows.dtype.unwrap_numpy()))
    start, end = op.const([0]), op.const([1])
    n_rows = op.slice(op.shape(rows.unwrap_spox()), start, end)
    filled = op.concat([rows.unwrap_spox(), op.slice(zeros, n_rows, end, start)], axis=0)
    proba = portable.apply(_NAMESPACE, ndx.reshape(ndx.asarray(filled), (-1, rows.shape[1])))
    return ndx.asarray(op.slice(proba.unwrap_spox(), start, n_rows, start))


def build_model(portable: Map, calibrator: Any, dtype: str, score_type: str) -> onnx.ModelProto:
    n_bytes = 0

    def constant(array: Any) -> Array:
        nonlocal n_bytes
        if (n_bytes := n_bytes + array.nbytes) > MOST_BYTES:
            raise ValueError(
                "This calibrator's draws need over 2 GB, more than an ONNX file holds. Use fewer "
                "of them (mc_samples), or to_torch or to_jax."
            )
        return ndx.asarray(np.ascontiguousarray(array))

    width, rank, axis, need_float64 = layout_of(calibrator)
    if score_type == "float32":
        refuse_float32(need_float64, "Export with dtype='float64' (--dtype float64 in the shell).")
    shape: list[Any] = ["n", *(f"size_{index}" for index in range(1, (rank or 2) - 1))]
    axis, n_outputs = axis % (len(shape) + 1), len(calibrator.classes_)
    scores = ndx.argument(
        shape=(*shape[:axis], width, *shape[axis:]), dtype=getattr(ndx, score_type)
    )
    apply = partial(_on_any_rows, transform(portable, np.ndarray, constant))
    if rank is None:
        proba = apply(scores)
    else:
        calibrator, n_outputs = calibrator.calibrator_, n_outputs - is_lone(calibrator)
        moved = ndx.moveaxis(scores, axis, -1)
        proba = apply(ndx.reshape(moved, (-1, width)))
        sizes = ndx.concat([moved.dynamic_shape[:-1], ndx.asarray(np.array([n_outputs]))])
        proba = ndx.moveaxis(ndx.reshape(proba, sizes), -1, axis)
    model = ndx.build({"scores": scores}, {"probabilities": ndx.astype(proba, getattr(ndx, dtype))})
    keep_products_apart(model.graph)

    shape.insert(axis, n_outputs)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    output = onnx.helper.make_tensor_value_info("probabilities", code, shape)
    model.graph.output[0].CopyFrom(output)
    model.producer_name, model.producer_version = "calib-bnn", __version__
    classes = calibrator.classes_
    labels = np.char.decode(classes, "utf-8", "replace") if classes.dtype.kind == "S" else classes
    described = {
        "calibrator": type(calibrator).__name__,
        "input_type": calibrator.input_type_,
        "classes": json.dumps(labels.tolist(), default=str),
    }
    if hasattr(calibrator, "feature_names_in_"):
        described["score_columns"] = json.dumps(calibrator.feature_names_in_.tolist())
    if covariates := Fitted(calibrator).covariates:
        described["covariates"] = json.dumps([vars(covariate) for covariate in covariates])
    onnx.helper.set_model_props(model, described)
    return model
