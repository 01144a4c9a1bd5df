"""Resizing channels-last images as TensorFlow and TFLite both do."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.graph import resizing
from tensmith.graph.context import Context, Integers
from tensmith.graph.core import Value
from tensmith.graph.layers import resample
from tensmith.ir import FLOAT32, Dim, Expr

_CUBIC_STEPS = 1024
"""Cubic weights come from a table, with so many entries from one pixel to the next."""


def _coordinates(*, old: Dim, new: Dim, mode: str, aligned: bool, centred: bool) -> te.Tensor:
    """These multiply where ONNX's divide, which in float32 can make another pixel the nearest."""
    fewer = ir.select((ir.as_expr(new) > 1) & aligned, 1, 0)
    step = ir.cast(old - fewer, FLOAT32) / ir.cast(ir.maximum(new - fewer, 1), FLOAT32)

    def element(i: Expr) -> Expr:
        at = (i.astype(FLOAT32) + 0.5 * centred) * step
        if mode == "nearest":  # doubling is exact, and keeps the product from fusing with a sum
            return (te.floor(2 * at) + 1) / 2 if aligned else at
        at -= 0.5 * centred
        if mode == "linear":
            return at
        return ir.apply(ir.ops.ROUND, at * _CUBIC_STEPS) / _CUBIC_STEPS

    return te.compute((new,), element, "coordinates")


def image_size(c: Context, x: Value, size: Integers) -> ir.Shape:
    """The height and the width that images are to get."""
    sizes = c.sizes(size, "an image's size", 1)
    c.require(x.ndim == 4 and len(sizes) == 2, f"{x.type} cannot be resized to {list(sizes)}")
    return sizes


def resize_images(
    c: Context,
    x: Value,
    size: Integers,
    mode: str,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    """`mode` is "nearest", or "linear" or "cubic", which give float32."""
    sizes = image_size(c, x, size)
    c.require(not (align_corners and half_pixel_centers), "it cannot align corners and centres")
    x = x if mode == "nearest" else c.cast(x, FLOAT32)
    keys = mode == "cubic" and half_pixel_centers
    method = resizing.Method(mode, "asymmetric", "floor", -0.5 if keys else -0.75, False, keys)
    targets = {at: resizing.Target(n) for at, n in enumerate(sizes, 1) if n != x.shape[at]}
    factors = [resizing.whole_factor(x.shape[at], target) for at, target in targets.items()]
    # Only a power of two has an exact reciprocal, but a pixel's centre is far from any rounding.
    repeats = all(k and (half_pixel_centers or k.bit_count() == 1) for k in factors)
    if mode == "nearest" and repeats and not align_corners:
        return resizing.resize(c.builder, x, targets, method)
    for axis in sorted(targets, key=lambda at: resizing.urgency(x, at, targets[at])):
        old, new = x.shape[axis], targets[axis].size
        c.require(old > 0, "an empty image cannot be resized")
        options = {"mode": mode, "aligned": align_corners, "centred": half_pixel_centers}
        where = c.builder.apply(_coordinates, old=old, new=new, **options)
        tables = resizing.tables(c.builder, where, c.scalar(1, FLOAT32), old, method)
        x = resample(c.builder, x, axis, *tables)
    return x
