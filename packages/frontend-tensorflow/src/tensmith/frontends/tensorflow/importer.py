"""Translating a TensorFlow graph, node by node. Functions are expanded where they are called."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensmith import graph, ir
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, Converter
from tensmith.frontends.tensorflow.frames import with_functional_control
from tensmith.frontends.tensorflow.nodes import DAMAGED, Body, Library, Node, Ref, graph_nodes
from tensmith.frontends.tensorflow.operands import Opaque, Operand, Table, Variable, tensor
from tensmith.frontends.tensorflow.operators import CONVERTERS
from tensmith.graph import Builder, Graph, Value
from tensmith.graph.importing import Inputs, Missing, Shapes, Sizes
from tensmith.ir import Span

_INCONSEQUENTIAL = {
    *("clear_after_read", "identical_element_shapes", "tensor_array_name"),
    *("config", "config_proto", "executor_type", "output_shapes", "parallel_iterations"),
    *("container", "shared_name", "debug_name", "allowed_devices", "use_node_name_sharing"),
    *("a_is_sparse", "b_is_sparse", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu"),
    *("validate_indices", "validate_shape", "use_locking", "summarize", "sorted"),
}
"""Attributes that say only where or how fast to run, or what may be left unchecked or unsorted."""
_UNTRANSLATED = Opaque("what could not be translated")


class Input(NamedTuple):
    ref: Ref
    type_code: int
    sizes: Sizes | None


def named(name: str, sizes: Sequence[int | None] | None) -> Sizes | None:
    """The shape of an input, with a name for each size that TensorFlow leaves open."""
    if sizes is None:
        return None
    return tuple(f"{name}.{axis}" if size is None else size for axis, size in enumerate(sizes))


@dataclass(frozen=True)
class Program:
    """A GraphDef, and how to call it."""

    graph_def: Any
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Ref]
    effects: tuple[str, ...] = ()
    captures: Mapping[Ref, Operand] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    """Nodes that give variables and tables their contents. They see the captures too."""
    nesting: Mapping[str, Any] | None = None


def translate(program: Program, shapes: Shapes) -> Graph:
    if not program.outputs:
        raise ir.CompileError("the model has no outputs")
    nodes = with_functional_control(graph_nodes(program.graph_def))
    library, resources = Library(program.graph_def), dict[str, Variable | Table]()
    # What cannot be set up is an error only for whatever then needs it.
    library.reached(setup := Body(nodes, tuple(program.captures), (), program.setup))
    restorer = _Importer(library, resources, is_restoring=True)
    restorer.run(Builder(), setup, [*program.captures.values()])

    importer, b = _Importer(library, resources), Builder()
    refs = (*(x.ref for x in program.inputs.values()), *program.captures)
    body = Body(nodes, refs, tuple(program.outputs.values()), program.effects)
    library.reached(body)
    declared = Inputs(b, {name: x.sizes for name, x in program.inputs.items()}, shapes)
    arguments: list[Operand] = [_UNTRANSLATED] * len(program.inputs)
    for at, (name, x) in enumerate(program.inputs.items()):
        with importer.translating(b, Span(name)):
            arguments[at] = declared.input(name, schema.element_type(x.type_code))
    results = importer.run(b, body, [*arguments, *program.captures.values()])
    outputs = {}
    for name, result in zip(program.outputs, results, strict=True):
        with importer.translating(b, Span(name)):
            outputs[name] = tensor(b, *_translated([result]))
    importer.missing.check()
    return dataclasses.replace(b.finish(outputs), nesting=program.nesting)


class _UntranslatedError(Exception):
    """An operand could not be translated, for a reason that is already on record."""


def _translated(operands: Sequence[Operand]) -> list[Operand]:
    if any(x is _UNTRANSLATED for x in operands):
        raise _UntranslatedError
    return list(operands)


@dataclass
class _Importer:
    """Goes on past what it cannot translate, so that one message can list all that is missing."""

    library: Library
    resources: dict[str, Variable | Table]
    is_restoring: bool = False
    missing: Missing = field(default_factory=Missing)

    @contextmanager
    def translating(self, b: Builder, span: Span) -> Iterator[None]:
        outer, b.span = b.span, span
        try:
            with suppress(_UntranslatedError):
                yield
        except ir.UnsupportedError as error:
            self.missing.note(str(error), span.name)
        except ir.CompileError as error:
            if hasattr(error, "is_placed"):
                raise
            placed = type(error)(f"{span}: {error}")
            vars(placed)["is_placed"] = True  # the calls around a node add nothing to its name
            raise placed from None
        finally:
            b.span = outer

    def run(self, b: Builder, body: Body, arguments: Sequence[Operand]) -> list[Operand]:
        if len(arguments) != len(body.parameters):
            raise ir.CompileError(f"a function is given the wrong number of inputs; {DAMAGED}")
        values, failed = dict(zip(body.parameters, arguments, strict=True)), set[str]()

        def operand(ref: Ref) -> Operand:
            if ref not in values and ref.node not in failed:
                raise ir.CompileError(f"nothing defines {ref.node}:{ref.output}; {DAMAGED}")
            return values.get(ref, _UNTRANSLATED)

        for node in body.order:
            results = None
            with self.translating(b, Span(node.name, node.op)):
                results = self._results(b, node, [*map(operand, node.inputs)])
            if results is None:
                failed.add(node.name)
            for at, x in enumerate(results or ()):
                values.setdefault(Ref(node.name, at), x)
        return [*map(operand, body.results)]

    def _converter(self, node: Node) -> Converter:
        if not (converter := CONVERTERS.get(node.op)):
            raise ir.UnsupportedError(f"the operator {node.op}")
        known = converter.attributes | schema.structural(node.op) | _INCONSEQUENTIAL
        defaults = schema.defaults(node.op)
        for name, value in node.attributes.items():
            if name not in known and not name.startswith("_") and value != defaults.get(name):
                raise ir.UnsupportedError(f"the attribute {name} of {node.op}")
        return converter

    def _list_missing(self, node: Node) -> None:
        """Notes the unknown operators in functions that cannot be entered for want of inputs."""
        bodies = [x for callee in self.library.callees(node) for x in self.library.reached(callee)]
        for inner in (inner for body in bodies for inner in body.order):
            if inner.op not in self.library.functions:
                with self.translating(Builder(), Span(inner.name)):
                    self._converter(inner)

    def _results(self, b: Builder, node: Node, inputs: list[Operand]) -> Sequence[Operand]:
        if node.op in self.library.functions:
            return self.run(b, self.library.body(node.op), inputs)
        converter, c = self._converter(node), Context(b, node, self.resources, self.is_restoring)
        if any(x is _UNTRANSLATED for x in inputs):
            self._list_missing(node)
            raise _UntranslatedError
        described, given = schema.find(node.op), {**schema.defaults(node.op), **node.attributes}
        names = converter.attributes & {x.name for x in described.attr}
        if absent := names - given.keys():
            raise ir.CompileError(f"it lacks the attribute {min(absent)}; {DAMAGED}")
        attributes = {name: self._attribute(node, name, given[name]) for name in names}
        expected = schema.slots(described.input_arg, given)
        is_variadic = any(x.type_list_attr for x in described.input_arg)
        if len(inputs) < len(expected) or (len(inputs) > len(expected) and not is_variadic):
            raise ir.CompileError(f"it has {len(inputs)} inputs, not {len(expected)}; {DAMAGED}")
        if not converter.raw:
            pairs = zip(inputs, expected, strict=True)
            inputs = [_checked(b, tensor(b, x), code) for x, (_, code) in pairs]
        made = converter.function(c, *inputs, **attributes)
        results = made if isinstance(made, Sequence) else [made]
        if converter.raw:
            return results
        declared = schema.slots(described.output_arg, given)
        return [_retyped(c, x, code) for x, (_, code) in zip(results, declared, strict=False)]

    def _attribute(self, node: Node, name: str, value: Any) -> Any:
        if isinstance(value, Body):
            return _Function(self, value)
        found = schema.decoded(node.op, name, value)
        if value.HasField("func"):
            return _Function(self, self.library.body(value.func.name))
        return [_Function(self, self.library.body(x.name)) for x in value.list.func] or found


def _checked(b: Builder, x: Value, code: int) -> Value:
    if (dtype := schema.numeric_type(code)) and dtype is not x.dtype:
        raise ir.TypeCheckError(f"it needs a tensor of {dtype}, and is given {x.type}")
    return graph.widened(b, x)


def _retyped(c: Context, x: Operand, code: int) -> Operand:
    if not isinstance(x, Value):
        return x
    dtype = schema.element_type(code)
    return graph.narrowed(c.builder, x, dtype) if x.dtype is dtype.wide else c.cast(x, dtype)


@dataclass(frozen=True)
class _Function:
    importer: _Importer
    body: Body

    def __call__(self, b: Builder, inputs: Sequence[Operand]) -> list[Operand]:
        return _translated(self.importer.run(b, self.body, inputs))
