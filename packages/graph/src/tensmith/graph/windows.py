"""Windows whose padding follows from the size of a channels-last tensor."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.graph.context import Context
from tensmith.graph.core import Value
from tensmith.graph.layers import transposed_convolution
from tensmith.ir import Dim
from tensmith.topi import Window


def shared_out(total: Dim, more_before: bool = False) -> tuple[Dim, Dim]:
    """Padding in two halves. A negative amount all goes to the end."""
    before = (ir.maximum(total, 0) + int(more_before)) // 2
    return ir.as_dim(before), ir.as_dim(total - before)


def same_padded(window: Window, lengths: Sequence[Dim], *, more_before: bool = False) -> Window:
    """With the padding that gives one window for each stride that starts within an axis."""
    padding = []
    for length, span, stride in zip(lengths, window.spans, window.strides, strict=True):
        total = ir.maximum((ir.ceildiv(length, stride) - 1) * stride + span - length, 0)
        padding.append(shared_out(total, more_before))
    return dataclasses.replace(window, padding=tuple(padding))


def window_over(
    shape: ir.Shape,
    size: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int] = (),
    *,
    same: bool,
) -> Window:
    """A window over a tensor of `shape`, with SAME padding or none."""
    if len(fixed := tuple(n for n in size if isinstance(n, int))) < len(size):
        raise ir.UnsupportedError("a window of a symbolic size")
    rank = len(size)
    message = f"a window of {rank} axes does not fit {ir.format_shape(shape)}"
    ir.require(len(shape) == rank + 2, message)
    window = Window(fixed, tuple(strides), tuple(dilations) or (1,) * rank, ((0, 0),) * rank)
    return same_padded(window, shape[1:-1]) if same else window


def absorbing_zeros(x: Value, window: Window) -> tuple[Value, Window]:
    """If `x` is a tensor with zeros around its pixels, that tensor, and a window that adds them."""
    if x.op is not topi.pad or x.attributes.get("mode", "constant") != "constant":
        return x, window
    batch, *widths, channels = x.attributes["widths"]
    only_adds = all(isinstance(n, int) and n >= 0 for width in widths for n in width)
    if x.attributes.get("value", 0) != 0 or {batch, channels} != {(0, 0)} or not only_adds:
        return x, window
    sides = zip(widths, window.padding, strict=True)
    padding = tuple((ir.as_dim(p[0] + q[0]), ir.as_dim(p[1] + q[1])) for p, q in sides)
    return x.inputs[0], dataclasses.replace(window, padding=padding)


def max_pool(c: Context, x: Value, window: Window) -> Value:
    """Zeros around a ReLU's result are left out: they change no window that holds a pixel."""
    source, wider = absorbing_zeros(x, window)
    axes = zip(wider.padding, window.size, window.dilations, strict=True)
    reaches = ir.all_of((ir.maximum(*pads) < size) & (gap == 1) for pads, size, gap in axes)
    if source.op is topi.relu and ir.prove(reaches):
        x, window = source, wider
    return c(topi.max_pool, x, window=window)


def convolution(c: Context, x: Value, weights: Value, window: Window) -> Value:
    """With `weights[outputs, inputs per group, *size]`, whose shape gives the count of groups."""
    depth, channels = weights.shape[1], x.shape[-1]
    c.require(depth != 0, f"weights of {weights.type} read no channels")
    groups = ir.as_dim(channels // depth)
    x, window = absorbing_zeros(x, window)
    return c(
        topi.convolution, x, weights, window=window, groups=groups if isinstance(groups, int) else 1
    )


def convolution_to(c: Context, x: Value, weights: Value, window: Window, shape: ir.Shape) -> Value:
    """The transpose of the convolution that slides `window` over a tensor of `shape` and gives `x`.

    `weights` is that convolution's own: `[channels of x, channels per group, *size]`.
    """
    message = f"{x.type} is not what a convolution of {ir.format_shape(shape)} gives"
    c.require(x.ndim == len(shape) == weights.ndim and weights.shape[1] != 0, message)
    crops = []
    axes = zip(x.shape[1:], shape[1:], window.spans, window.strides, window.padding, strict=False)
    for count, length, span, stride, (before, after) in axes:
        c.require(ir.equal((before + length + after - span) // stride + 1, count), message)
        crops.append((before, ir.as_dim((count - 1) * stride + span - before - length)))
    groups = ir.as_dim(shape[-1] // weights.shape[1])
    window = dataclasses.replace(window, padding=tuple(crops))
    y = transposed_convolution(
        c.builder, x, weights, window, groups if isinstance(groups, int) else 1
    )
    c.require(ir.equal(y.shape[0], shape[0]) & ir.equal(y.shape[-1], shape[-1]), message)
    return y
