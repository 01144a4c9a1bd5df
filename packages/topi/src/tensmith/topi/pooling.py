"""Pooling over channels-last tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, te, tir
from tensmith.ir import Dim, Expr, Shape, ops
from tensmith.te import Tensor
from tensmith.topi.gather import same_shape
from tensmith.topi.movement import read_or
from tensmith.topi.shapes import replaced
from tensmith.topi.window import Window


def _pool(x: Tensor, window: Window, op: ir.Op, fill: float, name: str) -> Tensor:
    counts, guards = window.output_shape(x)
    padded, taps = window.padded(x, fill), window.taps()
    return te.compute(
        (x.shape[0], *counts, x.shape[-1]),
        lambda n, *at: te.reduce(op, padded[(n, *window.positions(at[:-1], taps), at[-1])], taps),
        name,
        guards,
    )


def max_pool(x: Tensor, *, window: Window) -> Tensor:
    return _pool(x, window, ops.MAX, x.dtype.limits[0], "max_pool")


def max_pool_indices(
    x: Tensor, peaks: Tensor, *, window: Window, column_major: bool = False
) -> Tensor:
    """Where each window's peak first occurs in `x`, if that were flattened with channels first.

    `column_major` turns the spatial axes around. A window that holds only padding gives -1.
    """
    size, taps, nowhere = x.shape[1:-1], window.taps(), ir.INT64.limits[1]

    def pixel(at: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
        axes = zip(window.positions(at[1:-1], taps), window.padding, strict=True)
        return [i - before for i, (before, _) in axes]

    def first(*at: Expr) -> Expr:
        value = x[at[0], *pixel(at, taps), at[-1]]
        is_peak = ir.equal(value, peaks[at]) | ~ir.equal(value, value)
        place = ir.select(is_peak, ir.ravel(pixel(at, taps), size).astype(ir.INT64), nowhere)
        return te.min(ir.select(value.in_bounds, place, nowhere), taps)

    places = te.compute(peaks.shape, first, "places")

    def element(*at: Expr) -> Expr:
        place: Expr = places[at]
        if column_major:
            rest, place = place, ir.const(0, ir.INT64)
            for length in (ir.cast(n, ir.INT64) for n in reversed(size)):
                rest, place = rest // length, place * length + rest % length
        plane = (at[0] * x.shape[-1] + at[-1]) * ir.product(size)
        return ir.select(places[at] < nowhere, plane.astype(ir.INT64) + place, -1)

    return te.compute(peaks.shape, element, "max_pool_indices")


def unpool(x: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Channels-first images of `shape`, flattened: zeros, but for each element at its index.

    Indices from pooling stay in their own channel, so channels are filled in parallel. If an index
    turns out not to, all is done again in order, so that the last of equal indices wins.
    """
    guards = same_shape(indices.shape, x.shape, f"indices of {indices.type} do not fit {x.type}")
    planes, count = ir.product(shape[:2]), ir.product(x.shape[2:])
    area, total = ir.product(shape[2:]), ir.product(shape)
    matches = ir.equal(planes, ir.product(x.shape[:2])) & (planes > 0)

    def write(b: tir.Builder, result: Tensor) -> None:
        def read(position: Expr) -> tuple[Expr, Expr]:
            at = ir.unravel(position, x.shape)
            return b.let("index", indices[at].astype(ir.INT64)), x[at]

        def is_within(index: Expr, start: Dim, stop: Dim) -> Expr:
            return (index >= ir.cast(start, ir.INT64)) & (index < ir.cast(stop, ir.INT64))

        strays = b.allocate("strays", (planes,), ir.BOOL, "global")
        with b.tasks("plane", planes, area + count) as plane:
            with b.lanes("pixel", area) as i:
                b.store(result[plane * area + i], 0)
            b.store(strays[plane], False)
            with b.when(matches), b.loop("pixel", count) as i:
                index, value = read(plane * count + i)
                with b.when(is_within(index, plane * area, (plane + 1) * area)):
                    b.store(result[index.astype(ir.INDEX)], value)
                with b.otherwise():
                    b.store(strays[plane], True)
        again = b.variable("again", ~matches)
        with b.loop("plane", planes) as plane:
            b.store(again, again | strays[plane])
        with b.when(again), b.loop("element", x.type.size) as i:
            index, value = read(i)
            with b.checking(is_within(index, 0, total)):
                b.store(result[index.astype(ir.INDEX)], value)

    return te.procedure((total,), x.dtype, write, "unpool", guards)


def sum_pool(x: Tensor, *, window: Window) -> Tensor:
    return _pool(x, window, ops.ADD, 0, "window_sum")


def neighbour_sum(x: Tensor, *, axis: int, before: int, after: int) -> Tensor:
    """For each element, the sum from `before` places before it along `axis` to `after` after it."""
    back, ahead = (ir.minimum(n, x.shape[axis]) for n in (before, after))
    k = te.reduce_axis(back + 1 + ahead)

    def element(*at: Expr) -> Expr:
        return te.sum(read_or(x, [*at[:axis], at[axis] + k - back, *at[axis + 1 :]], 0), k)

    return te.compute(x.shape, element, "neighbour_sum")


def average_pool(x: Tensor, *, window: Window, count_padding: bool = False) -> Tensor:
    """The mean of each window. What overhangs the padding never counts towards its size."""
    total = sum_pool(x, window=window)

    def element(*at: Expr) -> Expr:
        count = ir.as_expr(1)
        for axis, (before, after) in enumerate(window.padding):
            size, dilation = x.shape[axis + 1], window.dilations[axis]
            lo, hi = (-before, size + after) if count_padding else (0, size)
            start = at[axis + 1] * window.strides[axis] - before
            first = ir.maximum(ir.ceildiv(lo - start, dilation), 0)
            stop = ir.minimum(ir.ceildiv(hi - start, dilation), window.size[axis])
            count *= ir.maximum(stop - first, 0)
        return total[at] / count.astype(x.dtype)

    return te.compute(total.shape, element, "average_pool")


def adaptive_average(x: Tensor, *, axis: int, count: Dim) -> Tensor:
    """The means of `count` runs that cover an axis. They overlap unless `count` divides it."""
    size = x.shape[axis]
    k = te.reduce_axis(ir.as_dim(ir.ceildiv(size, count) + 1))

    def bounds(i: Expr) -> tuple[Expr, Dim]:
        return i * size // count, ir.ceildiv((i + 1) * size, count)

    def total(*at: Expr) -> Expr:
        start, stop = bounds(at[axis])
        term = x[replaced(at, axis, ir.minimum(start + k, size - 1))]
        return te.sum(ir.select(start + k < stop, term, 0), k)

    guards = ir.require(size > 0, f"axis {axis} of {x.type} must not be empty")
    totals = te.compute(replaced(x.shape, axis, count), total, "totals", guards)

    def mean(*at: Expr) -> Expr:
        start, stop = bounds(at[axis])
        return totals[at] / ir.cast(stop - start, x.dtype)

    return te.compute(totals.shape, mean, "adaptive_average")
