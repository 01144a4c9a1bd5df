"""Making graphs. Types are inferred, constants folded and repeats shared as nodes are added."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from tensmith import ir, topi
from tensmith.graph import folding
from tensmith.graph.core import (
    ENTROPY,
    LARGEST_SIZE,
    RUN,
    Graph,
    Operator,
    Port,
    Statement,
    Value,
)
from tensmith.graph.definition import attribute_key, define
from tensmith.ir import Const, Dim, DTypeLike, Expr, Guard, Span, TensorType

_LARGEST_SHARED_CONSTANT = 1024
_MOST_AXES = 24
"""NumPy folds constants, and needs an axis for each of a result's and each that is summed."""


def _checked(kind: TensorType) -> TensorType:
    if len(kind.shape) > _MOST_AXES:
        raise ir.UnsupportedError(f"a tensor of more than {_MOST_AXES} axes")
    if math.prod(max(ir.as_expr(size).lo, 1) for size in kind.shape) > LARGEST_SIZE:
        raise ir.TypeCheckError(f"a tensor of {kind} is too large for any machine")
    return kind


class Builder:
    """Builds a graph. New nodes, and errors about them, are attributed to `span`.

    >>> b = Builder()
    >>> x = b.input("x", (ir.Symbol("n"), 4))
    >>> graph = b.finish({"y": b.apply(topi.softmax, x, axes=(1,))})
    """

    def __init__(self, like: Graph | None = None) -> None:
        self.span = Span("value")
        self.ports: tuple[tuple[Port, ...], tuple[Port, ...]] | None = like.ports if like else None
        self.guards = dict(like.guards) if like else {}
        self.statements: list[Statement] = []
        self.answers: dict[Hashable, Any] = {}
        """Where functions that build on this class keep what they have worked out for the graph."""
        self._inputs = list(like.inputs) if like else []
        self._known: dict[Hashable, Value] = {}
        self._draws = itertools.count()

    def input(self, name: str, shape: Iterable[Dim], dtype: DTypeLike = "float32") -> Value:
        kind = TensorType(ir.as_shape(shape), ir.as_dtype(dtype))
        self._inputs.append(Value(_checked(kind), Span(name)))
        return self._inputs[-1]

    def constant(self, data: npt.ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A constant. An array is kept without a copy, so it must not change afterwards."""
        array = np.asarray(data, None if dtype is None else ir.as_dtype(dtype).numpy)
        kind = TensorType(array.shape, ir.as_dtype(array.dtype))
        value = Value(_checked(kind), self.span, data=array)
        if array.size > _LARGEST_SHARED_CONSTANT:
            return value
        return self._known.setdefault((value.type, array.tobytes()), value)

    def literal(self, elements: Iterable[Expr], shape: ir.Shape, dtype: ir.DType) -> Value:
        """A small tensor whose elements may depend on symbolic sizes."""
        items = tuple(ir.cast(x, dtype) for x in elements)
        numbers = [x.value for x in items if isinstance(x, Const)]
        if len(numbers) == len(items):
            return self.constant(np.array(numbers, dtype.numpy).reshape(shape))
        attributes = {"shape": shape, "elements": items}
        value = Value(TensorType(shape, dtype), self.span, topi.literal, (), attributes)
        return self._known.setdefault((topi.literal, (), attribute_key(attributes)), value)

    def require(self, guards: Iterable[Guard]) -> None:
        for guard in guards:
            self.guards.setdefault(guard.condition, (guard, self.span))

    def apply(self, op: Operator, *inputs: Value, **attributes: Any) -> Value:
        key = (op, inputs, attribute_key(attributes))
        if key not in self._known:
            self._known[key] = self._make(op, inputs, attributes)
        return self._known[key]

    def _make(self, op: Operator, inputs: tuple[Value, ...], attributes: dict[str, Any]) -> Value:
        definition = define(op, tuple([x.type for x in inputs]), attributes)
        result = definition.result.type
        for stage in definition.stages:
            _checked(stage.type)
        self.require(definition.guards)
        if (data := folding.fold_constants(definition, inputs)) is not None:
            return self.constant(data)
        if (items := folding.fold_symbolically(definition, inputs)) is not None:
            return self.literal(items, result.shape, result.dtype)
        return Value(result, self.span, op, inputs, attributes)

    def perform(self, statement: Statement) -> None:
        self.statements.append(statement)

    def draw(self, seed: int | None = None) -> tuple[Dim, ...]:
        """Integers from which to make random numbers: no two draws have the same, in any runs.

        With a seed, they are the same each time that the model is loaded.
        """
        return (ENTROPY, next(self._draws), RUN) if seed is None else (seed, RUN)

    def finish(self, outputs: Mapping[str, Value] | Iterable[tuple[str, Value]]) -> Graph:
        pairs = outputs.items() if isinstance(outputs, Mapping) else outputs
        statements = tuple(self.statements)
        return Graph(tuple(self._inputs), tuple(pairs), self.guards, statements, self.ports)


class Rewriter(Builder):
    """A builder that is replaying a graph. `original` is the node that it has reached."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.original: Value
        self._counterparts: dict[Value, Value] = {}
        self._uses: Counter[Value] = Counter()

    def counterpart(self, old: Value) -> Value:
        return self._counterparts.get(old, old)

    def is_shared(self, new: Value) -> bool:
        """Whether more than one node may read a value of the new graph."""
        return self._uses[new] > 1

    def again(self, node: Value, *inputs: Value, **changes: Any) -> Value:
        """The operator of `node` on other inputs, with some attributes changed."""
        assert node.op is not None
        return self.apply(node.op, *inputs, **{**node.attributes, **changes})

    def replay(self, node: Value) -> Value:
        return self.again(node, *map(self.counterpart, node.inputs))

    def record(self, old: Value, new: Value, readers: int) -> None:
        self._counterparts[old] = new
        self._uses[new] += readers


def rewrite(
    graph: Graph,
    rule: Callable[[Rewriter, Value], Value | None] = lambda b, node: None,
    replay: Callable[[Rewriter, Value], Value] = Rewriter.replay,
) -> Graph:
    """Replays each node over its new inputs, and offers it to `rule`, which may replace it."""
    b = Rewriter(graph)
    for old in graph.steps:
        b.span = old.span
        if isinstance(old, Statement):
            b.perform(dataclasses.replace(old, inputs=tuple(map(b.counterpart, old.inputs))))
            continue
        b.original = old
        node = replay(b, old)
        b.record(old, (node.op and rule(b, node)) or node, len(graph.users[old]))
    return b.finish((name, b.counterpart(value)) for name, value in graph.outputs)
