"""Translating an ONNX model, node by node. Functions are expanded where they are called."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto
from tensmith import graph, ir
from tensmith.frontends.onnx import limits, schema
from tensmith.frontends.onnx.context import Context
from tensmith.frontends.onnx.converter import Converter
from tensmith.frontends.onnx.operators import CONVERTERS
from tensmith.frontends.onnx.signature import Signature
from tensmith.frontends.onnx.storage import Storage
from tensmith.graph import Builder, Graph, Operand, Value
from tensmith.graph.containers import Optional
from tensmith.graph.importing import Missing, Shapes
from tensmith.ir import Span


def from_onnx(
    model: onnx.ModelProto, shapes: Shapes | None = None, path: Path | None = None
) -> Graph:
    """The graph of a model.

    `shapes` overrides the dimensions that its inputs leave open, and makes an input of an
    initializer that is also listed as one. Its data may be in files beside `path`.
    """
    limits.check(model)
    shapes, b = shapes or {}, Builder()
    importer = _Importer({limits.key(f): f for f in model.functions}, Storage(path))
    scope = _Scope(importer, b, _opsets(model.opset_import))
    given = {x.name for x in model.graph.input} & shapes.keys()
    scope.initialize(model.graph, skipping=given)
    inputs = [x for x in model.graph.input if x.name not in scope.values]
    frozen = tuple(x.name for x in model.graph.input if x.name in scope.values)
    signature = Signature(b, inputs, shapes)
    for info in inputs:
        with scope.translating(Span(info.name), [info.name]):
            scope.define(info.name, signature.input(info))
    scope.translate(ir.tracked("Importing", model.graph.node))
    importer.missing.check()
    if not (names := [x.name for x in model.graph.output]):
        raise ir.CompileError("the model has no outputs")
    outputs = signature.outputs([(x, graph.confirmed(b, scope.operand(x))) for x in names])
    return dataclasses.replace(b.finish(outputs), frozen=frozen)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    if opsets.get("", 0) > (newest := min(schema.NEWEST_OPSET, onnx.defs.onnx_opset_version())):
        raise ir.UnsupportedError(
            f"the model has opset {opsets['']}, and opsets {schema.OLDEST_OPSET} to {newest} are "
            "supported; convert it with onnx.version_converter"
        )
    return opsets


class _UntranslatedError(Exception):
    """An operand could not be translated, for a reason that is already on record."""


@dataclass
class _Importer:
    """Goes on past what it cannot translate, so that one message can list all that is missing."""

    functions: Mapping[limits.Key, onnx.FunctionProto]
    storage: Storage
    missing: Missing = field(default_factory=Missing)


@dataclass
class _Scope:
    """The names of a graph or function body, and where its nodes go."""

    importer: _Importer
    b: Builder
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    """An operand, None for an argument that is left out, or `_UntranslatedError`."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call that this is the body for."""
    caller: Span | None = None
    """The user's node, if these are not the user's own."""

    def define(self, name: str, value: Operand | None) -> None:
        if name in self.values.maps[0]:
            raise ir.CompileError(f"the tensor {name!r} is defined twice")
        if name:
            self.values[name] = value

    def optional_operand(self, name: str) -> Operand | None:
        if name and name not in self.values:
            raise ir.CompileError(f"the tensor {name!r} is used before anything defines it")
        if (value := self.values.get(name)) is _UntranslatedError:
            raise _UntranslatedError
        return value

    def operand(self, name: str) -> Operand:
        if (value := self.optional_operand(name)) is None:
            raise ir.CompileError(f"the output {name!r} has no value")
        return value

    @contextmanager
    def translating(self, span: Span, outputs: Iterable[str]) -> Iterator[None]:
        outer, self.b.span = self.b.span, self.caller or span
        try:
            yield
        except _UntranslatedError:
            pass
        except ir.UnsupportedError as error:
            self.importer.missing.note(str(error), self.b.span.name)
        except ir.CompileError as error:
            raise error if self.caller else type(error)(f"{span}: {error}") from None
        finally:
            self.b.span = outer
        for name in filter(None, outputs):
            self.values.maps[0].setdefault(name, _UntranslatedError)

    def initialize(self, proto: onnx.GraphProto, skipping: Iterable[str] = ()) -> None:
        stored: list[tuple[str, Any]] = [(x.name, x) for x in proto.initializer]
        for name, tensor in (*stored, *((x.values.name, x) for x in proto.sparse_initializer)):
            if name not in skipping:
                with self.translating(Span(name), [name]):
                    self.define(name, self.b.constant(self.importer.storage.array(tensor)))

    def translate(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for at, node in enumerate(nodes):
            name = node.name or next(iter(node.output), f"#{at}")
            with self.translating(Span(name, node.op_type), node.output):
                results = self._results(node)
                if any(node.output[len(results) :]):
                    raise ir.UnsupportedError(
                        f"{node.op_type} with more than {len(results)} output"
                    )
                for output, value in zip(node.output, results, strict=False):
                    self.define(output, value)

    def _results(self, node: onnx.NodeProto) -> Sequence[Operand | None]:
        domain, attributes = _domain(node.domain), self._attributes(node)
        if function := self.importer.functions.get(limits.key(node)):
            defaults = {x.name: x for x in function.attribute_proto}
            inputs = [*map(self.optional_operand, node.input)]
            return self._expand(function, inputs, defaults | attributes, self.caller)
        operator, opset = f"{domain}.{node.op_type}".lstrip("."), self.opsets.get(domain, 1)
        converter = CONVERTERS.get(operator)
        if converter:
            converter.refuse_unknown(node.op_type, attributes)
        described = schema.find(domain, node.op_type, opset)
        if not converter and not (described and described.has_body):
            raise ir.UnsupportedError(f"the operator {operator}")
        inputs = [*map(self.optional_operand, node.input)]
        if operator == "Identity" and len(inputs) == 1 and isinstance(inputs[0], Optional):
            return inputs  # it does not read a branch's result, which so may stay a placeholder
        inputs = [x and graph.confirmed(self.b, x) for x in inputs]
        if described:
            dtypes = described.check(inputs, attributes, len(node.output))
        elif not all(isinstance(x, Value | None) for x in inputs):
            raise ir.TypeCheckError("its inputs must be tensors")
        else:
            first_float = next((x.dtype for x in inputs if x and x.dtype.is_float), None)
            dtypes = [first_float] * len(node.output)
        if converter:
            return self._convert(
                converter, Context(self.b, opset, len(node.output)), inputs, attributes, dtypes
            )
        assert described
        call = onnx.helper.make_node(
            node.op_type,
            [name * bool(x) for name, x in zip(node.input, inputs, strict=True)],
            node.output,
        )
        call.attribute.extend(attributes.values())
        return self._expand(
            described.body(call, inputs), inputs, described.defaults | attributes, self.b.span
        )

    def _attributes(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        """Those that refer to an argument have its value, or are absent as it is."""
        found = {x.name: x for x in node.attribute if not x.ref_attr_name}
        for x in node.attribute:
            if x.ref_attr_name in self.arguments:
                found[x.name] = AttributeProto()
                found[x.name].CopyFrom(self.arguments[x.ref_attr_name])
                found[x.name].name = x.name
        return found

    def _convert(
        self,
        converter: Converter,
        c: Context,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, AttributeProto],
        dtypes: Sequence[ir.DType | None],
    ) -> Sequence[Operand | None]:
        arguments = {name: self._argument(x) for name, x in attributes.items()}
        if converter.exact:
            return converter.convert(c, inputs, arguments)
        wide = [graph.widened(self.b, x) if isinstance(x, Value) else x for x in inputs]
        return [
            graph.narrowed(self.b, x, dtype)
            if isinstance(x, Value) and dtype and x.dtype is dtype.wide
            else x
            for x, dtype in zip(converter.convert(c, wide, arguments), dtypes, strict=False)
        ]

    def _argument(self, attribute: AttributeProto) -> Any:
        def decoded(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return self.importer.storage.array(value)
            if isinstance(value, onnx.GraphProto):
                return _Subgraph(value, self)
            if isinstance(value, bytes):
                return value.decode(errors="replace")
            return tuple(map(decoded, value)) if isinstance(value, list) else value

        if attribute.type == AttributeProto.UNDEFINED:
            raise ir.CompileError(f"the attribute {attribute.name} has no value")
        return decoded(onnx.helper.get_attribute_value(attribute))

    def _expand(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Operand | None],
        arguments: Mapping[str, AttributeProto],
        caller: Span | None,
    ) -> list[Operand | None]:
        if len(inputs) > len(function.input):
            raise ir.CompileError(f"{function.name} takes at most {len(function.input)} inputs")
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        body = _Scope(self.importer, self.b, opsets, ChainMap(), arguments, caller)
        for at, name in enumerate(function.input):
            body.define(name, inputs[at] if at < len(inputs) else None)
        body.translate(function.node)
        return [body.optional_operand(name * (name in body.values)) for name in function.output]


@dataclass
class _Subgraph:
    proto: onnx.GraphProto
    outer: _Scope

    def __call__(self, builder: Builder, inputs: Sequence[Operand]) -> list[Operand]:
        scope = dataclasses.replace(self.outer, b=builder, values=self.outer.values.new_child())
        scope.initialize(self.proto)
        names = [x.name for x in self.proto.input if x.name not in scope.values.maps[0]]
        if len(names) != len(inputs):
            raise ir.CompileError(f"its body takes {len(names)} inputs, and is given {len(inputs)}")
        for name, value in zip(names, inputs, strict=True):
            scope.define(name, value)
        scope.translate(self.proto.node)
        return [scope.operand(x.name) for x in self.proto.output]
