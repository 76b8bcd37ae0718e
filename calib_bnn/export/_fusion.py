"""Keeping onnxruntime from fusing a matrix product with a transpose or a factor beside it.

Before 1.26 it fuses them in float64 too, has no kernel for the result, and cannot load the file.
"""

import onnx
from onnx.helper import make_node


def keep_products_apart(graph: onnx.GraphProto) -> None:
    """Reshape what enters and leaves each product to its own shape, which copies nothing."""
    constants = {node.output[0] for node in graph.node if node.op_type == "Constant"}
    constants |= {tensor.name for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type != "MatMul":
            nodes.append(node)
            continue
        result = node.output[0]
        for side, operand in enumerate(list(node.input)):
            if operand not in constants:
                node.input[side] = f"{result}_operand_{side}"
                nodes += _barrier(operand, node.input[side])
        node.output[0] = f"{result}_product"
        nodes += [node, *_barrier(node.output[0], result)]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _barrier(source: str, target: str) -> list[onnx.NodeProto]:
    shape = f"{target}_shape"
    return [make_node("Shape", [source], [shape]), make_node("Reshape", [source, shape], [target])]
