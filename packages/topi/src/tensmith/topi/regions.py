"""Pooling over boxes in channels-last images.

`boxes[count, 4]` holds the left, top, right and bottom of each, and `images[count]` says which
image it lies in. It is cut into a grid of bins. These are loops, since data decides a bin's size.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensmith import ir, te, tir
from tensmith.ir import Dim, Expr
from tensmith.te import Tensor
from tensmith.topi.interpolation import clamped

_CYCLES_PER_BIN = 200


@dataclass(frozen=True, slots=True)
class _Bin:
    """A bin along one axis: the ends of its box, its place among the bins, and the image's size."""

    start: Expr
    end: Expr
    index: Expr
    count: int
    size: Dim


_Pool = Callable[[tir.Builder, _Bin, _Bin, Callable[..., Expr], Callable[[Expr], tir.Load]], None]


def _pool_boxes(
    x: Tensor, boxes: Tensor, images: Tensor, bins: tuple[int, ...], pool: _Pool, name: str
) -> Tensor:
    """Calls `pool` for each bin, with the pixels of its image and the channels of its result."""
    message = f"boxes of {boxes.type} in the images {images.type} do not fit {x.type}"
    ir.require(x.ndim == 4 and boxes.ndim == 2 and images.ndim == 1, message)
    ir.require(len(bins) == 2 and min(bins) > 0, f"a box cannot be cut into {list(bins)} bins")
    count, (batch, height, width, channels) = boxes.shape[0], x.shape
    guards = ir.require(ir.equal(boxes.shape[1], 4) & ir.equal(images.shape[0], count), message)
    guards += ir.require(ir.equal(count, 0) | (height * width > 0), "the images must not be empty")

    def write(b: tir.Builder, result: Tensor) -> None:
        with b.tasks("row", count * bins[0], bins[1] * (_CYCLES_PER_BIN + channels)) as row:
            box, i = ir.unravel(row, (count, bins[0]))
            image = b.let("image", images[box].astype(ir.INT64))
            exists = (image >= 0) & (image < ir.cast(batch, ir.INT64))
            with b.checking(exists), b.loop("column", bins[1]) as j:
                pool(
                    b,
                    _Bin(boxes[box, 1], boxes[box, 3], i, bins[0], height),
                    _Bin(boxes[box, 0], boxes[box, 2], j, bins[1], width),
                    lambda *at: x[image.astype(ir.INDEX), *at],
                    lambda c: result[box, i, j, c],
                )

    return te.procedure((count, *bins, channels), x.dtype, write, name, guards)


@dataclass(frozen=True, slots=True)
class _Samples:
    """`count` points along one axis of a bin. Only `visited`, from `first` on, can be inside."""

    origin: Expr
    length: Expr
    count: Expr
    first: Expr
    visited: Expr
    size: Dim

    @contextmanager
    def each(self, b: tir.Builder) -> Iterator[tuple[Expr, list[tuple[Expr, Expr]]]]:
        """A loop over them. It gives whether one is inside, and its two pixels with weights."""
        last = ir.cast(self.size - 1, self.origin.dtype)
        with b.loop("sample", self.visited) as k:
            number = self.first + k.astype(last.dtype)
            at = b.let("at", self.origin + (number + 0.5) * self.length / self.count)
            near = ir.clamp(at, 0, last)
            low, share = te.floor(near), b.let("share", near - te.floor(near))
            pixels = [b.let("pixel", clamped(low + n, self.size).astype(ir.INDEX)) for n in (0, 1)]
            yield (at >= -1) & (at <= last + 1), list(zip(pixels, (1 - share, share), strict=True))


