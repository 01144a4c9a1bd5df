"""Resizing, and reading images at points that come from data."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tensmith import ir, te, topi
from tensmith.frontends.torch.context import Context, Sizes, converts, fixed
from tensmith.graph import Value, resizing, sampling
from tensmith.graph.context import one_of
from tensmith.topi import interpolation

Scales = Sequence[float] | None


def _targets(
    c: Context, x: Value, sizes: Sizes | None, scales: Scales
) -> dict[int, resizing.Target]:
    if sizes is not None:
        return {axis: resizing.Target(size) for axis, size in enumerate(sizes, 2)}
    factors = [c.tensor(scale, ir.FLOAT64) for scale in fixed(scales or (), "a scale")]
    return {
        axis: resizing.Target(resizing.scaled_size(c.builder, x.shape[axis], factor), factor)
        for axis, factor in enumerate(factors, 2)
    }


@topi.elementwise
def _nearest_source(at: ir.Expr, step: ir.Expr, *, old: ir.Dim, centred: bool) -> ir.Expr:
    """PyTorch multiplies in float32, which decides the ties."""
    where = (at.astype(ir.FLOAT32) + 0.5 * centred) * step.astype(ir.FLOAT32)
    return interpolation.clamped(te.floor(where), old)


def _refuse_ratio(c: Context, old: ir.Dim, target: resizing.Target, ratio: int) -> None:
    """Some of PyTorch's kernels ignore a scale that happens to give this ratio of sizes."""
    if target.scale and target.scale.data != ratio:
        differs, what = ~ir.equal(target.size, old * ratio), f"a scale of {target.scale.data}"
        if ir.prove(differs) is False:
            raise ir.UnsupportedError(f"{what} that makes {target.size} of {old}; give the size")
        c.require(differs, f"{what} must not make {old * ratio} of {old}; give the size")


def _nearest(centred: bool, c: Context, x: Value, sizes: Sizes | None, scales: Scales) -> Value:
    repeated = {}
    for axis, target in _targets(c, x, sizes, scales).items():
        old, (size, scale, _) = x.shape[axis], target
        for ratio in () if centred else (1, 2):
            _refuse_ratio(c, old, target, ratio)
        if scale:
            step = c(topi.reciprocal, scale)
        else:
            step = c(topi.divide, c.tensor(old, ir.FLOAT32), c.tensor(size, ir.FLOAT32))
        sources = c(_nearest_source, c.positions(size), step, old=old, centred=centred)
        factor = max(ir.estimate(size) // max(ir.estimate(old), 1), 1)
        if sources.data is not None:
            repeats = np.array_equal(sources.data, np.arange(sources.data.size) // factor)
        else:  # only the reciprocal of a power of two is exact
            repeats = factor.bit_count() == 1 and (not scale or scale.data == factor)
        if repeats and ir.as_dim(old * factor) == size:
            repeated[axis] = resizing.Target(size)
        else:
            c.require(old > 0, f"an empty axis cannot be resized to {size}")
            x = c(topi.take, x, sources, axis=axis, checked=False)
    method = resizing.Method("nearest", "asymmetric", "floor")
    return resizing.resize(c.builder, x, repeated, method)


def _interpolate(
    mode: str,
    antialias: bool,
    c: Context,
    x: Value,
    sizes: Sizes | None,
    corners: bool,
    scales: Scales,
) -> Value:
    if not x.dtype.is_float or (antialias and corners):
        raise ir.UnsupportedError("interpolation of integers, or with antialias and align_corners")
    targets = _targets(c, x, sizes, scales)
    if mode == "linear" and not antialias:  # an axis that keeps its size is copied
        targets = {axis: t for axis, t in targets.items() if t.size != x.shape[axis]}
        for axis, target in targets.items():
            _refuse_ratio(c, x.shape[axis], target, 1)
    method = resizing.Method(
        mode,
        "align_corners" if corners else "half_pixel",
        slope=-0.5 if antialias else -0.75,
        antialias=antialias,
        exclude_outside=antialias,
    )
    return resizing.resize(c.builder, x, targets, method)


for _rank, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    converts(f"upsample_nearest{_rank}d.vec")(functools.partial(_nearest, False))
    converts(f"_upsample_nearest_exact{_rank}d.vec")(functools.partial(_nearest, True))
    converts(f"upsample_{_name}{_rank}d.vec")(functools.partial(_interpolate, "linear", False))
converts("upsample_bicubic2d.vec")(functools.partial(_interpolate, "cubic", False))
converts("_upsample_bilinear2d_aa.vec")(functools.partial(_interpolate, "linear", True))
converts("_upsample_bicubic2d_aa.vec")(functools.partial(_interpolate, "cubic", True))


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(c: Context, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    return sampling.grid_sample(
        c.builder,
        x,
        grid,
        mode=("linear", "nearest", "cubic")[one_of(mode, "grid_sample with mode", 0, 1, 2)],
        padding=("zeros", "border", "reflection")[one_of(padding, "its padding", 0, 1, 2)],
        align_corners=corners,
    )
