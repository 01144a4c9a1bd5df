"""Convolution over channels-last tensors."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import DType, Expr, Guard, Shape, ops
from tensmith.te import Tensor
from tensmith.topi.linear import product
from tensmith.topi.movement import Padding
from tensmith.topi.shapes import same_size
from tensmith.topi.window import Window


def convolution_shape(
    x: Tensor, weights: Tensor, window: Window, groups: int
) -> tuple[Shape, list[Guard]]:
    counts, guards = window.output_shape(x)
    message = f"weights of {weights.type} in {groups} groups do not fit {x.shape[-1]} channels"
    ir.require(groups > 0 and weights.ndim == x.ndim and weights.shape[2:] == window.size, message)
    guards += ir.require(ir.equal(weights.shape[0] % groups, 0), message)
    guards += same_size(weights.shape[1] * groups, x.shape[-1], message)[1]
    return (x.shape[0], *counts, weights.shape[0]), guards


def convolution(
    x: Tensor,
    weights: Tensor,
    *,
    window: Window,
    groups: int = 1,
    pairs_of: DType | None = None,
    sum_type: DType | None = None,
) -> Tensor:
    """Cross-correlation with `weights[outputs, inputs per group, *window.size]`."""
    shape, guards = convolution_shape(x, weights, window, groups)
    padded, taps = window.padded(x, 0), window.taps()
    outputs, inputs = weights.shape[0] // groups, weights.shape[1]
    c = te.reduce_axis(inputs, "c")

    def element(n: Expr, *at: Expr) -> Expr:
        *pixel, o = at
        sample = padded[(n, *window.positions(pixel, taps), o // outputs * inputs + c)]
        return te.sum(product(sample, weights[(o, c, *taps)], pairs_of, sum_type), [*taps, c])

    return te.compute(shape, element, "convolution", guards)


def patches(x: Tensor, *, window: Window, fill: float = 0) -> Tensor:
    """What each window sees: `[batch, *windows, *window.size, channels]`."""
    (counts, guards), padded = window.output_shape(x), window.padded(x, fill)
    rank = len(counts)
    return te.compute(
        (x.shape[0], *counts, *window.size, x.shape[-1]),
        lambda n, *at: padded[(n, *window.positions(at[:rank], at[rank:-1]), at[-1])],
        "patches",
        guards,
    )


def filter_rows(x: Tensor, taps: Tensor, *, dilation: int = 1) -> Tensor:
    """Slides `taps[channels, 1, count]` along `x[batch, channels, length]`, without padding."""
    message = f"{taps.type} are no taps for the rows of {x.type}"
    ir.require(x.ndim == taps.ndim == 3 and dilation > 0, message)
    (batch, _, length), (_, depth, count) = x.shape, taps.shape
    channels, agree = same_size(x.shape[1], taps.shape[0], message)
    outputs, k = length - (count - 1) * dilation, te.reduce_axis(count)
    fits = ir.require(ir.equal(depth, 1) & (count > 0) & (outputs >= 0), message)

    def element(n: Expr, c: Expr, at: Expr) -> Expr:
        return te.sum(x[n, c, at + k * dilation] * taps[c, 0, k], k)

    return te.compute((batch, channels, outputs), element, "filtered", (*agree, *fits))


def fold(
    blocks: Tensor,
    *,
    size: Shape,
    block: Shape,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
) -> Tensor:
    """Adds up overlapping `blocks[batch, channels * taps, windows]` in channels-first images."""
    message = f"{blocks.type} does not hold the blocks of an image of {ir.format_shape(size)}"
    ir.require(blocks.ndim == 3, message)
    spans = [(k - 1) * d + 1 for k, d in zip(block, dilations, strict=True)]
    axes = zip(size, padding, spans, strides, strict=True)
    counts = ir.as_shape((n + sum(pads) - span) // stride + 1 for n, pads, span, stride in axes)
    (batch, rows, windows), taps = blocks.shape, ir.product(block)
    fits = ir.all_of(ir.as_expr(n) > 0 for n in (*block, *counts))
    guards = ir.require(fits, message)
    guards += ir.require(ir.equal(rows % taps, 0) & ir.equal(windows, ir.product(counts)), message)
    # An element is found from the taps or from the windows that may cover it, whichever are fewer.
    steps = [
        te.reduce_axis(k if stride < dilation else ir.ceildiv(span, stride), f"r{at}")
        for at, (k, span, stride, dilation) in enumerate(
            zip(block, spans, strides, dilations, strict=True)
        )
    ]

    def element(n: Expr, c: Expr, *pixel: Expr) -> Expr:
        tap, window, tests = [], [], []
        for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
            at, step = pixel[axis] + padding[axis][0], steps[axis]
            offset = step * dilation if stride < dilation else at % stride + step * stride
            tap.append(offset // dilation)
            window.append((at - offset) // stride)
            tests += [ir.equal(offset % dilation, 0), ir.equal((at - offset) % stride, 0)]
            tests += [tap[-1] < block[axis], window[-1] >= 0, window[-1] < counts[axis]]
        term = blocks[n, c * taps + ir.ravel(tap, block), ir.ravel(window, counts)]
        op = ops.MAX if blocks.dtype is ir.BOOL else ops.ADD
        return te.reduce(op, ir.select(ir.all_of(tests), term, 0), steps)

    return te.compute((batch, rows // taps, *size), element, "fold", guards)
