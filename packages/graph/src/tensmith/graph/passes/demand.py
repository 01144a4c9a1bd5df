"""Computing only the part of a tensor that is read.

A classifier keeps one token of its last layer, and a decoder the last. Where every reader of a
value wants the same slice, the value is computed from slices of its operands instead.
"""

from __future__ import annotations

from typing import NamedTuple

from tensmith import ir, topi
from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.definition import definition_of
from tensmith.ir import Dim


class _Part(NamedTuple):
    axis: int
    start: Dim
    length: Dim
    step: int

    def of(self, b: Builder, x: Value) -> Value:
        return b.apply(
            topi.strided_slice,
            x,
            axis=self.axis,
            start=self.start,
            count=self.length,
            step=self.step,
        )


def push_slices(graph: Graph, context: ir.PassContext) -> Graph:
    demands: dict[Value, set[_Part | None]] = {value: {None} for value in graph.results}
    narrowed: dict[Value, tuple[_Part, list[_Part | None]]] = {}
    for node in reversed(graph.nodes):
        wanted: list[_Part | None] = [None] * len(node.inputs)
        [part, *others] = demands[node]
        if node.op is topi.strided_slice:
            at = node.attributes
            wanted = [_Part(at["axis"] % node.ndim, at["start"], at["count"], at.get("step", 1))]
        elif part is not None and not others and (axes := _operand_axes(node, part.axis)):
            wanted = [None if axis is None else part._replace(axis=axis) for axis in axes]
            narrowed[node] = part, wanted
        for operand, demand in zip(node.inputs, wanted, strict=True):
            demands.setdefault(operand, set()).add(demand)

    def replay(b: Rewriter, node: Value) -> Value:
        inputs = [b.counterpart(x) for x in node.inputs]
        if node.op is topi.strided_slice and node.inputs[0] in narrowed:
            return inputs[0]
        if node not in narrowed:
            return b.again(node, *inputs)
        part, wanted = narrowed[node]
        inputs = [
            x if demand is None or old in narrowed else demand.of(b, x)
            for old, x, demand in zip(node.inputs, inputs, wanted, strict=True)
        ]
        shape = (*node.shape[: part.axis], part.length, *node.shape[part.axis + 1 :])
        return b.again(node, *inputs, **({"shape": shape} if node.op is topi.reshape else {}))

    return rewrite(graph, replay=replay) if narrowed else graph


def _operand_axes(node: Value, axis: int) -> list[int | None] | None:
    """The operator must take the size of the axis from its operands, or be one that is told it."""
    if node.op is not topi.reshape and "shape" in node.attributes:
        return None
    return definition_of(node).operand_axes(axis)
