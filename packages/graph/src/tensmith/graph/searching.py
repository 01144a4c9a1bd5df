"""Searches, whose results have sizes that depend on data."""

from __future__ import annotations

from typing import NamedTuple

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.graph.sizes import measure, settle
from tensmith.ir import Dim
from tensmith.topi import compaction, scatter, sorting, suppression


def _flattened(b: Builder, x: Value) -> Value:
    return x if x.ndim == 1 else b.apply(topi.reshape, x, shape=(x.type.size,))


def flat_nonzero(b: Builder, x: Value) -> Value:
    """The row-major positions of the elements that are not zero."""
    mask = _flattened(b, x if x.dtype is ir.BOOL else b.apply(topi.cast, x, dtype=ir.BOOL))
    counts = b.apply(compaction.count_in_chunks, mask)
    [count] = measure(b, b.apply(topi.reduce_sum, counts), "a count", 0)
    ends = b.apply(topi.cumulative_sum, counts, axis=0)
    return b.apply(compaction.set_positions, mask, ends, count=count)


def nonzero(b: Builder, x: Value) -> Value:
    """The indices of the elements that are not zero, in a row for each axis."""
    return b.apply(compaction.coordinates, flat_nonzero(b, x), sizes=x.shape)


def compress(b: Builder, x: Value, mask: Value, axis: int | None) -> Value:
    """The slices along `axis` where `mask` is set. Without an axis, `x` is flattened."""
    ir.require(mask.ndim == 1, f"the condition must be a vector, not {mask.type}")
    x = _flattened(b, x) if axis is None else x
    return b.apply(topi.take, x, flat_nonzero(b, mask), axis=axis or 0)


class Unique(NamedTuple):
    values: Value
    firsts: Value
    """Where each of the values first occurs."""
    inverse: Value
    """Which of the values each slice of the operand is."""
    counts: Value


def _placed(b: Builder, values: Value, permutation: Value) -> Value:
    return b.apply(scatter.scatter_along_axis, values, permutation, values)


def unique(b: Builder, x: Value, axis: int | None, *, ascending: bool = True) -> Unique:
    """The distinct slices along `axis`, sorted or as they first occur. All NaNs are one value."""

    def take(y: Value, indices: Value) -> Value:
        return b.apply(topi.take, y, indices)

    x = _flattened(b, x) if axis is None else x
    axis = topi.resolve_axis(axis or 0, x.ndim)
    others, size = [at for at in range(x.ndim) if at != axis], x.shape[axis]
    rows = b.apply(topi.transpose, x, axes=(axis, *others))
    rows = b.apply(topi.reshape, rows, shape=(size, ir.product(rows.shape[1:])))
    order = b.apply(sorting.argsort_rows, rows) if others else b.apply(sorting.argsort, x)
    is_new = b.apply(sorting.starts_run, take(rows, order))
    starts, one = flat_nonzero(b, is_new), ir.const(1, ir.INT64)
    bounds = b.apply(
        topi.concatenate, starts, b.literal([ir.as_expr(size)], (1,), ir.INT64), axis=0
    )
    stops = b.apply(topi.strided_slice, bounds, axis=0, start=1, count=starts.shape[0])
    firsts, counts = take(order, starts), b.apply(topi.subtract, stops, starts)
    groups = b.apply(topi.cumulative_sum, b.apply(topi.cast, is_new, dtype=ir.INT64), axis=0)
    groups = b.apply(topi.subtract, groups, b.constant(1, ir.INT64))
    if not ascending:
        by_place = b.apply(sorting.argsort, firsts)
        ranks = b.apply(topi.arange, count=starts.shape[0], start=one - 1, step=one)
        groups = take(_placed(b, ranks, by_place), groups)
        firsts, counts = take(firsts, by_place), take(counts, by_place)
    values = b.apply(topi.take, x, firsts, axis=axis)
    return Unique(values, firsts, _placed(b, groups, order), counts)


def non_max_suppression(
    b: Builder, boxes: Value, scores: Value, *thresholds: Value, most: Dim, centred: bool
) -> Value:
    """A row of batch item, class and box for each box that `suppression.suppress` keeps."""
    ir.require(scores.ndim == 3, f"the scores must have three axes, and are {scores.type}")
    most = settle(b, ir.clamp(most, 0, scores.shape[2]))
    kept = b.apply(suppression.suppress, boxes, scores, *thresholds, most=most, centred=centred)
    slots = flat_nonzero(b, b.apply(topi.less_equal, b.constant(0, ir.INT64), kept))
    places = b.apply(compaction.coordinates, slots, sizes=kept.shape)
    groups = b.apply(topi.strided_slice, places, axis=0, start=0, count=2)
    chosen = b.apply(topi.reshape, slots, shape=(1, *slots.shape))
    rows = b.apply(
        topi.concatenate, groups, b.apply(topi.take, _flattened(b, kept), chosen), axis=0
    )
    return b.apply(topi.transpose, rows, axes=(1, 0))
