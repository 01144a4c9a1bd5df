"""Storing the operands of a device's products in 16 bits, where that is exact or was asked for.

Tensor cores take them straight from memory. A tensor is rounded once, where it is computed, and
whatever else reads it widens that copy. Sums, and all other tensors, stay float32.
"""

from __future__ import annotations

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value, postorder
from tensmith.graph.definition import Kind, kind_of
from tensmith.graph.passes.operands import exactly
from tensmith.graph.passes.views import is_view
from tensmith.graph.precision import narrow

_HALVES = (ir.FLOAT16, ir.as_dtype("bfloat16"))
_SELECTIONS = (topi.concatenate, topi.pad, topi.max_pool)


def store_halves(graph: Graph, context: ir.PassContext) -> Graph:
    products = {node: _operand_type(node, context) for node in graph.nodes if _is_product(node)}
    unrounded = set(postorder(graph.roots, _selects))
    stored: dict[Value, ir.DType] = {}
    for node, half in products.items():
        for x in postorder(node.inputs, lambda x: _selects(x) and x not in unrounded):
            is_computed = x.op and not _widened(x) and kind_of(x) is not Kind.SEQUENTIAL
            if half and is_computed and x not in unrounded:
                stored.setdefault(x, half)

    def replay(b: Rewriter, node: Value) -> Value:
        inputs = [b.counterpart(x) for x in node.inputs]
        if half := products.get(node):
            y = b.again(node, *[_as(b, x, half) for x in inputs], sum_type=ir.FLOAT32)
        elif node in products:
            y = b.again(node, inputs[0], _smallest(b, inputs[1]))
        elif node in stored and _selects(node):
            y = b.again(node, *[_as(b, x, stored[node]) for x in inputs])
        elif node.op in (topi.cast, narrow) and _widened(inputs[0]) is node.dtype:
            y = _as(b, inputs[0], node.dtype)
        else:
            y = b.again(node, *inputs)
        return _as(b, _as(b, y, stored[node]), ir.FLOAT32) if node in stored else y

    return rewrite(graph, replay=replay)


def _is_product(node: Value) -> bool:
    is_float32 = all(x.dtype is ir.FLOAT32 for x in node.inputs)
    return node.op in (topi.matmul, topi.convolution) and is_float32


def _selects(node: Value) -> bool:
    """Whether a node only picks elements, so that it may as well pick them after rounding."""
    return node.op in _SELECTIONS or is_view(node)


def _widened(x: Value) -> ir.DType | None:
    """The 16-bit type of which a value is a float32 copy."""
    is_copy = x.op is topi.cast and x.dtype is ir.FLOAT32 and x.inputs[0].dtype in _HALVES
    return x.inputs[0].dtype if is_copy else None


def _as(b: Rewriter, x: Value, dtype: ir.DType) -> Value:
    if _widened(x) is dtype:
        return x.inputs[0]
    return x if x.dtype is dtype else b.apply(topi.cast, x, dtype=dtype)


def _operand_type(product: Value, context: ir.PassContext) -> ir.DType | None:
    values = postorder(product.inputs, _selects)
    constants = [x.data for x in values if x.data is not None]
    constants += [np.array(x.attributes.get("value", 0)) for x in values if x.op is topi.pad]
    sources = {_widened(x) for x in values if x.data is None and not _selects(x)}
    for half in _HALVES:
        if sources == {half} and all(exactly(data, half) is not None for data in constants):
            return half
    if product.op is topi.matmul and product.inputs[0].shape[-1] == 1:
        return None  # it sums nothing, and may be positions times frequencies, which need digits
    asked = next((half for half in _HALVES if half.name == context.precision), None)
    return asked if asked and all(_is_in_range(data, asked) for data in constants) else None


def _is_in_range(weights: ir.Array, half: ir.DType) -> bool:
    """Whether no weight overflows, and the largest keeps all the digits that the type has."""
    largest = float(max(weights.max(initial=0), -weights.min(initial=0)))
    return largest == 0 or float(half.info.smallest_normal) <= largest <= half.finite_limits[1]


def _smallest(b: Rewriter, weights: Value) -> Value:
    """Even beside float32 activations, 16-bit weights take half the time to fetch."""
    for half in _HALVES:
        if weights.data is not None and (exact := exactly(weights.data, half)) is not None:
            return b.constant(exact)
    return weights
