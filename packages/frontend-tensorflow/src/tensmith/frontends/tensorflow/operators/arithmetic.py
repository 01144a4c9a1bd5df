"""Elementwise operators, and random numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tensmith import graph, ir, topi
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operands import Operand, tensor
from tensmith.graph import Operator, Value, arithmetic, arrays
from tensmith.graph.context import numbers
from tensmith.topi import casting, random

_DIRECT: dict[str, Operator] = {
    "Abs": topi.absolute,
    "Acos": topi.acos,
    "Acosh": topi.acosh,
    "Add": topi.add,
    "AddV2": topi.add,
    "Asin": topi.asin,
    "Asinh": topi.asinh,
    "Atan": topi.atan,
    "Atan2": topi.atan2,
    "Atanh": topi.atanh,
    "BitwiseAnd": topi.bitwise_and,
    "BitwiseOr": topi.bitwise_or,
    "BitwiseXor": topi.bitwise_xor,
    "Ceil": topi.ceil,
    "Cos": topi.cos,
    "Cosh": topi.cosh,
    "Div": topi.divide,
    "Elu": topi.elu,
    "Erf": topi.erf,
    "Exp": topi.exp,
    "Expm1": topi.expm1,
    "Floor": topi.floor,
    "FloorMod": topi.mod,
    "Inv": topi.reciprocal,
    "Invert": topi.bitwise_not,
    "IsInf": topi.is_infinite,
    "IsNan": topi.is_nan,
    "Less": topi.less,
    "LessEqual": topi.less_equal,
    "Log": topi.log,
    "Log1p": topi.log1p,
    "LogicalAnd": topi.bitwise_and,
    "LogicalNot": topi.bitwise_not,
    "LogicalOr": topi.bitwise_or,
    "Maximum": topi.maximum,
    "Minimum": topi.minimum,
    "Mod": topi.fmod,
    "Mul": topi.multiply,
    "Neg": topi.negative,
    "Reciprocal": topi.reciprocal,
    "Relu": topi.relu,
    "Rint": topi.rint,
    "SelectV2": topi.where,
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
    "TruncateMod": topi.fmod,
}


def _direct(op: Operator, c: Context, *inputs: Value) -> Value:
    return c(op, *inputs)


def _squared(c: Context, x: Value) -> Value:
    return c(topi.multiply, x, x)


def _unless_zero(c: Context, test: Value, otherwise: Value) -> Value:
    return c(topi.where, c(topi.equal, test, 0), 0, otherwise)


def _shift(op: Operator, c: Context, x: Value, count: Value) -> Value:
    """TensorFlow clamps the count."""
    return c(op, x, c(topi.minimum, c(topi.maximum, count, 0), x.dtype.bits - 1))


def _divide(c: Context, x: Value, y: Value) -> Value:
    """Keras's hard sigmoid divides by 6, which takes longer than a depthwise layer before it."""
    is_clipped = x.op is topi.minimum and x.inputs[0].op is topi.relu
    if is_clipped and x.dtype.is_float and y.data is not None and not y.ndim and y.data == 6:
        return c(topi.multiply, x, 1 / 6)
    return c(topi.divide, x, y)


def _floor_divide(c: Context, x: Value, y: Value) -> Value:
    """For floats it is the floor of the rounded quotient, unlike Python's."""
    return c(topi.floor, c(topi.divide, x, y)) if x.dtype.is_float else c(topi.floor_divide, x, y)


def _truncate_divide(c: Context, x: Value, y: Value) -> Value:
    ratio = c(topi.divide, x, y)
    if not x.dtype.is_float:
        return ratio
    return c(topi.where, c(topi.less, ratio, 0), c(topi.ceil, ratio), c(topi.floor, ratio))


