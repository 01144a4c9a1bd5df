"""Choosing between direct and Winograd convolution, and the size of Winograd's tiles."""

from __future__ import annotations

import math

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value

_LARGEST_TILE = 6
_MOST_POINTS, _MOST_POINTS_A_SIDE = 81, 16
_LARGEST_ERROR = 1e-5
"""Of a layer, as a relative L2 distance from the exact result."""
_MARGIN = 1.1
"""Winograd's algorithm is less exact and slower to compile, so it must win clearly."""
_COPY_CYCLES, _TERM_CYCLES = 1.5, 0.45
"""To move a vector of a transform, and for each term in it."""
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
        or set(window.dilations) != {1}
        or weights is None
        or conv.type.size == 0
        or conv.shape[-1] == 1  # its vectors lie along the output channels
        or not np.isfinite(weights).all()
    ):
        return []
    overlaps = [r > stride for r, stride in zip(window.size, window.strides, strict=True)]
    tiles = [
        tuple(m if overlap else 1 for overlap in overlaps) for m in range(2, _LARGEST_TILE + 1)
    ]
    return [
        tile
        for tile in tiles
        if any(overlaps)
        and 0 < _points(window, tile)[0] <= _MOST_POINTS
        and topi.winograd_error(window, tile, weights.shape[1]) < _LARGEST_ERROR
    ]


def _points(window: topi.Window, tile: tuple[int, ...]) -> tuple[int, float]:
    """The products in a tile, or 0 if it has no transform, and the terms summed to get each."""
    counts = list(map(topi.point_count, tile, window.size, window.strides))
    terms = sum((n or 0) / stride for n, stride in zip(counts, window.strides, strict=True))
    return math.prod(n if n and n <= _MOST_POINTS_A_SIDE else 0 for n in counts), terms / 2


def _cycles(conv: Value, tile: tuple[int, ...] | None, target: ir.Target) -> float:
    """One core's time. Larger tiles multiply less, but their weights take longer to fetch."""
    batch, *pixels, outputs = map(ir.estimate, conv.shape)
    inputs, *taps = map(ir.estimate, conv.inputs[1].shape[1:])
    lanes = target.lanes(conv.dtype.bytes)
    columns = math.ceil(outputs / lanes)
    if tile is None:
        rows, points, depth = batch * math.prod(pixels), 1, inputs * math.prod(taps)
        transforms = 0.0
    else:
        rows = batch * math.prod(math.ceil(n / m) for n, m in zip(pixels, tile, strict=True))
        (points, terms), depth = _points(conv.attributes["window"], tile), inputs
        vectors = math.ceil(inputs / lanes) + columns
        transforms = rows * points * vectors * (_COPY_CYCLES + _TERM_CYCLES * terms)
    arithmetic = rows * points * (depth + _TILE_OVERHEAD) * columns / target.fmas_per_cycle
    fetching = points * depth * outputs * conv.dtype.bytes / target.memory_bytes_per_cycle
    overlapped = math.cbrt(arithmetic**3 + fetching**3)
    return (overlapped + transforms) * (1 if tile is None else _MARGIN)
