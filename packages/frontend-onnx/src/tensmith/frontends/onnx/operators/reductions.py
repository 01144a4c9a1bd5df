"""Reductions over axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.graph import Operator, Value, arithmetic
from tensmith.topi.reduction import cumulative_product


def _reduce(
    steps: tuple[Operator | None, Operator, Operator | None],
    c: Context,
    x: Value,
    axes: Value | Sequence[int] | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    before, reduction, after = steps
    dtype = x.dtype
    if reduction is topi.log_sum_exp and not dtype.is_float:
        x = c.cast(x, ir.FLOAT64)
    terms = x if before is None else c(before, x, x) if before is topi.multiply else c(before, x)
    if axes is None or not c.sizes(axes, "an axis"):
        axes = () if noop_with_empty_axes else range(x.ndim)
    y = c.with_axes(
        axes, x.ndim, lambda c, at: c(reduction, terms, axes=at, keepdims=bool(keepdims))
    )
    if after is not None:
        y = c(after, y if y.dtype.is_float else c.cast(y, ir.FLOAT64))
    return c.cast(y, dtype)


for _name, _steps in {
    "ReduceL1": (topi.absolute, topi.reduce_sum, None),
    "ReduceL2": (topi.multiply, topi.reduce_sum, topi.sqrt),
    "ReduceLogSum": (None, topi.reduce_sum, topi.log),
    "ReduceLogSumExp": (None, topi.log_sum_exp, None),
    "ReduceMax": (None, topi.reduce_max, None),
    "ReduceMean": (None, topi.reduce_mean, None),
    "ReduceMin": (None, topi.reduce_min, None),
    "ReduceProd": (None, topi.reduce_prod, None),
    "ReduceSum": (None, topi.reduce_sum, None),
    "ReduceSumSquare": (topi.multiply, topi.reduce_sum, None),
}.items():
    converts(_name)(functools.partial(_reduce, _steps))


def _arg_extremum(
    largest: bool,
    c: Context,
    x: Value,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    last = bool(select_last_index)
    return c(topi.arg_extremum, x, axis=axis, largest=largest, last=last, keepdims=bool(keepdims))


def _cumulative(
    op: Operator,
    c: Context,
    x: Value,
    axis: Value,
    *,
    exclusive: int = 0,
    reverse: int = 0,
) -> Value:
    c.require(axis.type.size == 1, "its axis must be one number")
    return arithmetic.cumulative(c, op, x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


def _global_pool(op: Operator, c: Context, x: Value) -> Value:
    return c(op, x, axes=tuple(range(2, x.ndim)), keepdims=True)


def _softmax(op: Operator, c: Context, x: Value, *, axis: int | None = None) -> Value:
    """Before opset 13, it works on all the axes from `axis` on."""
    first = topi.resolve_axis((-1 if c.opset >= 13 else 1) if axis is None else axis, x.ndim)
    return c(op, x, axes=(first,) if c.opset >= 13 else tuple(range(first, x.ndim)))


converts("CumSum")(functools.partial(_cumulative, topi.cumulative_sum))
converts("CumProd")(functools.partial(_cumulative, cumulative_product))
converts("ArgMax")(functools.partial(_arg_extremum, True))
converts("ArgMin")(functools.partial(_arg_extremum, False))
converts("GlobalAveragePool")(functools.partial(_global_pool, topi.reduce_mean))
converts("GlobalMaxPool")(functools.partial(_global_pool, topi.reduce_max))
converts("Softmax")(functools.partial(_softmax, topi.softmax))
converts("LogSoftmax")(functools.partial(_softmax, topi.log_softmax))
