"""Operators that slide windows over images, or sample them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuzz.generator import Generator
from fuzz.oracles import REFERENCE
from fuzz.steps import step
from fuzz.steps.products import scaled_and_shifted
from fuzz.tensors import Size, Tensor, least, need, static


def window(g: Generator, x: Tensor, *, dilated: bool = True) -> dict[str, Any]:
    """One that fits in every run."""
    need(all(map(least, x.dims[1:])) and all(y.size < 1500 for y in x.values))
    rank = x.ndim - 2
    size = [g.randint(1, 3) for _ in range(rank)]
    strides = g.random.choices([1, 1, 2, 3], k=rank)
    if g.chance(0.15):
        need(all(map(int.__ge__, size, strides)))  # or the padding would be negative
        return {"kernel_shape": size, "strides": strides, "auto_pad": g.choice(_SAME)}
    dilations = g.random.choices([1, 1, 1, 1 + dilated], k=rank)
    pads = [g.randint(0, n - 1) for n in size * 2]
    for at, n in enumerate(size):
        need(least(x.dims[2 + at]) + sum(pads[at::rank]) > (n - 1) * dilations[at])
    return {"kernel_shape": size, "strides": strides, "dilations": dilations, "pads": pads}


_SAME = ("SAME_UPPER", "SAME_LOWER")


@step("Conv", 9, ranks=(3, 5))
@step("ConvTranspose", 3, ranks=(3, 5))
def convolve(g: Generator, op: str, x: Tensor) -> Tensor:
    attributes, channels = window(g, x), static(x.dims[1])
    groups, each = g.choice([1, 1, channels, math.gcd(channels, 2)]), g.choice([1, 1, 2, 5])
    dims = [groups * each, channels // groups] if op == "Conv" else [channels, each]
    # An infinite weight times padding is NaN or nothing, as the implementation has it.
    weights = g.weights(dims + attributes["kernel_shape"], x.dtype)
    if op == "ConvTranspose" and "pads" in attributes and g.chance(0.3):
        attributes["output_padding"] = [g.randint(0, n - 1) for n in attributes["strides"]]
    bias = g.maybe(g.weights([groups * each], x.dtype))
    g.distrust(REFERENCE, op != "Conv" and bias and groups > 1)  # it adds the first group's to all
    y = g.node(op, x, weights, bias, group=groups, **attributes)
    need(all(map(least, y.dims[1:])))
    return scaled_and_shifted(g, y, [groups * each, *[1] * (x.ndim - 2)])


@step("Conv", 0.7, types=("float32",))
def convolve_widely(g: Generator, op: str, x: Tensor) -> Tensor:
    """Large enough for Winograd's algorithm, which spreads an infinity over a tile as NaN."""
    channels, filters, size = g.choice([32, 40, 64]), g.choice([32, 50]), g.choice([3, 3, 5])
    batches: list[Size] = [1, *g.symbols[:1]]
    dims = [g.choice(batches), channels, g.randint(6, 16), g.randint(6, 16)]
    x = g.drawn(dims, lambda shape: g.data(shape, np.float32), fixed=0)
    weights = g.constant(g.data([filters, channels, size, size], np.float32) / 16)
    y = g.node(op, x, weights, pads=g.maybe([size // 2] * 4), strides=g.maybe([1, 1], [2, 2]))
    y.error += 2e-5 * y.magnitude
    return scaled_and_shifted(g, y, [filters, 1, 1])


@step("MaxPool AveragePool", 3, ranks=(3, 5))
@step("LpPool MaxUnpool", ranks=(3, 5))
def pool(g: Generator, op: str, x: Tensor) -> Tensor:
    # Both oracles skip NaN in a window, where Tensmith propagates it.
    need(not x.has_nan)
    # A dilated window could otherwise hold nothing but padding.
    attributes = window(g, x, dilated=all(least(n) > 2 for n in x.dims[2:]))
    if op == "MaxUnpool":
        need(not x.error and x.finite and x.filled)
        size = attributes["kernel_shape"]
        need(all(static(n) % k == 0 for n, k in zip(x.dims[2:], size, strict=True)))
        attributes = {"kernel_shape": size, "strides": size}
        return g.node(op, *g.many(2, "MaxPool", x, **attributes), **attributes)
    attributes |= {"count_include_pad": g.flag(), "p": g.maybe(1, 2, 3)}
    attributes["ceil_mode"] = g.flag() if "pads" in attributes else None
    indices = op == "MaxPool" and not x.error and x.finite and g.chance(0.3)
    y = g.many(1 + indices, op, x, **attributes)[0]
    # ONNX Runtime takes the least finite number for the greatest of a window of -inf.
    need(op != "MaxPool" or y.magnitude <= x.magnitude)
    return y


@step("Col2Im", ranks=(3, 3))
def fold(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled)
    block = g.choice([n for n in (1, 2, 3) if static(x.dims[1]) % n == 0])
    stride, dilation, pad = g.randint(1, 2), g.randint(1, 2), g.randint(0, 1)
    size = (static(x.dims[2]) - 1) * stride + (block - 1) * dilation + 1 - pad
    need(size)
    attributes = {"strides": [1, stride], "dilations": [1, dilation], "pads": [0, pad, 0, 0]}
    return g.node(op, x, g.argument([1, size]), g.argument([1, block]), **attributes)


@step("Resize", 4, ranks=(4, 4))
@step("Upsample", 2, ranks=(4, 4))
def resize(g: Generator, op: str, x: Tensor) -> Tensor:
    modes = ["linear"] + ["cubic"] * (g.opset >= 11)
    # Whether a neighbour of weight 0 is read at all is up to the implementation.
    mode = g.choice(["nearest", *modes * (x.is_float and x.finite)])
    need(x.filled and all(y.size < 300 for y in x.values))
    g.distrust(REFERENCE, x.magnitude > 2**53 or not x.finite)  # it weighs even the nearest
    scales = [1.0, 1.0, *g.random.choices([1.0, 2.0, 4.0] + [0.5] * (op == "Resize"), k=2)]
    need(all(least(n) * scale >= 1 for n, scale in zip(x.dims, scales, strict=True)))
    if g.opset < 11:
        need(mode == "nearest" and min(scales) >= 1)  # nothing else was specified yet
        given = scales if g.opset < 9 else g.argument(scales, dtype=np.float32)
        return g.node(op, x, scales=given, mode=mode)
    nothing = g.constant([], np.float32) if g.opset < 13 else None
    # Scales that are powers of two make exact positions, so that ties are ties for everyone.
    ways = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    inputs = [nothing, g.argument(scales, dtype=np.float32)]
    if mode != "nearest" and g.chance(0.5):
        ways.append("align_corners")
        inputs = [nothing, nothing, g.shape(x, [[0], [1], g.randint(2, 7), g.randint(2, 7)])]
    return g.node(
        op,
        x,
        *inputs,
        mode=mode,
        coordinate_transformation_mode=g.choice(ways),
        nearest_mode=g.maybe("floor", "ceil", "round_prefer_ceil"),
        exclude_outside=g.flag() if mode == "cubic" else None,
        antialias=g.flag() if mode != "nearest" else None,
    )


@step("GridSample", 1.5, ranks=(4, 4), types=("float32", "float64"))
def sample(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite)
    modes = ["linear", "cubic"] if g.opset >= 20 else ["bilinear", "bicubic"]
    grid = g.weights([x.dims[0], g.randint(1, 3), g.randint(1, 5), 2], x.dtype, 0.75)
    mode, padding = g.choice(["nearest", *modes]), g.maybe("border", "reflection")
    g.distrust(REFERENCE, "cubic" in mode and padding == "border")  # it clamps the point, not taps
    return g.node(op, x, grid, mode=mode, padding_mode=padding, align_corners=g.flag())


@step("AffineGrid", 0.7, ranks=(1, 4), types=("float32",))
def affine_grid(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled)
    rank = g.randint(2, 3)
    size = g.shape(x, [[0], 1, *(g.randint(2, 4) for _ in range(rank))])
    return g.node(op, g.weights([x.dims[0], rank, rank + 1], x.dtype), size, align_corners=g.flag())


@step("RoiAlign MaxRoiPool", ranks=(4, 4), types=("float32",))
def regions(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite)
    count, height, width = g.randint(1, 3), g.choice([1, 2]), g.choice([1, 2, 4])
    lead = [0] * (op == "MaxRoiPool")
    boxes = [[*lead, *g.random.choices([0, 1], k=2), *g.random.choices([2, 3, 5], k=2)]] * count
    rois = g.argument(boxes, dtype=x.dtype)
    if lead:
        return g.node(op, x, rois, pooled_shape=[height, width])
    images = g.among(range(least(x.dims[0])), [count], np.int64)
    options = {"sampling_ratio": g.maybe(1, 2), "spatial_scale": g.maybe(0.5)}
    return g.node(op, x, rois, images, output_height=height, output_width=width, **options)


@step("DeformConv", ranks=(4, 4), types=("float32",))
def deformed(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite and all(y.size < 200 for y in x.values))
    batch, channels, *image = x.dims
    weights = g.weights([2, channels, 1, 2], x.dtype)
    offsets, mask = (g.weights([batch, n, *image], x.dtype) for n in (4, 2))
    bias = g.maybe(g.weights([2], x.dtype))
    return g.node(op, x, weights, offsets, bias, g.maybe(mask), pads=[0, 1, 0, 0])
