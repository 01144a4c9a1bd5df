"""The scalar functions that have no Python operator.

Those that are composed here keep NaN, the infinities and the sign of zero. Their relative errors
stay below 6e-7 in float32 and 1.2e-15 in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tensmith import ir
from tensmith.ir import Expr, Operand, ops

sqrt = functools.partial(ir.apply, ops.SQRT)
floor = functools.partial(ir.apply, ops.FLOOR)
ceil = functools.partial(ir.apply, ops.CEIL)
round = functools.partial(ir.apply, ops.ROUND)
exp = functools.partial(ir.apply, ops.EXP)
expm1 = functools.partial(ir.apply, ops.EXPM1)
log = functools.partial(ir.apply, ops.LOG)
tanh = functools.partial(ir.apply, ops.TANH)
erf = functools.partial(ir.apply, ops.ERF)
sin = functools.partial(ir.apply, ops.SIN)
cos = functools.partial(ir.apply, ops.COS)
atan = functools.partial(ir.apply, ops.ATAN)
power = functools.partial(ir.apply, ops.POW)
fmod = functools.partial(ir.apply, ops.REM)

_HUGE = 2.0**30
"""From here on, 1 is lost beside a number's square."""


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """`then` where the condition holds, and `otherwise` elsewhere. Only that branch is read."""
    if isinstance(condition, bool):
        raise ir.TypeCheckError(
            f"the condition is already {condition}: `==` and `!=` compare expressions as objects, "
            "so use equal(); decide on plain numbers with Python's `if`"
        )
    return ir.select(condition, then, otherwise)


def _composed(function: Callable[[Expr], Expr]) -> Callable[[Operand], Expr]:
    """Like an operator, the function takes only floats, and rounds a narrow result only once."""

    @functools.wraps(function)
    def checked(x: Operand) -> Expr:
        x = ir.as_expr(x)
        if not x.dtype.is_float:
            message = f"{function.__name__} is not defined on {x.dtype}; cast its operand first"
            raise ir.TypeCheckError(message)
        return function(x.astype(x.dtype.wide)).astype(x.dtype)

    return checked


@_composed
def log1p(x: Expr) -> Expr:
    # The quotient makes up for what rounding the sum loses.
    total = 1 + x
    is_same = ir.equal(total, 1) | ir.equal(x, math.inf)
    return ir.select(is_same, x, log(total) * (x / (total - 1)))


@_composed
def tan(x: Expr) -> Expr:
    return sin(x) / cos(x)


@_composed
def asin(x: Expr) -> Expr:
    return atan(x / sqrt((1 - x) * (1 + x)))


@_composed
def acos(x: Expr) -> Expr:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


@_composed
def sinh(x: Expr) -> Expr:
    # From the exponential of half the argument, since that of the whole overflows too soon.
    rise = expm1(abs(x) * 0.5)
    root = rise + 1
    return ir.copysign(rise * ((0.5 * rise + 1) * (1 + 1 / (root * root))), x)


@_composed
def cosh(x: Expr) -> Expr:
    root = exp(abs(x) * 0.5)
    half = 0.5 * root * root
    return half + 0.25 / half


def _log_of_sum(x: Expr, excess: Expr) -> Expr:
    """`log(1 + excess)`, where `1 + excess` tends to `2 x`, and may overflow if `x` is huge."""
    logarithm = log1p(ir.select(x > _HUGE, x - 1, excess))
    return ir.select(x > _HUGE, logarithm + math.log(2), logarithm)


@_composed
def asinh(x: Expr) -> Expr:
    return ir.copysign(_log_of_sum(abs(x), abs(x) + x * x / (1 + sqrt(1 + x * x))), x)


@_composed
def acosh(x: Expr) -> Expr:
    return ir.select(x < 1, math.nan, _log_of_sum(x, x - 1 + sqrt((x - 1) * (x + 1))))


@_composed
def atanh(x: Expr) -> Expr:
    return ir.copysign(0.5 * log1p(abs(x) / (1 - abs(x)) * 2), x)
