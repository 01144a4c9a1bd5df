"""Reductions over axes and segments."""

from __future__ import annotations

import functools

from tensmith import ir, topi
from tensmith.frontends.tflite.converter import Context, converts
from tensmith.graph import Operator, Value, arithmetic, slicing
from tensmith.graph.context import Integers


def _distinct(axes: Value, rank: int) -> Integers:
    """An axis may be named twice."""
    if axes.data is None:
        return axes
    return sorted({topi.resolve_axis(int(axis), rank) for axis in axes.data.flat})


def _reduce(op: Operator, c: Context, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    if not x.ndim:
        return x
    sums_integers = op is topi.reduce_mean and not x.dtype.is_float  # which must not overflow
    terms = c.cast(x, ir.INT64) if sums_integers else x
    y = c.with_axes(
        _distinct(axes, x.ndim), x.ndim, lambda c, at: c(op, terms, axes=at, keepdims=keep_dims)
    )
    return c.cast(y, x.dtype)


def _arg_extremum(largest: bool, c: Context, x: Value, axis: Value) -> Value:
    def along(c: Context, axes: tuple[int, ...]) -> Value:
        return c(topi.arg_extremum, x, axis=axes[0], largest=largest)

    return c.cast(c.with_axes(c.reshape(axis, ()), x.ndim, along), c.dtype())


def _reduce_segments(reduction: str, c: Context, x: Value, ids: Value, count: Value) -> Value:
    return slicing.reduce_segments(c, x, ids, c.size(count, "its count of segments", 0), reduction)


for _name, _op in {
    "MEAN": topi.reduce_mean,
    "REDUCE_ALL": topi.reduce_min,
    "REDUCE_ANY": topi.reduce_max,
    "REDUCE_MAX": topi.reduce_max,
    "REDUCE_MIN": topi.reduce_min,
    "REDUCE_PROD": topi.reduce_prod,
    "SUM": topi.reduce_sum,
}.items():
    converts(_name)(functools.partial(_reduce, _op))
for _name, _reduction in {"MAX": "max", "MIN": "min", "PROD": "mul", "SUM": "add"}.items():
    converts(f"UNSORTED_SEGMENT_{_name}")(functools.partial(_reduce_segments, _reduction))
converts("ARG_MAX")(functools.partial(_arg_extremum, True))
converts("ARG_MIN")(functools.partial(_arg_extremum, False))


@converts("SEGMENT_SUM")
def segment_sum(c: Context, x: Value, ids: Value) -> Value:
    last = c(topi.maximum, c(topi.reduce_max, ids), -1)
    return _reduce_segments("add", c, x, ids, c(topi.add, last, 1))


@converts("CUMSUM")
def cumulative_sum(
    c: Context, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    op, axis = topi.cumulative_sum, c.reshape(axis, ())
    return arithmetic.cumulative(c, op, x, axis, exclusive=exclusive, reverse=reverse)
