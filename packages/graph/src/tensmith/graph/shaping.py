"""Reshaping, slicing and padding by sizes that may depend on data, for all frontends to share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tensmith import ir, topi
from tensmith.graph import control
from tensmith.graph.context import Context, Integers
from tensmith.graph.core import LARGEST_SIZE, Value
from tensmith.graph.precision import narrowed, widened
from tensmith.graph.sizes import broadcast, settle
from tensmith.ir import Dim


def reshape(c: Context, x: Value, sizes: Sequence[Dim]) -> Value:
    """One of the sizes may be -1, which stands for what the others leave."""
    message = f"{x.type} cannot be reshaped to {ir.format_shape(sizes)}"
    wanted = [ir.as_expr(size) for size in sizes]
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
    return c.reshape(x, [settle(c.builder, size) for size in wanted])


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


def unsqueeze(c: Context, x: Value, axes: Integers) -> Value:
    rank = x.ndim + len(c.sizes(axes, "an axis"))

    def with_ones(c: Context, added: tuple[int, ...]) -> Value:
        sizes = iter(x.shape)
        return c.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])

    return c.with_axes(axes, rank, with_ones)


def expand(c: Context, x: Value, sizes: ir.Shape) -> Value:
    """`x` and the sizes, broadcast against each other."""
    [x] = broadcast(c.builder, [x], sizes)
    # A size of the shape that turns out to be 1 gives way to the tensor's.
    pairs = itertools.zip_longest(sizes[::-1], x.shape[::-1][: len(sizes)], fillvalue=1)
    kept = [size if own == 1 else own for size, own in pairs]
    for size, own in zip(sizes[::-1], kept, strict=True):
        c.require(ir.equal(size, own) | ir.equal(size, 1), f"{x.type} cannot be expanded to {size}")
    return c(topi.broadcast_to, x, shape=tuple(kept[::-1]))


def concatenate(c: Context, parts: Sequence[Value], axis: int) -> Value:
    head, *tails = parts
    b, at = c.builder, topi.resolve_axis(axis, head.ndim)
    if control.is_growing(b, head, at):
        return control.grow(b, head, tails, at)
    wide = [widened(b, x) for x in parts]
    return narrowed(b, c(topi.concatenate, *wide, axis=axis), head.dtype)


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


def python_slice(c: Context, x: Value, axis: int, first: Dim, stop: Dim, stride: Dim = 1) -> Value:
    """`first:stop:stride` along an axis. `LARGEST_SIZE` and its negative stand for no end."""
    first, stop, stride = map(_saturated, (first, stop, stride))
    if (first, stop, stride) == (0, LARGEST_SIZE, 1):
        return x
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
    return c.slice(x, axis, start, settle(c.builder, count), 1 if count.hi <= 1 else step)


def split(c: Context, x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    """Consecutive parts of an axis."""
    starts = ir.as_shape(itertools.accumulate(lengths, initial=0))
    pairs = zip(starts, lengths, strict=False)
    return [c.slice(x, axis, start, settle(c.builder, count)) for start, count in pairs]


def pad(
    c: Context,
    x: Value,
    widths: Sequence[tuple[Dim, Dim]],
    value: Value | float | None = None,
    mode: str = "constant",
) -> Value:
    """A negative width crops. The modes are those of `topi.pad`."""
    for size, (before, after) in zip(x.shape, widths, strict=True):
        c.require(before + size + after >= 0, f"{x.type} is too small for this padding")

    def padded(x: Value, widths: Sequence[tuple[Dim, Dim]], **options: Any) -> Value:
        """Each size that data decides becomes one symbol, or their products would be huge."""
        pairs = zip(x.shape, widths, strict=True)
        ends = [(a, ir.as_dim(settle(c.builder, a + n + b) - a - n)) for n, (a, b) in pairs]
        return c(topi.pad, x, widths=tuple(ends), **options)

    if mode != "constant":
        # What is cropped is gone before the rest is reflected or repeated.
        cropped, added = (
            [(ir.as_dim(limit(a, 0)), ir.as_dim(limit(b, 0))) for a, b in widths]
            for limit in (ir.minimum, ir.maximum)
        )
        return padded(padded(x, cropped), added, mode=mode)
    if not isinstance(value, Value) or value.type.size == 0:
        return padded(x, widths, value=value if isinstance(value, int | float) else 0)
    c.require(ir.equal(value.type.size, 1), f"its value must be one number, not {value.type}")
    if value.data is not None:
        return padded(x, widths, value=value.data.flat[0].item())
    inside = padded(c(topi.full, shape=x.shape, value=ir.TRUE), widths)
    return c(topi.where, inside, padded(x, widths), c.reshape(value, ()))
