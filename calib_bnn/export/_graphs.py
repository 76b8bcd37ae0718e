"""Walking and editing an ONNX graph, with the graphs inside its branches and loops."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import onnx


def nested(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        yield from _bodies(node)


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from nested(body)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}


def _declared(graph: onnx.GraphProto) -> list[Any]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def names_in(graph: onnx.GraphProto) -> set[str]:
    """Of its tensors and its nodes."""
    names = set()
    for part in nested(graph):
        names |= {one.name for one in _declared(part)}
        names |= {name for node in part.node for name in (node.name, *node.output)}
    return names


def rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """``onnx.compose`` renames only all tensors at once, which would include the inputs."""
    for part in nested(graph):
        for one in _declared(part):
            if one.name == old:
                one.name = new
        for ends in (ends for node in part.node for ends in (node.input, node.output)):
            if old in ends:
                ends[:] = [new if name == old else name for name in ends]


def keep_outputs(graph: onnx.GraphProto, outputs: Collection[str]) -> None:
    """Make these the outputs, as yet without a type, and drop what they do not need.

    Unlike ``onnx.utils.Extractor``, this keeps every input, so a request stays as it was.
    """
    needed = {*outputs, *(one.name for one in graph.input)}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, (node := graph.node[index]).output)):
            del graph.node[index]
            continue
        needed.update(node.input, node.output)
        for body in _bodies(node):
            needed.update(name for inner in body.node for name in inner.input)
            needed.update(one.name for one in body.output)
    remove(graph.initializer, lambda one: one.name not in needed)
    remove(graph.value_info, lambda one: one.name not in needed or one.name in outputs)
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def remove(items: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """From a repeated field, without copying what stays."""
    for index in reversed(range(len(items))):
        if is_unwanted(items[index]):
            del items[index]


def declared_shape(info: onnx.ValueInfoProto) -> list[int | str | None] | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    sizes = info.type.tensor_type.shape.dim
    return [size.dim_value if size.dim_value > 0 else size.dim_param or None for size in sizes]
