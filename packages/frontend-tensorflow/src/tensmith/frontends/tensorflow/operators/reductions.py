"""Reductions over axes and over segments."""

from __future__ import annotations

import functools

from tensmith import graph, ir, topi
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.graph import Operator, Value, arithmetic, arrays, slicing
from tensmith.ir import Dim
from tensmith.topi.reduction import cumulative_product
from tensmith.topi.scatter import scatter_along_axis


def _reduce(op: Operator, c: Context, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    return arrays.reduce(c, op, x, axes, keep_dims)


def _cumulative(
    op: Operator, c: Context, x: Value, axis: Value, *, exclusive: bool, reverse: bool
) -> Value:
    c.require(axis.type.size == 1, "its axis must be one number")
    return arithmetic.cumulative(c, op, x, axis, exclusive=exclusive, reverse=reverse)


for _name, _op in {
    "All": topi.reduce_min,
    "Any": topi.reduce_max,
    "Max": topi.reduce_max,
    "Mean": topi.reduce_mean,
    "Min": topi.reduce_min,
    "Prod": topi.reduce_prod,
    "Sum": topi.reduce_sum,
}.items():
    converts(_name)(functools.partial(_reduce, _op))
converts("ArgMax")(lambda c, x, axis: arrays.arg_extremum(c, x, axis, True))
converts("ArgMin")(lambda c, x, axis: arrays.arg_extremum(c, x, axis, False))
converts("Cumsum")(functools.partial(_cumulative, topi.cumulative_sum))
converts("Cumprod")(functools.partial(_cumulative, cumulative_product))
converts("Softmax")(lambda c, x: c(topi.softmax, x))
converts("LogSoftmax")(lambda c, x: c(topi.log_softmax, x))


def _unsorted(reduction: str, c: Context, x: Value, ids: Value, count: Value) -> Value:
    return slicing.reduce_segments(c, x, ids, c.size(count, "a count of segments", 0), reduction)


def _members(c: Context, ids: Value, count: Dim, dtype: ir.DType) -> Value:
    ones = c(topi.full, shape=ids.shape, value=ir.const(1, dtype))
    return slicing.reduce_segments(c, ones, ids, count, "add")


def _sorted(reduction: str, c: Context, x: Value, ids: Value) -> Value:
    """The last id tells how many segments there are. An empty one is 0, but for a product."""
    count = c.size(c(topi.add, c(topi.maximum, c(topi.reduce_max, ids), -1), 1), "a count", 0)
    y = slicing.reduce_segments(c, x, ids, count, "add" if reduction == "mean" else reduction)
    if reduction in ("add", "mul"):
        return y
    members = c.reshape(_members(c, ids, count, ir.INT32), (count, *[1] * (y.ndim - 1)))
    y = c(topi.divide, y, c.cast(members, y.dtype)) if reduction == "mean" else y
    return c(topi.where, c(topi.equal, members, 0), 0, y)


for _name, _how in {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}.items():
    converts(f"UnsortedSegment{_name}")(functools.partial(_unsorted, _how))
    converts(f"Segment{_name}")(functools.partial(_sorted, _how))
converts("SegmentMean")(functools.partial(_sorted, "mean"))


@converts("DenseBincount")
def bincount(c: Context, x: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    """Each row of a matrix is counted apart. Weights without elements stand for ones."""
    c.require(x.ndim <= 2, f"{x.type} has too many axes")
    bins, rows = c.size(size, "a count of bins", 0), x.shape[:1] if x.ndim == 2 else ()
    if binary_output or weights.type.size == 0:
        weights = c(topi.full, shape=x.shape, value=ir.const(1, weights.dtype))
    x = c.cast(x, ir.INT64)
    are_valid = c(topi.less_equal, 0, c(topi.reduce_min, x))
    c.require(graph.truth(c.builder, are_valid), "what it counts must not be negative")
    spare = c(topi.minimum, x, c.scalar(bins, ir.INT64))  # a last bin takes what is too large
    flat = (*rows, x.shape[-1] if x.ndim else 1)
    totals = arrays.zeros(c, (*rows, bins + 1), weights.dtype)
    how = "max" if binary_output else "add"
    operands = c.reshape(spare, flat), c.reshape(weights, flat)
    return c.slice(c(scatter_along_axis, totals, *operands, axis=-1, reduction=how), -1, 0, bins)


@converts("Bincount")
def flat_bincount(c: Context, x: Value, size: Value, weights: Value) -> Value:
    x, weights = (c.reshape(y, (y.type.size,)) for y in (x, weights))
    return bincount(c, x, size, weights, binary_output=False)
