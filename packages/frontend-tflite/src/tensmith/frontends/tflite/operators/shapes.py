"""Operators that make tensors, or rearrange them."""

from __future__ import annotations

import functools

from tensmith import graph, ir, topi
from tensmith.frontends.tflite.converter import Complex, Context, converts, on_parts
from tensmith.graph import Value, arithmetic, arrays, blocks, shaping, slicing
from tensmith.graph.context import numbers, one_of
from tensmith.topi import random


def _axis(axis: Value) -> int:
    if len(given := numbers(axis, "an axis")) != 1 or not axis.dtype.is_integer:
        raise ir.TypeCheckError(f"an axis must be one integer, not {axis.type}")
    return int(given[0])


def _shape(x: Value | Complex) -> ir.Shape:
    return (x if isinstance(x, Value) else x.real).shape


@converts("SHAPE", exact=True)
def shape_of(c: Context, x: Value | Complex) -> Value:
    return c.builder.literal(map(ir.as_expr, _shape(x)), (len(_shape(x)),), c.dtype())


@converts("RANK", exact=True)
def rank(c: Context, x: Value) -> Value:
    return c.scalar(x.ndim, c.dtype())


@converts("ZEROS_LIKE")
def zeros_like(c: Context, x: Value) -> Value:
    return arrays.zeros(c, x.shape, x.dtype)


@converts("FILL")
def fill(c: Context, shape: Value, value: Value) -> Value:
    return arrays.filled(c, c.sizes(shape, "a size", 0), value)


converts("BROADCAST_TO")(arrays.broadcast_to)
converts("REVERSE_V2")(arrays.reverse)
converts("RANGE")(arithmetic.arange)
converts("BROADCAST_ARGS")(arrays.broadcast_args)
converts("MATRIX_DIAG")(arrays.matrix_diag)
converts("MATRIX_SET_DIAG")(arrays.matrix_set_diag)


def _random(
    op: graph.Operator, c: Context, shape: Value, *, seed: int = 0, seed2: int = 0
) -> Value:
    c.require(c.dtype().is_float, f"it cannot draw {c.dtype()}")
    return c(
        op, shape=c.sizes(shape, "a size", 0), draw=arrays.draw(c, seed, seed2), dtype=c.dtype()
    )


converts("RANDOM_UNIFORM")(functools.partial(_random, random.uniform))
converts("RANDOM_STANDARD_NORMAL")(functools.partial(_random, random.normal))


@converts("MULTINOMIAL")
def multinomial(c: Context, logits: Value, count: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    samples, draw = c.size(count, "its count of samples", 0), arrays.draw(c, seed, seed2)
    return c(random.categorical, logits, count=samples, draw=draw, dtype=c.dtype())


@converts("RESHAPE")
def reshape(
    c: Context, x: Value | Complex, shape: Value | None = None, *, new_shape: tuple[int, ...] = ()
) -> Value | Complex:
    """Old files have the shape as an option, in which a lone 0 stands for a scalar's."""
    if shape is not None and shape.ndim == 1:
        sizes = c.sizes(shape, "a size", -1)
    else:
        sizes = c.sizes(() if new_shape == (0,) else new_shape, "a size", -1)
    return on_parts(x, lambda x: shaping.reshape(c, x, sizes))


@converts("SQUEEZE")
def squeeze(
    c: Context, x: Value | Complex, *, squeeze_dims: tuple[int, ...] = ()
) -> Value | Complex:
    return on_parts(x, lambda x: shaping.squeeze(c, x, squeeze_dims or None))


@converts("EXPAND_DIMS")
def expand_dims(c: Context, x: Value | Complex, axis: Value) -> Value | Complex:
    return on_parts(x, lambda x: shaping.unsqueeze(c, x, c.reshape(axis, ())))


@converts("TRANSPOSE")
def transpose(c: Context, x: Value, order: Value) -> Value:
    return c(topi.transpose, x, axes=tuple(c.axes(numbers(order, "an order of axes"), x.ndim)))


@converts("TILE")
def tile(c: Context, x: Value, repeats: Value) -> Value:
    return c(topi.tile, x, repeats=c.sizes(repeats, "a count of repeats", 0))


@converts("CONCATENATION", exact=True)
def concatenate(
    c: Context, first: Value, *others: Value, axis: int = 0, fused_activation_function: str = "NONE"
) -> Value:
    one_of(fused_activation_function, "CONCATENATION with fused_activation_function", "NONE")
    return shaping.concatenate(c, [first, *others], axis)


@converts("PACK")
def pack(c: Context, first: Value, *others: Value, axis: int = 0) -> Value:
    return slicing.stack(c, [first, *others], axis)


@converts("UNPACK")
def unpack(c: Context, x: Value, *, axis: int = 0) -> list[Value]:
    return slicing.unstack(c, x, axis, len(c.outputs))


@converts("SPLIT")
def split(c: Context, axis: Value, x: Value) -> list[Value]:
    return slicing.split_evenly(c, x, _axis(axis), len(c.outputs))


@converts("SPLIT_V")
def split_by_sizes(c: Context, x: Value, sizes: Value, axis: Value) -> list[Value]:
    return slicing.split_by_sizes(c, x, _axis(axis), sizes)


@converts("SLICE")
def sized_slice(c: Context, x: Value, begin: Value, size: Value) -> Value:
    return slicing.sized_slice(c, x, begin, size)


@converts("STRIDED_SLICE")
def strided_slice(
    c: Context,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """With `offset`, an end is counted from its start."""
    end = c(topi.add, begin, end) if offset else end
    if firsts := begin_mask & shrink_axis_mask:  # TensorFlow would ignore the mask on such an axis
        kept = [~firsts >> at & 1 for at in range(len(c.sizes(begin, "a start")))]
        begin = c(topi.multiply, begin, c.builder.constant(kept, begin.dtype))
    return slicing.masked_slice(
        c,
        x,
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@converts("PAD", "PADV2")
def pad(c: Context, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return shaping.pad(c, x, slicing.pairs(c, paddings, x.ndim), value)


@converts("MIRROR_PAD")
def mirror_pad(c: Context, x: Value, paddings: Value, *, mode: str = "REFLECT") -> Value:
    one_of(mode, "MIRROR_PAD with mode", "REFLECT", "SYMMETRIC")
    return slicing.mirror_pad(c, x, paddings, mode == "SYMMETRIC")


@converts("DEPTH_TO_SPACE")
def depth_to_space(c: Context, x: Value, *, block_size: int) -> Value:
    return blocks.depth_to_space(c, x, block_size)


@converts("SPACE_TO_DEPTH")
def space_to_depth(c: Context, x: Value, *, block_size: int) -> Value:
    return blocks.space_to_depth(c, x, block_size)


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(c: Context, x: Value, block: Value, paddings: Value) -> Value:
    return blocks.space_to_batch(c, x, block, paddings)


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(c: Context, x: Value, block: Value, crops: Value) -> Value:
    return blocks.batch_to_space(c, x, block, crops)
