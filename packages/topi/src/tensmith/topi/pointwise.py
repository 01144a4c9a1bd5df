"""Operators that map a scalar function over broadcast tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensmith import ir, te
from tensmith.ir import DType, Expr, ops
from tensmith.te import Tensor
from tensmith.topi.shapes import broadcast_read, broadcast_shapes

Operator = Callable[..., Tensor]


def elementwise(scalar: Callable[..., Expr], name: str = "") -> Operator:
    """The operator that applies `scalar` at each index. Its keyword arguments pass through."""

    def operator(*tensors: Tensor, **attributes: Any) -> Tensor:
        shape, guards = broadcast_shapes(*[x.shape for x in tensors])
        return te.compute(
            shape,
            lambda *at: scalar(*[broadcast_read(x, at) for x in tensors], **attributes),
            operator.__name__,
            guards,
        )

    operator.__name__ = operator.__qualname__ = name or scalar.__name__
    operator.__doc__ = scalar.__doc__
    return operator


def _primitive(op: ir.Op, name: str = "") -> Operator:
    return elementwise(lambda *args: ir.apply(op, *args), name or op.name)


add = _primitive(ops.ADD)
subtract = _primitive(ops.SUB, "subtract")
multiply = _primitive(ops.MUL, "multiply")
divide = _primitive(ops.DIV, "divide")
fmod = _primitive(ops.REM, "fmod")
mod = _primitive(ops.MOD)
negative = _primitive(ops.NEG, "negative")
absolute = _primitive(ops.ABS, "absolute")
minimum = _primitive(ops.MIN, "minimum")
maximum = _primitive(ops.MAX, "maximum")
less = _primitive(ops.LT, "less")
less_equal = _primitive(ops.LE, "less_equal")
equal = _primitive(ops.EQ, "equal")
bitwise_and = _primitive(ops.AND, "bitwise_and")
bitwise_or = _primitive(ops.OR, "bitwise_or")
bitwise_xor = _primitive(ops.XOR, "bitwise_xor")
bitwise_not = _primitive(ops.NOT, "bitwise_not")
left_shift = _primitive(ops.SHL, "left_shift")
right_shift = _primitive(ops.SHR, "right_shift")
where = _primitive(ops.SELECT, "where")
sqrt = _primitive(ops.SQRT)
floor = _primitive(ops.FLOOR)
ceil = _primitive(ops.CEIL)
rint = _primitive(ops.ROUND, "rint")
exp = _primitive(ops.EXP)
log = _primitive(ops.LOG)
tanh = _primitive(ops.TANH)
erf = _primitive(ops.ERF)
sin = _primitive(ops.SIN)
cos = _primitive(ops.COS)
power = _primitive(ops.POW, "power")


@elementwise
def cast(x: Expr, *, dtype: DType) -> Expr:
    return x.astype(dtype)


@elementwise
def integer_power(x: Expr, *, exponent: int) -> Expr:
    """`x` to a power that is not negative, by repeated squaring."""
    ir.require(exponent >= 0, f"the exponent {exponent} is negative; take the reciprocal instead")
    total = ir.as_expr(1, x.dtype)
    for bit in f"{exponent:b}":
        total = total * total * x if bit == "1" else total * total
    return total


@elementwise
def reciprocal(x: Expr) -> Expr:
    return 1 / x


@elementwise
def sign(x: Expr) -> Expr:
    negative_or_rest = x if x.dtype.kind == "uint" else ir.select(x < 0, -1, x)
    return ir.select(x > 0, 1, negative_or_rest)


@elementwise
def is_nan(x: Expr) -> Expr:
    return ~ir.equal(x, x)


@elementwise
def is_infinite(x: Expr, *, positive: bool = True, negative: bool = True) -> Expr:
    return (ir.equal(x, math.inf) & positive) | (ir.equal(x, -math.inf) & negative)


@elementwise
def relu(x: Expr) -> Expr:
    return ir.maximum(x, 0)


@elementwise
def leaky_relu(x: Expr, slope: Expr) -> Expr:
    return ir.select(x < 0, x * slope, x)


@elementwise
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + te.exp(-x))


@elementwise
def hard_sigmoid(x: Expr, *, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    return ir.clamp(x * alpha + beta, 0, 1)


@elementwise
def gelu(x: Expr, *, approximate: bool = False) -> Expr:
    """`approximate` chooses the definition by tanh."""
    if approximate:
        scale = math.sqrt(2 / math.pi)
        step = te.tanh(x * (x * x * (0.044715 * scale) + scale))
    else:
        step = te.erf(x * math.sqrt(0.5))
    return x * (0.5 * step + 0.5)
