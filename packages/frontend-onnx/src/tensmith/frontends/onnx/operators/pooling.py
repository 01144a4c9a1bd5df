"""Pooling, and the normalisations by a norm or a neighbourhood."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.frontends.onnx.operators.windows import Ints, window_of
from tensmith.graph import Value, layers
from tensmith.topi import pooling


@converts("MaxPool")
def max_pool(
    c: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Value]:
    window = window_of(c, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    x = c.channels_last(x)
    results = [c(topi.max_pool, x, window=window)]
    if c.output_count > 1:
        turned = bool(one_of(storage_order, "MaxPool with storage_order", 0, 1))
        results += [c(pooling.max_pool_indices, x, *results, window=window, column_major=turned)]
    return [c.channels_first(y) for y in results]


@converts("AveragePool")
def average_pool(
    c: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(c, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = c(
        topi.average_pool, c.channels_last(x), window=window, count_padding=bool(count_include_pad)
    )
    return c.channels_first(y)


@converts("MaxUnpool")
def max_unpool(
    c: Context,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(c, x, kernel_shape, strides, (), pads)
    if output_shape is None:
        axes = zip(x.shape[2:], window.strides, window.size, window.padding, strict=True)
        lengths = [(n - 1) * stride + size - sum(cut) for n, stride, size, cut in axes]
        c.require(ir.all_of(n >= 0 for n in lengths), f"{x.type} is too small for its pads")
        shape = ir.as_shape([*x.shape[:2], *lengths])
    else:
        shape = c.sizes(output_shape, "a MaxUnpool's output_shape", least=0)
        c.require(len(shape) == x.ndim, f"its output_shape must have {x.ndim} elements")
    return c.reshape(c(pooling.unpool, x, indices, shape=shape), shape)


@converts("LpPool")
def norm_pool(
    c: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(c, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = layers.norm(c.builder, c.channels_last(x), p, pooling.sum_pool, window=window)
    return c.channels_first(y)


@converts("GlobalLpPool")
def global_norm_pool(c: Context, x: Value, *, p: int = 2) -> Value:
    return layers.norm(
        c.builder, x, p, topi.reduce_sum, axes=tuple(range(2, x.ndim)), keepdims=True
    )


@converts("LpNormalization")
def normalize(c: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = layers.norm(c.builder, x, p, topi.reduce_sum, axes=(axis,), keepdims=True)
    return c(topi.where, c(topi.equal, norm, 0), 0, c(topi.divide, x, norm))


@converts("LRN")
def local_response_norm(
    c: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    axis, gain = topi.resolve_axis(1, x.ndim), alpha / max(size, 1)
    return layers.local_response_norm(c.builder, x, axis, size, bias=bias, gain=gain, beta=beta)
