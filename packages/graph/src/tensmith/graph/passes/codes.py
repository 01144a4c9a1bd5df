"""Multiplying 8-bit codes as they are stored, which is what a device's tensor cores take.

A product `P` is linear in each operand, so zero points can be taken out of it:
`P(a - y, b - z) = P(a, b) - y * P(1, b) - z * P(a - y, 1)`. Integers wrap, so this is exact.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.passes.views import Viewed
from tensmith.topi import quantization

_LEAST, _MOST = -128, 127


class _Codes(NamedTuple):
    codes: Value
    zero: Value | None
    """An int32 tensor that does not vary along the axes that are summed, if it is not 0."""


def is_widened_code(x: Value) -> bool:
    """Whether a node widens 8-bit integers, and perhaps subtracts a zero point."""
    is_code = x.op in (topi.cast, quantization.centre)
    return is_code and all(y.dtype.is_integer and y.dtype.bytes == 1 for y in x.inputs)


def multiply_codes(graph: Graph, context: ir.PassContext) -> Graph:
    return rewrite(graph, _multiply)


def _multiply(b: Rewriter, node: Value) -> Value | None:
    if node.op not in (topi.matmul, topi.convolution) or node.dtype is not ir.INT32:
        return None
    (x, weights), is_matmul = node.inputs, node.op is topi.matmul
    if min(x.ndim, weights.ndim) < 2:
        return None
    left = _codes(b, x, (x.ndim - 1,) if is_matmul else tuple(range(x.ndim)))
    right = _codes(b, weights, (weights.ndim - 2,) if is_matmul else tuple(range(1, weights.ndim)))
    if not left or not right or (node.attributes.get("groups", 1) != 1 and (left[1] or right[1])):
        return None
    total = b.again(node, left.codes, right.codes, sum_type=ir.INT32)
    if left.zero:
        sums = _with_ones_before(b, node, b.apply(topi.cast, right.codes, dtype=ir.INT32))
        total = b.apply(topi.subtract, total, b.apply(topi.multiply, left.zero, sums))
    if zero := right.zero:
        sums = b.apply(topi.reduce_sum, x, axes=(x.ndim - 1,), keepdims=True)
        if not is_matmul:
            sums = b.again(node, sums, _ones(b, 1, 1, *weights.shape[2:]))
            zero = b.apply(topi.reshape, zero, shape=(zero.type.size,))
        total = b.apply(topi.subtract, total, b.apply(topi.multiply, zero, sums))
    return total


def _ones(b: Rewriter, *shape: ir.Dim) -> Value:
    return b.apply(topi.full, shape=shape, value=ir.const(1, ir.INT32))


def _with_ones_before(b: Rewriter, node: Value, weights: Value) -> Value:
    """The product of ones and `weights`. Padding adds nothing to it."""
    if node.op is topi.matmul:
        return b.apply(topi.reduce_sum, weights, axes=(weights.ndim - 2,), keepdims=True)
    if all(width == (0, 0) for width in node.attributes["window"].padding):
        return b.apply(topi.reduce_sum, weights, axes=tuple(range(1, weights.ndim)))
    taps = b.apply(topi.reduce_sum, weights, axes=(1,), keepdims=True)
    return b.again(node, _ones(b, 1, *node.inputs[0].shape[1:-1], 1), taps)


def _codes(b: Rewriter, operand: Value, summed: tuple[int, ...]) -> _Codes | None:
    if operand.data is not None:
        return _constant_codes(b, operand.data, summed)
    viewed = Viewed.of(operand)
    if not is_widened_code(viewed.source) or viewed.source.inputs[0].dtype.is_narrow:
        return None
    codes, *zeros = viewed.source.inputs
    if codes.shape != viewed.source.shape:
        return None
    if not zeros or (zeros[0].data is not None and not zeros[0].data.any()):
        return _Codes(viewed.over(b, codes), None)
    zero = b.apply(topi.cast, zeros[0], dtype=ir.INT32)
    if zero.type.size == 1:
        return _Codes(viewed.over(b, codes), b.apply(topi.reshape, zero, shape=()))
    shape = (1,) * (codes.ndim - zero.ndim) + zero.shape
    return None if viewed.views or any(shape[at] != 1 for at in summed) else _Codes(codes, zero)


def _constant_codes(b: Rewriter, numbers: ir.Array, summed: tuple[int, ...]) -> _Codes | None:
    """Folding has subtracted the model's own zero points, so these are the nearest to 0 that do."""
    if numbers.size == 0:
        return None
    least, most = (f(numbers, summed, keepdims=True).astype(np.int64) for f in (np.min, np.max))
    if (most - least > _MOST - _LEAST).any():
        return None
    zero = np.clip(0, _LEAST - least, _MOST - most).astype(np.int32)
    return _Codes(
        b.constant((numbers + zero).astype(np.int8)), b.constant(zero) if zero.any() else None
    )
