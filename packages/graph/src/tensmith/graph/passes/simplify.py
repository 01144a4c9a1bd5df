"""Local rewrites that change no bit of any result."""

from __future__ import annotations

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.definition import Kind, kind_of

_MOST_JOINED = 96


def simplify(graph: Graph, context: ir.PassContext) -> Graph:
    """Merges reshapes, resolves constant indices, and shrinks constants that repeat."""
    return rewrite(graph, _simplify)


def _simplify(b: Rewriter, node: Value) -> Value | None:
    if node.op is topi.take:
        return _take_constants(b, node)
    if node.op is topi.concatenate and len(node.inputs) > _MOST_JOINED:
        return _join_in_steps(b, node)
    kind = kind_of(node)
    if kind is Kind.RESHAPE:
        source = next(x for x in node.inputs if x.type.size == node.type.size)
        if source.op is topi.reshape:
            source = source.inputs[0]
        if source.shape == node.shape:
            return source
        # A transpose of unit axes stays one, since it may yet cancel against its inverse.
        return (
            None if node.op is topi.transpose else b.apply(topi.reshape, source, shape=node.shape)
        )
    if kind is Kind.ELEMENTWISE and any(
        x.shape == node.shape and x.data is None for x in node.inputs
    ):
        return b.again(node, *[_without_repeats(b, x) for x in node.inputs])
    return None


def _join_in_steps(b: Rewriter, node: Value) -> Value:
    """Each part costs a piece of code, and groups of parts that are alike share theirs."""
    parts = node.inputs
    while len(parts) > _MOST_JOINED:
        starts = range(0, len(parts), _MOST_JOINED)
        parts = tuple(b.again(node, *parts[at : at + _MOST_JOINED]) for at in starts)
    return b.again(node, *parts)


def _take_constants(b: Rewriter, node: Value) -> Value | None:
    """Constant indices need no check at run time, and a single one is a slice."""
    x, indices = node.inputs
    axis = topi.resolve_axis(node.attributes.get("axis", 0), x.ndim)
    if indices.data is None or indices.data.size == 0:
        return None
    size, least, most = x.shape[axis], int(indices.data.min()), int(indices.data.max())
    message = f"an index is out of range for axis {axis} of {x.type}"
    if ir.prove(ir.as_expr(size) > max(most, -1 - least)) is False:
        raise ir.TypeCheckError(f"{node.span}: {message}")
    b.require(ir.require(ir.as_expr(size) > max(most, -1 - least), message))
    if indices.data.size == 1:
        start = ir.as_dim(least + size if least < 0 else least)
        part = b.apply(topi.strided_slice, x, axis=axis, start=start, count=1)
        return b.apply(topi.reshape, part, shape=node.shape)
    return b.apply(topi.take, x, indices, axis=axis, checked=least < 0)


def _without_repeats(b: Builder, value: Value) -> Value:
    if value.data is None or value.data.size <= 1:
        return value
    bits = value.data.view(f"u{value.dtype.bytes}")
    for axis in range(bits.ndim):
        first = bits[(slice(None),) * axis + (slice(1),)]
        if np.all(bits == first):
            bits = first
    return value if bits.shape == value.shape else b.constant(bits.view(value.data.dtype))
