"""Choosing the algorithms that multiply less, where a model of the machine says that they pay."""

from __future__ import annotations

import math

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.ir import Array, Target

_FMAS_PER_CYCLE = 2
_TRANSFORM_CYCLES = 0.6
"""For each vector at each point, and each element of the tile's side."""
_TILE_OVERHEAD = 8
"""Starting and storing a register tile, in steps of its reduction."""

_PAIRED_TIME = 0.85
"""Of a full register tile, against the plain one's."""
_SCALING_CYCLES = 8
"""For each vector of the input, before a paired product."""
_WEIGHT_SAMPLES = 4096


def choose_algorithms(graph: Graph, context: ir.PassContext) -> Graph:
    target = context.target

    def rule(b: Rewriter, node: Value) -> Value | None:
        if node.op not in (topi.matmul, topi.convolution) or node.dtype is not ir.FLOAT32:
            return None
        (x, weights), lanes = node.inputs, target.lanes(node.dtype.bytes)
        if weights.data is None or node.attributes.get("groups", 1) != 1 or node.type.size == 0:
            return None
        if node.op is topi.matmul:
            is_dense_layer = weights.ndim == 2 and _pairing_pays(node, weights.data, target)
            return b.apply(topi.paired_matmul, x, weights, lanes=lanes) if is_dense_layer else None
        window = node.attributes["window"]
        if tile := min(
            [None, *_winograd_tiles(node)], key=lambda tile: _cycles(node, tile, target)
        ):
            return b.apply(topi.winograd_convolution, x, weights, window=window, tile=tile)
        if x.shape[-1] % (4 * lanes) == 0 and _pairing_pays(node, weights.data, target):
            matrix = np.moveaxis(weights.data, 1, -1).reshape(len(weights.data), -1).T
            rows = b.apply(topi.patches, x, window=window)
            return b.apply(topi.paired_matmul, rows, b.constant(matrix), lanes=lanes)
        return None

    return rewrite(graph, rule)


def _pairing_pays(product: Value, weights: Array, target: Target) -> bool:
    rows, columns = ir.estimate(ir.product(product.shape[:-1])), ir.estimate(product.shape[-1])
    depth, lanes = weights.size // columns, target.lanes(weights.itemsize)
    if not target.separate_adders or depth % 2 or depth < 16 * lanes:
        return False
    strip = min((target.vector_registers - 6) // 2, 8)  # a shorter one takes as long
    plain = rows * columns / _FMAS_PER_CYCLE
    paired = math.ceil(rows / strip) * strip * columns / _FMAS_PER_CYCLE * _PAIRED_TIME
    fetching = columns * target.vector_bytes / target.memory_bytes_per_cycle
    return max(paired, fetching) + rows * _SCALING_CYCLES < 0.97 * plain and _is_dense(weights)


def _is_dense(weights: Array) -> bool:
    """Whether these are ordinary weights. A selection or a mask relies on its exact zeros."""
    picks = np.random.default_rng(0).integers(weights.size, size=_WEIGHT_SAMPLES)
    sample = np.abs(weights[np.unravel_index(picks, weights.shape)])
    is_varied = len(np.unique(sample)) > 64 and np.mean(sample == 0) < 0.25
    return bool(
        is_varied and np.median(sample) > 1e-9 and -1e9 < weights.min() <= weights.max() < 1e9
    )


def _winograd_tiles(conv: Value) -> list[tuple[int, ...]]:
    window, weights = conv.attributes["window"], conv.inputs[1].data
    applies = len(window.size) <= 2 and {*window.strides, *window.dilations} == {1}
    if (
        not applies
        or not 1 < max(window.size) <= 5
        or weights is None
        or not np.isfinite(weights).all()
    ):
        return []
    lengths = [n for n in topi.TILE_LENGTHS if n > max(window.size)]
    return [tuple(n - r + 1 if r > 1 else 1 for r in window.size) for n in lengths]


def _cycles(conv: Value, tile: tuple[int, ...] | None, target: ir.Target) -> float:
    """One core's time. Larger tiles multiply less, but their weights take longer to fetch."""
    batch, *pixels, outputs = map(ir.estimate, conv.shape)
    inputs, *taps = map(ir.estimate, conv.inputs[1].shape[1:])
    lanes = target.lanes(conv.dtype.bytes)
    if tile is None:
        rows, points, depth, transforms = (
            batch * math.prod(pixels),
            1,
            inputs * math.prod(taps),
            0.0,
        )
    else:
        lengths = [m + r - 1 for m, r in zip(tile, taps, strict=True)]
        rows = batch * math.prod(math.ceil(n / m) for n, m in zip(pixels, tile, strict=True))
        points, depth = math.prod(lengths), inputs
        vectors = math.ceil(inputs / lanes) + math.ceil(outputs / lanes)
        transforms = rows * points * vectors * _TRANSFORM_CYCLES * sum(lengths) / 2
    arithmetic = (
        rows * points * (depth + _TILE_OVERHEAD) * math.ceil(outputs / lanes) / _FMAS_PER_CYCLE
    )
    fetching = points * depth * outputs * conv.dtype.bytes / target.memory_bytes_per_cycle
    return math.cbrt(arithmetic**3 + fetching**3) + transforms
