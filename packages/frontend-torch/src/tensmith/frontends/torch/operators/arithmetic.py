"""Elementwise operators. Operands are promoted to the type of the result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch
from tensmith import graph, ir, te, topi
from tensmith.frontends.torch.context import Context, Operand, converts, example, fixed
from tensmith.frontends.torch.tensors import element_type
from tensmith.graph import Operator, Value, arithmetic
from tensmith.graph.context import one_of
from tensmith.ir import Expr


def _toward_zero(x: Expr) -> Expr:
    return ir.copysign(te.floor(abs(x)), x)


def _sign(x: Expr) -> Expr:
    """That of NaN is 0."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@topi.elementwise
def hypot(a: Expr, b: Expr) -> Expr:
    large, small = ir.maximum(abs(a), abs(b)), ir.minimum(abs(a), abs(b))
    ratio = ir.select(large > 0, small / large, 0)  # the squares themselves might overflow
    is_infinite = ir.equal(abs(a), math.inf) | ir.equal(abs(b), math.inf)
    return ir.select(is_infinite, math.inf, large * te.sqrt(1 + ratio * ratio))


_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 floor_divide fmod leaky_relu log
    log1p maximum minimum mish reciprocal relu sigmoid sin sinh sqrt tan tanh
"""
_FORMULAS: dict[str, Callable[..., Expr]] = {
    "copysign": ir.copysign,
    "erfc": lambda x: (1 - te.erf(x.astype(ir.FLOAT64))).astype(x.dtype),
    "exp2": lambda x: te.power(ir.const(2, x.dtype), x),
    "fmax": lambda a, b: ir.select(~ir.equal(b, b) | (a > b), a, b),
    "fmin": lambda a, b: ir.select(~ir.equal(b, b) | (a < b), a, b),
    "log10": lambda x: te.log(x) / math.log(10),
    "log2": lambda x: (te.log(x.astype(ir.FLOAT64)) / math.log(2)).astype(x.dtype),
    "rsqrt": lambda x: 1 / te.sqrt(x),
    "sign": _sign,
}
_DIRECT: dict[str, Operator] = {
    **{name: getattr(topi, name) for name in _SAME_NAMES.split()},
    **{name: topi.elementwise(formula, name) for name, formula in _FORMULAS.items()},
    "abs": topi.absolute,
    "bitwise_left_shift": topi.left_shift,
    "bitwise_right_shift": topi.right_shift,
    "__lshift__": topi.left_shift,
    "__rshift__": topi.right_shift,
    "hardsigmoid": topi.hard_sigmoid,
    "hypot": hypot,
    "mul": topi.multiply,
    "neg": topi.negative,
    "_neg_view": topi.negative,
    "remainder": topi.mod,
}
_truncate = topi.elementwise(_toward_zero, "trunc")
_ROUNDINGS = {
    "ceil": topi.ceil,
    "floor": topi.floor,
    "round.default": topi.rint,
    "trunc": _truncate,
}
_COMPARISONS: dict[str, Callable[[Context, Value, Value], Value]] = {
    "eq": lambda c, a, b: c(topi.equal, a, b),
    "ne": lambda c, a, b: c(topi.bitwise_not, c(topi.equal, a, b)),
    "lt": lambda c, a, b: c(topi.less, a, b),
    "le": lambda c, a, b: c(topi.less_equal, a, b),
    "gt": lambda c, a, b: c(topi.less, b, a),
    "ge": lambda c, a, b: c(topi.less_equal, b, a),
}


def _direct(op: Operator, c: Context, *operands: Operand) -> Value:
    return c(op, *map(c.tensor, operands))


def _on_bits(op: Operator, c: Context, *operands: Operand) -> Value:
    return c(op, *(c.tensor(x, c.result_type) for x in operands))


def _rounding(op: Operator, c: Context, x: Value) -> Value:
    return c(op, x) if x.dtype.is_float else x


def _comparing(compare: Callable[..., Value], c: Context, a: Operand, b: Operand) -> Value:
    """The result does not show the promoted type, to which a number is rounded first."""

    def like(x: object) -> object:
        if isinstance(x, torch.Tensor):
            return torch.empty((1,) * min(x.ndim, 1), dtype=x.dtype, device="meta")
        return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(x), x)

    dtype = element_type(torch.result_type(*(like(example(x)) for x in c.node.args)))
    operands = [
        x if isinstance(x, Value) and x.ndim and x.dtype is dtype.wide else c.tensor(x, dtype)
        for x in (a, b)
    ]
    return compare(c, *(c.cast(x, dtype.wide) for x in operands))


for _name in ("and", "or", "xor", "not"):
    _op = getattr(topi, f"bitwise_{_name}")
    converts(f"bitwise_{_name}", f"logical_{_name}")(functools.partial(_on_bits, _op))
for _name, _op in _DIRECT.items():
    converts(_name)(functools.partial(_direct, _op))
for _name, _op in _ROUNDINGS.items():
    converts(_name)(functools.partial(_rounding, _op))
for _name, _compare in _COMPARISONS.items():
    converts(_name)(functools.partial(_comparing, _compare))


def scaled(c: Context, x: Operand, factor: Operand) -> Value:
    is_one = isinstance(factor, int | float) and factor == 1
    return c.tensor(x) if is_one else _direct(topi.multiply, c, x, factor)


@converts("add")
def add(c: Context, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return c(topi.add, c.tensor(a), scaled(c, b, alpha))


@converts("sub")
def subtract(c: Context, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return c(topi.subtract, c.tensor(a), scaled(c, b, alpha))


@converts("div")
def divide(c: Context, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Value:
    if one_of(rounding_mode, "div with rounding_mode", None, "trunc", "floor") == "floor":
        return _direct(topi.floor_divide, c, a, b)
    quotient = _direct(topi.divide, c, a, b)
    return _rounding(_truncate, c, quotient) if rounding_mode else quotient


@converts("pow")
def power(c: Context, x: Operand, y: Operand) -> Value:
    if isinstance(y, float) and abs(y) == 0.5:  # as PyTorch does, which shows at minus infinity
        return _direct(_DIRECT["sqrt" if y > 0 else "rsqrt"], c, x)
    return arithmetic.power(c, c.tensor(x), c.tensor(y))


@converts("round.decimals")
def round_to(c: Context, x: Value, *, decimals: int) -> Value:
    there, back = (topi.multiply, topi.divide)[:: 1 if decimals >= 0 else -1]
    factor = 10.0 ** abs(decimals)
    return (
        c(back, c(topi.rint, c(there, x, factor)), factor)
        if decimals
        else _rounding(topi.rint, c, x)
    )


@converts("clamp", "clamp_min", "hardtanh")
def clamp(c: Context, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    for op, limit in ((topi.maximum, low), (topi.minimum, high)):
        x = x if limit is None else _direct(op, c, x, limit)
    return x


@converts("where.self")
def where(c: Context, condition: Value, a: Value, b: Value) -> Value:
    choices = (c.tensor(x, c.result_type.wide) for x in (a, b))
    return c(topi.where, c.cast(condition, ir.BOOL), *choices)


@converts("isnan")
def is_nan(c: Context, x: Value) -> Value:
    return c(topi.is_nan, x)


@converts("isinf")
def is_infinite(c: Context, x: Value) -> Value:
    return c(topi.is_infinite, x) if x.dtype.is_float else c.full(x.shape, False)


@topi.elementwise
def _has_sign(x: Expr) -> Expr:
    return (ir.copysign(1, x) if x.dtype.is_float else x.astype(ir.INT64)) < 0


converts("signbit")(lambda c, x: c(_has_sign, x))


@converts("gelu")
def gelu(c: Context, x: Value, *, approximate: str) -> Value:
    kind = one_of(approximate, "gelu with approximate", "none", "tanh")
    return c(topi.gelu, x, approximate=kind == "tanh")


@converts("elu")
def elu(c: Context, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    fixed([alpha, input_scale], "a parameter of elu")
    width = 1 / input_scale if input_scale else math.inf
    return scaled(c, c(topi.elu, x, alpha=float(alpha), width=width), scale)


@converts("softplus")
def softplus(c: Context, x: Value, beta: Operand, threshold: Operand) -> Value:
    steep = scaled(c, x, beta)
    y = _direct(topi.divide, c, c(topi.softplus, steep), beta)
    return c(topi.where, _direct(topi.less, c, threshold, steep), x, y)


converts("silu")(lambda c, x: c(topi.multiply, x, c(topi.sigmoid, x)))
converts("hardswish")(lambda c, x: c(topi.multiply, x, c(topi.hard_sigmoid, x)))


@converts("_to_copy", "prims::convert_element_type", exact=True)
def to(c: Context, x: Value, *dtype: object) -> Value:
    """A float that is out of range wraps to a short integer, as it does in PyTorch."""
    if x.dtype is c.result_type:
        return x
    x = graph.widened(c.builder, x)
    if x.dtype.is_float and c.result_type.is_integer and c.result_type.bits < 32:
        x = c.cast(x, ir.INT64)
    return c.cast(x, c.result_type)
