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
_FEWEST_CHANNELS_IN_A_ROW = 8


def _reshape(b: Builder, x: Value, *shape: Dim) -> Value:
    return b.apply(topi.reshape, x, shape=ir.as_shape(shape))


def _swapped(b: Builder, x: Value, axis: int = 1) -> Value:
    """`x`, in which `axis` and the next have changed places."""
    axes = (*range(axis), axis + 1, axis, *range(axis + 2, x.ndim))
    return b.apply(topi.transpose, x, axes=axes)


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
    # Rows of channels load as vectors, where pixels must be gathered, but they take transposing.
    in_rows = mode != "nearest" and ir.estimate(channels) >= _FEWEST_CHANNELS_IN_A_ROW
    x = _reshape(b, x, batch, channels, ir.product(size))
    y = b.apply(
        sampling.sample,
        b.apply(sampling.stored, _swapped(b, x)) if in_rows else x,
        *reversed(coordinates),
        size=tuple(size),
        mode=mode,
        padding=padding,
        align_corners=align_corners,
        channels_last=in_rows,
    )
    y = _swapped(b, b.apply(sampling.stored, y)) if in_rows else y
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
    x = _reshape(b, x, images, channels // offset_groups, ir.product(size))
    rows = b.apply(
        sampling.sample,
        b.apply(sampling.stored, _swapped(b, x)),
        *[_reshape(b, at, images, windows * taps) for at in coordinates],
        size=tuple(size),
        channels_last=True,
    )
    if mask is not None:
        _require_shape(b, mask, "the mask", batch, offset_groups * taps, *counts)
        mask = _swapped(b, _reshape(b, mask, images, taps, windows))
        rows = b.apply(topi.multiply, rows, _reshape(b, mask, images, windows * taps, 1))
    rows = _swapped(b, _reshape(b, rows, batch, offset_groups, *rows.shape[1:]))
    y = b.apply(
        topi.convolution,
        _reshape(b, rows, batch, windows * taps, channels),
        _reshape(b, weights, *weights.shape[:2], taps),
        window=topi.Window((taps,), (taps,), (1,), ((0, 0),)),
        groups=groups,
    )
    y = _reshape(b, y, batch, *counts, outputs)
    return b.apply(topi.transpose, y, axes=(0, y.ndim - 1, *range(1, y.ndim - 1)))
