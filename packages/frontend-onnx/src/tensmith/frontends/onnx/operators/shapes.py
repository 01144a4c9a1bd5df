"""Operators that make tensors, rearrange them, or index into them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.context import Context, Integers, one_of, spread
from tensmith.frontends.onnx.converter import converts
from tensmith.graph import LARGEST_SIZE, Value, control
from tensmith.ir import Dim, Expr


@converts("Constant")
def constant(
    c: Context,
    *,
    value: ir.Array | None = None,
    sparse_value: ir.Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = (value, None), (sparse_value, None), (value_float, "float32"), (value_floats, "float32")
    for data, dtype in (*forms, (value_int, "int64"), (value_ints, "int64")):
        if data is not None:
            return c.builder.constant(data, dtype)
    raise ir.CompileError("it has no value")


@converts("ConstantOfShape")
def constant_of_shape(c: Context, shape: Value, *, value: ir.Array | None = None) -> Value:
    fill = np.zeros(1, np.float32) if value is None else value
    c.require(fill.size == 1, "its value must have one element")
    return c(topi.full, shape=c.sizes(shape, "a size", 0), value=ir.const(fill.flat[0], fill.dtype))


@converts("Range")
def arange(c: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    c.require(all(x.type.size == 1 for x in (start, limit, delta)), "its inputs must be scalars")
    start, limit, delta = (c.reshape(x, ()) for x in (start, limit, delta))
    moves = c(topi.bitwise_not, c(topi.equal, delta, 0))
    c.require(graph.truth(c.builder, moves), "its step must not be 0")
    first, stop, step = (
        graph.exact_size(c.builder, items[0]) if (items := graph.elements(x)) else None
        for x in (start, limit, delta)
    )
    if first is not None and stop is not None and isinstance(step, ir.Const):
        steps = ir.ceildiv(stop - first if step.value > 0 else first - stop, abs(step.value))
        count = graph.settle(c.builder, ir.maximum(steps, 0))
    else:
        count = c.size(c(_count_steps, start, limit, delta), "its length", 0)
    zero, one = (ir.const(number, start.dtype) for number in (0, 1))
    positions = c(topi.arange, count=count, start=zero, step=one)
    if first is ir.as_expr(0) and step is ir.as_expr(1):
        return positions
    return c(topi.add, start, c(topi.multiply, positions, delta))


@topi.elementwise
def _count_steps(start: Expr, limit: Expr, delta: Expr) -> Expr:
    if start.dtype.is_float:
        ratio = (limit - start).astype(ir.FLOAT64) / delta.astype(ir.FLOAT64)
        return ir.maximum(ir.apply(ir.ops.CEIL, ratio).astype(ir.INT64), 0)
    # Only an unsigned type holds the distance between any two integers.
    low, high, stride = (
        x.astype(ir.INT64).astype("uint64")
        for x in (ir.minimum(start, limit), ir.maximum(start, limit), abs(delta.astype(ir.INT64)))
    )
    count = ir.minimum(ir.apply(ir.ops.DIV, high - low - 1, stride), LARGEST_SIZE) + 1
    return ir.select(ir.select(delta > 0, start < limit, start > limit), count.astype(ir.INT64), 0)


@converts("Shape", exact=True)
def shape(c: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    dims = x.shape[start:end]
    return c.builder.literal(map(ir.as_expr, dims), (len(dims),), ir.INT64)


@converts("Size", exact=True)
def size(c: Context, x: Value) -> Value:
    return c.builder.literal([ir.as_expr(x.type.size)], (), ir.INT64)


@converts("Reshape")
def reshape(c: Context, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    given = c.sizes(shape, "a size", -1)
    message = f"{x.type} cannot be reshaped to {ir.format_shape(given)}"
    wanted = [ir.as_expr(size) for size in given]
    for at, size in enumerate(wanted):
        if allowzero:
            break
        if size.lo < 0 or size.hi == 0:  # a 0 stands for the input's size
            c.require(at < x.ndim or ~ir.equal(size, 0), message)
            wanted[at] = ir.select(ir.equal(size, 0), x.shape[at] if at < x.ndim else 0, size)
        elif at < x.ndim and size is not x.shape[at]:  # one made of sizes is not meant that way
            c.require((size > 0) | ir.equal(x.shape[at], 0), message)
    is_open = [size < 0 if size.lo < 0 else ir.FALSE for size in wanted]
    if (count := ir.as_dim(sum(ir.select(test, 1, 0) for test in is_open))) != 0:
        pairs = list(zip(is_open, wanted, strict=True))
        known = ir.product(ir.select(test, 1, size) for test, size in pairs)
        c.require(count <= 1, message)
        c.require(known != 0 or ir.equal(count, 0), message)
        rest = x.type.size // known
        if ir.product([rest, known]) != x.type.size:
            c.require(ir.equal(count, 0) | (known > 0), message)
        wanted = [ir.select(test, rest, size) for test, size in pairs]
    return c.reshape(x, [graph.settle(c.builder, size) for size in wanted])


@converts("Flatten")
def flatten(c: Context, x: Value, *, axis: int = 1) -> Value:
    c.require(-x.ndim <= axis <= x.ndim, f"there is no axis {axis} in {x.type}")
    return c.reshape(x, (ir.product(x.shape[:axis]), ir.product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(c: Context, x: Value, axes: Integers | None = None) -> Value:
    if axes is None:
        message = "a symbolic dimension must not be 1, or the rank would change; pin the shapes"
        for size in x.shape:
            c.require(isinstance(size, int) or ~ir.equal(size, 1), message)
        return c.reshape(x, [size for size in x.shape if size != 1])

    def without(c: Context, dropped: tuple[int, ...]) -> Value:
        for axis in dropped:
            c.require(ir.equal(x.shape[axis], 1), f"axis {axis} of {x.type} must have size 1")
        return c.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    return c.with_axes(axes, x.ndim, without)


@converts("Unsqueeze")
def unsqueeze(c: Context, x: Value, axes: Integers) -> Value:
    rank = x.ndim + len(c.sizes(axes, "an axis"))

    def with_ones(c: Context, added: tuple[int, ...]) -> Value:
        sizes = iter(x.shape)
        return c.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])

    return c.with_axes(axes, rank, with_ones)


@converts("Transpose")
def transpose(c: Context, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return c(topi.transpose, x, axes=tuple(reversed(range(x.ndim))) if perm is None else perm)


@converts("Expand")
def expand(c: Context, x: Value, shape: Value) -> Value:
    sizes = c.sizes(shape, "a size", 0)
    [x] = graph.broadcast(c.builder, [x], sizes)
    # A size of the shape that turns out to be 1 gives way to the tensor's.
    pairs = itertools.zip_longest(sizes[::-1], x.shape[::-1][: len(sizes)], fillvalue=1)
    kept = [size if own == 1 else own for size, own in pairs]
    for size, own in zip(sizes[::-1], kept, strict=True):
        c.require(ir.equal(size, own) | ir.equal(size, 1), f"{x.type} cannot be expanded to {size}")
    return c(topi.broadcast_to, x, shape=tuple(kept[::-1]))


@converts("Tile")
def tile(c: Context, x: Value, repeats: Value) -> Value:
    return c(topi.tile, x, repeats=c.sizes(repeats, "a count of repeats", 0))


@converts("Concat", exact=True)
def concat(c: Context, head: Value, *tails: Value, axis: int) -> Value:
    b, at = c.builder, topi.resolve_axis(axis, head.ndim)
    if control.is_growing(b, head, at):
        return control.grow(b, head, tails, at)
    parts = [graph.widened(b, x) for x in (head, *tails)]
    return graph.narrowed(b, c(topi.concatenate, *parts, axis=axis), head.dtype)


def _saturated(index: Dim) -> Dim:
    """Exporters write "no end" as an extreme of int64, to which nothing can be added."""
    numbers = ir.find(ir.Const, ir.as_expr(index))
    is_huge = any(abs(number.value) > LARGEST_SIZE for number in numbers)
    return ir.as_dim(ir.clamp(index, -LARGEST_SIZE, LARGEST_SIZE)) if is_huge else index


def _position(index: Dim, size: Dim) -> Dim:
    """An end of a slice, counted from the back if it is negative. It may lie outside the axis."""
    if isinstance(index, int) and abs(index) >= LARGEST_SIZE:
        return size if index > 0 else -1
    return ir.select(ir.as_expr(index) < 0, index + size, index)


@converts("Slice")
def strided_slice(
    c: Context,
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Value | None = None,
) -> Value:
    firsts = [*map(_saturated, c.sizes(starts, "a start"))]
    stops = [*map(_saturated, c.sizes(ends, "an end"))]
    chosen = c.axes(range(len(firsts)) if axes is None else axes, x.ndim)
    strides = [1] * len(firsts) if steps is None else [*map(_saturated, c.sizes(steps, "a step"))]
    c.require(
        len(firsts) == len(stops) == len(chosen) == len(strides), "its lists differ in length"
    )
    columns = zip((firsts, stops, strides), (0, LARGEST_SIZE, 1), strict=True)
    rows = zip(
        *(spread(chosen, values, x.ndim, default) for values, default in columns), strict=True
    )
    for axis, (first, stop, stride) in enumerate(rows):
        if (first, stop, stride) == (0, LARGEST_SIZE, 1):
            continue
        c.require(~ir.equal(stride, 0), "its step must not be 0")
        size, forward = x.shape[axis], ir.as_expr(stride) > 0
        step = ir.clamp(stride, -LARGEST_SIZE, LARGEST_SIZE)
        # An end is clamped only where the slice is not empty anyway, which keeps sizes simple.
        start = ir.maximum(_position(first, size), 0)
        start = ir.select(forward, start, ir.minimum(start, size - 1))
        distance = ir.select(
            forward,
            ir.minimum(_position(stop, size), size) - start,
            start - ir.maximum(_position(stop, size), -1),
        )
        count = ir.maximum(ir.ceildiv(distance, abs(step)), 0)
        x = c.slice(x, axis, start, graph.settle(c.builder, count), 1 if count.hi <= 1 else step)
    return x


@converts("Split")
def split(
    c: Context,
    x: Value,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Value]:
    size, parts = x.shape[topi.resolve_axis(axis, x.ndim)], c.output_count
    if split is None:
        each = ir.ceildiv(size, parts)
        lengths = ir.as_shape(ir.clamp(size - at * each, 0, each) for at in range(parts))
        c.require(num_outputs in (None, parts), f"it has {parts} outputs, not {num_outputs}")
        c.require(
            num_outputs == parts or ir.equal(size % parts, 0),
            f"{size} must split into {parts} equal parts",
        )
    else:
        lengths = c.sizes(split, "the size of a part", 0)
        c.require(
            ir.equal(sum(lengths), size) & (len(lengths) == parts),
            f"its {parts} sizes must add up to {size}",
        )
    starts = ir.as_shape(itertools.accumulate(lengths, initial=0))
    pairs = zip(starts, lengths, strict=False)
    return [c.slice(x, axis, start, graph.settle(c.builder, count)) for start, count in pairs]


@converts("Pad")
def pad(
    c: Context,
    x: Value,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts, chosen = c.sizes(pads, "a width"), c.axes(axes, x.ndim)
    c.require(
        len(amounts) == 2 * len(chosen), f"it needs two widths for each of {len(chosen)} axes"
    )
    sides = amounts[: len(chosen)], amounts[len(chosen) :]
    widths = list(zip(*(spread(chosen, side, x.ndim, 0) for side in sides), strict=True))
    for size, (before, after) in zip(x.shape, widths, strict=True):
        c.require(before + size + after >= 0, f"{x.type} is too small for this padding")

    def padded(x: Value, widths: Sequence[tuple[Dim, Dim]], **options: Any) -> Value:
        """Each size that data decides becomes one symbol, or their products would be huge."""
        pairs = zip(x.shape, widths, strict=True)
        ends = [(a, ir.as_dim(graph.settle(c.builder, a + n + b) - a - n)) for n, (a, b) in pairs]
        return c(topi.pad, x, widths=tuple(ends), **options)

    if one_of(mode, "Pad with mode", "constant", "edge", "reflect", "wrap") != "constant":
        # What is cropped is gone before the rest is reflected or repeated.
        cropped, added = (
            [(ir.as_dim(limit(a, 0)), ir.as_dim(limit(b, 0))) for a, b in widths]
            for limit in (ir.minimum, ir.maximum)
        )
        return padded(padded(x, cropped), added, mode=mode)
    if not isinstance(value, Value) or value.type.size == 0:
        return padded(x, widths, value=value if isinstance(value, float) else 0)
    c.require(ir.equal(value.type.size, 1), f"its value must be one number, not {value.type}")
    if value.data is not None:
        return padded(x, widths, value=value.data.flat[0].item())
    inside = padded(c(topi.full, shape=x.shape, value=ir.TRUE), widths)
    return c(topi.where, inside, padded(x, widths), c.reshape(value, ()))


@converts("Gather", exact=True)
def gather(c: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c(topi.take, x, indices, axis=axis)


@converts("GatherElements")
def gather_elements(c: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c(topi.take_along_axis, x, indices, axis=axis)


@converts("GatherND")
def gather_nd(c: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return c(topi.gather_nd, x, indices, batch_axes=batch_dims)
