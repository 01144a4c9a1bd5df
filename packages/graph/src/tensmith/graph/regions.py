"""Building the graphs inside branches and loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Graph, Operator, Statement, Value
from tensmith.ir import Dim, Symbol, TensorType


class Region(Builder):
    """A builder whose nodes may read values of the graphs around it. Those become its inputs."""

    def __init__(self, outer: Builder, iteration: Symbol | None = None) -> None:
        super().__init__()
        self.span, self.outer, self.iteration = outer.span, outer, iteration
        self.depth: int = getattr(outer, "depth", 0) + (iteration is not None)
        self.captured: dict[Value, Value] = {}
        self.symbols: set[Symbol] = set()
        self._own: set[Value] = set()

    def local(self, x: Value) -> Value:
        if x in self._own or x.data is not None or x.op is topi.literal:
            return x
        if x not in self.captured:
            self.captured[x] = self.parameter(x.type, x.span)
        return self.captured[x]

    def parameter(self, kind: TensorType, span: ir.Span) -> Value:
        self._own.add(value := Value(kind, span))
        return value

    def apply(self, op: Operator, *inputs: Value, **attributes: Any) -> Value:
        self._own.add(result := super().apply(op, *map(self.local, inputs), **attributes))
        return result

    def perform(self, statement: Statement) -> None:
        super().perform(
            dataclasses.replace(statement, inputs=(*map(self.local, statement.inputs),))
        )
        self._own.update(statement.results)
        self.symbols.update(statement.symbols)

    def draw(self, seed: int | None = None) -> tuple[Dim, ...]:
        return (*self.outer.draw(seed), *([] if self.iteration is None else [self.iteration]))

    def is_known_outside(self, size: Dim) -> bool:
        return isinstance(size, int) or self.symbols.isdisjoint(size.free)

    def varies(self, size: Dim) -> bool:
        """Whether a size is decided within a loop that this region is in."""
        if not self.depth:
            return False
        is_outer = isinstance(self.outer, Region) and self.outer.varies(size)
        return is_outer or not self.is_known_outside(size)

    def graph(self, inputs: Iterable[Value], outputs: Sequence[Value]) -> Graph:
        named = [(str(at), x) for at, x in enumerate(outputs)]
        return dataclasses.replace(self.finish(named), inputs=tuple(inputs))
