"""Operators that make tensors or rearrange them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensmith import ir, topi
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, Results, converts
from tensmith.frontends.tensorflow.operands import Complex, Opaque, Operand, tensor
from tensmith.graph import Value, arithmetic, arrays, blocks, shaping, slicing
from tensmith.graph.context import numbers, one_of


def integer(c: Context, x: Value, role: str = "an axis") -> int:
    """An input that must be one constant."""
    c.require(x.type.size == 1, f"{role} must be one number, not {x.type}")
    return int(numbers(x, role)[0])


@converts("Const", "HostConst", raw=True)
def constant(c: Context, *, value: Any) -> Operand:
    if schema.numeric_type(value.dtype):
        return c.builder.constant(schema.array(value))
    texts = tuple(x.decode(errors="replace") for x in value.string_val)
    return Opaque(schema.kind_of(value.dtype), texts)


@converts("Placeholder", raw=True)
def placeholder(c: Context, *, dtype: int, shape: Any) -> Operand:
    return Opaque("a Placeholder that is not among the signature's inputs")


@converts("Identity", "IdentityN", "StopGradient", "Snapshot", "DeepCopy", raw=True)
def identity(c: Context, *inputs: Operand) -> Sequence[Operand]:
    return inputs


@converts("PlaceholderWithDefault", "PreventGradient", "GuaranteeConst", raw=True)
def annotated(c: Context, x: Operand, *, shape: Any = None, message: str = "") -> Operand:
    return x


@converts("EnsureShape")
def ensure_shape(c: Context, x: Value, *, shape: Any) -> Value:
    if (sizes := schema.sizes(shape)) is None:
        return x
    c.require(len(sizes) == x.ndim, f"{x.type} must have {len(sizes)} axes")
    wanted = [own if size is None else size for own, size in zip(x.shape, sizes, strict=True)]
    message = f"{x.type} must have the shape {ir.format_shape(wanted)}"
    c.require(ir.all_of(map(ir.equal, x.shape, wanted)), message)
    return c.reshape(x, wanted)


def _shape_of(c: Context, x: Operand) -> ir.Shape:
    return x.parts.shape[:-1] if isinstance(x, Complex) else tensor(c.builder, x).shape


@converts("Shape", "ShapeN", "VariableShape", raw=True)
def shape(c: Context, *inputs: Operand, out_type: int) -> list[Value]:
    shapes, dtype = [_shape_of(c, x) for x in inputs], schema.element_type(out_type)
    return [c.builder.literal(map(ir.as_expr, sizes), (len(sizes),), dtype) for sizes in shapes]


def _concatenate(c: Context, axis: Value, *parts: Value) -> Value:
    c.require(len(parts) > 0, "there are no tensors to join")
    return shaping.concatenate(c, parts, integer(c, axis))


def _pad(c: Context, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return shaping.pad(c, x, slicing.pairs(c, paddings, x.ndim), value)


def _roll(c: Context, x: Value, shifts: Value, axes: Value) -> Value:
    distances, chosen = c.sizes(shifts, "a shift"), numbers(axes, "an axis")
    c.require(len(distances) == len(chosen), "it needs one shift for each axis")
    for distance, axis in zip(distances, chosen, strict=True):
        size = x.shape[topi.resolve_axis(axis, x.ndim)]
        moved = ir.as_dim(distance % ir.maximum(size, 1))
        parts = c.slice(x, axis, size - moved, moved), c.slice(x, axis, 0, size - moved)
        x = c(topi.concatenate, *parts, axis=axis)
    return x


_PLAIN: dict[str, Callable[..., Results]] = {
    "BatchToSpaceND": blocks.batch_to_space,
    "BroadcastArgs": arrays.broadcast_args,
    "BroadcastTo": arrays.broadcast_to,
    "Concat": _concatenate,
    "ConcatV2": lambda c, *inputs: _concatenate(c, inputs[-1], *inputs[:-1]),
    "ExpandDims": shaping.unsqueeze,
    "Fill": lambda c, sizes, value: arrays.filled(c, c.sizes(sizes, "a size", 0), value),
    "OnesLike": lambda c, x: arrays.filled(c, x.shape, c.scalar(1, x.dtype)),
    "Pad": _pad,
    "PadV2": _pad,
    "Range": arithmetic.arange,
    "Rank": lambda c, x: c.scalar(x.ndim, ir.INT32),
    "Reshape": lambda c, x, sizes: shaping.reshape(c, x, c.sizes(sizes, "a size", -1)),
    "ReverseV2": arrays.reverse,
    "Roll": _roll,
    "Size": lambda c, x: c.scalar(x.type.size, ir.INT64),
    "Slice": slicing.sized_slice,
    "SpaceToBatchND": blocks.space_to_batch,
    "StridedSlice": slicing.masked_slice,
    "Tile": lambda c, x, counts: c(topi.tile, x, repeats=c.sizes(counts, "a count", 0)),
    "ZerosLike": lambda c, x: arrays.zeros(c, x.shape, x.dtype),
}
for _name, _function in _PLAIN.items():
    converts(_name)(_function)


@converts("Transpose", "ConjugateTranspose")
def transpose(c: Context, x: Value, order: Value) -> Value:
    given = numbers(order, "an order of axes")
    axes = tuple(topi.resolve_axis(axis, x.ndim) for axis in given)
    return x if axes == tuple(range(x.ndim)) else c(topi.transpose, x, axes=axes)


@converts("Squeeze")
def squeeze(c: Context, x: Value, *, squeeze_dims: tuple[int, ...]) -> Value:
    return shaping.squeeze(c, x, squeeze_dims or None)


@converts("Pack")
def pack(c: Context, *parts: Value, axis: int) -> Value:
    c.require(len(parts) > 0, "there are no tensors to join")
    return slicing.stack(c, parts, axis)


@converts("Unpack")
def unpack(c: Context, x: Value, *, num: int, axis: int) -> list[Value]:
    return slicing.unstack(c, x, axis, num)


@converts("Split")
def split(c: Context, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return slicing.split_evenly(c, x, integer(c, axis), num_split)


@converts("SplitV")
def split_by_sizes(c: Context, x: Value, sizes: Value, axis: Value) -> list[Value]:
    return slicing.split_by_sizes(c, x, integer(c, axis), sizes)


@converts("MirrorPad")
def mirror_pad(c: Context, x: Value, paddings: Value, *, mode: str) -> Value:
    is_symmetric = one_of(mode, "MirrorPad with mode", "REFLECT", "SYMMETRIC") == "SYMMETRIC"
    return slicing.mirror_pad(c, x, paddings, is_symmetric)


def _move_blocks(
    move: Callable[..., Value], c: Context, x: Value, *, block_size: int, data_format: str
) -> Value:
    is_last = one_of(data_format, "blocks with data_format", "NHWC", "NCHW") == "NHWC"
    return move(c, x, block_size, "NHWC" if is_last else "DCR")


def _move_squares(
    move: Callable[..., Value], c: Context, x: Value, widths: Value, *, block_size: int
) -> Value:
    return move(c, x, (block_size, block_size), widths)


converts("DepthToSpace")(functools.partial(_move_blocks, blocks.depth_to_space))
converts("SpaceToDepth")(functools.partial(_move_blocks, blocks.space_to_depth))
converts("BatchToSpace")(functools.partial(_move_squares, blocks.batch_to_space))
converts("SpaceToBatch")(functools.partial(_move_squares, blocks.space_to_batch))
