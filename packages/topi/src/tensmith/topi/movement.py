"""Operators that rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal, get_args

from tensmith import ir, te
from tensmith.ir import Dim, Expr, Guard, Shape
from tensmith.te import Tensor
from tensmith.topi.creation import choose
from tensmith.topi.shapes import (
    broadcast_read,
    broadcast_shapes,
    regroupings,
    replaced,
    resolve_axis,
    same_size,
)

Padding = tuple[tuple[Dim, Dim], ...]
"""The elements to add before and after, along each axis."""
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def reshape(x: Tensor, *, shape: Shape) -> Tensor:
    message = f"{x.type} cannot be reshaped to {ir.format_shape(shape)}"
    guards = ir.require(ir.equal(x.type.size, ir.product(shape)), message)
    runs = list(regroupings(x.shape, shape))

    def element(*at: Expr) -> Expr:
        positions = [ir.unravel(ir.ravel(at[new], shape[new]), x.shape[old]) for old, new in runs]
        return x[list(itertools.chain(*positions))]

    return te.compute(shape, element, "reshape", guards)


def transpose(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    if sorted(axes) != list(range(x.ndim)):
        raise ir.TypeCheckError(f"{list(axes)} is not an order of the axes of {x.type}")
    return te.compute(
        [x.shape[axis] for axis in axes],
        lambda *at: x[[at[axes.index(axis)] for axis in range(x.ndim)]],
        "transpose",
    )


def broadcast_to(x: Tensor, *, shape: Shape) -> Tensor:
    """`x` broadcast against `shape`."""
    result, guards = broadcast_shapes(x.shape, shape)
    return te.compute(result, lambda *at: broadcast_read(x, at), "broadcast", guards)


def stretch(x: Tensor, *, shape: Shape) -> Tensor:
    """`x` in a shape of the same rank. It is repeated along the axes whose size turns out as 1."""
    message = f"{x.type} must broadcast to {ir.format_shape(shape)}"
    pairs = list(zip(x.shape, shape, strict=True))
    guards = [g for a, b in pairs for g in ir.require(ir.equal(a, b) | ir.equal(a, 1), message)]

    def element(*at: Expr) -> Expr:
        source = [
            i if a == b else i * ir.minimum(a - 1, 1) for i, (a, b) in zip(at, pairs, strict=True)
        ]
        if x.shape[-1:] == shape[-1:]:
            return x[source]
        # Either side is a plain vector, where a stride that is not known would be a gather.
        return ir.select(ir.equal(x.shape[-1], 1), x[[*source[:-1], 0]], x[[*source[:-1], at[-1]]])

    return te.compute(shape, element, "stretch", guards)


def tile(x: Tensor, *, repeats: Shape) -> Tensor:
    if len(repeats) != x.ndim:
        raise ir.TypeCheckError(f"{x.type} needs {x.ndim} repeat counts, not {len(repeats)}")
    return te.compute(
        [size * count for size, count in zip(x.shape, repeats, strict=True)],
        lambda *at: x[[i % size for i, size in zip(at, x.shape, strict=True)]],
        "tile",
    )


def strided_slice(x: Tensor, *, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Tensor:
    """`count` elements along one axis, from `start`, `step` apart. They must all exist."""
    axis = resolve_axis(axis, x.ndim)
    ends = ir.as_expr(start), ir.as_expr(start + (count - 1) * step)
    inside = ir.all_of((end >= 0) & (end < x.shape[axis]) for end in ends)
    message = f"the slice must lie within {x.type}"
    guards = ir.require(count >= 0, message) + ir.require(ir.equal(count, 0) | inside, message)
    return te.compute(
        replaced(x.shape, axis, count),
        lambda *at: x[replaced(at, axis, start + at[axis] * step)],
        "slice",
        guards,
    )


def strided(x: Tensor, *, shape: Shape, strides: Shape, offset: Dim) -> Tensor:
    """A view of a vector. No stride may be negative."""
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    inside = ir.all_of(ir.as_expr(n) >= 0 for n in (offset, *strides, x.shape[0] - 1 - last))
    guards = ir.require(ir.equal(ir.product(shape), 0) | inside, f"it must lie within {x.type}")

    def element(*at: Expr) -> Expr:
        return x[offset + sum(i * stride for i, stride in zip(at, strides, strict=True))]

    return te.compute(shape, element, "strided", guards)


def concatenate(*parts: Tensor, axis: int) -> Tensor:
    ir.require(len(parts) > 0, "there are no tensors to join")
    first = parts[0]
    axis = resolve_axis(axis, first.ndim)
    shape = list(first.shape)
    guards: list[Guard] = []
    for part in parts[1:]:
        message = f"{first.type} and {part.type} may differ only along axis {axis} to be joined"
        if part.ndim != first.ndim or part.dtype is not first.dtype:
            raise ir.TypeCheckError(message)
        for at in set(range(first.ndim)) - {axis}:
            shape[at], needed = same_size(shape[at], part.shape[at], message)
            guards += needed
    parts = tuple(part for part in parts if part.shape[axis] != 0) or (first,)
    *starts, shape[axis] = itertools.accumulate([part.shape[axis] for part in parts], initial=0)

    def element(*at: Expr) -> Expr:
        pairs = zip(parts, starts, strict=True)
        reads = [part[replaced(at, axis, at[axis] - start)] for part, start in pairs]
        return choose(at[axis], reads, starts)

    return te.compute(shape, element, "concatenate", guards)


def pad(
    x: Tensor,
    *,
    widths: Padding,
    mode: PadMode = "constant",
    value: float = 0,
) -> Tensor:
    """`x` extended along each axis. A negative width removes elements."""
    if mode not in (modes := get_args(PadMode)):
        raise ir.UnsupportedError(f"there is no padding {mode!r}; choose from {', '.join(modes)}")
    if len(widths) != x.ndim:
        raise ir.TypeCheckError(f"{x.type} needs {x.ndim} pairs of widths, not {len(widths)}")
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    message = f"{x.type} is too small for this padding"
    guards = [guard for size in shape for guard in ir.require(size >= 0, message)]
    if mode != "constant":
        for size, width in zip(x.shape, widths, strict=True):
            guards += ir.require(ir.all_of(ir.equal(n, 0) for n in width) | (size > 0), message)

    def source(i: Expr, size: Dim) -> Expr:
        if mode == "edge":
            return ir.clamp(i, 0, size - 1)
        if mode == "wrap":
            return i % size
        if mode == "symmetric":
            return ir.minimum(i % (2 * size), 2 * size - 1 - i % (2 * size))
        period = ir.maximum(2 * size - 2, 1)
        return ir.minimum(i % period, period - i % period)

    def element(*at: Expr) -> Expr:
        shifted = [i - before for i, (before, _) in zip(at, widths, strict=True)]
        if mode == "constant":
            return read_or(x, shifted, value)
        axes = zip(shifted, x.shape, widths, strict=True)
        indices = [i if width == (0, 0) else source(i, size) for i, size, width in axes]
        if widths[-1:] in ((), ((0, 0),)):
            return x[indices]
        # Said apart, the inside of a row is read as plain vectors.
        inside = (shifted[-1] >= 0) & (shifted[-1] < x.shape[-1])
        return ir.select(inside, x[[*indices[:-1], shifted[-1]]], x[indices])

    return te.compute(shape, element, "pad", guards)


def read_or(x: Tensor, indices: Sequence[Expr], fill: float) -> Expr:
    """An element of `x`, or `fill` where the indices lie outside it."""
    return ir.select(x[indices].in_bounds, x[indices], fill)
