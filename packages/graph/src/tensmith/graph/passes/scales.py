"""Moving scales across products.

Batch norm, and any other scale and shift per channel, is folded into weights and one bias.
"""

from __future__ import annotations

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Operator, Value
from tensmith.graph.passes.views import Viewed

_LEAST_DEFERRED_SCALE = 1 / 64
"""A smaller one may be what brings its operand into the range of a narrow type."""


def fold_scales(graph: Graph, context: ir.PassContext) -> Graph:
    return rewrite(graph, _fold)


def per_channel(node: Value, op: Operator) -> tuple[Value, Value] | None:
    """If `node` is `op` of a tensor and a finite constant for each of its channels, those two."""
    if node.op is op and node.dtype.is_float:
        for x, c in (node.inputs, node.inputs[::-1]):
            fits = (
                x.shape == node.shape and c.ndim > 0 and c.type.size == c.shape[-1] == x.shape[-1]
            )
            if fits and c.data is not None and np.isfinite(c.data).all():
                return x, c
    return None


def _shifted(node: Value) -> tuple[Value, Value] | None:
    """A tensor and its bias, which `simplify` has shrunk to one number if all of it was alike."""
    if node.op is topi.add and node.dtype.is_float:
        for x, c in (node.inputs, node.inputs[::-1]):
            if x.shape == node.shape and c.data is not None and c.ndim > 0 and c.data.size == 1:
                return (x, c) if np.isfinite(c.data).all() else None
    return per_channel(node, topi.add)


def _linear_part(b: Rewriter, x: Value) -> tuple[Value, Value | None] | None:
    """The layer with constant weights and the bias that make up `x`, if nothing else reads them."""
    layer, bias = _shifted(x) or (x, None)
    has_weights = layer.op is topi.convolution or (
        layer.op is topi.matmul and layer.inputs[1].ndim == 2
    )
    if not has_weights or layer.inputs[1].data is None or b.is_shared(layer) or b.is_shared(x):
        return None
    return layer, bias


def _fold(b: Rewriter, node: Value) -> Value | None:
    if (shift := _shifted(node)) and (linear := _linear_part(b, shift[0])):
        layer, bias = linear
        return None if bias is None else b.apply(topi.add, layer, b.apply(topi.add, bias, shift[1]))
    if (scaling := per_channel(node, topi.multiply)) and (linear := _linear_part(b, scaling[0])):
        (layer, bias), scale = linear, scaling[1]
        x, weights = layer.inputs
        trailing = weights.ndim - 1 if layer.op is topi.convolution else 0
        aligned = b.apply(topi.reshape, scale, shape=(scale.type.size, *[1] * trailing))
        weights = b.apply(topi.multiply, weights, aligned)
        if weights.data is not None and np.isfinite(weights.data).all():
            layer = b.again(layer, x, weights)
            return (
                layer
                if bias is None
                else b.apply(topi.add, layer, b.apply(topi.multiply, bias, scale))
            )
    return None


def defer_scales(graph: Graph, context: ir.PassContext) -> Graph:
    """Scales attention's scores instead of its queries and keys, which are then plain loads."""
    return rewrite(graph, _defer)


def _defer(b: Rewriter, node: Value) -> Value | None:
    if node.op is not topi.matmul or any(x.data is not None for x in node.inputs):
        return None
    operands, factors = zip(*(_unscaled(b, x) for x in node.inputs), strict=True)
    if factors == (1, 1):
        return None
    factor = b.constant(factors[0] * factors[1], node.dtype)
    return b.apply(topi.multiply, b.again(node, *operands), factor)


def _unscaled(b: Rewriter, operand: Value) -> tuple[Value, float]:
    viewed = Viewed.of(operand)
    node = viewed.source
    if node.op in (topi.multiply, topi.divide) and node.dtype.is_float and not b.is_shared(node):
        for x, c in (node.inputs, node.inputs[::-1])[: 2 if node.op is topi.multiply else 1]:
            if c.data is not None and c.data.size == 1 and x.shape == node.shape and c.data.any():
                factor = float(c.data.flat[0]) ** (1 if node.op is topi.multiply else -1)
                if _LEAST_DEFERRED_SCALE <= factor <= 1:
                    return viewed.over(b, x), factor
    return operand, 1
