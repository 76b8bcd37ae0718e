"""One ONNX graph from a user's model and the calibrator of its scores."""

from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from calib_bnn._core.maps import Map
from calib_bnn.export import _opsets
from calib_bnn.export._graphs import declared_shape, keep_outputs, names_in, nested, remove, rename
from calib_bnn.export._matching import Match
from calib_bnn.export._onnx import build_model
from calib_bnn.export._upstream import Output, classes_of, outputs_of

_RESULT = "probabilities"


def join(
    model: onnx.ModelProto,
    portable: Map,
    calibrator: Any,
    *,
    dtype: str,
    opset: int | None,
    chosen: str | None,
) -> onnx.ModelProto:
    """``model`` is used up. Its opset stays if it can, since ours is the safer one to convert."""
    match = Match(calibrator)
    output = match.choose(outputs_of(model, chosen), is_named=chosen is not None)
    columns = match.columns(output, classes_of(model.graph))
    if opset is None:
        opset = max(_opsets.opset_of(model) or _opsets.DEFAULT, _opsets.OLDEST)

    ours = build_model(portable, calibrator, dtype, "float64" if output.is_double else dtype)
    ours = _opsets.convert_calibrator(ours, opset)
    keep_outputs(model.graph, [output.tensor])
    model = _opsets.convert_upstream(model, opset, output.batches)

    _take_scores_from(ours.graph, output, columns, match)
    _keep_names_apart(model.graph, ours.graph)

    ends = (model.graph.output[0].name, ours.graph.input[0].name)
    merged = onnx.compose.merge_graphs(
        model.graph, ours.graph, [ends], name=model.graph.name or "model", doc_string=""
    )
    remove(merged.value_info, lambda one: one.name == ends[0])  # skl2onnx declares some wrongly.
    model.graph.CopyFrom(merged)
    model.ir_version = max(model.ir_version, _opsets.least_ir_version(model))
    model.producer_name, model.producer_version = ours.producer_name, ours.producer_version
    added = {entry.key: entry.value for entry in ours.metadata_props}
    kept = {"upstream_" * (one.key in added) + one.key: one.value for one in model.metadata_props}
    onnx.helper.set_model_props(model, kept | added)
    return model


def _keep_names_apart(theirs: onnx.GraphProto, ours: onnx.GraphProto) -> None:
    """Of the user's names, only one that our output needs is changed."""
    taken, prefix, spare = names_in(theirs), "calibrator/", f"upstream_{_RESULT}"
    while any(name.startswith(prefix) for name in taken):
        prefix = f"_{prefix}"
    onnx.compose.add_prefix_graph(ours, prefix, inplace=True)
    rename(ours, prefix + _RESULT, _RESULT)
    while spare in taken:
        spare += "_"
    rename(theirs, _RESULT, spare)


def _take_scores_from(
    graph: onnx.GraphProto, output: Output, columns: list[int], match: Match
) -> None:
    """Put before the calibrator the steps from the model's output to the columns of the fit."""
    width = match.width_of(output)
    steps = [make_node("Cast", ["given"], [], to=graph.input[0].type.tensor_type.elem_type)]

    def add(operator: str, operand: list[Any], **options: Any) -> None:
        name = f"given_{operator}"
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(operand, np.int64), name))
        steps.append(make_node(operator, [f"given_{len(steps)}", name], [], **options))

    if match.rank is None:  # 0 keeps the number of rows, so a wrong width fails.
        add("Reshape", [-1 if output.shape == [] else 0, width])
    if columns != list(range(width or 0)):
        add("Gather", columns, axis=match.axis)
    for number, step in enumerate(steps, 1):
        step.output.append(f"given_{number}" if number < len(steps) else "scores")
    nodes = [*steps, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.input[0].name = "given"

    # A name for a size, such as our "n", would claim that it equals the model's of that name.
    for part in nested(graph):
        for info in (*part.output, *part.value_info):
            for size in info.type.tensor_type.shape.dim:
                size.ClearField("dim_param")
    result, declared = graph.output[0], output.declared or []
    shape = declared_shape(result) or []
    for axis, size in enumerate(declared[: match.rank or 1]):
        shape[axis] = shape[axis] or size
    kind = result.type.tensor_type.elem_type
    result.CopyFrom(onnx.helper.make_tensor_value_info(_RESULT, kind, shape))
