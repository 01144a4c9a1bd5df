"""Computing only the part of a tensor that is read.

A classifier keeps one token of its last layer, and a decoder the last. Where every reader of a
value wants the same slice, the value is computed from slices of its operands instead.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tensmith import ir, topi
from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.definition import define, definition_of
from tensmith.ir import Dim


class _Part(NamedTuple):
    axis: int
    start: Dim
    length: Dim
    step: Dim

    def shape(self, whole: ir.Shape) -> ir.Shape:
        return (*whole[: self.axis], self.length, *whole[self.axis + 1 :])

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
    demands: dict[Value, set[_Part | None]] = {value: {None} for value in graph.roots}
    narrowed: dict[Value, tuple[_Part, list[_Part | None]]] = {}
    for node in reversed(graph.nodes):
        wanted: list[_Part | None] = [None] * len(node.inputs)
        [part, *others] = demands[node]
        if node.op is topi.strided_slice:
            at = node.attributes
            wanted = [_Part(at["axis"] % node.ndim, at["start"], at["count"], at.get("step", 1))]
        elif part is not None and not others and (parts := _operand_parts(node, part)):
            wanted = parts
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
        return b.again(node, *inputs, **_attributes(node, part))

    return rewrite(graph, replay=replay) if narrowed else graph


def _attributes(node: Value, part: _Part) -> Mapping[str, Any]:
    return {"shape": part.shape(node.shape)} if node.op is topi.reshape else node.attributes


def _operand_parts(node: Value, part: _Part) -> list[_Part | None] | None:
    """What `part` of a node can be computed from, with None for the whole of an operand."""
    whole = definition_of(node)
    if node.op is None or (axes := whole.operand_axes(part.axis)) is None:
        return None
    parts = [None if axis is None else part._replace(axis=axis) for axis in axes]
    types = tuple(
        x.type if p is None else ir.TensorType(p.shape(x.shape), x.dtype)
        for x, p in zip(node.inputs, parts, strict=True)
    )
    # An attribute may tie the operator to the whole axis, as the groups of a convolution do.
    try:
        narrow = define(node.op, types, _attributes(node, part))
    except ir.TypeCheckError:
        return None
    asks_no_more = {g.condition for g in narrow.guards} <= {g.condition for g in whole.guards}
    return parts if asks_no_more and narrow.result.shape == part.shape(node.shape) else None