def _samples(b: tir.Builder, part: _Bin, scale: float, centred: bool, ratio: int) -> _Samples:
    start, end = (edge * scale - (0.5 if centred else 0) for edge in (part.start, part.end))
    length = b.let("length", (end - start if centred else ir.maximum(end - start, 1)) / part.count)
    origin = b.let("origin", start + part.index.astype(start.dtype) * length)
    if ratio > 0:
        count, first = ir.const(ratio, start.dtype), ir.const(0, start.dtype)
        return _Samples(origin, length, count, first, ir.as_expr(ratio), part.size)
    # Points are then over half a pixel apart, which bounds the loop however large the box is.
    total = b.let("count", ir.maximum(te.ceil(length), 0))
    skipped = b.let("first", ir.maximum(te.floor((-1 - origin) * total / length) - 1, 0))
    visited = b.let("visited", clamped(total - skipped, 2 * part.size + 8).astype(ir.INDEX))
    return _Samples(origin, length, total, skipped, visited, part.size)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    bins: tuple[int, ...],
    scale: float = 1.0,
    ratio: int = 0,
    centred: bool = True,
    largest: bool = False,
) -> Tensor:
    """The mean of `ratio` by `ratio` bilinear samples of each bin, or of about one for each pixel.

    With `largest`, it is instead the largest of all the samples' weighted terms, as in ONNX.
    """
    channels = x.shape[-1]
    combine, zero = ir.maximum if largest else operator.add, ir.const(0, x.dtype)

    def pool(
        b: tir.Builder,
        v: _Bin,
        h: _Bin,
        pixel: Callable[..., Expr],
        out: Callable[[Expr], tir.Load],
    ) -> None:
        rows, columns = (_samples(b, part, scale, centred, ratio) for part in (v, h))
        count = b.let("count", ir.maximum(rows.count * columns.count, 1))
        found = b.variable("found", 0)
        with b.lanes("channel", channels) as c:
            b.store(out(c), -math.inf if largest else 0)
        with rows.each(b) as (in_rows, ys), columns.each(b) as (in_columns, xs):  # noqa: SIM117
            with b.when(in_rows & in_columns):
                corners = [(i, j, b.let("weight", p * q)) for i, p in ys for j, q in xs]
                b.store(found, found + 1)
                with b.lanes("channel", channels) as c:
                    terms = [weight * pixel(i, j, c) for i, j, weight in corners]
                    b.store(out(c), functools.reduce(combine, [out(c), *terms]))
        least = b.let("least", ir.select(found.astype(x.dtype) >= count, -math.inf, zero))
        with b.lanes("channel", channels) as c:  # a sample outside the image is zero
            b.store(out(c), ir.maximum(out(c), least) if largest else out(c) * (1 / count))

    return _pool_boxes(x, boxes, images, bins, pool, "roi_align")


def roi_max_pool(
    x: Tensor, boxes: Tensor, images: Tensor, *, bins: tuple[int, ...], scale: float = 1.0
) -> Tensor:
    """The largest pixel that each bin touches, or 0 if there is none. Boxes snap to pixels."""
    channels = x.shape[-1]

    def span(b: tir.Builder, part: _Bin) -> tuple[Expr, Expr]:
        edges = (part.start * scale, part.end * scale)
        start, end = (ir.copysign(te.floor(abs(edge) + 0.5), edge) for edge in edges)
        length, at = ir.maximum(end - start + 1, 1) / part.count, part.index.astype(start.dtype)
        first, stop = (
            b.let("edge", clamped(start + edge, part.size + 1).astype(ir.INDEX))
            for edge in (te.floor(at * length), te.ceil((at + 1) * length))
        )
        return first, ir.maximum(stop - first, 0)

    def pool(
        b: tir.Builder,
        v: _Bin,
        h: _Bin,
        pixel: Callable[..., Expr],
        out: Callable[[Expr], tir.Load],
    ) -> None:
        (top, height), (left, width) = span(b, v), span(b, h)
        with b.lanes("channel", channels) as c:
            b.store(out(c), ir.select(height * width > 0, ir.const(-math.inf, x.dtype), 0))
        with b.grid(height, width) as (i, j), b.lanes("channel", channels) as c:
            b.store(out(c), ir.maximum(out(c), pixel(top + i, left + j, c)))

    return _pool_boxes(x, boxes, images, bins, pool, "roi_max_pool")
