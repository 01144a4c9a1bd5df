"""Convolution and pooling, in two and three dimensions. TensorFlow writes one as two."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from tensmith import ir, topi
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.graph import Value, windows
from tensmith.graph.context import numbers, one_of
from tensmith.ir import Dim
from tensmith.topi import conv, pooling

Ints = tuple[int, ...]


def are_channels_first(data_format: str) -> bool:
    formats = "NHWC", "NDHWC", "NCHW", "NCDHW"
    return bool(one_of(data_format, "data_format", *formats).startswith("NC"))


def _spatial(c: Context, values: Ints, is_first: bool, role: str, idle: int = 1) -> Ints:
    """Of an attribute that has an entry for the batch and the channels too."""
    c.require(len(values) > 2, f"{list(values)} are too few {role}")
    if {values[0], values[1 if is_first else -1]} != {idle}:
        raise ir.UnsupportedError(f"{role} across the batch or the channels")
    return values[2:] if is_first else values[1:-1]


def _window(
    c: Context,
    shape: ir.Shape,
    size: Sequence[Dim],
    is_first: bool,
    strides: Ints,
    padding: str,
    dilations: Ints = (),
    explicit: Ints = (),
) -> topi.Window:
    steps = _spatial(c, strides, is_first, "strides")
    gaps = dilations and _spatial(c, dilations, is_first, "dilations")
    same = one_of(padding, "padding", "SAME", "VALID", "EXPLICIT") == "SAME"
    window = windows.window_over(shape, size, steps, gaps, same=same)
    if padding != "EXPLICIT":
        return window
    c.require(len(explicit) == 2 * len(shape), f"it needs two widths for each of {len(shape)} axes")
    before, after = (_spatial(c, explicit[at::2], is_first, "widths", 0) for at in range(2))
    return dataclasses.replace(window, padding=tuple(zip(before, after, strict=True)))


def _weights(c: Context, kernel: Value, is_depthwise: bool) -> Value:
    """From `[*size, inputs, outputs]`, `[outputs, inputs per group, *size]`."""
    c.require(kernel.ndim > 2, f"{kernel.type} is no kernel")
    *size, inputs, outputs = kernel.shape
    kernel = c.reshape(kernel, (*size, 1, inputs * outputs)) if is_depthwise else kernel
    return c(topi.transpose, kernel, axes=(len(size) + 1, len(size), *range(len(size))))


def _convolution(
    is_depthwise: bool,
    c: Context,
    x: Value,
    kernel: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Value:
    is_first, weights = are_channels_first(data_format), _weights(c, kernel, is_depthwise)
    x, options = c.channels_last(x) if is_first else x, (strides, padding, dilations)
    window = _window(c, x.shape, weights.shape[2:], is_first, *options, explicit_paddings)
    if is_depthwise:
        fits = ir.equal(x.shape[-1], kernel.shape[-2])
        c.require(fits, f"a kernel of {kernel.type} does not fit {x.type}")
        x = c.reshape(x, (*x.shape[:-1], kernel.shape[-2]))
    y = windows.convolution(c, x, weights, window)
    return c.channels_first(y) if is_first else y


def _transposed_convolution(
    is_depthwise: bool,
    c: Context,
    sizes: Value,
    kernel: Value,
    x: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Value:
    is_first, weights = are_channels_first(data_format), _weights(c, kernel, is_depthwise)
    x, shape = c.channels_last(x) if is_first else x, c.sizes(sizes, "a size", 0)
    if len(shape) == x.ndim - 2:
        shape = (x.shape[0], *shape, kernel.shape[-2])
    elif is_first:
        shape = (*shape[:1], *shape[2:], *shape[1:2])
    options = strides, padding, dilations, explicit_paddings
    window = _window(c, shape, weights.shape[2:], is_first, *options)
    y = windows.convolution_to(c, x, weights, window, shape)
    return c.channels_first(y) if is_first else y


converts("Conv2D", "Conv3D")(functools.partial(_convolution, False))
converts("DepthwiseConv2dNative")(functools.partial(_convolution, True))
converts("Conv2DBackpropInput", "Conv3DBackpropInputV2")(
    functools.partial(_transposed_convolution, False)
)
converts("DepthwiseConv2dNativeBackpropInput")(functools.partial(_transposed_convolution, True))


def _pool(
    is_max: bool,
    c: Context,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Value:
    is_first = are_channels_first(data_format)
    x, size = c.channels_last(x) if is_first else x, _spatial(c, ksize, is_first, "windows")
    window = _window(c, x.shape, size, is_first, strides, padding, (), explicit_paddings)
    y = windows.max_pool(c, x, window) if is_max else c(topi.average_pool, x, window=window)
    return c.channels_first(y) if is_first else y


converts("MaxPool", "MaxPool3D")(functools.partial(_pool, True))
converts("AvgPool", "AvgPool3D")(functools.partial(_pool, False))


@converts("MaxPoolV2")
def max_pool(
    c: Context, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str
) -> Value:
    size, steps = numbers(ksize, "a window"), numbers(strides, "a stride")
    return _pool(True, c, x, ksize=size, strides=steps, padding=padding, data_format=data_format)


def _window_of(c: Context, x: Value, size: Ints, *options: Any) -> topi.Window:
    return _window(c, x.shape, _spatial(c, size, False, "windows"), False, *options)


@converts("MaxPoolWithArgmax")
def max_pool_with_places(
    c: Context, x: Value, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool
) -> list[Value]:
    window = _window_of(c, x, ksize, strides, padding)
    peaks = c(topi.max_pool, x, window=window)
    places = c(pooling.max_pool_indices, x, peaks, window=window)
    area = ir.product(x.shape[1:-1])
    return [
        peaks,
        c(_interleaved, places, area=area, channels=x.shape[-1], whole=include_batch_in_index),
    ]


@topi.elementwise
def _interleaved(place: ir.Expr, *, area: Dim, channels: Dim, whole: bool) -> ir.Expr:
    """A position among channels-first images, as one in a channels-last image or batch of them."""
    pixels, depth = (ir.cast(n, ir.INT64) for n in (area, channels))
    item, channel = place // pixels // depth, place // pixels % depth
    return (item * pixels * int(whole) + place % pixels) * depth + channel


@converts("Dilation2D")
def dilation(
    c: Context, x: Value, kernel: Value, *, strides: Ints, rates: Ints, padding: str
) -> Value:
    window = _window(c, x.shape, kernel.shape[:-1], False, strides, padding, rates)
    lowest = x.dtype.finite_limits[0] if x.dtype.is_float else x.dtype.limits[0]
    sums = c.onto(topi.add, c(conv.patches, x, window=window, fill=x.dtype.limits[0]), kernel)
    if not x.dtype.is_float:  # whose padding would wrap
        inside = c(conv.patches, c(topi.full, shape=x.shape, value=ir.TRUE), window=window)
        sums = c(topi.where, inside, sums, lowest)
    return c(topi.maximum, c(topi.reduce_max, sums, axes=(3, 4)), lowest)


@converts("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    c: Context, x: Value, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()
) -> Value:
    window = _window_of(c, x, ksizes, strides, padding, rates)
    y = c(conv.patches, x, window=window)
    return c.reshape(y, (*y.shape[: x.ndim - 1], math.prod(window.size) * x.shape[-1]))
