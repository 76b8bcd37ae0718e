"""Moving a model to another version of ONNX's standard operators."""

from typing import Any

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx.version_converter import convert_version

from calib_bnn.export._graphs import nested, remove
from calib_bnn.export._trial import start_session, try_out

OLDEST = 13
DEFAULT = 21
# Below this the converter has no way down, even for operators that only gained types.
_OLDEST_CONVERTED = 16


def opset_of(model: onnx.ModelProto) -> int | None:
    return next((one.version for one in model.opset_import if _is_standard(one)), None)


def _is_standard(entry: onnx.OperatorSetIdProto) -> bool:
    return entry.domain in ("", "ai.onnx")


def check_opset(opset: int) -> None:
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST <= opset <= newest:
        raise ValueError(
            f"opset must be from {OLDEST}, the first with all that a calibrator needs, to "
            f"{newest}, the last that onnx {onnx.__version__} knows; got {opset}."
        )


def _declare_opset(model: onnx.ModelProto, opset: int) -> None:
    remove(model.opset_import, _is_standard)
    model.opset_import.add(domain="", version=opset)


def least_ir_version(model: onnx.ModelProto) -> int:
    return onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)


def convert_calibrator(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    if opset == opset_of(model):
        return model
    try:
        model = _convert(model, opset, will_be_run=True)
        model.graph.ClearField("value_info")
        onnx.checker.check_model(model, full_check=True)
        start_session(model)
    except Exception as error:  # onnx's and onnxruntime's errors share no narrower base.
        raise ValueError(
            f"The installed onnx and onnxruntime cannot write and run this calibrator in opset "
            f"{opset}. Pass opset={DEFAULT}, or upgrade them for a later one. They said: {error}"
        ) from error
    return model


def convert_upstream(
    model: onnx.ModelProto, opset: int, batches: list[NDArray[Any]]
) -> onnx.ModelProto:
    """It must still give these trial batches, since the converter can be wrong without a word."""
    if (own := opset_of(model)) in (None, opset):
        _declare_opset(model, opset)
        return model
    scores = model.graph.output[0].name
    try:
        # The converter does not look inside functions.
        flat = onnx.inliner.inline_local_functions(model) if model.functions else model
        model = _convert(flat, opset, will_be_run=bool(batches))
        if batches and not _agree(try_out(model, [scores])[scores], batches):
            raise ValueError("once converted, it no longer gives its scores.")
    except Exception as error:
        remedy = ", or leave out opset to keep its own" if (own or OLDEST) >= OLDEST else ""
        raise ValueError(
            f"upstream has opset {own}, and onnx cannot convert it to {opset}. Export your model "
            f"in opset {opset} (opset_version in PyTorch, target_opset in skl2onnx){remedy}. The "
            f"cause: {error}"
        ) from error
    return model


def _agree(first: list[NDArray[Any]], second: list[NDArray[Any]]) -> bool:
    return len(first) == len(second) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def _convert(model: onnx.ModelProto, opset: int, *, will_be_run: bool) -> onnx.ModelProto:
    """Below the converter's reach the version is only restated, which a run must confirm."""
    own = opset_of(model) or opset
    reached = min(own, _OLDEST_CONVERTED) if will_be_run and opset < _OLDEST_CONVERTED else opset
    model = convert_version(model, max(reached, opset))
    if reached > opset:
        for node in (node for graph in nested(model.graph) for node in graph.node):
            if node.op_type == "Shape":
                remove(node.attribute, lambda one: (one.name, one.i) == ("start", 0))
            elif node.op_type == "Reshape" and opset < 14:
                node.ClearField("attribute")  # allowzero, which acts only on an empty axis
    _declare_opset(model, opset)
    model.ir_version = least_ir_version(model)
    return model
