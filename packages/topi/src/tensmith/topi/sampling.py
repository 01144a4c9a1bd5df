"""Reading images at points that come from data, and lie between their pixels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TypeVar

from tensmith import ir, te
from tensmith.ir import Dim, Expr, Shape
from tensmith.te import Tensor
from tensmith.topi.interpolation import clamped, cubic
from tensmith.topi.shapes import same_size
from tensmith.topi.window import Window

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")
_SLOPE = -0.75
_MOST_UNROLLED_TAPS = 16
_Axis = TypeVar("_Axis", bound=Dim)


def _tap(
    at: Expr, tap: Expr, size: Dim, mode: str, padding: str, align_corners: bool
) -> tuple[Expr, Expr, Expr]:
    """The index of one of the pixels around a coordinate, whether it counts, and its weight."""
    last, margin = ir.cast(size - 1, at.dtype), 0 if align_corners else 0.5
    if padding != "reflection":  # an infinity has no fraction to take weights from
        at = ir.clamp(at, -TAPS[mode], last + TAPS[mode])
    offset = (tap + 1 - TAPS[mode] // 2).astype(at.dtype)
    pixel = te.round(at) if mode == "nearest" else te.floor(at) + offset
    distance = abs(at - te.floor(at) - offset)
    weight = cubic(distance, _SLOPE) if mode == "cubic" else 1 - distance
    counts = (pixel >= 0) & (pixel <= last) if padding == "zeros" else ir.TRUE
    if padding == "reflection":
        period = ir.maximum(2 * (last + 2 * margin), 1)
        pixel -= period * te.floor(pixel / period)
        pixel = ir.minimum(pixel, period - 2 * margin - pixel)
    return clamped(pixel, size), counts, weight


def stored(x: Tensor) -> Tensor:
    """A copy of `x` that readers cannot see through, so that its last axis lies along memory."""
    return te.procedure(x.shape, x.dtype, lambda b, y: te.fill(b, y, lambda *at: x[at]), "stored")


def sample(
    x: Tensor,
    *coordinates: Tensor,
    size: Shape,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """`[batch, channels, points]`, from `x[batch, channels, pixels]`, which are images of `size`.

    For each axis of those, there are coordinates `[batch, points]`, in pixels. With
    `align_corners`, an image's border runs through its outermost pixels, and not around them. With
    `channels_last`, the last two axes of `x` and of the result change places.
    """

    def ordered(n: _Axis, c: _Axis, p: _Axis) -> tuple[_Axis, _Axis, _Axis]:
        return (n, p, c) if channels_last else (n, c, p)

    (batch, channels, pixels), points = ordered(*x.shape), coordinates[0].shape[1]
    guards = same_size(pixels, ir.product(size), f"{x.type} does not hold images of that size")[1]
    guards += same_size(batch, coordinates[0].shape[0], "each image needs its own points")[1]
    if padding != "zeros":
        is_empty = ir.equal(batch * channels * points, 0)
        guards += ir.require(is_empty | (pixels > 0), "an empty image has no border")
    grid = (TAPS[mode],) * len(size)

    def taps(t: Expr, *point: Expr) -> list[tuple[Expr, Expr, Expr]]:
        axes = zip(coordinates, ir.unravel(t, grid), size, strict=True)
        return [_tap(at[point], tap, n, mode, padding, align_corners) for at, tap, n in axes]

    def place(*at: Expr) -> Expr:
        indices, counts, _ = zip(*taps(*at), strict=True)
        position = ir.ravel([i.astype(ir.INDEX) for i in indices], size).astype(ir.INT64)
        return ir.select(ir.all_of(counts), position, -1)

    def weight(*at: Expr) -> Expr:
        return functools.reduce(operator.mul, [w for *_, w in taps(*at)]).astype(x.dtype)

    count = TAPS[mode] ** len(size)
    places = te.compute((count, batch, points), place, "places")

    def read(t: Dim, n: Expr, c: Expr, p: Expr) -> Expr:
        value = x[ordered(n, c, places[t, n, p].astype(ir.INDEX))]
        return ir.select(places[t, n, p] >= 0, value, 0) if padding == "zeros" else value

    shape = ordered(batch, channels, points)
    if mode == "nearest":
        return te.compute(shape, lambda *at: read(0, *ordered(*at)), "sample", guards)
    weights = te.compute(places.shape, weight, "weights")

    def element(n: Expr, c: Expr, p: Expr) -> Expr:
        if count > _MOST_UNROLLED_TAPS:
            k = te.reduce_axis(count)
            return te.sum(weights[k, n, p] * read(k, n, c, p), k)
        terms = [weights[t, n, p] * read(t, n, c, p) for t in range(count)]
        return functools.reduce(operator.add, terms)

    return te.compute(shape, lambda *at: element(*ordered(*at)), "sample", guards)


def grid_coordinates(grid: Tensor, *, component: int, size: Dim, align_corners: bool) -> Tensor:
    """One component of `grid[batch, points, axes]`, which runs from -1 to 1, in pixels."""
    length = ir.cast(size, grid.dtype)

    def element(n: Expr, p: Expr) -> Expr:
        at = grid[n, p, component] + 1
        return at / 2 * (length - 1) if align_corners else (at * length - 1) / 2

    return te.compute(grid.shape[:2], element, "coordinates")


def displaced_taps(offsets: Tensor, *, window: Window, axis: int) -> Tensor:
    """Where each window's taps lie along `axis`, by `offsets[batch, taps, axes, *windows]`."""
    batch, taps, _, *counts = offsets.shape

    def element(n: Expr, *point: Expr) -> Expr:
        *at, t = point
        tap = window.positions(at, ir.unravel(t, window.size))[axis] - window.padding[axis][0]
        return tap.astype(offsets.dtype) + offsets[n, t, axis, *at]

    return te.compute((batch, *counts, taps), element, "coordinates")


def affine_grid(matrices: Tensor, *, size: Shape, align_corners: bool = False) -> Tensor:
    """`[batch, *size, axes]`: each matrix applied to points from -1 to 1, the last axis first."""
    rank = len(size)
    message = f"{matrices.type} does not hold affine maps of {rank} axes"
    ir.require(matrices.ndim == 3, message)
    fits = ir.equal(matrices.shape[1], rank) & ir.equal(matrices.shape[2], rank + 1)

    def spaced(i: Expr, count: Dim) -> Expr:
        at, length = i.astype(matrices.dtype), ir.cast(count, matrices.dtype)
        return (
            at * (2 / ir.maximum(length - 1, 1)) - 1 if align_corners else (2 * at + 1) / length - 1
        )

    def row(n: Expr, point: Sequence[Expr], axis: Expr) -> Expr:
        pairs = enumerate(zip(point[::-1], size[::-1], strict=True))
        terms = [matrices[n, axis, k] * spaced(i, count) for k, (i, count) in pairs]
        return functools.reduce(operator.add, terms[::-1], matrices[n, axis, rank])

    return te.compute(
        (matrices.shape[0], *size, rank),
        lambda n, *at: row(n, at[:-1], at[-1]),
        "affine_grid",
        ir.require(fits, message),
    )
