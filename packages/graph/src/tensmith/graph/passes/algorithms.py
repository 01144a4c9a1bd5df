"""Choosing between direct and Winograd convolution, and the size of Winograd's tiles."""

from __future__ import annotations

import math

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value

_FMAS_PER_CYCLE = 2
_TRANSFORM_CYCLES = 0.6
"""For each vector at each point, and each element of the tile's side."""
_TILE_OVERHEAD = 8
"""Starting and storing a register tile, in steps of its reduction."""


def choose_algorithms(graph: Graph, context: ir.PassContext) -> Graph:
    def rule(b: Rewriter, node: Value) -> Value | None:
        if node.op is not topi.convolution or not (tiles := _winograd_tiles(node)):
            return None
        tile = min([None, *tiles], key=lambda tile: _cycles(node, tile, context.target))
        if tile is None:
            return None
        return b.apply(
            topi.winograd_convolution, *node.inputs, window=node.attributes["window"], tile=tile
        )

    return rewrite(graph, rule)


def _winograd_tiles(conv: Value) -> list[tuple[int, ...]]:
    window, weights = conv.attributes["window"], conv.inputs[1].data
    if (
        conv.attributes.get("groups", 1) != 1
        or conv.dtype is not ir.FLOAT32
        or len(window.size) > 2
        or {*window.strides, *window.dilations} != {1}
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
