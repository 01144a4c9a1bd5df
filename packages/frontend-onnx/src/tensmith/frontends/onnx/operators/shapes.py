"""Operators that make tensors, rearrange them, or index into them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, expressions, numbers, one_of, sizes
from tensmith.graph import Value
from tensmith.ir import Dim

Integers = Value | Sequence[int]
"""An operand that was an attribute in early opsets, and is an input in later ones."""

_BEYOND_ANY_SIZE = 2**48


@converts("Constant")
def constant(
    c: Context,
    *,
    value: ir.Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = (value, None), (value_float, "float32"), (value_floats, "float32")
    for data, dtype in (*forms, (value_int, "int64"), (value_ints, "int64")):
        if data is not None:
            return c.builder.constant(data, dtype)
    raise ir.CompileError("it has no value")


def _counts(c: Context, value: Integers, role: str) -> ir.Shape:
    found = sizes(value, role)
    for size in found:
        c.require(size >= 0, f"{role} must not be negative, and is {ir.format_shape(found)}")
    return found


@converts("ConstantOfShape")
def constant_of_shape(c: Context, shape: Value, *, value: ir.Array | None = None) -> Value:
    fill = np.zeros(1, np.float32) if value is None else value
    c.require(fill.size == 1, "its value must have one element")
    return c(
        topi.full, shape=_counts(c, shape, "a shape"), value=ir.const(fill.flat[0], fill.dtype)
    )


@converts("Range")
def arange(c: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    c.require(all(x.type.size == 1 for x in (start, limit, delta)), "its inputs must be scalars")
    [step] = numbers(delta, "a Range's step")
    c.require(step != 0, "its step must not be 0")
    if start.dtype.is_float:
        steps = (
            numbers(limit, "a Range of floats")[0] - numbers(start, "a Range of floats")[0]
        ) / step
        c.require(math.isfinite(steps), "its ends must be finite")
        count: Dim = math.ceil(steps)
    else:
        distance = sizes(limit, "a Range")[0] - sizes(start, "a Range")[0]
        count = ir.ceildiv(distance if step > 0 else -distance, abs(step))
    [first] = expressions(start, "a Range")
    return c(
        topi.arange,
        count=ir.as_dim(ir.maximum(count, 0)),
        start=first,
        step=ir.const(step, start.dtype),
    )


@converts("Shape")
def shape(c: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    dims = x.shape[start:end]
    return c.builder.literal(map(ir.as_expr, dims), (len(dims),), ir.INT64)


@converts("Size")
def size(c: Context, x: Value) -> Value:
    return c.builder.literal([ir.as_expr(x.type.size)], (), ir.INT64)


@converts("Reshape")
def reshape(c: Context, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    wanted = list(sizes(shape, "a Reshape's shape"))
    message = f"{x.type} cannot be reshaped to {ir.format_shape(wanted)}"
    for at, size in enumerate(wanted):
        if size == 0 and not allowzero:
            c.require(at < x.ndim, message)
            wanted[at] = x.shape[at]
        elif size != -1 or wanted.count(-1) > 1:
            c.require(size >= 0, message)
            if not allowzero and at < x.ndim and size != x.shape[at]:
                # A size that turns out to be 0 would stand for the input's, which this is not.
                c.require((ir.as_expr(size) > 0) | ir.equal(x.shape[at], 0), message)
    if -1 in wanted:
        known = ir.product(size for size in wanted if size != -1)
        c.require(known != 0, message)
        rest = wanted[wanted.index(-1)] = ir.as_dim(x.type.size // known)
        if ir.product([rest, known]) != x.type.size:
            c.require(known > 0, message)
    return c.reshape(x, wanted)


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
    dropped = topi.resolve_axes(numbers(axes, "a list of axes"), x.ndim)
    for axis in dropped:
        c.require(ir.equal(x.shape[axis], 1), f"axis {axis} of {x.type} must have size 1")
    return c.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(c: Context, x: Value, axes: Integers) -> Value:
    added, shape = numbers(axes, "a list of axes"), list(x.shape)
    for axis in topi.resolve_axes(added, x.ndim + len(added)):
        shape.insert(axis, 1)
    return c.reshape(x, shape)


@converts("Transpose")
def transpose(c: Context, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return c(topi.transpose, x, axes=tuple(reversed(range(x.ndim))) if perm is None else perm)


@converts("Expand")
def expand(c: Context, x: Value, shape: Value) -> Value:
    return c(topi.broadcast_to, x, shape=_counts(c, shape, "an Expand's shape"))


@converts("Tile")
def tile(c: Context, x: Value, repeats: Value) -> Value:
    return c(topi.tile, x, repeats=_counts(c, repeats, "a Tile's repeats"))


@converts("Concat")
def concat(c: Context, *parts: Value, axis: int) -> Value:
    return c(topi.concatenate, *parts, axis=axis)


def _position(index: Dim, size: Dim) -> Dim:
    """An end of a slice, counted from the back if it is negative. It may lie outside the axis."""
    if isinstance(index, int) and abs(index) >= _BEYOND_ANY_SIZE:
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
    firsts, stops = sizes(starts, "a Slice's start"), sizes(ends, "a Slice's end")
    chosen = c.axes(range(len(firsts)) if axes is None else axes, x)
    strides = [1] * len(firsts) if steps is None else numbers(steps, "a Slice's step")
    c.require(
        len(firsts) == len(stops) == len(chosen) == len(strides), "its lists differ in length"
    )
    c.require(0 not in strides, "its step must not be 0")
    for axis, first, stop, step in zip(chosen, firsts, stops, strides, strict=True):
        size, step = x.shape[axis], max(min(step, _BEYOND_ANY_SIZE), -_BEYOND_ANY_SIZE)
        # An end is clamped only where the slice is not empty anyway, which keeps sizes simple.
        start = ir.maximum(_position(first, size), 0)
        if step > 0:
            distance = ir.minimum(_position(stop, size), size) - start
        else:
            start = ir.minimum(start, size - 1)
            distance = start - ir.maximum(_position(stop, size), -1)
        count = ir.as_dim(ir.maximum(ir.ceildiv(distance, abs(step)), 0))
        step = 1 if ir.as_expr(count).hi <= 1 else step
        x = c(topi.strided_slice, x, axis=axis, start=ir.as_dim(start), count=count, step=step)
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
        lengths = _counts(c, split, "a Split's sizes")
        c.require(
            ir.equal(sum(lengths), size) & (len(lengths) == parts),
            f"its {parts} sizes must add up to {size}",
        )
    starts = ir.as_shape(itertools.accumulate(lengths, initial=0))
    pairs = zip(starts, lengths, strict=False)
    return [
        c(topi.strided_slice, x, axis=axis % x.ndim, start=start, count=count)
        for start, count in pairs
    ]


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
    amounts = sizes(pads, "a Pad's widths")
    chosen = c.axes(axes, x)
    c.require(
        len(amounts) == 2 * len(chosen), f"it needs two widths for each of {len(chosen)} axes"
    )
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.ndim
    for at, axis in enumerate(chosen):
        widths[axis] = amounts[at], amounts[len(chosen) + at]
    if one_of(mode, "Pad with mode", "constant", "edge", "reflect", "wrap") == "constant":
        fill = next(iter(numbers(value, "a Pad's value")), 0) if isinstance(value, Value) else value
        return c(topi.pad, x, widths=tuple(widths), value=0 if fill is None else fill)
    # What is cropped is gone before the rest is reflected or repeated.
    cropped, added = (
        tuple((ir.as_dim(limit(a, 0)), ir.as_dim(limit(b, 0))) for a, b in widths)
        for limit in (ir.minimum, ir.maximum)
    )
    return c(topi.pad, c(topi.pad, x, widths=cropped), widths=added, mode=mode)


@converts("Gather")
def gather(c: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c(topi.take, x, indices, axis=axis)


@converts("GatherElements")
def gather_elements(c: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c(topi.take_along_axis, x, indices, axis=axis)


@converts("GatherND")
def gather_nd(c: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return c(topi.gather_nd, x, indices, batch_axes=batch_dims)
