"""Giving products 16-bit operands, where that is exact or the user has asked for it.

Pairs of them go through a machine's dot instructions at twice the rate. Without those, 16-bit
weights still take half the memory, and half the time to fetch. Sums keep their 32 bits either way.
"""

from __future__ import annotations

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.passes.codes import is_widened_code
from tensmith.graph.passes.views import Viewed
from tensmith.topi import linear

_INT16, _BFLOAT16 = ir.as_dtype("int16"), ir.as_dtype("bfloat16")
_FEWEST_WEIGHTS = 1 << 12
_FEWEST_PAIRS = 2
_MOST_ROWS_THAT_WAIT = 8
"""A product of so few waits for its weights, and has time to widen them with plain shifts."""


def narrow_operands(graph: Graph, context: ir.PassContext) -> Graph:
    def rule(b: Rewriter, node: Value) -> Value | None:
        if node.op not in (topi.matmul, topi.convolution) or node.inputs[1].ndim < 2:
            return None
        x, weights = node.inputs
        if node.dtype is ir.INT32 and all(map(_fits_16_bits, node.inputs)):
            return _paired(b, node, _INT16, context.target)
        if (
            weights.dtype is not ir.FLOAT32
            or weights.data is None
            or weights.data.size < _FEWEST_WEIGHTS
        ):
            return None
        is_asked = context.precision == _BFLOAT16.name
        if is_asked and (paired := _paired(b, node, _BFLOAT16, context.target)):
            return paired
        halves = [ir.as_dtype(name) for name in context.target.load_types]
        if ir.estimate(ir.product(node.shape[:-1])) <= _MOST_ROWS_THAT_WAIT:
            if is_asked:
                return b.again(node, x, b.apply(topi.cast, weights, dtype=_BFLOAT16))
            halves.append(_BFLOAT16)
        for half in halves:
            if (exact := exactly(weights.data, half)) is not None:
                return b.again(node, x, b.constant(exact))
        return None

    return rewrite(graph, rule)


def exactly(weights: ir.Array, dtype: ir.DType) -> ir.Array | None:
    """The weights in a narrower type, if it holds them all."""
    with np.errstate(all="ignore"):
        for part in (weights.flat[:_FEWEST_WEIGHTS], weights):  # most fail at a glance
            if not np.array_equal(narrow := part.astype(dtype.numpy), part):
                return None
    return narrow


def _fits_16_bits(x: Value) -> bool:
    x = Viewed.of(x).source
    if x.data is not None:
        return bool(np.array_equal(x.data.astype(np.int16), x.data))
    return is_widened_code(x)


def _paired(b: Rewriter, node: Value, half: ir.DType, target: ir.Target) -> Value | None:
    (x, weights), groups = node.inputs, node.attributes.get("groups", 1)
    axis = weights.ndim - 2 if node.op is topi.matmul else 1
    depth = weights.shape[axis]
    is_deep = ir.estimate(ir.ceildiv(depth, 2)) >= _FEWEST_PAIRS
    if half.name not in target.dot_types or not is_deep or (groups != 1 and depth % 2 != 0):
        return None
    x = b.apply(linear.pair_up, x, axis=x.ndim - 1, half=half)
    weights = b.apply(linear.pair_up, weights, axis=axis, half=half)
    return b.again(node, x, weights, pairs_of=half)
