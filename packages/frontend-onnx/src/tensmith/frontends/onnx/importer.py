"""Translating an ONNX graph, node by node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
from tensmith import ir
from tensmith.frontends.onnx import tensors
from tensmith.frontends.onnx.converter import Context
from tensmith.frontends.onnx.operators import CONVERTERS
from tensmith.graph import Builder, Graph, Value
from tensmith.ir import Dim, Span

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""A later opset may change what an operator means, whatever version of onnx knows of it."""
_STANDARD = ("", "ai.onnx")

Shapes = Mapping[str, tuple[int | str, ...]]


def from_onnx(model: onnx.ModelProto, shapes: Shapes | None = None) -> Graph:
    """The graph of a model. `shapes` overrides the dimensions that its inputs leave open."""
    if not all(isinstance(name, str) for name in _names(model.graph)):  # protobuf gives bytes
        raise ir.CompileError("a name in the model is not valid UTF-8; the model may be damaged")
    return _Importer(model).run(shapes or {})


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    for info in (*graph.input, *graph.output):
        yield info.name
        yield from (dim.dim_param for dim in info.type.tensor_type.shape.dim)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (tensor.values.name for tensor in graph.sparse_initializer)
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


class _Importer:
    """Goes on past what it cannot translate, so that one message can list all that is missing."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph, self.b = model.graph, Builder()
        versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD]
        self.opset = versions[0] if versions else OLDEST_OPSET
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        if not OLDEST_OPSET <= self.opset <= newest:
            raise ir.UnsupportedError(
                f"the model has opset {self.opset}, and opsets {OLDEST_OPSET} to {newest} are "
                "supported; convert it with onnx.version_converter"
            )
        self.values: dict[str, Value | None] = {}
        """None for a tensor that could not be translated."""
        self.missing: dict[str, list[str]] = {}

    def run(self, shapes: Shapes) -> Graph:
        for tensor in self.graph.initializer:
            with self._translating(Span(tensor.name), [tensor.name]):
                self._define(tensor.name, self.b.constant(tensors.array(tensor)))
        for sparse in self.graph.sparse_initializer:
            with self._translating(Span(sparse.values.name), [sparse.values.name]):
                raise ir.UnsupportedError("a sparse initializer")
        self._declare_inputs(shapes)
        for at, node in enumerate(ir.tracked("Importing", self.graph.node)):
            name = node.name or next(iter(node.output), f"#{at}")
            with self._translating(Span(name, node.op_type), list(node.output)):
                self._convert(node)
        if self.missing:
            lines = [
                f"\n  {what} (at {first!r}{f' and {len(more)} more' if more else ''})"
                for what, (first, *more) in self.missing.items()
            ]
            raise ir.UnsupportedError(
                f"the model uses what Tensmith cannot compile yet:{''.join(lines)}"
            )
        if not self.graph.output:
            raise ir.CompileError("the model has no outputs")
        outputs = [(x.name, self._operand(x.name)) for x in self.graph.output]
        return self.b.finish((name, value) for name, value in outputs if value is not None)

    @contextmanager
    def _translating(self, span: Span, outputs: list[str]) -> Iterator[None]:
        self.b.span = span
        try:
            yield
        except ir.UnsupportedError as error:
            self.missing.setdefault(str(error), []).append(span.name)
        except ir.CompileError as error:
            raise type(error)(f"{span}: {error}") from None
        for name in filter(None, outputs):
            self.values.setdefault(name, None)

    def _declare_inputs(self, shapes: Shapes) -> None:
        inputs = [x for x in self.graph.input if x.name not in self.values]
        if unknown := [name for name in shapes if all(x.name != name for x in inputs)]:
            names = ", ".join(repr(x.name) for x in inputs)
            raise ir.CompileError(
                f"a shape is given for {unknown[0]!r}, but the model's inputs are {names}"
            )
        declared = {x.name: _declared_shape(x) for x in inputs}
        # Pinning a named dimension of one input pins it in the others, unless they are given too.
        pinned: dict[int | str, int | str] = {}
        for name, shape in shapes.items():
            if (old := declared[name]) is None:
                continue
            if len(old) != len(shape) or any(
                isinstance(a, int) and a != b for a, b in zip(old, shape, strict=True)
            ):
                raise ir.CompileError(
                    f"the shape {list(shape)} does not fit the input {name!r}, which is {list(old)}"
                )
            pinned |= dict(zip(old, shape, strict=True))
        symbols: dict[str, ir.Symbol] = {}

        def dimension(size: int | str) -> Dim:
            return size if isinstance(size, int) else symbols.setdefault(size, ir.Symbol(size))

        for x in inputs:
            with self._translating(Span(x.name), [x.name]):
                if not x.type.HasField("tensor_type"):
                    raise ir.UnsupportedError("an input that is not a tensor")
                if (sizes := shapes.get(x.name)) is None:
                    if (sizes := declared[x.name]) is None:
                        raise ir.CompileError(
                            "the model gives this input no shape; pass one in `shapes`"
                        )
                    sizes = tuple(pinned.get(size, size) for size in sizes)
                dtype = tensors.element_type(x.type.tensor_type.elem_type)
                self._define(x.name, self.b.input(x.name, map(dimension, sizes), dtype))

    def _define(self, name: str, value: Value) -> None:
        if name in self.values:
            raise ir.CompileError(f"the tensor {name!r} is defined twice")
        self.values[name] = value

    def _operand(self, name: str) -> Value | None:
        if name not in self.values:
            raise ir.CompileError(f"the tensor {name!r} is used before anything defines it")
        return self.values[name]

    def _convert(self, node: onnx.NodeProto) -> None:
        is_standard = node.domain in _STANDARD
        if not is_standard or node.op_type not in CONVERTERS:
            raise ir.UnsupportedError(
                f"the operator {'' if is_standard else f'{node.domain}.'}{node.op_type}"
            )
        converter = CONVERTERS[node.op_type]
        attributes = converter.attributes(node)
        inputs = [self._operand(name) if name else None for name in node.input]
        if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            return
        context = Context(self.b, self.opset, len(node.output))
        results = converter.convert(context, node, inputs, attributes)
        if any(node.output[len(results) :]):
            raise ir.UnsupportedError(f"{node.op_type} with more than {len(results)} output")
        for name, value in zip(node.output, results, strict=False):
            if name:
                self._define(name, value)


def _declared_shape(info: onnx.ValueInfoProto) -> tuple[int | str, ...] | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param
        if dim.dim_param not in ("", "?", "None", "-1")
        else f"{info.name}.{axis}"
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
    )
