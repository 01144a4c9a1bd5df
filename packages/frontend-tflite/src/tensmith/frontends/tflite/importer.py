"""Translating a model, operation by operation. Subgraphs are expanded where they are called."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tensmith import graph, ir
from tensmith.frontends.tflite.converter import Context, Operand, State, Variables
from tensmith.frontends.tflite.model import Model, Operation, Subgraph, Tensor, element_type
from tensmith.frontends.tflite.operators import CONVERTERS
from tensmith.frontends.tflite.survey import lacks, survey
from tensmith.graph import Builder, Graph, Value
from tensmith.graph.importing import Inputs, Missing, Shapes
from tensmith.graph.regions import Region


def translate(model: Model, shapes: Shapes, name: str | None) -> Graph:
    """The graph of a signature. `shapes` overrides the dimensions that its inputs leave open."""
    signature, b = model.signature(name), Builder()
    importer = _Importer(model, survey(model, signature.subgraph))
    declared = {
        name: tuple(size if size >= 0 else f"{name}.{axis}" for axis, size in enumerate(x.shape))
        for name, x in signature.inputs
    }
    if len(declared) < len(signature.inputs) or not signature.outputs:
        raise ir.CompileError("the model must have an output, and a name for each of its inputs")
    inputs, scope, outputs = Inputs(b, declared, shapes), _Scope(importer, b), []
    for name, x in signature.inputs:
        scope.values[x] = None
        with scope.translating(ir.Span(name)):
            scope.values[x] = inputs.input(name, _plain_type(x))
    scope.translate(ir.tracked("Importing", model.subgraphs[signature.subgraph].operations))
    for name, x in signature.outputs:
        with scope.translating(ir.Span(name)):
            _plain_type(x)
            if not isinstance(value := scope.operand(x), Value):
                raise ir.UnsupportedError("an output that is not a tensor of real numbers")
            outputs.append((name, value))
    importer.missing.check()
    return b.finish(outputs)


def _plain_type(x: Tensor) -> ir.DType:
    if x.obstacle:
        raise ir.UnsupportedError(x.obstacle)
    return element_type(x.type)


class _UntranslatedError(Exception):
    """Something could not be translated, for a reason that is already on record."""


@dataclass
class _Importer:
    model: Model
    missing: Missing
    variables: Variables = field(default_factory=lambda: Variables({}))


@dataclass
class _Scope:
    """One expansion of a subgraph."""

    importer: _Importer
    b: Builder
    values: dict[Tensor, Operand | None] = field(default_factory=dict)
    """None stands for what could not be translated."""

    def operand(self, x: Tensor) -> Operand:
        if x.is_state:
            if x in self.values or (isinstance(self.b, Region) and self.b.depth > 0):
                raise ir.UnsupportedError("a recurrent layer's state that is read again")
            self.values[x] = State()
        elif x not in self.values:
            if x.contents is None:
                raise ir.CompileError(f"the tensor {x.name!r} is used before anything defines it")
            self.values[x] = self.b.constant(x.array())
        if (value := self.values[x]) is None:
            raise _UntranslatedError
        return value

    @contextmanager
    def translating(self, span: ir.Span) -> Iterator[None]:
        outer, self.b.span = self.b.span, span
        try:
            yield
        except _UntranslatedError:
            pass
        except ir.UnsupportedError as error:
            self.importer.missing.note(str(error), span.name)
        except ir.CompileError as error:
            raise type(error)(f"{span}: {error}") from None
        finally:
            self.b.span = outer

    def translate(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            results: Sequence[Operand | None] = [None] * len(operation.outputs)
            with self.translating(operation.span):
                results = self._results(operation)
            self.values.update(zip(operation.outputs, results, strict=True))

    def _results(self, operation: Operation) -> Sequence[Operand]:
        if any(lacks(operation)):
            raise _UntranslatedError
        converter, outputs = CONVERTERS[operation.operator], operation.outputs
        inputs = [self.operand(x) if x else None for x in operation.inputs]
        if not converter.exact:
            inputs = [graph.widened(self.b, x) if isinstance(x, Value) else x for x in inputs]
        callees = {
            role: _Callee(self.importer.model.subgraphs[index], self.importer)
            for role, index in operation.callees.items()
        }
        c = Context(self.b, outputs, self.importer.variables)
        results = converter.convert(c, inputs, {**operation.options, **callees})
        c.require(
            len(results) == len(outputs), f"it has {len(results)} results, not {len(outputs)}"
        )
        return [*map(self._as_declared, results, outputs)]

    def _as_declared(self, result: Operand, declared: Tensor) -> Operand:
        if not isinstance(result, Value):
            return result
        if result.dtype not in (dtype := element_type(declared.type), dtype.wide):
            raise ir.TypeCheckError(f"it gives {result.dtype}, and the model declares {dtype}")
        return graph.narrowed(self.b, result, dtype)


@dataclass
class _Callee:
    subgraph: Subgraph
    importer: _Importer

    def __call__(self, builder: Builder, inputs: Sequence[Operand]) -> list[Operand]:
        if len(inputs) != len(formals := self.subgraph.inputs):
            raise ir.CompileError(
                f"its body takes {len(formals)} inputs, and is given {len(inputs)}"
            )
        scope = _Scope(self.importer, builder, dict(zip(formals, inputs, strict=True)))
        scope.translate(self.subgraph.operations)
        return [*map(scope.operand, self.subgraph.outputs)]
