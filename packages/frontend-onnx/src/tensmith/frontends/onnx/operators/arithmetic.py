"""Elementwise operators."""

from __future__ import annotations

import functools

import numpy as np

from tensmith import topi
from tensmith.frontends.onnx.activations import activate
from tensmith.frontends.onnx.context import Context
from tensmith.frontends.onnx.converter import converts
from tensmith.graph import Operand, Operator, Value, arithmetic
from tensmith.graph.context import one_of

_DIRECT: dict[str, Operator] = {
    "Abs": topi.absolute,
    "Acos": topi.acos,
    "Acosh": topi.acosh,
    "Add": topi.add,
    "And": topi.bitwise_and,
    "Asin": topi.asin,
    "Asinh": topi.asinh,
    "Atan": topi.atan,
    "Atanh": topi.atanh,
    "BitwiseAnd": topi.bitwise_and,
    "BitwiseNot": topi.bitwise_not,
    "BitwiseOr": topi.bitwise_or,
    "BitwiseXor": topi.bitwise_xor,
    "Ceil": topi.ceil,
    "Cos": topi.cos,
    "Cosh": topi.cosh,
    "Div": topi.divide,
    "Equal": topi.equal,
    "Erf": topi.erf,
    "Exp": topi.exp,
    "Expm1": topi.expm1,
    "Floor": topi.floor,
    "IsNaN": topi.is_nan,
    "Less": topi.less,
    "LessOrEqual": topi.less_equal,
    "Log": topi.log,
    "Log1p": topi.log1p,
    "Mish": topi.mish,
    "Mul": topi.multiply,
    "Neg": topi.negative,
    "Not": topi.bitwise_not,
    "Or": topi.bitwise_or,
    "Reciprocal": topi.reciprocal,
    "Relu": topi.relu,
    "Round": topi.rint,
    "Sigmoid": topi.sigmoid,
    "Sign": topi.sign,
    "Sin": topi.sin,
    "Sinh": topi.sinh,
    "Softplus": topi.softplus,
    "Softsign": topi.softsign,
    "Sqrt": topi.sqrt,
    "Sub": topi.subtract,
    "Tan": topi.tan,
    "Tanh": topi.tanh,
    "Where": topi.where,
    "Xor": topi.bitwise_xor,
}


def _direct(op: Operator, c: Context, *inputs: Value) -> Value:
    return c(op, *inputs)


def _swapped(op: Operator, c: Context, a: Value, b: Value) -> Value:
    return c(op, b, a)


def _folded(op: Operator, c: Context, *inputs: Value) -> Value:
    return functools.reduce(functools.partial(c, op), inputs)


for _how, _table in (
    (_direct, _DIRECT),
    (_swapped, {"Greater": topi.less, "GreaterOrEqual": topi.less_equal}),
    (_folded, {"Sum": topi.add, "Max": topi.maximum, "Min": topi.minimum}),
):
    for _name, _op in _table.items():
        converts(_name)(functools.partial(_how, _op))


@converts("Mean")
def mean(c: Context, *inputs: Value) -> Value:
    return c(topi.divide, _folded(topi.add, c, *inputs), len(inputs))


@converts("Identity", exact=True)
def identity(c: Context, x: Operand) -> Operand:
    return x


@converts("Mod")
def mod(c: Context, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return c(topi.fmod if one_of(fmod, "Mod with fmod", 0, 1) else topi.mod, a, b)


@converts("BitShift")
def bit_shift(c: Context, x: Value, count: Value, *, direction: str) -> Value:
    left = one_of(direction, "BitShift with direction", "LEFT", "RIGHT") == "LEFT"
    return c(topi.left_shift if left else topi.right_shift, x, count)


converts("Pow")(arithmetic.power)


@converts("Clip")
def clip(
    c: Context, x: Value, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    """The limits were attributes before opset 11, and then defaulted to the finite extremes."""
    if c.opset < 11:
        largest = float(np.finfo(np.float32).max)
        min, max = -largest if min is None else min, largest if max is None else max
    for op, limit in ((topi.maximum, min), (topi.minimum, max)):
        if limit is not None:
            x = c(op, x, c.reshape(limit, ()) if isinstance(limit, Value) else limit)
    return x


@converts("IsInf")
def is_infinite(
    c: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    return c(topi.is_infinite, x, positive=bool(detect_positive), negative=bool(detect_negative))


@converts("Gelu")
def gelu(c: Context, x: Value, *, approximate: str = "none") -> Value:
    kind = one_of(approximate, "Gelu with approximate", "none", "tanh")
    return c(topi.gelu, x, approximate=kind == "tanh")


@converts("LeakyRelu")
def leaky_relu(c: Context, x: Value, *, alpha: float = 0.01) -> Value:
    return c(topi.leaky_relu, x, alpha)


@converts("PRelu")
def parametric_relu(c: Context, x: Value, slope: Value) -> Value:
    return c.onto(topi.leaky_relu, x, slope)


@converts("Elu")
def elu(c: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return c(topi.elu, x, alpha=alpha)


@converts("Celu")
def celu(c: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return c(topi.elu, x, alpha=alpha, width=alpha)


@converts("Selu")
def selu(
    c: Context, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return activate(c, x, "selu", [alpha, gamma])


@converts("ThresholdedRelu")
def thresholded_relu(c: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return c(topi.thresholded_relu, x, threshold=alpha)


@converts("Shrink")
def shrink(c: Context, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return c(topi.shrink, x, threshold=lambd, bias=bias)


@converts("HardSigmoid")
def hard_sigmoid(c: Context, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return c(topi.hard_sigmoid, x, alpha=alpha, beta=beta)


@converts("HardSwish")
def hard_swish(c: Context, x: Value) -> Value:
    return activate(c, x, "hardswish")


@converts("Swish")
def swish(c: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return activate(c, x, "swish", [alpha])
