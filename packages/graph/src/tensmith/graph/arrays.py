"""Making and updating tensors as TensorFlow and TFLite both do."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.graph.context import Context
from tensmith.graph.core import Value
from tensmith.graph.sizes import settle
from tensmith.ir import Dim
from tensmith.topi import gather, scatter


def zeros(c: Context, shape: Sequence[Dim], dtype: ir.DType) -> Value:
    return c(topi.full, shape=ir.as_shape(shape), value=ir.const(0, dtype))


def one_hot(c: Context, indices: Value, depth: Value, on: Value, off: Value, axis: int) -> Value:
    values = c(topi.concatenate, c.reshape(off, (1,)), c.reshape(on, (1,)), axis=0)
    classes = c.size(depth, "its depth", 0)
    return c(gather.one_hot, c.cast(indices, ir.INT64), values, depth=classes, axis=axis)


def matrix_diag(c: Context, diagonal: Value) -> Value:
    c.require(diagonal.ndim > 0, "a scalar is no diagonal")
    shape = (*diagonal.shape, diagonal.shape[-1])
    return matrix_set_diag(c, zeros(c, shape, diagonal.dtype), diagonal)


def matrix_set_diag(c: Context, x: Value, diagonal: Value) -> Value:
    message = f"{diagonal.type} is no diagonal for {x.type}"
    c.require(x.ndim == diagonal.ndim + 1 > 1, message)
    *batch, rows, columns = x.shape
    length = ir.as_dim(ir.minimum(rows, columns))
    c.builder.require(gather.same_shape(diagonal.shape, (*batch, length), message))
    widths = (*[(0, 0)] * len(batch), (0, ir.as_dim(rows - length)))
    column = c.reshape(c(topi.pad, diagonal, widths=widths), (*batch, rows, 1))
    zero, one = (ir.const(number, ir.INT64) for number in (0, 1))
    i, j = (c(topi.arange, count=count, start=zero, step=one) for count in (rows, columns))
    return c(topi.where, c(topi.equal, c.reshape(i, (rows, 1)), j), column, x)


def bucketize(c: Context, x: Value, boundaries: Sequence[float]) -> Value:
    """For each element, how many of the ascending float32 boundaries do not lie above it."""
    c.require(list(boundaries) == sorted(boundaries), "its boundaries must ascend")
    x = x if x.dtype.is_float else c.cast(x, ir.FLOAT32)
    limits = c.cast(c.builder.constant(boundaries, ir.FLOAT32), x.dtype)
    passed = c(topi.bitwise_not, c(topi.less, c.reshape(x, (*x.shape, 1)), limits))
    return c(topi.reduce_sum, c.cast(passed, ir.INT32), axes=(x.ndim,))


def update_slice(c: Context, x: Value, update: Value, starts: Value) -> Value:
    """`x`, with `update` in it from `starts` on. They are moved back until it fits."""
    firsts, message = c.sizes(starts, "a start"), f"{update.type} does not fit into {x.type}"
    c.require(len(firsts) == update.ndim == x.ndim, message)
    widths = []
    for first, count, size in zip(firsts, update.shape, x.shape, strict=True):
        c.require(count <= size, message)
        before = 0 if count == size else settle(c.builder, ir.clamp(first, 0, size - count))
        widths.append((before, ir.as_dim(size - count - before)))
    spread = functools.partial(c, topi.pad, widths=tuple(widths))
    return c(topi.where, spread(c(topi.full, shape=update.shape, value=ir.TRUE)), spread(update), x)


def scatter_sum(c: Context, indices: Value, updates: Value, shape: Value) -> Value:
    """Zeros of the shape, to which each update is added where a row of `indices` says."""
    empty = zeros(c, c.sizes(shape, "a size", 0), updates.dtype)
    return c(scatter.scatter_nd, empty, indices, updates, reduction="add")


def broadcast_args(c: Context, first: Value, second: Value) -> Value:
    """The shape to which two shapes broadcast."""
    shapes = [c.sizes(x, "a size", 0) for x in (first, second)]
    rank, sizes = max(map(len, shapes)), []
    for p, q in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        c.require(ir.equal(p, q) | ir.equal(p, 1) | ir.equal(q, 1), f"{p} and {q} must broadcast")
        sizes.append(ir.as_expr(p if q in (1, p) else ir.select(ir.equal(p, 1), q, p)))
    return c.builder.literal(sizes, (rank,), first.dtype)
