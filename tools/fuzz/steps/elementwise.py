"""Operators on single elements."""

from __future__ import annotations

import numpy as np

from fuzz.builder import element_type
from fuzz.generator import TYPES, Generator
from fuzz.steps import step
from fuzz.tensors import Tensor, need


@step("Relu", 4)
@step("Abs Neg Identity Floor Ceil Round Sign Not BitwiseNot IsNaN Sigmoid Tanh Exp Sqrt")
@step("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Log Reciprocal Sin Sinh Tan", 0.5)
@step("HardSwish Mish Softplus Softsign", 0.5)
def unary(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x)


@step("Celu Elu Gelu HardSigmoid IsInf LeakyRelu Selu Shrink Swish ThresholdedRelu", 0.7)
def activation(g: Generator, op: str, x: Tensor) -> Tensor:
    # The definition of Shrink does not say how an integer's result is rounded.
    scales = (0.5, 2.0, 1.25) if x.is_float else (2.0, 3.0)
    need(x.is_float or x.magnitude < 2**24)  # both oracles take integers through floats
    names = ("alpha", "beta", "gamma", "bias", "lambd")
    return g.node(
        op,
        x,
        approximate=g.maybe("none", "tanh"),
        detect_negative=g.flag(),
        detect_positive=g.flag(),
        **{name: g.maybe(*scales) for name in names},
    )


@step("Add Mul", 7)
@step("Sub", 3)
@step("And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual Greater GreaterOrEqual")
def binary(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, *g.random.sample([x, g.partner(x)], 2))


@step("Max Min Sum Mean", 1.5)
def variadic(g: Generator, op: str, x: Tensor) -> Tensor:
    operands = [x, *(g.partner(x) for _ in range(g.choice([0, 1, 1, 1, 2])))]
    need(g.opset > 7 or all(y.dims == x.dims for y in operands))
    return g.node(op, *g.random.sample(operands, len(operands)))


@step("Div Mod", 2)
def divide(g: Generator, op: str, x: Tensor) -> Tensor:
    a, b = g.random.sample([x, g.partner(x)], 2)
    if not x.is_float:
        # ONNX leaves division by zero and its overflow undefined, and ONNX Runtime traps on them.
        lowest = any((y == np.iinfo(x.dtype).min).any() for y in a.values)
        if any((y == 0).any() or (lowest and (y == -1).any()) for y in b.values):
            a, b = x, g.among([1, 2, 3, 7] + [-2, -3] * (x.dtype.kind == "i"), b.dims, x.dtype)
    return g.node(op, a, b, fmod=1 if x.is_float and g.opset < 28 else g.flag())


@step("Pow", 2)
def power(g: Generator, op: str, x: Tensor) -> Tensor:
    dtype = np.dtype(g.choice([x.dtype.name] * 3 + ["float32", "int64", "int32"]))
    # An integer's power is undefined where it is a fraction or overflows.
    need(x.is_float or x.magnitude < 100)
    exponents = [0, 1, 2, 2, 3] + [-1, -2] * x.is_float + [0.5, -0.5, 1.5] * x.is_float
    return g.node(op, x, g.among(exponents, g.shrunk(x.dims), dtype))


@step("BitShift")
def shift(g: Generator, op: str, x: Tensor) -> Tensor:
    bits = 8 * x.dtype.itemsize
    counts = [0, 1, 3, bits - 1] + [bits, bits + 1] * (g.opset >= 28)  # undefined before
    direction = g.choice(["LEFT", "RIGHT"])
    return g.node(op, x, g.among(counts, g.shrunk(x.dims), x.dtype), direction=direction)


@step("PRelu")
def parametric_relu(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x, g.weights(g.shrunk(x.dims), x.dtype))


@step("SwiGLU")
def gated(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x, g.operand(x.dims, x.dtype), alpha=g.maybe(0.5))


@step("Clip", 2)
def clip(g: Generator, op: str, x: Tensor) -> Tensor:
    if g.opset < 11:
        return g.node(op, x, min=g.maybe(-1.0, 0.0), max=g.maybe(0.5, 6.0))
    return g.node(op, x, *(g.maybe(g.weights([], x.dtype)) for _ in range(2)))


@step("Where", 3, types=tuple(TYPES))
def choose(g: Generator, op: str, x: Tensor) -> Tensor:
    y = g.partner(x)
    if x.error or y.error or g.chance(0.5):
        test = g.partner(x, bool)
    else:
        test = g.node(g.choice(["Less", "Equal", "Greater"]), x, y)
    return g.node(op, test, *g.random.sample([x, y, g.operand([], x.dtype)], 2))


@step("Cast", 4)
@step("CastLike")
def cast(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.cast(x, g.choice(TYPES), like=op == "CastLike")


@step("BitCast")
def bit_cast(g: Generator, op: str, x: Tensor) -> Tensor:
    need(not x.has_nan)  # whose bits are anyone's choice
    alike = [t for t in TYPES if np.dtype(t).itemsize == x.dtype.itemsize and t != "bool"]
    return g.node(op, x, to=element_type(g.choice(alike)))


@step("Dropout", 0.5)
def dropout(g: Generator, op: str, x: Tensor) -> Tensor:
    if g.opset < 12:
        return g.node(op, x, ratio=g.maybe(0.25))
    training = g.chance(0.5)
    ratio = g.argument(0 if training else 0.5, dtype=np.float32)
    return g.many(g.randint(1, 2), op, x, ratio, g.argument(training, dtype=bool))[0]
