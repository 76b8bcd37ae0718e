"""Reading a user's ONNX model: a copy of it, its outputs of numbers, and its classes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto
from onnx.external_data_helper import uses_external_data

from calib_bnn._records.atomic import FilePath
from calib_bnn.export._graphs import attributes, declared_shape, nested, remove
from calib_bnn.export._onnx import MOST_BYTES
from calib_bnn.export._trial import try_out

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_PICK_VALUES = ("Gather", "Slice", "Split", "ArrayFeatureExtractor", "Normalizer")
_KINDS = {
    "Softmax": "probabilities",
    "Sigmoid": "probabilities",
    "LogSoftmax": "log-probabilities",
    **dict.fromkeys(("Gemm", "MatMul", "Conv", "LinearClassifier"), "logits"),
}


@dataclass(frozen=True)
class Output:
    """A tensor that may hold the scores."""

    name: str  # as the user knows it
    tensor: str  # which differs behind a ZipMap
    is_double: bool
    declared: list[int | str | None] | None
    batches: list[NDArray[Any]]  # for made-up rows; none if the model did not run
    source: onnx.NodeProto | None  # the last operator that computes anything
    kind: str | None  # as far as that operator tells

    @property
    def shape(self) -> list[int | str | None] | None:
        """skl2onnx declares some wrongly, so a run overrules what is declared."""
        return list(self.batches[0].shape) if self.batches else self.declared


def read_model(upstream: Any, destination: FilePath) -> onnx.ModelProto:
    """A copy that holds all its weights."""
    if isinstance(upstream, str | os.PathLike):
        model = _load(Path(upstream), Path(destination))
    elif isinstance(upstream, onnx.ModelProto):
        if _external_tensors(upstream):
            raise ValueError(
                "upstream's weights are in files that were not loaded. Pass the model's path."
            )
        model = onnx.ModelProto()
        model.CopyFrom(upstream)
    else:
        raise TypeError(
            f"upstream must be an onnx.ModelProto or a path, not {type(upstream).__name__}. Export "
            "the model first, with skl2onnx.to_onnx or torch.onnx.export(...).model_proto."
        )
    if not model.graph.output:
        raise ValueError("upstream has no outputs: it is empty, or is no ONNX model.")
    _check_size(sum(len(tensor.raw_data) for tensor in model.graph.initializer))
    if model.ir_version < 4:  # These had to list their weights as inputs.
        weights = {tensor.name for tensor in model.graph.initializer}
        remove(model.graph.input, lambda one: one.name in weights)
        model.ir_version = 4
    return model


def _load(path: Path, destination: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(
            f"upstream, {str(path)!r}, is damaged or is no ONNX model. Pass the file that skl2onnx "
            "or torch.onnx.export wrote."
        ) from error
    entries = (entry for tensor in _external_tensors(model) for entry in tensor.external_data)
    files = {path, *(path.parent / entry.value for entry in entries if entry.key == "location")}
    _check_size(sum(file.stat().st_size for file in files))
    if destination.exists() and any(map(destination.samefile, files)):
        raise ValueError(
            f"Writing to {str(destination)!r} would replace upstream. Choose another path."
        )
    onnx.load_external_data_for_model(model, str(path.parent))
    return model


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = []
    for graph in nested(model.graph):
        tensors += [*graph.initializer, *(one.t for node in graph.node for one in node.attribute)]
    return list(filter(uses_external_data, tensors))


def _check_size(n_bytes: int) -> None:
    if n_bytes > MOST_BYTES:
        raise ValueError(
            f"upstream takes {n_bytes / 1e9:.1f} GB, and one ONNX file holds 2. Leave out "
            "upstream, and run the calibrator's own file after your model."
        )


def outputs_of(model: onnx.ModelProto, chosen: str | None) -> list[Output]:
    """Its outputs of real numbers, or the one tensor that was chosen, whose type may be unknown."""
    graph, makers = model.graph, _makers(model.graph)
    names = [one.name for one in graph.output]
    if chosen is not None and chosen not in {*makers, *names}:
        raise ValueError(
            f"upstream_output is {chosen!r}, but upstream computes no such tensor. Its outputs are "
            f"{', '.join(map(repr, names))}."
        )
    inferred = onnx.shape_inference.infer_shapes(model).graph
    infos = {one.name: one for one in (*inferred.value_info, *inferred.output, *graph.output)}
    tensors = {}
    for name in names if chosen is None else [chosen]:
        last = _behind(makers, name, ("Identity",))
        if last is not None and last.op_type == "ZipMap":
            tensors[name] = last.input[0]
        elif name not in infos or infos[name].type.tensor_type.elem_type in _FLOATS:
            tensors[name] = name
    batches = try_out(model, list(dict.fromkeys(tensors.values()))) if tensors else {}

    def describe(name: str, tensor: str) -> Output:
        info, found = infos.get(tensor, onnx.ValueInfoProto()), batches[tensor]
        is_double = info.type.tensor_type.elem_type == TensorProto.DOUBLE
        is_double |= any(batch.dtype == np.float64 for batch in found)
        source = _behind(makers, tensor, _KEEP_VALUES)
        kind = _kind_of(makers, tensor)
        return Output(name, tensor, is_double, declared_shape(info), found, source, kind)

    return [describe(*pair) for pair in tensors.items()]


def _makers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def _behind(makers: dict[str, Any], tensor: str, passed: tuple[str, ...]) -> onnx.NodeProto | None:
    """The operator that makes a tensor, looking past those ``passed``."""
    node = makers.get(tensor)
    while node is not None and node.op_type in passed:
        node = makers.get(node.input[0])
    return node


def _kind_of(makers: dict[str, Any], tensor: str) -> str | None:
    if (node := _behind(makers, tensor, _KEEP_VALUES + _PICK_VALUES)) is None:
        return None
    if attributes(node).get("post_transform") in (b"SOFTMAX", b"SOFTMAX_ZERO", b"LOGISTIC"):
        return "probabilities"
    if node.op_type == "Add":  # a bias
        terms = (makers.get(name) for name in node.input)
        return "logits" if any(term and term.op_type == "MatMul" for term in terms) else None
    return _KINDS.get(node.op_type)


def classes_of(graph: onnx.GraphProto) -> list[str] | None:
    """The labels of the score columns, where a ZipMap or an output of labels lists them."""
    makers, constants = _makers(graph), {one.name: one for one in graph.initializer}
    found = []
    for output in graph.output:
        if (node := _behind(makers, output.name, _KEEP_VALUES)) is None:
            continue
        labels = [v for key, v in attributes(node).items() if key.startswith("classlabels_")]
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants:
            labels = [onnx.numpy_helper.to_array(constants[node.input[0]]).ravel().tolist()]
        found += [list(map(as_text, one)) for one in labels if one]
    return found[0] if found and all(one == found[0] for one in found) else None


def as_text(label: Any) -> str:
    """ONNX holds a label as UTF-8 or as an integer, whatever its type was."""
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    is_whole = isinstance(label, int | float | np.number | np.bool_) and label == int(label)
    return str(int(label) if is_whole else label)
