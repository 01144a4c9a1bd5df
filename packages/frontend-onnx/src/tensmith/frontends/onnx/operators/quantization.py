"""Quantising and dequantising, and products of quantised tensors."""

from __future__ import annotations

import math
from typing import Any

from tensmith import ir, topi
from tensmith.frontends.onnx import schema
from tensmith.frontends.onnx.context import Context
from tensmith.frontends.onnx.converter import attributes_of, converts
from tensmith.frontends.onnx.operators import windows
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Operator, Value
from tensmith.graph.context import one_of
from tensmith.topi import casting, gguf, quantization

Ints = tuple[int, ...]


def _scalar(c: Context, parameter: Value) -> Value:
    c.require(ir.equal(parameter.type.size, 1), f"{parameter.type} must have one element")
    return c.reshape(parameter, ())


def _spread(c: Context, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point for the tensor, an axis or blocks, shaped to broadcast to `x`."""
    if parameter.shape in ((), (1,)) and not (block_size and parameter.ndim == x.ndim == 1):
        return c.reshape(parameter, ())
    axis = topi.resolve_axis(axis, x.ndim)
    length = x.shape[axis]
    if not block_size:
        fits = parameter.ndim == 1 and ir.equal(parameter.shape[0], length)
        c.require(fits, f"{parameter.type} must have one element, or fit axis {axis} of {x.type}")
        return c.reshape(parameter, (length, *[1] * (x.ndim - 1 - axis)))
    message = f"{parameter.type} must have the shape of {x.type}, but for the blocks of axis {axis}"
    c.require(parameter.ndim == x.ndim, message)
    parameter = c(quantization.spread_blocks, parameter, axis=axis, block=block_size, length=length)
    c.require(ir.all_of(map(ir.equal, parameter.shape, x.shape)), message)
    return parameter


def _linear(
    c: Context, op: Operator, x: Value, *parameters: Value | None, axis: int, block: int, **how: Any
) -> Value:
    return c(op, x, *[_spread(c, p, x, axis, block) for p in parameters if p is not None], **how)


@converts("QuantizeLinear", exact=True)
def quantize(
    c: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    implied = ir.UINT8 if zero is None else zero.dtype
    dtype = element_type(output_dtype) if output_dtype else implied
    c.require(zero is None or dtype is implied, f"the zero point must be {dtype}, not {implied}")
    schema.check_result("QuantizeLinear", c.opset, dtype)
    division = element_type(precision) if precision else scale.dtype
    if division is casting.E8M0 or not division.is_float:  # which cannot hold a quotient
        division = ir.FLOAT32 if division.is_float else ir.FLOAT64
    how = {"dtype": dtype, "precision": division, "saturate": bool(saturate)}
    return _linear(c, quantization.quantize, x, scale, zero, axis=axis, block=block_size, **how)


@converts("DequantizeLinear", exact=True)
def dequantize(
    c: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    schema.check_result("DequantizeLinear", c.opset, dtype)
    op = quantization.dequantize
    return _linear(c, op, x, scale, zero, axis=axis, block=block_size, dtype=dtype)


@converts("DynamicQuantizeLinear", exact=True)
def dynamic_quantize(c: Context, x: Value) -> tuple[Value, Value, Value]:
    flat = c.reshape(x, (x.type.size,))
    lo = c(topi.minimum, c.reshape(c(topi.reduce_min, flat, axes=(0,)), ()), 0)
    hi = c(topi.maximum, c.reshape(c(topi.reduce_max, flat, axes=(0,)), ()), 0)
    scale = c(topi.where, c(topi.equal, lo, hi), 1, c(topi.divide, c(topi.subtract, hi, lo), 255))
    zero = c(quantization.quantize, c(topi.negative, lo), scale, dtype=ir.UINT8)
    return c(quantization.quantize, x, scale, zero, dtype=ir.UINT8), scale, zero


@converts("DequantizePacked", exact=True)
def dequantize_packed(
    c: Context, x: Value, *, format: str, shape: Ints, output_dtype: int = 1
) -> Value:
    one_of(format, "DequantizePacked with format", *[f"gguf:{name}" for name in gguf.FORMATS])
    name, dtype = format.removeprefix("gguf:"), element_type(output_dtype)
    schema.check_result("DequantizePacked", c.opset, dtype)
    elements, size, _ = gguf.FORMATS[name]
    c.require(
        min(shape, default=-1) >= 0 and shape[-1] % elements == 0,
        f"the rows of the shape {list(shape)} must be whole blocks of {elements}",
    )
    count = math.prod(shape) // elements
    fits = x.ndim == 1 and ir.equal(x.shape[0], count * size)
    c.require(fits, f"the shape {list(shape)} takes {count * size} bytes of {name}, not {x.type}")
    return c.reshape(c.cast(c(gguf.decode, c.reshape(x, (count, size)), format=name), dtype), shape)


def _by_row(c: Context, parameter: Value, a: Value) -> Value:
    """The first factor's scale or zero point, where a vector has an element for each row."""
    return _spread(c, parameter, a, -2) if parameter.ndim <= 1 else parameter


def _centred(c: Context, x: Value, zero: Value | None) -> Value:
    if zero is None:
        return c(quantization.centre, x)
    return c.onto(quantization.centre, x, zero if zero.type.size != 1 else _scalar(c, zero))


def _requantized(c: Context, total: Value, a: Value, b: Value, scale: Value, zero: Value) -> Value:
    """The codes of `total`, a sum of products of codes whose scales are `a` and `b`."""
    a, b, scale = (c.cast(x, ir.FLOAT32) for x in (a, b, _scalar(c, scale)))
    ratio = c(topi.divide, c(topi.multiply, a, b), scale)
    y = c(quantization.requantize, total, ratio, _scalar(c, zero))
    same = y.ndim == total.ndim and ir.all_of(map(ir.equal, y.shape, total.shape))
    c.require(same, f"the scales {a.type} and {b.type} must broadcast to {total.type}")
    return y


@converts("MatMulInteger", exact=True)
def integer_matmul(
    c: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    a_zero = None if a_zero is None else _by_row(c, a_zero, a)
    return c(topi.matmul, _centred(c, a, a_zero), _centred(c, b, b_zero))


@converts("QLinearMatMul", exact=True)
def quantized_matmul(
    c: Context,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    total = integer_matmul(c, a, b, a_zero, b_zero)
    a_scale = _by_row(c, a_scale, a)
    if b.ndim == 1 and a_scale.ndim:  # the product has no axis of columns
        a_scale = c.reshape(a_scale, a_scale.shape[:-1])
    if a.ndim == 1 and b_scale.ndim > 1:  # or none of rows
        b_scale = c.reshape(b_scale, (*b_scale.shape[:-2], b_scale.shape[-1]))
    b_scale = b_scale if b_scale.type.size != 1 else _scalar(c, b_scale)
    return _requantized(c, total, a_scale, b_scale, scale, zero)


def _centred_image(c: Context, x: Value, zero: Value | None) -> Value:
    """The codes are centred before they are padded, so the padding stands for 0."""
    return _centred(c, x, None if zero is None else _scalar(c, zero))


def _centred_filters(c: Context, weights: Value, zero: Value | None) -> Value:
    return _centred(c, weights, None if zero is None else _spread(c, zero, weights, 0))


@converts("ConvInteger", exact=True)
@attributes_of(windows.convolution)
def integer_convolution(
    c: Context,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **window: Any,
) -> Value:
    return windows.convolution(
        c, _centred_image(c, x, x_zero), _centred_filters(c, weights, w_zero), **window
    )


@converts("QLinearConv", exact=True)
@attributes_of(windows.convolution)
def quantized_convolution(
    c: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    total = windows.convolution(
        c, _centred_image(c, x, x_zero), _centred_filters(c, weights, w_zero), bias, **window
    )
    return _requantized(c, total, _scalar(c, x_scale), _spread(c, w_scale, total, 1), scale, zero)
