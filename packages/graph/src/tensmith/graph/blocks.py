"""Moving blocks of pixels into the channels or the batch, and back."""

from __future__ import annotations

import dataclasses

from tensmith import ir, topi
from tensmith.graph import shaping
from tensmith.graph.context import Context, Integers, numbers
from tensmith.graph.core import Value
from tensmith.graph.slicing import pairs

_ORDERS = {"NHWC": (0, 1, 3, 2, 4, 5), "DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}
"""Where the axes of an image go in the deep tensor, once rows and columns are split by the block.

The last two have channels first, and say whether a block's pixels or its channels lie together.
"""


def _parts(c: Context, x: Value, size: int, layout: str) -> ir.Shape:
    """Batch, channels, rows and columns."""
    c.require(x.ndim == 4 and size > 0, f"{x.type} has no blocks of {size}")
    return (x.shape[0], x.shape[3], *x.shape[1:3]) if layout == "NHWC" else x.shape


def _laid_out(layout: str, batch: ir.Dim, channels: ir.Dim, *pixels: ir.Dim) -> ir.Shape:
    return (batch, *pixels, channels) if layout == "NHWC" else (batch, channels, *pixels)


def depth_to_space(c: Context, x: Value, size: int, layout: str = "NHWC") -> Value:
    order, (batch, depth, rows, columns) = _ORDERS[layout], _parts(c, x, size, layout)
    channels, rest = depth // size**2, depth % size**2
    c.require(ir.equal(rest, 0), f"{depth} channels do not fill blocks of {size}")
    wide = _laid_out(layout, batch, channels, rows, size, columns, size)
    deep = c.reshape(x, [wide[axis] for axis in order])
    y = c(topi.transpose, deep, axes=tuple(order.index(axis) for axis in range(len(wide))))
    return c.reshape(y, _laid_out(layout, batch, channels, rows * size, columns * size))


def space_to_depth(c: Context, x: Value, size: int, layout: str = "NHWC") -> Value:
    batch, channels, height, width = _parts(c, x, size, layout)
    divides = ir.equal(height % size, 0) & ir.equal(width % size, 0)
    c.require(divides, f"{x.type} cannot be cut into blocks of {size}")
    rows, columns = height // size, width // size
    wide = c.reshape(x, _laid_out(layout, batch, channels, rows, size, columns, size))
    y = c(topi.transpose, wide, axes=_ORDERS[layout])
    return c.reshape(y, _laid_out(layout, batch, channels * size**2, rows, columns))


def _block(c: Context, x: Value, block: Integers) -> tuple[tuple[int, ...], list[int]]:
    """Its sizes, and where the axes of `x` go in the batched tensor once they are split by them."""
    sizes = numbers(block, "a block's shape")
    fits = len(sizes) < x.ndim and min(sizes, default=1) > 0
    c.require(fits, f"{x.type} has no blocks of {list(sizes)}")
    stop = 1 + 2 * len(sizes)
    return sizes, [*range(2, stop, 2), 0, *range(1, stop, 2), *range(stop, x.ndim + len(sizes))]


def _padded(c: Context, x: Value, widths: list[tuple[ir.Dim, ir.Dim]]) -> Value:
    return shaping.pad(c, x, [(0, 0), *widths, *[(0, 0)] * (x.ndim - 1 - len(widths))])


def space_to_batch(c: Context, x: Value, block: Integers, paddings: Integers) -> Value:
    sizes, order = _block(c, x, block)
    y = _padded(c, x, widths := pairs(c, paddings, len(sizes)))
    (batch, *lengths), rest = y.shape[: 1 + len(sizes)], y.shape[1 + len(sizes) :]
    axes = list(zip(lengths, sizes, strict=True))
    divides = ir.all_of(ir.equal(length % size, 0) for length, size in axes)
    c.require(divides, f"{y.type} cannot be cut into blocks of {list(sizes)}")
    split = [n for length, size in axes for n in (length // size, size)]
    y = c(topi.transpose, c.reshape(y, (batch, *split, *rest)), axes=tuple(order))
    y = c.reshape(y, (ir.product(sizes) * batch, *split[::2], *rest))
    c.builder.answers[space_to_batch, y, sizes] = x, widths
    return y


def batch_to_space(c: Context, x: Value, block: Integers, crops: Integers) -> Value:
    sizes, order = _block(c, x, block)
    widths = [(-before, -after) for before, after in pairs(c, crops, len(sizes))]
    if dilated := _dilated_convolution(c, x, sizes, widths):
        return dilated
    count, (total, *lengths) = ir.product(sizes), x.shape[: 1 + len(sizes)]
    c.require(ir.equal(total % count, 0), f"a batch of {total} does not fill {count} places")
    y = c.reshape(x, (*sizes, total // count, *x.shape[1:]))
    y = c(topi.transpose, y, axes=tuple(map(order.index, range(y.ndim))))
    joined = [length * size for length, size in zip(lengths, sizes, strict=True)]
    return _padded(c, c.reshape(y, (total // count, *joined, *x.shape[1 + len(sizes) :])), widths)


def _without_row_axis(x: Value) -> Value:
    """A 1-D convolution is written as a 2-D one of a single row."""
    is_raised = x.op is topi.reshape and x.ndim == 4 and x.shape[1] == 1
    return x.inputs[0] if is_raised and x.inputs[0].shape == (x.shape[0], *x.shape[2:]) else x


def _before_channelwise(y: Value) -> tuple[Value, list[Value]]:
    """A value without the bias and activation that made it, and those in order."""
    steps: list[Value] = []
    while y.op and topi.is_elementwise(y.op) and y.inputs[0].shape == y.shape:
        if any(x.data is None or x.ndim > 1 for x in y.inputs[1:]):
            break
        steps.insert(0, y)
        y = y.inputs[0]
    return y, steps


def _dilated_convolution(
    c: Context, y: Value, block: tuple[int, ...], cropped: list[tuple[ir.Dim, ir.Dim]]
) -> Value | None:
    """TensorFlow spells one as a plain convolution between the two moves, which are two copies."""
    layer, steps = _before_channelwise(y.inputs[0] if y.op is topi.reshape else y)
    if layer.op is not topi.convolution or y.ndim != len(block) + 2:
        return None
    (batched, weights), window = layer.inputs, layer.attributes["window"]
    if y.op is topi.reshape:
        batched = _without_row_axis(batched)
        if layer.shape != (y.shape[0], 1, *y.shape[1:]) or batched.ndim != y.ndim:
            return None
        weights = c.reshape(weights, (*weights.shape[:2], weights.shape[3]))
    is_plain = {*window.strides, *window.dilations} == {1} and {*window.padding} == {(0, 0)}
    if not is_plain or not (source := c.builder.answers.get((space_to_batch, batched, block))):
        return None
    x, padded = source
    sides = zip(padded, cropped, strict=True)
    padding = tuple((ir.as_dim(p[0] + q[0]), ir.as_dim(p[1] + q[1])) for p, q in sides)
    size, ones = window.size[-len(block) :], (1,) * len(block)
    window = dataclasses.replace(window, size=size, strides=ones, dilations=block, padding=padding)
    y = c(topi.convolution, x, weights, **{**layer.attributes, "window": window})
    for step in steps:
        assert step.op is not None
        y = c(step.op, y, *step.inputs[1:], **step.attributes)
    return y
