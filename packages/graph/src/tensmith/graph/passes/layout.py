"""One channels-last layout from end to end.

Convolution and pooling are defined on channels-last tensors, so a frontend wraps each in a pair
of transposes. This pass moves every transpose towards the outputs, through the operators that can
work in any order of axes, until it meets its inverse and both vanish.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.definition import Kind, kind_of

# The operators that name axes, and the attributes in which they do. Those that keep one entry for
# each axis are listed apart.
_NAME_ONE_AXIS = (topi.concatenate, topi.strided_slice)
_PER_AXIS = {topi.pad: "widths", topi.tile: "repeats"}


def sink_transposes(graph: Graph, context: ir.PassContext) -> Graph:
    return rewrite(graph, _sink)


def transposed(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    if x.op is topi.transpose:
        x, axes = x.inputs[0], [x.attributes["axes"][axis] for axis in axes]
    return x if list(axes) == sorted(axes) else b.apply(topi.transpose, x, axes=tuple(axes))


def _sink(b: Rewriter, node: Value) -> Value | None:
    if node.op is topi.transpose:
        return transposed(b, node.inputs[0], node.attributes["axes"])
    kind, attributes = kind_of(node), node.attributes
    leaders = [x for x in node.inputs if x.op is topi.transpose and x.ndim >= node.ndim]
    if kind is Kind.ELEMENTWISE:
        leaders = [x for x in leaders if x.shape == node.shape]
    if not leaders:
        return None
    order = leaders[0].attributes["axes"]
    inverse = [order.index(axis) for axis in range(len(order))]

    if kind is Kind.ELEMENTWISE:
        changes: dict[str, object] = {}
    elif kind is Kind.REDUCTION and "axes" in attributes and len(node.inputs) == 1:
        reduced = topi.resolve_axes(attributes["axes"], len(order))
        changes = {"axes": tuple(sorted(order[axis] for axis in reduced))}
        if node.ndim < len(order):
            kept = [source for axis, source in enumerate(order) if axis not in reduced]
            order = [sorted(kept).index(source) for source in kept]
    elif node.op in _NAME_ONE_AXIS:
        changes = {"axis": order[attributes["axis"]]}
    elif node.op is not None and (name := _PER_AXIS.get(node.op)):
        changes = {name: tuple(attributes[name][axis] for axis in inverse)}
    else:
        return None

    def restored(x: Value) -> Value:
        if x.type.size == 1 and x.ndim < len(inverse):
            return x
        if x.ndim < len(inverse):
            x = b.apply(topi.reshape, x, shape=(1,) * (len(inverse) - x.ndim) + x.shape)
        return transposed(b, x, inverse)

    return transposed(b, b.again(node, *map(restored, node.inputs), **changes), order)
