"""Operators that make tensors, rearrange them, or index into them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith import ir, topi
from tensmith.frontends.onnx.context import Context
from tensmith.frontends.onnx.converter import converts
from tensmith.graph import LARGEST_SIZE, Value, arithmetic, shaping
from tensmith.graph.context import Integers, one_of, spread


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
    return arithmetic.arange(c, start, limit, delta)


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
    return shaping.reshape(c, x, ir.as_shape(wanted))


@converts("Flatten")
def flatten(c: Context, x: Value, *, axis: int = 1) -> Value:
    c.require(-x.ndim <= axis <= x.ndim, f"there is no axis {axis} in {x.type}")
    return c.reshape(x, (ir.product(x.shape[:axis]), ir.product(x.shape[axis:])))


converts("Squeeze")(shaping.squeeze)
converts("Unsqueeze")(shaping.unsqueeze)


@converts("Transpose")
def transpose(c: Context, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return c(topi.transpose, x, axes=tuple(reversed(range(x.ndim))) if perm is None else perm)


@converts("Expand")
def expand(c: Context, x: Value, shape: Value) -> Value:
    return shaping.expand(c, x, c.sizes(shape, "a size", 0))


@converts("Tile")
def tile(c: Context, x: Value, repeats: Value) -> Value:
    return c(topi.tile, x, repeats=c.sizes(repeats, "a count of repeats", 0))


@converts("Concat", exact=True)
def concat(c: Context, head: Value, *tails: Value, axis: int) -> Value:
    return shaping.concatenate(c, [head, *tails], axis)


@converts("Slice")
def strided_slice(
    c: Context,
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, stops = c.sizes(starts, "a start"), c.sizes(ends, "an end")
    chosen = c.axes(range(len(firsts)) if axes is None else axes, x.ndim)
    strides = [1] * len(firsts) if steps is None else c.sizes(steps, "a step")
    c.require(
        len(firsts) == len(stops) == len(chosen) == len(strides), "its lists differ in length"
    )
    columns = zip((firsts, stops, strides), (0, LARGEST_SIZE, 1), strict=True)
    rows = zip(
        *(spread(chosen, values, x.ndim, default) for values, default in columns), strict=True
    )
    for axis, (first, stop, stride) in enumerate(rows):
        x = shaping.python_slice(c, x, axis, first, stop, stride)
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
    return shaping.split(c, x, axis, lengths)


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
    mode = one_of(mode, "Pad with mode", "constant", "edge", "reflect", "wrap")
    return shaping.pad(c, x, widths, value, mode)


@converts("Gather", exact=True)
def gather(c: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c(topi.take, x, indices, axis=axis)


@converts("GatherElements")
def gather_elements(c: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return c(topi.take_along_axis, x, indices, axis=axis)


@converts("GatherND")
def gather_nd(c: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return c(topi.gather_nd, x, indices, batch_axes=batch_dims)