_COMPOSED: dict[str, Callable[..., Value]] = {
    "AddN": lambda c, *xs: functools.reduce(functools.partial(c, topi.add), xs),
    "ClipByValue": lambda c, x, low, high: c(topi.maximum, c(topi.minimum, x, high), low),
    "DivNoNan": lambda c, x, y: _unless_zero(c, y, c(topi.divide, x, y)),
    "Erfc": lambda c, x: c(topi.subtract, 1, c(topi.erf, x)),
    "FloorDiv": _floor_divide,
    "Greater": lambda c, x, y: c(topi.less, y, x),
    "GreaterEqual": lambda c, x, y: c(topi.less_equal, y, x),
    "IsFinite": lambda c, x: c(topi.less, c(topi.absolute, x), math.inf),
    "L2Loss": lambda c, x: c(topi.multiply, c(topi.reduce_sum, _squared(c, x)), 0.5),
    "LeftShift": functools.partial(_shift, topi.left_shift),
    "MulNoNan": lambda c, x, y: _unless_zero(c, y, c(topi.multiply, x, y)),
    "Pow": arithmetic.power,
    "RealDiv": _divide,
    "Relu6": lambda c, x: c(topi.minimum, c(topi.relu, x), 6),
    "RightShift": functools.partial(_shift, topi.right_shift),
    "Round": lambda c, x: c(topi.rint, x) if x.dtype.is_float else x,
    "Rsqrt": lambda c, x: c(topi.reciprocal, c(topi.sqrt, x)),
    "Select": arrays.select_rows,
    "Selu": lambda c, x: c(topi.multiply, c(topi.elu, x, alpha=1.67326324235), 1.05070098736),
    "Square": _squared,
    "SquaredDifference": lambda c, x, y: _squared(c, c(topi.subtract, x, y)),
    "TruncateDiv": _truncate_divide,
    "Xdivy": lambda c, x, y: _unless_zero(c, x, c(topi.divide, x, y)),
    "Xlog1py": lambda c, x, y: _unless_zero(c, x, c(topi.multiply, x, c(topi.log1p, y))),
    "Xlogy": lambda c, x, y: _unless_zero(c, x, c(topi.multiply, x, c(topi.log, y))),
}

for _name, _op in _DIRECT.items():
    converts(_name)(functools.partial(_direct, _op))
for _name, _function in _COMPOSED.items():
    converts(_name)(_function)


@converts("Equal")
def equal(c: Context, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    """Without that error, shapes that do not broadcast are unequal. Only fixed ones can tell."""
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    clash = any(isinstance(p, int) and isinstance(q, int) and 1 != p != q != 1 for p, q in pairs)
    return (
        c.builder.constant(False) if clash and not incompatible_shape_error else c(topi.equal, x, y)
    )


@converts("NotEqual")
def not_equal(c: Context, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    return c(topi.bitwise_not, equal(c, x, y, incompatible_shape_error=incompatible_shape_error))


@converts("LeakyRelu")
def leaky_relu(c: Context, x: Value, *, alpha: float) -> Value:
    return c(topi.leaky_relu, x, alpha)


@converts("Cast", raw=True)
def cast(c: Context, x: Operand, *, DstT: int) -> Value:  # noqa: N803
    return c.cast(tensor(c.builder, x), schema.element_type(DstT))


@converts("Bitcast", raw=True)
def bitcast(c: Context, x: Operand, *, type: int) -> Value:
    source, dtype = tensor(c.builder, x), schema.element_type(type)
    if source.dtype.bits != dtype.bits:
        raise ir.UnsupportedError("Bitcast between types of different sizes")
    return c(casting.bitcast, source, dtype=dtype)


@converts("CheckNumerics", "CheckNumericsV2")
def check_numerics(c: Context, x: Value, *, message: str) -> Value:
    are_finite = c(topi.reduce_min, _COMPOSED["IsFinite"](c, x))
    c.require(graph.truth(c.builder, are_finite), f"{message}: it holds NaN or infinity")
    return x


def _sample(op: Operator, c: Context, shape: Value, *, dtype: int, seed: int, seed2: int) -> Value:
    sizes, kind = c.sizes(shape, "a size", 0), schema.element_type(dtype)
    return c(op, shape=sizes, draw=arrays.draw(c, seed, seed2), dtype=kind)


converts("RandomUniform")(functools.partial(_sample, random.uniform))
converts("RandomStandardNormal")(functools.partial(_sample, random.normal))


@converts("Multinomial")
def multinomial(c: Context, logits: Value, count: Value, *, seed: int, seed2: int) -> Value:
    [samples] = numbers(count, "a count of samples")
    return c(
        random.categorical, logits, count=samples, draw=arrays.draw(c, seed, seed2), dtype=ir.INT64
    )
