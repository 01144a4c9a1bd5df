"""Operators that make tensors, or pass them on."""

from __future__ import annotations

from typing import Any

from tensmith import ir, topi
from tensmith.frontends.torch.context import Context, Operand, Sizes, converts
from tensmith.frontends.torch.operators.arithmetic import to
from tensmith.graph import Operator, Value, arithmetic, shaping
from tensmith.topi import casting, matrices, random, sorting


@converts("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", exact=True)
def identity(c: Context, x: Value) -> Value:
    return x


@converts("native_dropout")
def dropout(c: Context, x: Value, share: float, train: bool | None) -> list[Value]:
    if train is not False and share:
        raise ir.UnsupportedError("dropout in training; call .eval() on the module")
    return [x, c.full(x.shape, True, ir.BOOL)]


@converts("copy", exact=True)
def copy(c: Context, x: Value, source: Operand, non_blocking: bool) -> Value:
    y = to(c, source) if isinstance(source, Value) else c.tensor(source, x.dtype)
    y = c.reshape(y, y.shape[max(y.ndim - x.ndim, 0) :])
    return shaping.expand(c, y, x.shape)


@converts("view.dtype", exact=True)
def bitcast(c: Context, x: Value, dtype: object) -> Value:
    if x.dtype.bits != c.result_type.bits:
        raise ir.UnsupportedError("a view as a type of another width")
    return c(casting.bitcast, x, dtype=c.result_type)


@converts("full.default")
def full(c: Context, shape: Sizes, value: Operand) -> Value:
    return c.full(shape, value)


@converts("full_like", "fill", exact=True)
def full_like(c: Context, x: Value, value: Operand) -> Value:
    return c.full(x.shape, value)


@converts("empty.memory_format", "empty_strided", "empty_permuted")
def empty(c: Context, shape: Sizes, *layout: Any) -> Value:
    return c.full(shape, 0)


@converts("rand.default", draws=True)
def uniform(c: Context, shape: Sizes, op: Operator = random.uniform) -> Value:
    return c(op, shape=ir.as_shape(shape), draw=c.builder.draw(), dtype=c.result_type)


converts("randn.default", draws=True)(lambda c, shape: uniform(c, shape, random.normal))
converts("rand_like.default", draws=True)(lambda c, x: uniform(c, x.shape))
converts("randn_like.default", draws=True)(lambda c, x: uniform(c, x.shape, random.normal))


@converts("randperm.default", draws=True)
def permutation(c: Context, count: ir.Dim) -> Value:
    keys = c(random.uniform, shape=(count,), draw=c.builder.draw(), dtype=ir.FLOAT64)
    return c(sorting.argsort, keys)


@converts("scalar_tensor")
def scalar(c: Context, value: Operand) -> Value:
    return c.full((), value)


@converts("arange.start_step", "arange.start")
def arange(c: Context, start: Operand, stop: Operand, step: Operand = 1) -> Value:
    """PyTorch counts and steps in 64 bits, whatever the type of the result."""
    is_whole = all(
        isinstance(x, int) or getattr(x, "dtype", 0) is ir.INDEX for x in (start, stop, step)
    )
    dtype = ir.INT64 if is_whole or c.result_type is ir.INT64 else ir.FLOAT64
    return arithmetic.arange(c, *(c.tensor(x, dtype) for x in (start, stop, step)))


converts("arange.default")(lambda c, stop: arange(c, 0, stop))


@converts("prims::iota")
def iota(c: Context, count: ir.Dim, *, start: Operand, step: Operand, requires_grad: bool) -> Value:
    first, stride = (c.tensor(x, ir.INT64) for x in (start, step))
    return c(topi.add, first, c(topi.multiply, c.positions(count), stride))


@converts("tril")
def lower_triangle(c: Context, x: Value, offset: Operand, upper: bool = False) -> Value:
    return c(matrices.triangle, x, c.tensor(offset, ir.INT64), upper=upper)


converts("triu")(lambda c, x, offset: lower_triangle(c, x, offset, upper=True))
