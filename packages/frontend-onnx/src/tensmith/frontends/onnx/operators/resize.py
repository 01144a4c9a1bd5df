"""Resize and Upsample."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value, resizing
from tensmith.topi import interpolation


def _items(c: Context, vector: Value | None, role: str) -> list[Value]:
    """The elements of a vector. Those that were joined in as constants stay constants."""
    if vector is None:
        return []
    if vector.op is topi.concatenate and vector.ndim == 1:
        return [item for part in vector.inputs for item in _items(c, part, role)]
    c.require(vector.ndim == 1, f"its {role} must be a vector, not {vector.type}")
    if not isinstance(count := vector.shape[0], int):
        raise ir.UnsupportedError(f"a Resize whose {role} have no fixed length")
    return [c.reshape(c.slice(vector, 0, at, 1), ()) for at in range(count)]


def _keeping_aspect(
    c: Context, old: Sequence[ir.Dim], bounds: Sequence[ir.Dim], policy: str
) -> list[resizing.Target]:
    def real(size: ir.Dim) -> ir.Expr:
        return ir.cast(size, ir.FLOAT64)

    ratios = [real(a) / real(ir.maximum(b, 1)) for a, b in zip(bounds, old, strict=True)]
    scale = functools.reduce(ir.minimum if policy == "not_larger" else ir.maximum, ratios)
    sizes = [c.size(c.scalar(scale * real(n) + 0.5, ir.INT64), "a size", least=0) for n in old]
    return [resizing.Target(size, c.scalar(scale, ir.FLOAT64)) for size in sizes]


def _scaled(c: Context, old: Sequence[ir.Dim], scales: Sequence[Value]) -> list[resizing.Target]:
    return [
        resizing.Target(resizing.scaled_size(c.builder, size, scale), scale)
        for size, scale in zip(old, scales, strict=True)
    ]


def _mode(x: Value, mode: str) -> str:
    others = () if x.dtype is ir.BOOL else ("linear", "cubic")
    return str(one_of(mode, f"Resize of {x.dtype} with mode", "nearest", *others))


@converts("Upsample")
def upsample(
    c: Context,
    x: Value,
    factors: Value | None = None,
    *,
    mode: str = "nearest",
    scales: tuple[float, ...] = (),
) -> Value:
    items = _items(c, factors or c.builder.constant(scales, ir.FLOAT32), "scales")
    c.require(len(items) == x.ndim, "it needs a scale for each axis")
    method = resizing.Method(_mode(x, mode), "asymmetric", "simple")
    return resizing.resize(c.builder, x, dict(enumerate(_scaled(c, x.shape, items))), method)


@converts("Resize")
def resize(
    c: Context,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    target: Value | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if c.opset < 11:
        return upsample(c, x, roi, mode=mode)
    mapping, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    one_of(policy, "Resize with keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    method = resizing.Method(
        _mode(x, mode),
        one_of(mapping, "Resize with coordinate_transformation_mode", *interpolation.MAPPINGS),
        one_of(nearest_mode, "Resize with nearest_mode", *interpolation.ROUNDINGS),
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    topi.resolve_axes(axes, x.ndim)
    chosen = [axis % x.ndim for axis in axes or range(x.ndim)]
    old, factors = [x.shape[axis] for axis in chosen], _items(c, scales, "scales")
    lengths = () if target is None else c.sizes(target, "a Resize's sizes", least=0)
    counts = sorted([len(factors), len(lengths)])
    c.require(counts == [0, len(chosen)], "it needs either a scale or a size for each axis")
    if not lengths:
        targets = _scaled(c, old, factors)
    elif policy == "stretch":
        targets = [resizing.Target(size) for size in lengths]
    else:
        targets = _keeping_aspect(c, old, lengths, policy)
    if mapping == "tf_crop_and_resize":
        ends = _items(c, roi, "roi")
        c.require(len(ends) == 2 * len(chosen), "its roi needs a start and an end for each axis")
        regions = zip(ends[: len(chosen)], ends[len(chosen) :], strict=True)
        targets = [t._replace(region=r) for t, r in zip(targets, regions, strict=True)]
    return resizing.resize(c.builder, x, dict(zip(chosen, targets, strict=True)), method)
