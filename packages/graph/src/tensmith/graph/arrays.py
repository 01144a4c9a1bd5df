"""Making, updating and reducing tensors as TensorFlow and TFLite both do."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.graph import shaping
from tensmith.graph.context import Context, Integers
from tensmith.graph.core import Operator, Value
from tensmith.graph.sizes import settle
from tensmith.ir import Dim
from tensmith.topi import gather, scatter, sorting


def zeros(c: Context, shape: Sequence[Dim], dtype: ir.DType) -> Value:
    return c(topi.full, shape=ir.as_shape(shape), value=ir.const(0, dtype))


def filled(c: Context, sizes: ir.Shape, value: Value) -> Value:
    return c(topi.broadcast_to, c.reshape(value, ()), shape=sizes)


def broadcast_to(c: Context, x: Value, sizes: Value) -> Value:
    wanted = c.sizes(sizes, "a size", 0)
    y = shaping.expand(c, x, wanted)
    fits = y.ndim == len(wanted) and ir.all_of(map(ir.equal, y.shape, wanted))
    c.require(fits, f"{x.type} must broadcast to {ir.format_shape(wanted)}")
    return y


def draw(c: Context, seed: int, seed2: int) -> ir.Shape:
    """What to make random numbers from. Two zeros are no seed."""
    return c.builder.draw((seed * 2**31 + seed2) % 2**63 if seed or seed2 else None)


def reverse(c: Context, x: Value, axes: Value) -> Value:
    return c.with_axes(axes, x.ndim, lambda c, at: functools.reduce(c.flip, at, x))


def select_rows(c: Context, condition: Value, x: Value, y: Value) -> Value:
    """A `where` whose condition lacks the last axes, and not the first."""
    units = [1] * (x.ndim - condition.ndim)
    return c(topi.where, c.reshape(condition, (*condition.shape, *units)), x, y)


def magnitude(c: Context, real: Value, imaginary: Value) -> Value:
    """In float64, where the squares of float32 neither overflow nor vanish."""
    squares = [c(topi.integer_power, c.cast(x, ir.FLOAT64), exponent=2) for x in (real, imaginary)]
    return c.cast(c(topi.sqrt, c(topi.add, *squares)), real.dtype)


def reduce(c: Context, op: Operator, x: Value, axes: Integers, keeps: bool) -> Value:
    """Over no axes, it is `x` itself."""
    dtype = x.dtype
    if op is topi.reduce_mean and dtype.is_integer:  # its sum must not overflow
        x = c.cast(x, ir.as_dtype(f"{dtype.kind}64"))
    y = c.with_axes(axes, x.ndim, lambda c, at: c(op, x, axes=at, keepdims=keeps) if at else x)
    return c.cast(y, dtype)


def arg_extremum(c: Context, x: Value, axis: Value, largest: bool) -> Value:
    c.require(axis.type.size == 1, "its axis must be one number")
    return c.with_axes(
        axis, x.ndim, lambda c, at: c(topi.arg_extremum, x, axis=at[0], largest=largest)
    )


def top_k(c: Context, x: Value, k: Value) -> tuple[Value, Value]:
    """The largest elements along the last axis, in order, and their indices."""
    indices = c(sorting.argsort, x, descending=True, count=c.size(k, "k", 0))
    return c(topi.take_along_axis, x, indices, axis=-1), indices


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
