"""Operators that search and sort."""

from __future__ import annotations

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value, searching
from tensmith.topi import gather, sorting


@converts("NonZero")
def nonzero(c: Context, x: Value) -> Value:
    return searching.nonzero(c.builder, x)


@converts("Compress")
def compress(c: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return searching.compress(c.builder, x, condition, axis)


@converts("Unique")
def unique(c: Context, x: Value, *, axis: int | None = None, sorted: int = 1) -> searching.Unique:
    ascending = one_of(sorted, "Unique with sorted", 0, 1) == 1
    return searching.unique(c.builder, x, axis, ascending=ascending)


@converts("TopK")
def top_k(
    c: Context, x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """The order is open where it need not be `sorted`, so it always is."""
    count = c.size(k, "k", 0) if isinstance(k, Value) else k
    indices = c(sorting.argsort, x, axis=axis, descending=bool(largest), count=count)
    return [c(topi.take_along_axis, x, indices, axis=axis), indices]


@converts("Hardmax")
def hardmax(c: Context, x: Value, *, axis: int | None = None) -> Value:
    """Before opset 13, it works on all the axes from `axis` on."""
    at = topi.resolve_axis((-1 if c.opset >= 13 else 1) if axis is None else axis, x.ndim)
    rows = x if c.opset >= 13 else c.reshape(x, (*x.shape[:at], ir.product(x.shape[at:])))
    # An empty axis has no greatest element, so it gets one, which the result has no room for.
    spare = ir.as_dim(ir.maximum(1 - rows.shape[at], 0))
    widths = tuple((0, spare if i == at else 0) for i in range(rows.ndim))
    best = c(topi.arg_extremum, rows if spare == 0 else c(topi.pad, rows, widths=widths), axis=at)
    values = c.builder.constant([0, 1], x.dtype)
    return c.reshape(c(gather.one_hot, best, values, depth=rows.shape[at], axis=at), x.shape)


@converts("NonMaxSuppression")
def non_max_suppression(
    c: Context,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    floor: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    most, overlap, floor = (
        None if x is None or x.type.size == 0 else c.reshape(x, ()) for x in (most, overlap, floor)
    )
    overlap = overlap or c.scalar(0, boxes.dtype)
    is_share = c(topi.bitwise_and, c(topi.less_equal, 0, overlap), c(topi.less_equal, overlap, 1))
    c.require(graph.truth(c.builder, is_share), "its iou_threshold must lie from 0 to 1")
    return searching.non_max_suppression(
        c.builder,
        boxes,
        scores,
        *filter(None, (overlap, floor)),
        most=0 if most is None else c.size(c(topi.maximum, most, 0), "its count", 0),
        centred=one_of(center_point_box, "NonMaxSuppression with center_point_box", 0, 1) == 1,
    )
