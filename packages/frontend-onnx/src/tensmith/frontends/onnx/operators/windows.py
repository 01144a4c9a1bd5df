"""Convolution and pooling."""

from __future__ import annotations

import dataclasses

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value

Ints = tuple[int, ...]


def _window(
    c: Context,
    x: Value,
    size: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
) -> topi.Window:
    rank = len(size)
    c.require(rank > 0 and x.ndim == rank + 2, f"a window of {rank} axes does not fit {x.type}")
    c.require(
        len(pads) in (0, 2 * rank) and min(pads, default=0) >= 0,
        f"the pads {list(pads)} are not valid",
    )
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    ceil = bool(ceil_mode) and auto_pad == "NOTSET"
    window = topi.Window(size, strides or (1,) * rank, dilations or (1,) * rank, padding, ceil)
    if one_of(auto_pad, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") in (
        "NOTSET",
        "VALID",
    ):
        return window
    same = []
    for length, span, stride in zip(x.shape[2:], window.spans, window.strides, strict=True):
        total = ir.maximum((ir.ceildiv(length, stride) - 1) * stride + span - length, 0)
        before = (total + int(auto_pad == "SAME_LOWER")) // 2
        same.append((ir.as_dim(before), ir.as_dim(total - before)))
    return dataclasses.replace(window, padding=tuple(same))


def _kernel_size(c: Context, weights: Value, declared: Ints) -> Ints:
    size = tuple(n for n in weights.shape[2:] if isinstance(n, int))
    if size != weights.shape[2:]:
        raise ir.UnsupportedError("a convolution whose kernel has a symbolic size")
    c.require(
        declared in ((), size),
        f"kernel_shape {list(declared)} does not match weights of {weights.type}",
    )
    return size


def _biased(c: Context, y: Value, bias: Value | None) -> Value:
    """The result of a convolution, from its channels-last sums."""
    if bias is not None:
        fits = bias.ndim == 1 and ir.equal(bias.shape[0], y.shape[-1])
        c.require(fits, f"a bias of {bias.type} does not fit {y.shape[-1]} channels")
        y = c(topi.add, y, bias)
    return c.channels_first(y)


@converts("Conv")
def convolution(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _window(
        c, x, _kernel_size(c, weights, kernel_shape), strides, dilations, pads, auto_pad
    )
    y = c(topi.convolution, c.channels_last(x), weights, window=window, groups=group)
    return _biased(c, y, bias)


@converts("ConvTranspose")
def transposed_convolution(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    one_of(auto_pad, "ConvTranspose with auto_pad", "NOTSET", "VALID")
    window = _window(
        c, x, _kernel_size(c, weights, kernel_shape), strides, dilations, pads, auto_pad
    )
    extra = output_padding or (0,) * len(window.size)
    c.require(len(extra) == len(window.size), f"output_padding {list(extra)} has the wrong length")
    crop = tuple((a, b - n) for (a, b), n in zip(window.padding, extra, strict=True))
    window = dataclasses.replace(window, padding=crop)
    y = graph.transposed_convolution(c.builder, c.channels_last(x), weights, window, group)
    return _biased(c, y, bias)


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
) -> Value:
    window = _window(c, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return c.channels_first(c(topi.max_pool, c.channels_last(x), window=window))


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
    window = _window(c, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = c(
        topi.average_pool, c.channels_last(x), window=window, count_padding=bool(count_include_pad)
    )
    return c.channels_first(y)
