"""Convolutions, and the attributes that describe a window."""

from __future__ import annotations

import dataclasses

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.activations import activate
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value, sampling
from tensmith.graph.windows import same_padded, shared_out
from tensmith.topi.conv import filter_rows, fold

Ints = tuple[int, ...]


def _explicit_window(
    c: Context, size: Ints, strides: Ints, dilations: Ints, pads: Ints, ceil: bool = False
) -> topi.Window:
    rank = len(size)
    c.require(
        len(pads) in (0, 2 * rank) and min(pads, default=0) >= 0,
        f"the pads {list(pads)} are not valid",
    )
    pads = pads or (0,) * 2 * rank
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return topi.Window(size, strides or (1,) * rank, dilations or (1,) * rank, padding, ceil)


def window_of(
    c: Context,
    x: Value,
    size: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> topi.Window:
    rank = len(size)
    c.require(rank > 0 and x.ndim == rank + 2, f"a window of {rank} axes does not fit {x.type}")
    if one_of(auto_pad, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") == "NOTSET":
        return _explicit_window(c, size, strides, dilations, pads, bool(ceil_mode))
    window = _explicit_window(c, size, strides, dilations, ())
    if auto_pad == "VALID":
        return window
    return same_padded(window, x.shape[2:], more_before=auto_pad == "SAME_LOWER")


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
    window = window_of(
        c, x, _kernel_size(c, weights, kernel_shape), strides, dilations, pads, auto_pad
    )
    y = c(topi.convolution, c.channels_last(x), weights, window=window, groups=group)
    return _biased(c, y, bias)


@converts("CausalConvWithState")
def causal_convolution(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    """It has no function body for a symbolic count of channels."""
    c.require(x.ndim == weights.ndim == 3, f"weights of {weights.type} do not fit {x.type}")
    history = ir.as_dim((weights.shape[2] - 1) * dilation)
    c.require(history >= 0, "it needs a tap, and a positive dilation")
    if past is None:
        whole = c(topi.pad, x, widths=((0, 0), (0, 0), (history, 0)))
    else:
        whole = c(topi.concatenate, past, x, axis=2)
        c.require(ir.equal(past.shape[2], history), f"its state must hold {history} samples")
    y = c(filter_rows, whole, weights, dilation=dilation)
    y = y if bias is None else c(topi.add, y, c.per_channel(bias, y))
    if one_of(activation, "CausalConvWithState with activation", "none", "silu", "swish") != "none":
        y = activate(c, y, "swish")
    return [y, c.slice(whole, 2, x.shape[2], history)]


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
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(
        c, x, _kernel_size(c, weights, kernel_shape), strides, dilations, pads, auto_pad
    )
    extra = output_padding or (0,) * len(window.size)
    c.require(len(extra) == len(window.size), f"output_padding {list(extra)} has the wrong length")
    padding, lengths = window.padding, x.shape[2:]
    if output_shape or auto_pad.startswith("SAME"):
        fits = len(output_shape) in (0, len(lengths), x.ndim)  # some exporters give every axis
        c.require(fits, f"output_shape {list(output_shape)} has the wrong length")
        stretched = [n * stride for n, stride in zip(lengths, window.strides, strict=True)]
        wanted = output_shape[-len(lengths) :] or stretched
        axes = zip(stretched, window.strides, window.spans, extra, wanted, strict=True)
        totals = [n - stride + span + more - kept for n, stride, span, more, kept in axes]
        padding = tuple(shared_out(total, auto_pad != "SAME_UPPER") for total in totals)
    crop = tuple((a, b - n) for (a, b), n in zip(padding, extra, strict=True))
    window = dataclasses.replace(window, padding=crop)
    y = graph.transposed_convolution(c.builder, c.channels_last(x), weights, window, group)
    return _biased(c, y, bias)


@converts("DeformConv")
def deformable_convolution(
    c: Context,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(c, x, _kernel_size(c, weights, kernel_shape), strides, dilations, pads)
    y = sampling.deformable_convolution(
        c.builder, x, weights, offsets, mask, window, group, offset_group
    )
    return y if bias is None else c(topi.add, y, c.per_channel(bias, y))


@converts("Col2Im")
def columns_to_image(
    c: Context,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    size = c.sizes(image_shape, "an image's size", least=0)
    block = c.sizes(block_shape, "a block's size", least=1)
    c.require(len(size) == len(block) > 0, "its image and its blocks must have the same axes")
    w = _explicit_window(c, (1,) * len(size), strides, dilations, pads)
    return c(
        fold, x, size=size, block=block, strides=w.strides, dilations=w.dilations, padding=w.padding
    )
