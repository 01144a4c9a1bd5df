"""Operators that make tensors or rearrange them."""

from __future__ import annotations

import numpy as np
from onnx import numpy_helper

from fuzz.builder import element_type
from fuzz.generator import FLOATS, TYPES, Generator
from fuzz.steps import step
from fuzz.tensors import Tensor, least, need, static

_END = 2**63 - 1


def _sizes(x: Tensor) -> list[int | list[int]]:
    return [n if isinstance(n, int) else [axis] for axis, n in enumerate(x.dims)]


@step("Transpose", 8, ranks=(1, 6))
def transpose(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x, perm=g.random.sample(range(x.ndim), x.ndim) if g.chance(0.9) else None)


@step("Reshape", 6)
def reshape(g: Generator, op: str, x: Tensor) -> Tensor:
    dims, at = _sizes(x), g.randint(0, x.ndim)
    if g.chance(0.4):
        dims[at : at + 2] = [-1]
        # Tensmith refuses a run in which a computed size is 0 and so stands for another axis's.
        need(all(least(x.dims[n[0]]) for n in dims[at:] if isinstance(n, list)))
        dims[:at] = [0] * at if g.chance(0.3) else dims[:at]
        return g.node(op, x, g.shape(x, dims))
    if at < x.ndim and isinstance(n := dims[at], int) and n:
        factor = g.choice([k for k in range(1, n + 1) if n % k == 0])
        dims[at : at + 1] = [factor, n // factor]
    else:
        g.random.shuffle(dims)
    # Without allowzero, a computed size that turns out to be 0 would stand for another size.
    need(x.filled or g.opset >= 14)
    return g.node(op, x, g.shape(x, dims), allowzero=g.flag() if x.filled else 1)


@step("Squeeze Unsqueeze Flatten", 1.5)
def unit_axes(g: Generator, op: str, x: Tensor) -> Tensor:
    if op == "Flatten":
        return g.node(op, x, axis=g.randint(-x.ndim * (g.opset >= 11), x.ndim))
    if op == "Unsqueeze":
        count = g.randint(1, 2)
        return g.node(op, x, axes=g.axes(x.ndim + count, count))
    ones = [axis for axis, n in enumerate(x.dims) if n == 1]
    need(ones)
    return g.node(op, x, axes=g.random.sample(ones, g.randint(1, len(ones))))


@step("Tile")
def tile(g: Generator, op: str, x: Tensor) -> Tensor:
    counts = [1, 1, 2, 3] + [0] * (0 in g.sizes)
    return g.node(op, x, g.among(counts, [x.ndim], np.int64))


@step("Expand", 2)
def expand(g: Generator, op: str, x: Tensor) -> Tensor:
    dims = [g.size() if n == 1 else g.choice([1, n]) for n in _sizes(x)]
    return g.node(op, x, g.shape(x, [2, *dims][g.randint(0, 2) :]))


@step("Slice", 8, ranks=(1, 6))
def take_slice(g: Generator, op: str, x: Tensor) -> Tensor:
    axes = g.axes(x.ndim, g.randint(1, min(2, x.ndim)))
    steps = [g.choice([1, 1, 1, 2, 3, -1, -2]) if g.opset >= 10 else 1 for _ in axes]
    starts = [g.choice([0, 0, 1, -2, -20] if s > 0 else [-1, -1, 9, _END]) for s in steps]
    ends = [g.choice([_END, _END, -1, 1, 2, 3] if s > 0 else [-_END - 1, -20, 0]) for s in steps]
    if g.opset >= 10 and g.chance(0.2) and min(steps) > 0:
        ends_given = g.among([-1, 1, 2, 5], [len(axes)], np.int64)
        y = g.node(op, x, starts=starts, ends=ends_given, axes=axes, steps=steps)
    else:
        y = g.node(op, x, starts=starts, ends=ends, axes=axes, steps=steps)
    need(y.filled or 0 in g.sizes)
    return y


@step("Split", 2, ranks=(1, 6))
def split(g: Generator, op: str, x: Tensor) -> Tensor:
    axis = g.axis(x.ndim)
    if g.chance(0.4):
        count = g.randint(1, 3)
        need(g.opset >= 18 or all(y.shape[axis] % count == 0 for y in x.values))
        need(least(x.dims[axis]) >= 2 * count - 2)
        return g.choice(g.many(count, op, x, axis=axis, num_outputs=count))
    first = g.randint(0, size := static(x.dims[axis]))
    a, b = g.many(2, op, x, split=[first, size - first], axis=axis)
    return g.node("Sub", a, b) if 2 * first == size else g.node("Concat", b, a, axis=axis)


@step("Concat", 4, ranks=(1, 6))
def concat(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, dims = g.axis(x.ndim), x.dims
    [dims[axis]] = g.dims(1)
    alike = [y for y in g.pool if (y.dims, y.dtype) == (x.dims, x.dtype)]
    parts = [x, *[g.choice([x, *alike]), g.operand(dims, x.dtype)][g.randint(0, 2) :]]
    return g.node(op, *g.random.sample(parts, len(parts)), axis=axis)


@step("Pad", 4, ranks=(1, 6))
def pad(g: Generator, op: str, x: Tensor) -> Tensor:
    mode = g.choice(["constant", "constant", "edge", "reflect"] + ["wrap"] * (g.opset >= 19))
    axes = g.axes(x.ndim) if g.opset >= 18 and g.chance(0.4) else None
    need(x.filled or mode == "constant")
    widths = g.random.choices(
        [0, 0, 0, 1, 2] + [-1] * (mode == "constant"), k=2 * len(axes or x.dims)
    )
    for at, axis in enumerate(axes or range(x.ndim)):
        need(least(x.dims[axis]) + sum(min(n, 0) for n in widths[at :: len(widths) // 2]) >= 0)
    value = g.maybe(g.operand([], x.dtype))
    return g.node(
        op, x, pads=widths, value=g.maybe(1.5), constant_value=value, axes=axes, mode=mode
    )


@step("CenterCropPad", ranks=(1, 6))
def center(g: Generator, op: str, x: Tensor) -> Tensor:
    axes = g.axes(x.ndim)
    return g.node(op, x, g.among([1, 2, 3, 6], [len(axes)], np.int64), axes=axes)


@step("DepthToSpace SpaceToDepth", ranks=(4, 4))
def blocks(g: Generator, op: str, x: Tensor) -> Tensor:
    repeats = [1, 4, 1, 1] if op == "DepthToSpace" else [1, 1, 2, 2]
    x = g.node("Tile", x, g.constant(repeats, np.int64))
    x = g.node("Add", x, g.operand(x.dims[1:], x.dtype))
    return g.node(op, x, blocksize=2, mode=g.maybe("DCR", "CRD"))


@step("Trilu", ranks=(2, 6))
def triangle(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x, g.maybe(g.argument(-20, -1, 0, 1, 2)), upper=g.flag())


@step("EyeLike", 0.5, ranks=(2, 2))
def eye(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x, k=g.maybe(-1, 1, 3), dtype=g.maybe(element_type(g.choice(TYPES))))


@step("Shape Size", 0.7)
def measure(g: Generator, op: str, x: Tensor) -> Tensor:
    return g.node(op, x, start=g.maybe(1, -1, -9), end=g.maybe(2, -1, 9))


@step("Constant ConstantOfShape", types=tuple(TYPES))
def fill(g: Generator, op: str, x: Tensor) -> Tensor:
    value = numpy_helper.from_array(g.data([1], x.dtype, g.extreme))
    y = g.node(op, *[g.shape(x, _sizes(x))] * (op != "Constant"), value=value)
    return g.node(g.choice(["Add", "Mul", "Max", "Equal"]), x, y)


@step("Range", 1.5, ranks=(1, 6), types=("float32", "float64", "int16", "int32", "int64"))
def count(g: Generator, op: str, x: Tensor) -> Tensor:
    if g.chance(0.5):
        start, limit = (g.weights([], x.dtype) for _ in range(2))
        return g.node(op, start, limit, g.among([1, 2, -1, -3], [], x.dtype))
    size = g.cast(g.node("Gather", g.node("Shape", x), g.constant(x.ndim - 1)), x.dtype)
    return g.node("Add", x, g.node(op, g.constant(0, x.dtype), size, g.constant(1, x.dtype)))


@step("BlackmanWindow HammingWindow HannWindow", 0.4, types=tuple(FLOATS))
def window(g: Generator, op: str, x: Tensor) -> Tensor:
    kind = element_type(x.dtype)
    return g.node(op, g.argument(2, 5, 8, 17), periodic=g.flag(), output_datatype=kind)
