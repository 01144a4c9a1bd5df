"""What ONNX Runtime's quantisers write: an operator on floats, between two sets of codes."""

from __future__ import annotations

import dataclasses
import functools

from tensmith import ir, topi
from tensmith.frontends.onnx.contributed import contributed, refuse_given, require_floats
from tensmith.frontends.onnx.converter import Context
from tensmith.frontends.onnx.operators import layers, pooling, quantization
from tensmith.frontends.onnx.operators.fused_attention import self_attention
from tensmith.graph import Operator, Value

Ints = tuple[int, ...]

_OPSET_WITH_ALL_CODES = 21


def _require_codes(c: Context, x: Value, zero: Value | None) -> None:
    is_valid = x.dtype.is_integer and x.dtype.bits <= 32 and (not zero or zero.dtype is x.dtype)
    c.require(is_valid, f"{x.type} must be integer codes, of the type of their zero point")


@contributed("QuantizeLinear", exact=True)
def quantize(
    c: Context, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1
) -> Value:
    require_floats(c, x, scale)
    standard = dataclasses.replace(c, opset=_OPSET_WITH_ALL_CODES)
    return quantization.quantize(standard, x, scale, zero, axis=axis)


@contributed("DequantizeLinear", exact=True)
def dequantize(
    c: Context, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1
) -> Value:
    _require_codes(c, x, zero)
    standard = dataclasses.replace(c, opset=_OPSET_WITH_ALL_CODES)
    return quantization.dequantize(standard, x, scale, zero, axis=axis)


def _coded(c: Context, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize(c, y, scale, zero or c.scalar(0, like.dtype))


def _register_binary(name: str, op: Operator) -> None:
    @contributed(name, exact=True)
    def binary(
        c: Context,
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        y = c(op, dequantize(c, a, a_scale, a_zero), dequantize(c, b, b_scale, b_zero))
        return _coded(c, y, scale, zero, a)


_register_binary("QLinearAdd", topi.add)
_register_binary("QLinearMul", topi.multiply)


@contributed("QLinearSigmoid", exact=True)
def sigmoid(
    c: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    return _coded(c, c(topi.sigmoid, dequantize(c, x, x_scale, x_zero)), scale, zero, x)


@contributed("QLinearLeakyRelu", exact=True)
def leaky_relu(
    c: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _coded(c, c(topi.leaky_relu, dequantize(c, x, x_scale, x_zero), alpha), scale, zero, x)


@contributed("QLinearSoftmax", exact=True)
def softmax(
    c: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    first = topi.resolve_axis(axis, x.ndim)
    axes = tuple(range(first, x.ndim if opset < 13 else first + 1))
    return quantize(c, c(topi.softmax, dequantize(c, x, x_scale, x_zero), axes=axes), scale, zero)


@contributed("QLinearConcat", exact=True)
def concatenate(c: Context, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    c.require(len(triples) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = [dequantize(c, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize(c, c(topi.concatenate, *parts, axis=axis), scale, zero)


@contributed("QLinearWhere", exact=True)
def where(
    c: Context,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    sides = dequantize(c, a, a_scale, a_zero), dequantize(c, b, b_scale, b_zero)
    return quantize(c, c(topi.where, condition, *sides), scale, zero)


@contributed("QLinearAveragePool", exact=True)
def average_pool(
    c: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axis = -1 if channels_last else 1
    y = pooling.average_pool(
        dataclasses.replace(c, opset=_OPSET_WITH_ALL_CODES),
        c.move_axis(dequantize(c, x, x_scale, x_zero), axis, 1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _coded(c, c.move_axis(y, 1, axis), scale, zero, x)


@contributed("QLinearGlobalAveragePool", exact=True)
def global_average_pool(
    c: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    y = c(topi.reduce_mean, dequantize(c, x, x_scale, x_zero), axes=axes, keepdims=True)
    return quantize(c, y, scale, zero)


def _integer_product(
    c: Context, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    _require_codes(c, a, a_zero)
    _require_codes(c, b, b_zero)
    return quantization.integer_matmul(c, a, b, a_zero, b_zero)


def _rescaled(c: Context, total: Value, *scales: Value) -> Value:
    require_floats(c, *scales)
    factors = [c.cast(c.reshape(x, ()) if x.type.size == 1 else x, ir.FLOAT32) for x in scales]
    factor = functools.reduce(functools.partial(c, topi.multiply), factors)
    return c.onto(topi.multiply, c.cast(total, ir.FLOAT32), factor)


@contributed("MatMulIntegerToFloat")
def matmul_to_float(
    c: Context,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = _rescaled(c, _integer_product(c, a, b, a_zero, b_zero), a_scale, b_scale)
    return c.onto(topi.add, y, bias) if bias else y


@contributed("DynamicQuantizeMatMul")
def dynamic_matmul(
    c: Context,
    x: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    require_floats(c, x)
    a, a_scale, a_zero = quantization.dynamic_quantize(c, x)
    return matmul_to_float(c, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@contributed("QGemm", exact=True)
def gemm(
    c: Context,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    """The bias is in the units of the integer product. Without a scale, the result is floats."""
    c.require(a.ndim == b.ndim == 2, f"it needs two matrices, not {a.type} and {b.type}")
    a, b = (layers.swapped(c, x) if swaps else x for x, swaps in ((a, transA), (b, transB)))
    total = _integer_product(c, a, b, a_zero, b_zero)
    total = c.onto(topi.add, total, bias) if bias else total
    y = _rescaled(c, total, c.scalar(alpha, ir.FLOAT32), a_scale, b_scale)
    return _coded(c, y, scale, zero, a) if scale else y


@contributed("QAttention")
def attention(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    refuse_given("QAttention", do_rotary=do_rotary, a_shared_buffer=past_present_share_buffer)
    projected = matmul_to_float(c, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    filler, is_causal = mask_filter_value, bool(unidirectional)
    return self_attention(
        c,
        projected,
        mask,
        past,
        None,
        num_heads,
        (),
        filler=filler,
        scale=scale,
        is_causal=is_causal,
    )
