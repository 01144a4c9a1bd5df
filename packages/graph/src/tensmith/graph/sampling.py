"""Layers that read channels-first images at points from data, for all frontends to share."""

from __future__ import annotations

import math

from tensmith import ir, te, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.ir import Dim
from tensmith.topi import sampling
from tensmith.topi.conv import convolution_shape
from tensmith.topi.interpolation import real_type

_MOST_TAPS = 1 << 16


def _reshape(b: Builder, x: Value, *shape: Dim) -> Value:
    return b.apply(topi.reshape, x, shape=ir.as_shape(shape))


def _require_shape(b: Builder, x: Value, role: str, *shape: Dim) -> None:
    fits = x.ndim == len(shape) and ir.all_of(map(ir.equal, x.shape, shape))
    b.require(
        ir.require(fits, f"{role} must have the shape {ir.format_shape(shape)}, not {x.type}")
    )


def grid_sample(
    b: Builder, x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool
) -> Value:
    """`x` at the points `grid[batch, *points, axes]`, which name the last axis first.

    Integers are interpolated as floats, and cast back.
    """
    b.require(ir.require(x.ndim == grid.ndim > 2, f"a grid of {grid.type} does not fit {x.type}"))
    (batch, channels, *size), points, dtype = x.shape, grid.shape[1:-1], x.dtype
    if sampling.TAPS[mode] ** len(size) > _MOST_TAPS:
        raise ir.UnsupportedError(f"{mode} sampling along {len(size)} axes")
    _require_shape(b, grid, "the grid", batch, *points, len(size))
    grid = _reshape(b, grid, batch, ir.product(points), len(size))
    coordinates = [
        b.apply(sampling.grid_coordinates, grid, component=k, size=n, align_corners=align_corners)
        for k, n in enumerate(reversed(size))
    ]
    if mode != "nearest":
        x = b.apply(topi.cast, x, dtype=real_type(dtype))
    y = b.apply(
        sampling.sample,
        _reshape(b, x, batch, channels, ir.product(size)),
        *reversed(coordinates),
        size=tuple(size),
        mode=mode,
        padding=padding,
        align_corners=align_corners,
    )
    return _reshape(b, b.apply(topi.cast, y, dtype=dtype), batch, channels, *points)


def deformable_convolution(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    mask: Value | None,
    window: topi.Window,
    groups: int = 1,
    offset_groups: int = 1,
) -> Value:
    """A convolution each of whose taps is moved by an offset, and scaled by the mask.

    For each window, the channels of `offsets` are `[offset_groups, *window.size, axes]`.
    """
    (batch, channels, *size), taps = x.shape, math.prod(window.size)
    like = te.placeholder((batch, *size, channels)), te.placeholder(weights.shape)
    (_, *counts, outputs), guards = convolution_shape(*like, window, groups)
    divides = offset_groups > 0 and ir.equal(channels % offset_groups, 0)
    message = f"{channels} channels cannot be cut into {offset_groups} groups of offsets"
    b.require([*guards, *ir.require(divides, message)])
    _require_shape(b, offsets, "the offsets", batch, offset_groups * taps * len(size), *counts)

    images, windows = batch * offset_groups, ir.product(counts)
    offsets = _reshape(b, offsets, images, taps, len(size), *counts)
    coordinates = [
        b.apply(sampling.displaced_taps, offsets, window=window, axis=axis)
        for axis in range(len(size))
    ]
    columns = b.apply(
        sampling.sample,
        _reshape(b, x, images, channels // offset_groups, ir.product(size)),
        *[_reshape(b, at, images, taps * windows) for at in coordinates],
        size=tuple(size),
    )
    if mask is not None:
        _require_shape(b, mask, "the mask", batch, offset_groups * taps, *counts)
        columns = b.apply(topi.multiply, columns, _reshape(b, mask, images, 1, taps * windows))
    depth = channels // groups * taps
    y = b.apply(
        topi.matmul,
        _reshape(b, weights, groups, outputs // groups, depth),
        _reshape(b, columns, batch, groups, depth, windows),
    )
    return _reshape(b, y, batch, outputs, *counts)
