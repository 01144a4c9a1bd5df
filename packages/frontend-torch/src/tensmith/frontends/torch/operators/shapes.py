"""Operators that rearrange elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensmith import graph, ir, topi
from tensmith.frontends.torch.context import Context, Ints, Operand, Sizes, converts, example
from tensmith.frontends.torch.tensors import memory_order
from tensmith.graph import LARGEST_SIZE, Value, shaping
from tensmith.ir import Dim
from tensmith.topi import matrices, movement, scatter
from tensmith.topi.shapes import replaced
from torch.fx.experimental.symbolic_shapes import statically_known_true


@converts("view.default", "view_copy.default", "_unsafe_view")
def view(c: Context, x: Value, shape: Sizes) -> Value:
    return shaping.reshape(c, x, shape)


@converts("permute", "permute_copy")
def permute(c: Context, x: Value, axes: Ints) -> Value:
    order = tuple(axis % x.ndim for axis in axes)
    return x if order == tuple(range(x.ndim)) else c(topi.transpose, x, axes=order)


@converts("squeeze.dim", "squeeze.dims")
def squeeze(c: Context, x: Value, axes: Ints | int) -> Value:
    """The trace says which sizes are 1, since the rank depends on it."""
    chosen = {axis % x.ndim for axis in ([axes] if isinstance(axes, int) else axes) if x.ndim}
    dropped = [at for at in chosen if str(example(c.node.args[0]).shape[at]) == "1"]
    for at in chosen.difference(dropped):
        message = f"axis {at} of {x.type} must not be 1, or squeezing would change the rank"
        c.require(~ir.equal(x.shape[at], 1), message)
    return shaping.squeeze(c, x, dropped) if dropped else x


@converts("unsqueeze")
def unsqueeze(c: Context, x: Value, axis: int) -> Value:
    return shaping.unsqueeze(c, x, [axis])


@converts("expand")
def expand(c: Context, x: Value, shape: Sizes, *, implicit: bool) -> Value:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    sizes = ir.as_shape(old if new == -1 else new for old, new in zip(own, shape, strict=True))
    return x if sizes == x.shape else shaping.expand(c, x, sizes)


@converts("repeat")
def repeat(c: Context, x: Value, counts: Sizes) -> Value:
    x = c.reshape(x, (1,) * (len(counts) - x.ndim) + x.shape)
    return c(topi.tile, x, repeats=ir.as_shape(counts))


@converts("flip")
def flip(c: Context, x: Value, axes: Ints) -> Value:
    return functools.reduce(c.flip, axes if x.ndim else (), x)


@converts("cat")
def concatenate(c: Context, parts: Sequence[Value], axis: int) -> Value:
    """An empty vector may stand beside tensors of any shape."""
    kept = [c.cast(x, c.result_type.wide) for x in parts if x.shape != (0,)]
    if len(kept) < 2:
        return kept[0] if kept else parts[0]
    return shaping.concatenate(c, kept, axis)


@converts("slice.Tensor")
def slice_(
    c: Context, x: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim
) -> Value:
    ends = 0 if start is None else start, LARGEST_SIZE if stop is None else stop
    return shaping.python_slice(c, x, topi.resolve_axis(axis, x.ndim), *ends, step)


def _position(c: Context, index: Dim, size: Dim) -> Dim:
    at = ir.as_expr(index)
    c.require((at >= -size) & (at < size), f"the index {index} must lie within {size} elements")
    return ir.as_dim(ir.select(at < 0, at + size, at))


@converts("select.int")
def select(c: Context, x: Value, axis: int, index: Dim) -> Value:
    return shaping.squeeze(c, c.slice(x, axis, _position(c, index, x.shape[axis]), 1), [axis])


@converts("split_with_sizes")
def split(c: Context, x: Value, lengths: Sizes, axis: int) -> list[Value]:
    c.require(ir.equal(sum(lengths), x.shape[axis]), f"its sizes must add up to {x.shape[axis]}")
    return shaping.split(c, x, axis, lengths)


def _pad(mode: str, c: Context, x: Value, widths: Sizes, value: Operand = 0) -> Value:
    """The widths start at the last axis."""
    pairs = [*zip(widths[::2], widths[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    if mode == "constant":
        return shaping.pad(c, x, pairs, c.tensor(value, x.dtype))
    for size, pair in zip(x.shape, pairs, strict=True):
        if mode == "reflect" and pair != (0, 0):
            c.require(ir.maximum(*pair) < size, f"{x.type} is too small to mirror this far")
    return c(topi.pad, x, widths=tuple(pairs), mode=mode)


converts("constant_pad_nd")(functools.partial(_pad, "constant"))
converts(*(f"reflection_pad{n}d" for n in "123"))(functools.partial(_pad, "reflect"))
converts(*(f"replication_pad{n}d" for n in "123"))(functools.partial(_pad, "edge"))


@converts("diagonal.default")
def diagonal(c: Context, x: Value, offset: int, first: int, second: int) -> Value:
    axes, starts = (first % x.ndim, second % x.ndim), (max(-offset, 0), max(offset, 0))
    rows, columns = (x.shape[axis] - start for axis, start in zip(axes, starts, strict=True))
    count = ir.maximum(ir.minimum(rows, columns), 0)
    for axis, start in zip(axes, starts, strict=True):
        x = c.slice(x, axis, start, count)
    others = iter(range(x.ndim))
    places = tuple(x.ndim - 2 if at in axes else next(others) for at in range(x.ndim))
    return c(matrices.diagonal, x, axes=places)


def _strided(c: Context, x: Value, shape: Sizes, strides: Sizes, offset: Dim = 0) -> Value:
    sizes, steps, flat = ir.as_shape(shape), ir.as_shape(strides), c.reshape(x, [x.type.size])
    return c(movement.strided, flat, shape=sizes, strides=steps, offset=offset)


@converts("unfold")
def unfold(c: Context, x: Value, axis: int, size: int, step: int) -> Value:
    if not x.ndim:
        return _strided(c, x, [size], [1])
    axis, strides = axis % x.ndim, [ir.product(x.shape[at + 1 :]) for at in range(x.ndim)]
    shape = replaced(x.shape, axis, (x.shape[axis] - size) // step + 1)
    steps = replaced(strides, axis, strides[axis] * step)
    return _strided(c, x, [*shape, size], [*steps, strides[axis]])


@converts("as_strided", "as_strided_copy")
def as_strided(c: Context, x: Value, shape: Sizes, strides: Sizes, offset: Dim | None) -> Value:
    """It reads the memory behind a tensor, all of which the tensor must show."""
    traced = example(c.node.args[0])
    order = memory_order(traced)
    if order is None or not statically_known_true(traced.storage_offset() == 0):
        raise ir.UnsupportedError("as_strided of a part of a tensor")
    return _strided(c, permute(c, x, order), shape, strides, 0 if offset is None else offset)


def _written_through(
    view: Callable[..., Value], c: Context, x: Value, source: Value, *arguments: Any
) -> Value:
    """`x`, with `source` in the place of a view of it."""
    places = view(c, c.reshape(c.positions(x.type.size), x.shape), *arguments)
    flat = [c.reshape(y, [y.type.size]) for y in (x, places, c.cast(source, x.dtype))]
    return c.reshape(c(scatter.scatter_along_axis, *flat), x.shape)


converts("diagonal_scatter")(functools.partial(_written_through, diagonal))


@converts("slice_scatter")
def slice_scatter(
    c: Context, x: Value, source: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim
) -> Value:
    if step != 1:
        return _written_through(slice_, c, x, source, axis, start, stop, step)
    size, before = x.shape[axis], slice_(c, x, axis, 0, 0 if start is None else start, 1)
    end = before.shape[axis] + source.shape[axis]
    after = c.slice(x, axis, end, graph.settle(c.builder, size - end))
    return c(topi.concatenate, before, c.cast(source, x.dtype), after, axis=axis)


@converts("select_scatter")
def select_scatter(c: Context, x: Value, source: Value, axis: int, index: Dim) -> Value:
    start = _position(c, index, x.shape[axis])
    return slice_scatter(c, x, shaping.unsqueeze(c, source, [axis]), axis, start, start + 1, 1)
