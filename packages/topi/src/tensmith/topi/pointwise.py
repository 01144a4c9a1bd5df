"""Operators that map a scalar function over broadcast tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from tensmith import ir, te
from tensmith.ir import DType, Expr, ops
from tensmith.te import Tensor
from tensmith.topi.shapes import broadcast_read, broadcast_shapes

Operator = Callable[..., Tensor]

_ELEMENTWISE: WeakSet[Operator] = WeakSet()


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
    _ELEMENTWISE.add(operator)
    return operator


def is_elementwise(op: Operator) -> bool:
    return op in _ELEMENTWISE


def _primitive(op: ir.Op, name: str = "") -> Operator:
    return elementwise(lambda *args: ir.apply(op, *args), name or op.name)


add = _primitive(ops.ADD)
subtract = _primitive(ops.SUB, "subtract")
multiply = _primitive(ops.MUL, "multiply")
divide = _primitive(ops.DIV, "divide")
fmod = _primitive(ops.REM, "fmod")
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
atan = _primitive(ops.ATAN)
expm1 = _primitive(ops.EXPM1)
log1p = elementwise(te.log1p)
tan = elementwise(te.tan)
asin = elementwise(te.asin)
acos = elementwise(te.acos)
sinh = elementwise(te.sinh)
cosh = elementwise(te.cosh)
asinh = elementwise(te.asinh)
acosh = elementwise(te.acosh)
atanh = elementwise(te.atanh)

_EXPONENT_BITS = 7


def _overshoots(rest: Expr, divisor: Expr) -> Expr:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


@elementwise
def mod(a: Expr, b: Expr) -> Expr:
    """The remainder that has the sign of the divisor."""
    if not a.dtype.is_float:
        return a % b
    rest = te.fmod(a, b)
    return ir.copysign(ir.select(_overshoots(rest, b), rest + b, rest), b)


@elementwise
def floor_divide(a: Expr, b: Expr) -> Expr:
    """Python's `//`, which for floats is not the floor of the rounded quotient."""
    if not a.dtype.is_float:
        return a // b
    rest = te.fmod(a, b)
    quotient = te.round((a - rest) / b) - _overshoots(rest, b).astype(a.dtype)
    signed = ir.select(ir.equal(quotient, 0), ir.copysign(0, a / b), quotient)
    return ir.select(ir.equal(b, 0), a / b, signed)


@elementwise
def atan2(y: Expr, x: Expr) -> Expr:
    slope = ir.select(ir.equal(abs(y), abs(x)), 1, abs(y / x))  # which two infinities have too
    angle = te.atan(ir.select(ir.equal(y, 0) & ir.equal(x, x), 0, slope))
    return ir.copysign(ir.select(ir.copysign(1, x) < 0, math.pi - angle, angle), y)


@elementwise
def power(x: Expr, y: Expr) -> Expr:
    """The result has the type of `x`. It is rounded towards zero if that is an integer.

    Between integers it is exact wherever it fits, and wraps for exponents under 128.
    """
    if x.dtype is y.dtype and x.dtype.is_float:
        return te.power(x, y)
    if x.dtype.is_float or y.dtype.is_float:
        return te.power(x.astype(ir.FLOAT64), y.astype(ir.FLOAT64)).astype(x.dtype)
    # Beyond those exponents only 0, 1 and -1 have powers that fit, and parity decides them.
    most = (1 << _EXPONENT_BITS) - 1
    bits = ir.select((y >= 0) & (y <= most), y, y & 1 | most - 1).astype(x.dtype)
    total, square = ir.as_expr(1, x.dtype), x
    for bit in range(_EXPONENT_BITS):
        total *= ir.select(ir.equal(bits & 1 << bit, 0), 1, square)
        square *= square
    return ir.select((y >= 0) | ir.equal(abs(x), 1), total, 0)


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
def half_power(x: Expr) -> Expr:
    """`x` to the power 0.5, which differs from its square root at -0 and at minus infinity."""
    return ir.select(ir.equal(x, -math.inf), math.inf, te.sqrt(x + 0))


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


@elementwise
def elu(x: Expr, *, alpha: float = 1.0, width: float = 1.0) -> Expr:
    """Below zero, `alpha * (exp(x / width) - 1)`."""
    return ir.select(x < 0, alpha * te.expm1(x / width), x)


@elementwise
def softplus(x: Expr) -> Expr:
    return ir.maximum(x, 0) + te.log1p(te.exp(-abs(x)))


@elementwise
def softsign(x: Expr) -> Expr:
    return x / (1 + abs(x))


@elementwise
def mish(x: Expr) -> Expr:
    """`x * tanh(softplus(x))`, in which the logarithm cancels. From 20 on, the factor is 1."""
    growth = te.exp(ir.minimum(x, 20))
    rise = growth * (growth + 2)
    return x * (rise / (rise + 2))


@elementwise
def thresholded_relu(x: Expr, *, threshold: float) -> Expr:
    return ir.select(x > threshold, x, 0)


@elementwise
def shrink(x: Expr, *, threshold: float, bias: float = 0.0) -> Expr:
    """0 up to `threshold` in size, and beyond it `x`, moved towards 0 by `bias`."""
    real = x if x.dtype.is_float else x.astype(ir.FLOAT64)
    below, above = (real + bias).astype(x.dtype), (real - bias).astype(x.dtype)
    if not x.dtype.is_float and bias % 1 == 0:  # float64 does not hold every integer
        whole = ir.const(bias, ir.FLOAT64).astype(ir.INT64).astype(x.dtype)
        below, above = x + whole, x - whole
    return ir.select(real < -threshold, below, ir.select(real > threshold, above, 0))
