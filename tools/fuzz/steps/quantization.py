"""Quantised operators. Scales are powers of two, so that what is rounded is exact."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuzz.generator import Generator
from fuzz.oracles import REFERENCE
from fuzz.steps import step
from fuzz.steps.images import window
from fuzz.tensors import Size, Tensor, need, static

_BYTES = ("uint8", "int8")


def _scale(g: Generator, dims: Sequence[Size] = ()) -> Tensor:
    return g.among([1 / 64, 0.25, 0.5, 2], dims, np.float32)


@step("QuantizeLinear", 2, types=("float32",))
@step("DequantizeLinear", 2, types=_BYTES)
def linear(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.finite)  # ONNX does not say what NaN becomes, and onnx.reference wraps an infinity
    axis = g.maybe(g.axis(x.ndim)) if x.ndim and g.opset >= 13 else None
    dims, block = [] if axis is None else [x.dims[axis]], None
    if axis is not None and g.opset >= 21 and x.ndim > 1 and g.chance(0.4):
        dims, block = x.dims, g.randint(2, 3)
        dims[axis] = -(-static(dims[axis]) // block)
    wide = ("int16", "uint16") * (g.opset >= 21)
    zero = g.maybe(*[g.weights(dims, g.choice(_BYTES + wide) if x.is_float else x.dtype)] * 3)
    scale = _scale(g, dims)
    y = g.node(op, x, scale, zero, axis=axis, block_size=block)
    if x.is_float and g.chance(0.6):
        return g.node("DequantizeLinear", y, scale, zero, axis=axis, block_size=block)
    return y


@step("DynamicQuantizeLinear", 0.7)
def dynamic(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.finite and x.filled and not x.error)
    for y in x.values:
        low, high = min(float(y.min()), 0), max(float(y.max()), 0)
        need(high > low)
        need((abs(np.append(y, low) * 255 / (high - low) % 1 - 0.5) > 1e-3).all())  # no ties
    return g.many(3, op, x)[0]


@step("MatMulInteger QLinearMatMul", ranks=(2, 4), types=_BYTES)
@step("ConvInteger QLinearConv", ranks=(3, 4), types=_BYTES)
def product(g: Generator, op: str, x: Tensor) -> Tensor:
    attributes, bias, dims = {}, None, [x.dims[-1], g.size()]
    if "Conv" in op:
        attributes = window(g, x)
        dims = [g.randint(1, 5), static(x.dims[1]), *attributes["kernel_shape"]]
        bias = g.maybe(g.weights(dims[:1], np.int32))
    # Small weights, since ONNX Runtime's sums of pairs saturate at 16 bits on some CPUs.
    w = g.weights(dims, g.choice(_BYTES))
    x_zero, w_zero, y_zero = (g.weights([], y.dtype) for y in (x, w, x))
    if "Integer" in op:
        return g.node(op, x, w, g.maybe(x_zero), g.maybe(w_zero), **attributes)
    # It adds the zero point before it rounds to even, so an odd one turns ties the other way.
    g.distrust(REFERENCE, op == "QLinearConv" and any(zero % 2 for zero in y_zero.values))
    inputs = x, _scale(g), x_zero, w, _scale(g), w_zero, _scale(g), y_zero, bias
    return g.node(op, *inputs, **attributes)
