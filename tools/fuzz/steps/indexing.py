"""Operators that read or write at indices, or find them."""

from __future__ import annotations

import math

import numpy as np

from fuzz.generator import TYPES, Generator
from fuzz.steps import step
from fuzz.tensors import Array, Size, Tensor, least, need


def _positions(g: Generator, size: Size) -> range:
    return range(-least(size) * (g.opset >= 11), least(size))


def _reduction(g: Generator, x: Tensor) -> str | None:
    names = ["add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    return g.choice([None, *names]) if x.dtype != bool else None


def _updates(g: Generator, x: Tensor, dims: list[Size], reduction: str | None) -> Tensor:
    updates = g.operand(dims, x.dtype)
    # Tensmith propagates NaN, and the oracles keep or drop it by the order of the operands.
    need(reduction not in ("max", "min") or not (x.has_nan or updates.has_nan))
    return updates


@step("Gather", 4, ranks=(1, 6))
def gather(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, dims = g.axis(x.ndim), g.dims(g.choice([0, 0, 1, 1, 2]))
    indices = g.among(_positions(g, x.dims[axis]), dims, g.choice(["int32", "int64"]))
    return g.node(op, x, indices, axis=axis)


@step("GatherElements ScatterElements Scatter", 1.5, ranks=(1, 6))
def along_axis(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, dtype = g.axis(x.ndim), g.choice(["int32", "int64"])
    dims = [min(least(n), 2) if g.chance(0.2) else n for n in x.dims]
    size, reduction = least(x.dims[axis]), _reduction(g, x)
    if op == "GatherElements" or reduction:
        dims[axis] = g.randint(1, 3)
        indices = g.among(_positions(g, size), dims, dtype)
    else:  # which of two updates to one place wins is undefined
        dims[axis] = g.randint(min(size, 1), size)
        indices = g.drawn(dims, lambda s: g.numbers.random(s).argsort(axis).astype(dtype))
    updates = None if op == "GatherElements" else _updates(g, x, dims, reduction)
    return g.node(op, x, indices, updates, axis=axis, reduction=reduction)


@step("GatherND ScatterND", 1.5, ranks=(1, 6))
def at_coordinates(g: Generator, op: str, x: Tensor) -> Tensor:
    batch = g.randint(0, x.ndim - 1) if op == "GatherND" and g.opset >= 12 else 0
    depth, reduction = g.randint(1, x.ndim - batch), _reduction(g, x)
    sizes = np.array([least(n) for n in x.dims[batch : batch + depth]])
    need(places := math.prod(sizes))
    repeats = op == "GatherND" or reduction is not None
    dims = [*x.dims[:batch], g.randint(1, 4 if repeats else min(4, places))]

    def draw(shape: list[int]) -> Array:
        flat = g.numbers.choice(places, shape, replace=repeats)
        coordinates = np.stack(np.unravel_index(flat, tuple(sizes)), -1)
        return np.asarray(coordinates - sizes * g.numbers.integers(0, 2, coordinates.shape))

    updates = None if op == "GatherND" else _updates(g, x, dims + x.dims[depth:], reduction)
    return g.node(op, x, g.drawn(dims, draw), updates, batch_dims=batch, reduction=reduction)


@step("TensorScatter", ranks=(2, 6))
def overwrite(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, dims, mode = g.randint(1, x.ndim - 1), x.dims, g.choice(["linear", "circular"])
    need(size := least(dims[axis]))
    dims[axis] = count = g.randint(1, size)
    starts = g.among(range(size - count + 1 if mode == "linear" else 20), dims[:1], np.int64)
    return g.node(op, x, g.operand(dims, x.dtype), g.maybe(starts), axis=axis, mode=mode)


@step("OneHot", ranks=(0, 4), types=("int64", "int32"))
def one_hot(g: Generator, op: str, x: Tensor) -> Tensor:
    x = x if g.opset >= 11 else g.node("Abs", x)
    values = g.weights([2], g.choice(TYPES))
    return g.node(op, x, g.argument(1, 3, 9), values, axis=g.maybe(g.axis(x.ndim + 1)))


@step("ReverseSequence", ranks=(2, 6))
def reverse(g: Generator, op: str, x: Tensor) -> Tensor:
    batch = g.randint(0, 1)
    lengths = g.among(range(1, least(x.dims[1 - batch]) + 1), [x.dims[batch]], np.int64)
    return g.node(op, x, lengths, batch_axis=batch, time_axis=1 - batch)


@step("Compress", 2, ranks=(1, 6))
def compress(g: Generator, op: str, x: Tensor) -> Tensor:
    axis = g.axis(x.ndim)
    size = x.dims[axis] if g.chance(0.7) else least(x.dims[axis]) // 2
    flat = x.filled and g.chance(0.2)
    return g.node(op, x, g.operand([size], bool, 0.3), axis=None if flat else axis)


@step("NonZero", 2, ranks=(1, 6))
def non_zero(g: Generator, op: str, x: Tensor) -> Tensor:
    y = g.node(op, x)
    return g.node("GatherND", x, g.node("Transpose", y)) if g.chance(0.5) else y


@step("TopK", 1, ranks=(1, 6))
def top(g: Generator, op: str, x: Tensor) -> Tensor:
    axis = g.axis(x.ndim)
    need(size := least(x.dims[axis]))
    given = g.among(range(0 not in g.sizes, size + 1), [1], np.int64)
    return g.choice(g.many(2, op, x, k=g.randint(1, size), K=given, axis=axis, largest=g.flag()))


@step("Unique", 0.6, ranks=(1, 6))
def unique(g: Generator, op: str, x: Tensor) -> Tensor:
    need(not x.has_nan)  # ONNX does not say whether two are the same
    axis = g.maybe(g.axis(x.ndim)) if x.filled else None
    return g.choice(g.many(g.randint(1, 4), op, x, axis=axis, sorted=g.flag()))


@step("NonMaxSuppression", 0.4, ranks=(3, 3))
def suppress(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.finite)
    center, dims = g.flag(), [x.dims[0], x.dims[2], 4]
    boxes = g.among([0.5, 1, 1.5, 2, 3], dims, x.dtype)
    # No ratio of these boxes' areas, and no score, is near a threshold.
    overlap = g.argument([0.1234], [0.4321], dtype=np.float32)
    score = g.maybe(g.argument([-0.37], [0.61], dtype=np.float32))
    most = g.argument([1], [3], [99])
    return g.node(op, boxes, x, most, overlap, score, center_point_box=center)
