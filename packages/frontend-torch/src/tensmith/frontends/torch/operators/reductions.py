"""Reductions, running totals and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tensmith import ir, topi
from tensmith.frontends.torch.context import Context, Ints, Number, at_least_1d, converts, fixed
from tensmith.graph import Operator, Value, arithmetic, searching
from tensmith.topi import attention, sorting
from tensmith.topi.reduction import cumulative_product

Axes = Ints | int | None


def _axes(x: Value, axes: Axes) -> tuple[int, ...]:
    """No axes means all."""
    given = [axes] if isinstance(axes, int) else axes or None
    return topi.resolve_axes(given, x.ndim) if x.ndim else ()


def _reduce(op: Operator, c: Context, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return c(op, c.tensor(x), axes=_axes(x, axes), keepdims=keep)


def _extreme(op: Operator, c: Context, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    for axis in _axes(x, axes):
        c.require(x.shape[axis] > 0, f"axis {axis} of {x.type} must not be empty")
    return c(op, x, axes=_axes(x, axes), keepdims=keep)


def _truth(op: Operator, c: Context, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    """Here an empty list of axes means none."""
    x = c.cast(x, ir.BOOL)
    return x if axes == [] else c(op, x, axes=_axes(x, axes), keepdims=keep)


def _position(largest: bool, c: Context, x: Value, axis: int | None, keep: bool) -> Value:
    if axis is not None and x.ndim:
        return c(topi.arg_extremum, x, axis=axis, largest=largest, keepdims=keep)
    y = c(topi.arg_extremum, c.reshape(x, [x.type.size]), axis=0, largest=largest)
    return c.reshape(y, (1,) * (x.ndim * keep))


def _with_position(largest: bool, c: Context, x: Value, axis: int, keep: bool) -> list[Value]:
    op = topi.reduce_max if largest else topi.reduce_min
    return [_extreme(op, c, x, axis, keep), _position(largest, c, x, axis, keep)]


def _running(op: Operator, c: Context, x: Value, axis: int) -> Value:
    return c(op, c.tensor(x), axis=axis) if x.ndim else x


def _softmax(op: Operator, c: Context, x: Value, axis: int, *dtype: object) -> Value:
    return c(op, c.tensor(x), axes=_axes(x, axis))


_TABLE: dict[str, tuple[Callable[..., Any], Any]] = {
    "sum": (_reduce, topi.reduce_sum),
    "prod": (_reduce, topi.reduce_prod),
    "mean": (_reduce, topi.reduce_mean),
    "logsumexp": (_reduce, topi.log_sum_exp),
    "amax max.default": (_extreme, topi.reduce_max),
    "amin min.default": (_extreme, topi.reduce_min),
    "any": (_truth, topi.reduce_max),
    "all": (_truth, topi.reduce_min),
    "argmax": (_position, True),
    "argmin": (_position, False),
    "max.dim": (_with_position, True),
    "min.dim": (_with_position, False),
    "cumsum": (_running, topi.cumulative_sum),
    "cumprod": (_running, cumulative_product),
    "_softmax": (_softmax, topi.softmax),
    "_safe_softmax": (_softmax, attention.softmax_or_zeros),
    "_log_softmax": (_softmax, topi.log_softmax),
}
for _names, (_how, _what) in _TABLE.items():
    converts(*_names.split())(functools.partial(_how, _what))


@converts("var_mean.correction")
def variance_and_mean(
    c: Context, x: Value, axes: Axes, *, correction: Number | None, keepdim: bool
) -> list[Value]:
    centred = c(topi.subtract, x, _reduce(topi.reduce_mean, c, x, axes, True))
    total = _reduce(topi.reduce_sum, c, c(topi.multiply, centred, centred), axes, keepdim)
    count = c.tensor(ir.product(x.shape[at] for at in _axes(x, axes)))
    free = c(topi.relu, c(topi.subtract, count, c.tensor(1 if correction is None else correction)))
    return [c(topi.divide, total, free), _reduce(topi.reduce_mean, c, x, axes, keepdim)]


@converts("var.correction")
def variance(
    c: Context, x: Value, axes: Axes, *, correction: Number | None, keepdim: bool
) -> Value:
    return variance_and_mean(c, x, axes, correction=correction, keepdim=keepdim)[0]


@converts("linalg_vector_norm")
def norm(c: Context, x: Value, p: float, axes: Axes, keep: bool) -> Value:
    fixed([p], "the order of a norm")
    sizes = c(topi.absolute, c.tensor(x))
    if math.isinf(p):
        return _extreme(topi.reduce_max if p > 0 else topi.reduce_min, c, sizes, axes, keep)
    terms = arithmetic.power(c, sizes, c.tensor(p)) if p else c.cast(sizes, ir.BOOL)
    total = _reduce(topi.reduce_sum, c, terms, axes, keep)
    return arithmetic.power(c, total, c.tensor(1 / p)) if p else total


@converts("_cdist_forward")
def distances(c: Context, a: Value, b: Value, p: float, method: int | None = None) -> Value:
    rows = c.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    columns = c.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    gaps = c(topi.subtract, rows, columns)
    return norm(c, gaps, p if a.shape[-1] != 0 else 1, -1, False)


@converts("_pdist_forward")
def pairwise_distances(c: Context, x: Value, p: float) -> Value:
    count, places = x.shape[0], c.positions(x.shape[0])
    is_above = c(topi.less, c.reshape(places, (count, 1)), places)
    every, mask = (c.reshape(y, [count * count]) for y in (distances(c, x, x, p), is_above))
    return c.reshape(searching.compress(c.builder, every, mask, None), [count * (count - 1) // 2])


def _ranked(c: Context, x: Value, axis: int, descending: bool, count: ir.Dim | None) -> list[Value]:
    if not x.ndim:
        return [x, c.full((), 0, ir.INT64)]
    indices = c(sorting.argsort, x, axis=axis, descending=descending, count=count)
    return [c(topi.take_along_axis, x, indices, axis=axis), indices]


@converts("sort.default", "sort.stable")
def sort(
    c: Context, x: Value, dim: int, descending: bool, *, stable: bool | None = None
) -> list[Value]:
    return _ranked(c, x, dim, descending, None)


@converts("topk")
def top_k(c: Context, x: Value, k: ir.Dim, axis: int, largest: bool, sort: bool) -> list[Value]:
    return _ranked(c, x, axis, largest, k)


@converts("kthvalue.default")
def kth(c: Context, x: Value, k: ir.Dim, axis: int, keep: bool) -> list[Value]:
    ranked = [c.slice(y, axis, k - 1, 1) for y in _ranked(c, at_least_1d(c, x), axis, False, k)]
    shape = [1 if at in _axes(x, axis) else n for at, n in enumerate(x.shape)]
    kept = [n for at, n in enumerate(shape) if keep or at not in _axes(x, axis)]
    return [c.reshape(y, kept) for y in ranked]


@converts("_unique2")
def unique(
    c: Context, x: Value, sort: bool, with_inverse: bool, with_counts: bool
) -> list[Value | None]:
    if x.dtype.is_float:  # to PyTorch, no two NaNs are the same
        raise ir.UnsupportedError("unique on floats")
    values, _, inverse, counts = searching.unique(c.builder, x, None)
    return [
        values,
        c.reshape(inverse, x.shape) if with_inverse else None,
        counts if with_counts else None,
    ]
