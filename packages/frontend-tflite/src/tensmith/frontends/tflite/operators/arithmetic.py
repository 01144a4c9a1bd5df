"""Elementwise operators."""

from __future__ import annotations

import functools

from tensmith import ir, topi
from tensmith.frontends.tflite.activations import RANGES, activate
from tensmith.frontends.tflite.converter import Context, converts
from tensmith.graph import Operator, Value, arithmetic, arrays
from tensmith.topi import casting

_UNARY: dict[str, Operator] = {
    "ABS": topi.absolute,
    "CEIL": topi.ceil,
    "COS": topi.cos,
    "ELU": topi.elu,
    "EXP": topi.exp,
    "FLOOR": topi.floor,
    "LOG": topi.log,
    "LOGICAL_NOT": topi.bitwise_not,
    "LOGISTIC": topi.sigmoid,
    "NEG": topi.negative,
    "RELU": topi.relu,
    "ROUND": topi.rint,
    "SIGN": topi.sign,
    "SIN": topi.sin,
    "SQRT": topi.sqrt,
    "TANH": topi.tanh,
}
_BINARY: dict[str, Operator] = {
    "ADD": topi.add,
    "ATAN2": topi.atan2,
    "BITWISE_XOR": topi.bitwise_xor,
    "DIV": topi.divide,
    "EQUAL": topi.equal,
    "FLOOR_MOD": topi.mod,
    "LESS": topi.less,
    "LESS_EQUAL": topi.less_equal,
    "LOGICAL_AND": topi.bitwise_and,
    "LOGICAL_OR": topi.bitwise_or,
    "MAXIMUM": topi.maximum,
    "MINIMUM": topi.minimum,
    "MUL": topi.multiply,
    "PRELU": topi.leaky_relu,
    "RIGHT_SHIFT": topi.right_shift,
    "SUB": topi.subtract,
}


def _unary(op: Operator, c: Context, x: Value) -> Value:
    return c(op, x)


def _binary(
    op: Operator, c: Context, x: Value, y: Value, *, fused_activation_function: str = "NONE"
) -> Value:
    return activate(c, c(op, x, y), fused_activation_function)


def _swapped(op: Operator, c: Context, x: Value, y: Value) -> Value:
    return c(op, y, x)


def _clipped(name: str, c: Context, x: Value) -> Value:
    return activate(c, x, name)


for _how, _table in (
    (_unary, _UNARY),
    (_binary, _BINARY),
    (_swapped, {"GREATER": topi.less, "GREATER_EQUAL": topi.less_equal}),
):
    for _name, _op in _table.items():
        converts(_name)(functools.partial(_how, _op))
for _name in RANGES:
    converts(_name)(functools.partial(_clipped, _name))


@converts("ADD_N")
def add_all(c: Context, first: Value, *others: Value) -> Value:
    return functools.reduce(functools.partial(c, topi.add), others, first)


@converts("NOT_EQUAL")
def not_equal(c: Context, x: Value, y: Value) -> Value:
    return c(topi.bitwise_not, c(topi.equal, x, y))


@converts("FLOOR_DIV")
def floor_divide(c: Context, x: Value, y: Value) -> Value:
    if not x.dtype.is_float:
        return c(topi.floor_divide, x, y)
    quotient = c(topi.divide, c.cast(x, ir.FLOAT64), c.cast(y, ir.FLOAT64))
    return c.cast(c(topi.floor, quotient), x.dtype)


@converts("POW")
def power(c: Context, x: Value, y: Value) -> Value:
    return arithmetic.power(c, x, y)


@converts("SQUARE")
def square(c: Context, x: Value) -> Value:
    return c(topi.multiply, x, x)


@converts("SQUARED_DIFFERENCE")
def squared_difference(c: Context, x: Value, y: Value) -> Value:
    return square(c, c(topi.subtract, x, y))


@converts("RSQRT")
def inverse_root(c: Context, x: Value) -> Value:
    return c(topi.reciprocal, c(topi.sqrt, x))


@converts("LEAKY_RELU")
def leaky_relu(c: Context, x: Value, *, alpha: float = 0.0) -> Value:
    return c(topi.leaky_relu, x, alpha)


@converts("HARD_SWISH")
def hard_swish(c: Context, x: Value) -> Value:
    return c(topi.multiply, x, c(topi.hard_sigmoid, x))


@converts("GELU")
def gelu(c: Context, x: Value, *, approximate: bool = False) -> Value:
    return c(topi.gelu, x, approximate=approximate)


@converts("SELECT_V2")
def where(c: Context, condition: Value, x: Value, y: Value) -> Value:
    return c(topi.where, condition, x, y)


converts("SELECT")(arrays.select_rows)


@converts("BUCKETIZE")
def bucketize(c: Context, x: Value, *, boundaries: tuple[float, ...]) -> Value:
    return arrays.bucketize(c, x, boundaries)


@converts("CAST", "DENSIFY", exact=True)
def cast(c: Context, x: Value) -> Value:
    """A sparse constant is made dense as it is read."""
    return c.cast(x, c.dtype())


@converts("DEQUANTIZE", exact=True)
def widen(c: Context, x: Value) -> Value:
    """This is how a float model holds float16 weights."""
    if not x.dtype.is_float:
        raise ir.UnsupportedError(f"DEQUANTIZE of {x.dtype}")
    return cast(c, x)


@converts("BITCAST", exact=True)
def bitcast(c: Context, x: Value) -> Value:
    if x.dtype.bytes != c.dtype().bytes:
        raise ir.UnsupportedError("BITCAST between types of different widths")
    return c(casting.bitcast, x, dtype=c.dtype())
