"""Refusing a damaged or boundless model before any work is done on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
from tensmith import ir
from tensmith.graph.importing import MOST_NESTING, MOST_NODES

Key = tuple[str, str, str]


def key(x: onnx.FunctionProto | onnx.NodeProto) -> Key:
    """What a function and the nodes that call it have in common."""
    return x.domain, x.name if isinstance(x, onnx.FunctionProto) else x.op_type, x.overload


def check(model: onnx.ModelProto) -> None:
    functions = {key(function): function for function in model.functions}
    sizes: dict[tuple[Key, int], int] = {}

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MOST_NESTING:
            raise ir.UnsupportedError(
                f"the model's functions call themselves, or it nests more than {MOST_NESTING} deep"
            )
        total = 0
        for node in nodes:
            _require_text(node.name, node.op_type, node.domain, *node.input, *node.output)
            for attribute in node.attribute:
                _require_text(attribute.name)
                total += size(attribute.g.node, depth + 1) if attribute.HasField("g") else 0
            if (callee := key(node)) in functions and (callee, depth) not in sizes:
                sizes[callee, depth] = size(functions[callee].node, depth + 1)
            total += 1 + sizes.get((callee, depth), 0)
        return total

    _require_text(*_names(model.graph))
    if size(model.graph.node, 0) > MOST_NODES:
        raise ir.UnsupportedError(f"the model has more than {MOST_NODES:,} nodes")


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    for info in (*graph.input, *graph.output):
        yield info.name
        yield from (dim.dim_param for dim in info.type.tensor_type.shape.dim)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (tensor.values.name for tensor in graph.sparse_initializer)


def _require_text(*names: object) -> None:
    if not all(isinstance(name, str) for name in names):  # protobuf gives bytes
        raise ir.CompileError("a name in the model is not valid UTF-8; the model may be damaged")
