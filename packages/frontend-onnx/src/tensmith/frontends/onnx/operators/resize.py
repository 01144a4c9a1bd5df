"""Resize, along axes of known size."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensmith import graph, ir
from tensmith.frontends.onnx.converter import Context, converts, numbers, one_of
from tensmith.graph import Value
from tensmith.ir import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MAPPINGS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_LONGEST_AXIS = 1 << 24


def _coordinates(mapping: str, old: int, new: int, scale: np.float32) -> Array:
    """Where each output element lies in the input. Exporters round these in float32."""
    at = np.arange(new, dtype=np.float32)
    if new == 1 and mapping in ("align_corners", "pytorch_half_pixel"):
        return at
    if mapping == "align_corners":
        return at * np.float32(old - 1) / np.float32(new - 1)
    return at / scale if mapping == "asymmetric" else (at + 0.5) / scale - 0.5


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
        raise ir.UnsupportedError("Resize before opset 11")
    one_of(antialias, "Resize with antialias", 0)
    one_of(keep_aspect_ratio_policy, "Resize with keep_aspect_ratio_policy", "stretch")
    one_of(mode, f"Resize of {x.dtype} with mode", "nearest", *["linear"] * x.dtype.is_float)
    mapping = one_of(
        coordinate_transformation_mode, "Resize with coordinate_transformation_mode", *_MAPPINGS
    )
    rounding = _ROUNDINGS[one_of(nearest_mode, "Resize with nearest_mode", *_ROUNDINGS)]
    chosen = [a % x.ndim for a in axes or range(x.ndim)]
    factors = () if scales is None else numbers(scales, "a Resize's scales")
    lengths = () if target is None else c.sizes(target, "a Resize's sizes")
    counts = sorted([len(factors), len(lengths)])
    c.require(counts == [0, len(chosen)], "it needs either a scale or a size for each axis")
    c.require(all(factor > 0 for factor in factors), "its scales must be positive")

    # The last axis first, so that the largest pass is the one that copies whole rows.
    for at, axis in sorted(enumerate(chosen), key=lambda pair: -pair[1]):
        old = x.shape[axis]
        if factors[at] == 1 if factors else lengths[at] == old:
            continue
        new = 0 if factors else lengths[at]
        if not isinstance(old, int) or not isinstance(new, int):
            raise ir.UnsupportedError("Resize along an axis of symbolic size")
        scale = np.float32(factors[at]) if factors else np.float32(new) / np.float32(max(old, 1))
        c.require(
            0 <= float(scale) * max(old, 1) <= _LONGEST_AXIS,
            f"it cannot scale an axis of {old} by {scale}",
        )
        where = _coordinates(mapping, old, int(scale * np.float32(old)) if factors else new, scale)
        if mode == "nearest":
            sources, weights = rounding(where)[None], None
        else:
            where = np.clip(where, 0, old - 1)
            sources, weights = (
                np.floor(where) + np.array([[0], [1]]),
                np.stack([1 - where % 1, where % 1]),
            )
        x = graph.resample(
            c.builder, x, axis, np.clip(sources, 0, old - 1).astype(np.int64), weights
        )
    return x
