"""Powers, ranges and running totals, for all frontends to share."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.graph.context import Context, Integers
from tensmith.graph.core import LARGEST_SIZE, Operator, Value
from tensmith.graph.folding import elements
from tensmith.graph.sizes import exact_size, settle, truth
from tensmith.ir import Expr
from tensmith.topi.reduction import cumulative_product

_LARGEST_EXPANDED_POWER = 8


def _expanded_power(c: Context, x: Value, exponent: float) -> Value | None:
    """A power by a few quick operators, if there is such a way."""
    if exponent in range(1, _LARGEST_EXPANDED_POWER + 1 if x.dtype.is_float else 64):
        return c(topi.integer_power, x, exponent=int(exponent))
    if x.dtype.is_float and exponent == 0.5:
        return c(topi.half_power, x)
    if x.dtype.is_float and exponent < 0 and (inverse := _expanded_power(c, x, -exponent)):
        return c(topi.reciprocal, inverse)
    return None


def power(c: Context, x: Value, y: Value) -> Value:
    if y.data is not None and y.data.size == 1 and y.ndim <= x.ndim:
        exponent = y.data.item()
        if expanded := _expanded_power(c, x, exponent):
            return expanded
        if x.dtype.is_float and ir.const(exponent, x.dtype).value == exponent:
            y = c.cast(y, x.dtype)  # mixed types would go through float64
    return c(topi.power, x, y)


def arange(c: Context, start: Value, limit: Value, delta: Value) -> Value:
    c.require(all(x.type.size == 1 for x in (start, limit, delta)), "its inputs must be scalars")
    start, limit, delta = (c.reshape(x, ()) for x in (start, limit, delta))
    moves = c(topi.bitwise_not, c(topi.equal, delta, 0))
    c.require(truth(c.builder, moves), "its step must not be 0")
    first, stop, step = (
        exact_size(c.builder, items[0]) if (items := elements(x)) else None
        for x in (start, limit, delta)
    )
    if first is not None and stop is not None and isinstance(step, ir.Const):
        steps = ir.ceildiv(stop - first if step.value > 0 else first - stop, abs(step.value))
        count = settle(c.builder, ir.maximum(steps, 0))
    else:
        count = c.size(c(_count_steps, start, limit, delta), "its length", 0)
    zero, one = (ir.const(number, start.dtype) for number in (0, 1))
    positions = c(topi.arange, count=count, start=zero, step=one)
    if first is ir.as_expr(0) and step is ir.as_expr(1):
        return positions
    return c(topi.add, start, c(topi.multiply, positions, delta))


@topi.elementwise
def _count_steps(start: Expr, limit: Expr, delta: Expr) -> Expr:
    if start.dtype.is_float:
        ratio = (limit - start).astype(ir.FLOAT64) / delta.astype(ir.FLOAT64)
        return ir.maximum(ir.apply(ir.ops.CEIL, ratio).astype(ir.INT64), 0)
    # Only an unsigned type holds the distance between any two integers.
    low, high, stride = (
        x.astype(ir.INT64).astype("uint64")
        for x in (ir.minimum(start, limit), ir.maximum(start, limit), abs(delta.astype(ir.INT64)))
    )
    count = ir.minimum(ir.apply(ir.ops.DIV, high - low - 1, stride), LARGEST_SIZE) + 1
    return ir.select(ir.select(delta > 0, start < limit, start > limit), count.astype(ir.INT64), 0)


def cumulative(
    c: Context,
    op: Operator,
    x: Value,
    axis: Integers,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    """`op` is `cumulative_sum` or `cumulative_product`, and `axis` holds one number."""
    start = int(op is cumulative_product)

    def along(c: Context, axes: tuple[int, ...]) -> Value:
        y = c.flip(x, *axes) if reverse else x
        if exclusive:
            widths = tuple((1, -1) if at in axes else (0, 0) for at in range(x.ndim))
            y = c(topi.pad, y, widths=widths, value=start)
        y = c(op, y, axis=axes[0])
        return c.flip(y, *axes) if reverse else y

    return c.with_axes(axis, x.ndim, along)
