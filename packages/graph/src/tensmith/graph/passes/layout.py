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
    settled: set[Value] = set()  # what a heavy operator writes in the order in which it is read

    def rule(b: Rewriter, node: Value) -> Value | None:
        kind, peers = kind_of(node), [x for x in node.inputs if x.shape == node.shape]
        if kind >= Kind.STENCIL or (kind is Kind.ELEMENTWISE and not settled.isdisjoint(peers)):
            settled.add(node)
            return None
        return _sink(b, node)

    return rewrite(graph, rule)


def transposed(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    if x.op is topi.transpose:
        x, axes = x.inputs[0], [x.attributes["axes"][axis] for axis in axes]
    return x if list(axes) == sorted(axes) else b.apply(topi.transpose, x, axes=tuple(axes))


def _sink(b: Rewriter, node: Value) -> Value | None:
    if node.op is topi.transpose:
        return transposed(b, node.inputs[0], node.attributes["axes"])
    kind, attributes = kind_of(node), node.attributes
    leaders = [x for x in node.inputs if x.op is topi.transpose and x.ndim >= node.ndim]
    if node.op is topi.reshape and node.inputs[0].op is topi.transpose:
        return _sink_through_reshape(b, node)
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
    elif node.op is topi.take and node.inputs[1].ndim == 1 and leaders[0] is node.inputs[0]:
        source, indices = leaders[0].inputs[0], node.inputs[1]
        return transposed(
            b, b.again(node, source, indices, axis=order[attributes.get("axis", 0)]), order
        )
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


def _sink_through_reshape(b: Builder, node: Value) -> Value | None:
    """Possible if each run of axes that the reshape regroups is a run before the transpose too."""
    [view] = node.inputs
    order, runs = view.attributes["axes"], []
    for old, new in topi.regroupings(view.shape, node.shape):
        sources = list(order[old])
        if not sources or sources != list(range(sources[0], sources[0] + len(sources))):
            return None
        runs.append((sources[0], range(node.ndim)[new]))
    axes = [axis for _, run in sorted(runs, key=lambda run: run[0]) for axis in run]
    inner = b.apply(topi.reshape, view.inputs[0], shape=tuple(node.shape[axis] for axis in axes))
    return transposed(b, inner, [axes.index(axis) for axis in range(node.ndim)])
