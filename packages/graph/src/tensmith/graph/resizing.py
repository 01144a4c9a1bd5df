"""Resizing, one axis at a time, for all frontends to share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensmith import ir, te, topi
from tensmith.graph.builder import Builder
from tensmith.graph.control import branch
from tensmith.graph.core import LARGEST_SIZE, Value
from tensmith.graph.layers import resample
from tensmith.graph.sizes import measure, truth
from tensmith.ir import Dim, Expr
from tensmith.topi import interpolation

_LARGEST_DENOMINATOR = 1 << 12
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", "simple"),
    ("tf_half_pixel_for_nn", "floor"),
    *(
        (mapping, rounding)
        for mapping in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
    ),
}
"""The ways to find the nearest element in which a whole scale repeats each one equally often."""


@dataclass(frozen=True, slots=True)
class Method:
    """How to resize. The names and their meanings are those of ONNX."""

    mode: str = "nearest"
    mapping: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    slope: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    fill: float = 0


class Target(NamedTuple):
    """What one axis becomes. Without a scale, the ratio of the sizes serves."""

    size: Dim
    scale: Value | None = None
    region: tuple[Value, ...] = ()
    """The start and end of a crop."""


@topi.elementwise
def _scaled(scale: Expr, *, size: Dim) -> Expr:
    return ir.select(scale > 0, scale * ir.cast(size, scale.dtype), -1).astype(ir.INT64)


def scaled_size(b: Builder, size: Dim, scale: Value) -> Dim:
    """`size * scale`, rounded down. A simple fraction leaves it in the index algebra."""
    if scale.data is not None:
        number = float(scale.data)
        ir.require(0 < number <= LARGEST_SIZE, "its scales must be positive, and not huge")
        ratio = Fraction(number).limit_denominator(_LARGEST_DENOMINATOR)
        is_reciprocal = ratio.numerator == 1 and ratio < number == float(np.float32(ratio))
        if ratio == number or is_reciprocal:
            return ir.as_dim(size * ratio.numerator // ratio.denominator)
    role = "a scale must be positive, and the size that it gives"
    return measure(b, b.apply(_scaled, scale, size=size), role, least=0)[0]


def resize(b: Builder, x: Value, targets: Mapping[int, Target], method: Method) -> Value:
    """`x` with some axes resized. Integers are interpolated as floats, rounded and saturated."""
    changed = {at: t for at, t in targets.items() if _crops(t) or whole_factor(x.shape[at], t) != 1}
    for axis, target in changed.items():
        has_source = (ir.as_expr(x.shape[axis]) > 0) | ir.equal(target.size, 0)
        b.require(ir.require(has_source, f"an empty axis cannot be resized to {target.size}"))
    # Where data gives a size for every axis, it nearly always leaves the batch and channels alone.
    spared = {at: t for at, t in changed.items() if at < 2 < x.ndim and _is_open(x, t)}
    unchanged = [_is_unchanged(b, x.shape[at], t) for at, t in spared.items()]
    shape = ir.as_shape(changed[at].size if at in changed else n for at, n in enumerate(x.shape))

    def arm(skipped: Container[int]) -> Callable[[Builder], list[Value]]:
        rest = {at: t for at, t in changed.items() if at not in skipped}
        return lambda b: [b.apply(topi.reshape, _resize(b, x, rest, method), shape=shape)]

    [y] = branch(b, ir.all_of(unchanged), arm(spared), arm(()))
    assert isinstance(y, Value)
    return y


def _is_open(x: Value, target: Target) -> bool:
    """Whether an axis gets a size that does not follow from the shape, and is not cropped."""
    return not target.region and not set(ir.symbols([target.size])) <= set(ir.symbols(x.shape))


def _is_unchanged(b: Builder, old: Dim, target: Target) -> Expr:
    if target.scale is None:
        return ir.equal(old, target.size)
    return truth(b, b.apply(topi.equal, target.scale, b.constant(1, target.scale.dtype)))


def _resize(b: Builder, x: Value, changed: Mapping[int, Target], method: Method) -> Value:
    dtype = x.dtype
    if changed and method.mode != "nearest" and not dtype.is_float:
        x = b.apply(topi.cast, x, dtype=interpolation.real_type(dtype))
    if method.mode == "nearest" and (method.mapping, method.rounding) in _REPEATING:
        counts = {at: k for at, t in changed.items() if (k := whole_factor(x.shape[at], t))}
        x, changed = _repeat(b, x, counts), {at: t for at, t in changed.items() if at not in counts}

    masks = []
    for axis in sorted(changed, key=lambda at: urgency(x, at, changed[at])):
        old, target = x.shape[axis], changed[axis]
        real = x.dtype if method.mode != "nearest" else ir.FLOAT32
        ratio = ir.cast(target.size, real) / ir.cast(ir.maximum(old, 1), real)
        given = (target.scale or b.literal([ratio], (), real), *target.region)
        scale, *region = (b.apply(topi.cast, number, dtype=real) for number in given)
        sizes = {"old": old, "new": target.size}
        where = b.apply(interpolation.coordinates, scale, *region, **sizes, mapping=method.mapping)
        x = resample(b, x, axis, *tables(b, where, scale, old, method))
        if region:
            mask = b.apply(interpolation.covered, where, old=old)
            masks.append(b.apply(topi.reshape, mask, shape=mask.shape + (1,) * (x.ndim - 1 - axis)))
    if masks:
        inside = functools.reduce(functools.partial(b.apply, topi.bitwise_and), masks)
        fill = b.literal([ir.const(method.fill, ir.FLOAT32)], (), x.dtype)
        x = b.apply(topi.where, inside, x, fill)
    return x if x.dtype is dtype else b.apply(topi.cast, b.apply(topi.rint, x), dtype=dtype)


def urgency(x: Value, axis: int, target: Target) -> tuple[bool, int]:
    """Whatever makes the tensor smaller goes first.

    Otherwise the last axis does, so that the largest pass is one that copies whole rows.
    """
    return (False, axis) if ir.prove(target.size <= x.shape[axis]) else (True, -axis)


def _crops(target: Target) -> bool:
    return any(x.data is None or x.data != whole for whole, x in enumerate(target.region))


def whole_factor(old: Dim, target: Target) -> int | None:
    """The scale, if it is known to be a whole number."""
    factor = ir.estimate(target.size) // max(ir.estimate(old), 1)
    if target.scale is not None and (target.scale.data is None or target.scale.data != factor):
        return None
    return factor if ir.as_dim(old * factor) == target.size else None


def _repeat(b: Builder, x: Value, counts: Mapping[int, int]) -> Value:
    if not counts:
        return x
    split: list[Dim] = []
    repeats: list[int] = []
    for axis, size in enumerate(x.shape):
        split += [size, 1] if axis in counts else [size]
        repeats += [1, counts[axis]] if axis in counts else [1]
    y = b.apply(topi.tile, b.apply(topi.reshape, x, shape=tuple(split)), repeats=tuple(repeats))
    shape = ir.as_shape(size * counts.get(axis, 1) for axis, size in enumerate(x.shape))
    return b.apply(topi.reshape, y, shape=shape)


@topi.elementwise
def _reach(narrowing: Expr, *, radius: int, old: Dim) -> Expr:
    # A scale that would reach further leaves no element of the result.
    most = ir.cast(radius * (2 * old + 1), ir.INT64)
    return ir.clamp(te.ceil(radius / narrowing).astype(ir.INT64), radius, most)


def tables(
    b: Builder, where: Value, scale: Value, old: Dim, method: Method
) -> tuple[Value, Value | None]:
    if method.mode == "nearest":
        return b.apply(
            interpolation.nearest_sources, where, old=old, rounding=method.rounding
        ), None
    reach: Dim = 2 if method.mode == "cubic" else 1
    narrowing = []
    if method.antialias and (scale.data is None or scale.data < 1):
        narrowing = [b.apply(topi.minimum, scale, b.constant(1, scale.dtype))]
        [reach] = measure(b, b.apply(_reach, *narrowing, radius=reach, old=old), least=1)
    weights = b.apply(
        interpolation.filter_weights,
        where,
        *narrowing,
        old=old,
        reach=reach,
        slope=method.slope if method.mode == "cubic" else None,
        exclude_outside=method.exclude_outside,
    )
    return b.apply(interpolation.filter_sources, where, old=old, reach=reach), weights
