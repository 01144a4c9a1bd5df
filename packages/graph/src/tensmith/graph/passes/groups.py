"""Normalising groups of channels without regrouping the tensor, which would fix its layout.

Exporters write group norm as a reshape to `[batch, groups, ...]`, a normalisation, and a reshape
back. Means over each channel, and then over each group of those, give the same in any layout.
"""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.definition import Kind, kind_of
from tensmith.topi.reduction import inverse_deviation

_MOST_STEPS_BETWEEN = 2
"""A scale and a shift."""


def ungroup_norms(graph: Graph, context: ir.PassContext) -> Graph:
    is_needed = any(node.op is topi.standardize for node in graph.nodes)
    return rewrite(graph, _ungroup) if is_needed else graph


def _ungroup(b: Rewriter, node: Value) -> Value | None:
    if node.op is not topi.reshape or node.ndim < 3:
        return None
    [norm], steps = node.inputs, list[Value]()
    while len(steps) < _MOST_STEPS_BETWEEN and _is_by_scalars(norm):
        steps.append(norm)
        norm = norm.inputs[0]
    if norm.op is not topi.standardize or norm.ndim < 3 or norm.inputs[0].op is not topi.reshape:
        return None
    [x], groups, channels = norm.inputs[0].inputs, norm.shape[1], node.shape[1]
    axes = topi.resolve_axes(norm.attributes.get("axes", (-1,)), norm.ndim)
    if (
        (x.shape, norm.shape[0], axes) != (node.shape, node.shape[0], tuple(range(2, norm.ndim)))
        or not (isinstance(groups, int) and isinstance(channels, int))
        or not 0 < groups <= channels
        or channels % groups
    ):
        return None
    centred = b.apply(topi.subtract, x, _group_means(b, x, groups))
    variance = _group_means(b, b.apply(topi.multiply, centred, centred), groups)
    settings = {name: value for name, value in norm.attributes.items() if name != "axes"}
    y = b.apply(topi.multiply, centred, b.apply(inverse_deviation, variance, **settings))
    for step in reversed(steps):
        y = b.again(step, y, *(b.apply(topi.reshape, z, shape=()) for z in step.inputs[1:]))
    return y


def _is_by_scalars(node: Value) -> bool:
    is_elementwise = bool(node.inputs) and kind_of(node) is Kind.ELEMENTWISE
    return is_elementwise and all(x.type.size == 1 for x in node.inputs[1:])


def _group_means(b: Builder, x: Value, groups: int) -> Value:
    """One for each channel, to broadcast against `x`."""
    means = b.apply(topi.reduce_mean, x, axes=tuple(range(2, x.ndim)), keepdims=True)
    shape = ir.as_shape([x.shape[0], groups, x.shape[1] // groups])
    grouped = b.apply(
        topi.reduce_mean, b.apply(topi.reshape, means, shape=shape), axes=(2,), keepdims=True
    )
    return b.apply(
        topi.reshape, b.apply(topi.broadcast_to, grouped, shape=shape), shape=means.shape
    )
