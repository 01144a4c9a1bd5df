"""Reductions over axes and segments."""

from __future__ import annotations

import functools

from tensmith import topi
from tensmith.frontends.tflite.converter import Context, converts
from tensmith.graph import Operator, Value, arithmetic, arrays, slicing
from tensmith.graph.context import Integers


def _distinct(axes: Value, rank: int) -> Integers:
    """An axis may be named twice."""
    if axes.data is None:
        return axes
    return sorted({topi.resolve_axis(int(axis), rank) for axis in axes.data.flat})


def _reduce(op: Operator, c: Context, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return arrays.reduce(c, op, x, _distinct(axes, x.ndim), keep_dims) if x.ndim else x


def _arg_extremum(largest: bool, c: Context, x: Value, axis: Value) -> Value:
    return c.cast(arrays.arg_extremum(c, x, axis, largest), c.dtype())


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
