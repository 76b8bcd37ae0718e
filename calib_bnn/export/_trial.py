"""Running a model on made-up rows, since a graph seldom says what its numbers mean."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from calib_bnn.export._graphs import declared_shape, keep_outputs, remove

_N_ROWS = 5
_OTHER_SIZE = 32  # of an image or a sequence that may have any
# Each gives one batch. Large values drive logits out of [0, 1], and some models take no negatives.
_RANGES = ((0, 1), (-1, 1), (0, 10), (-10, 10), (0, 100), (-100, 100))
_ONLY_FATAL = 4


def start_session(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _ONLY_FATAL  # Errors are raised as well.
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def try_out(model: onnx.ModelProto, tensors: list[str]) -> dict[str, list[NDArray[Any]]]:
    """These tensors' values in each batch that ran. A model may need other operators or rows."""
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    keep_outputs(trial.graph, tensors)
    for node in trial.graph.node:
        if node.op_type == "OneHotEncoder":  # A made-up category is an unknown one.
            remove(node.attribute, lambda one: one.name == "zeros")
            node.attribute.append(onnx.helper.make_attribute("zeros", 1))
    found: dict[str, list[NDArray[Any]]] = {name: [] for name in tensors}
    try:
        session = start_session(trial)
    except Exception:  # onnxruntime's errors share no narrower base.
        return found
    rng, required = np.random.RandomState(0), {one.name for one in session.get_inputs()}
    inputs = [one for one in trial.graph.input if one.name in required]
    for bounds in _RANGES:
        try:
            results = session.run(tensors, {one.name: _made_up(one, bounds, rng) for one in inputs})
        except Exception:
            continue
        for name, values in zip(tensors, results, strict=True):
            found[name].append(np.asarray(values))
    return found


def _made_up(info: onnx.ValueInfoProto, bounds: tuple[int, int], rng: Any) -> NDArray[Any]:
    shape = [
        size if isinstance(size, int) else _OTHER_SIZE if axis else _N_ROWS
        for axis, size in enumerate(declared_shape(info) or [])
    ]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    if dtype.kind == "f":
        return np.asarray(rng.uniform(*bounds, shape), dtype)
    # 1 serves as a token, a mask, a length and a divisor.
    return np.full(shape, "1" if dtype.kind == "O" else 1, dtype)
