"""Resizing and cropping images, and choosing among boxes."""

from __future__ import annotations

import functools
import math

from tensmith import graph, ir, topi
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.graph import Value, images, resizing, searching, shaping, slicing
from tensmith.graph.context import numbers, one_of
from tensmith.topi import crops
from tensmith.topi.interpolation import area_sources, area_weights


def _resize(
    mode: str, c: Context, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    return images.resize_images(c, x, size, mode, align_corners, half_pixel_centers)


converts("ResizeNearestNeighbor")(functools.partial(_resize, "nearest"))
converts("ResizeBilinear")(functools.partial(_resize, "linear"))
converts("ResizeBicubic")(functools.partial(_resize, "cubic"))


@converts("ResizeArea")
def resize_by_area(c: Context, x: Value, size: Value) -> Value:
    x, sizes = c.cast(x, ir.FLOAT32), images.image_size(c, x, size)
    for axis, new in enumerate(sizes, 1):
        c.require((old := x.shape[axis]) > 0, "an empty image cannot be resized")
        tables = (c(op, old=old, new=new) for op in (area_sources, area_weights))
        x = graph.resample(c.builder, x, axis, *tables)
    return x


@converts("ScaleAndTranslate")
def scale(
    c: Context,
    x: Value,
    size: Value,
    scales: Value,
    shift: Value,
    *,
    kernel_type: str,
    antialias: bool,
) -> Value:
    """What `tf.image.resize` uses to antialias."""
    kernel = one_of(kernel_type, "resizing with kernel_type", "triangle", "keyscubic")
    if any(numbers(shift, "a translation")):
        raise ir.UnsupportedError("ScaleAndTranslate with a translation")
    pairs = zip(images.image_size(c, x, size), slicing.unstack(c, scales, 0, 2), strict=True)
    targets = {axis: resizing.Target(*pair) for axis, pair in enumerate(pairs, 1)}
    mode = "linear" if kernel == "triangle" else "cubic"
    method = resizing.Method(mode, slope=-0.5, antialias=antialias, exclude_outside=True)
    return resizing.resize(c.builder, c.cast(x, ir.FLOAT32), targets, method)


@converts("CropAndResize")
def crop_and_resize(
    c: Context,
    x: Value,
    boxes: Value,
    items: Value,
    size: Value,
    *,
    method: str,
    extrapolation_value: float,
) -> Value:
    is_nearest = one_of(method, "CropAndResize with method", "bilinear", "nearest") == "nearest"
    sizes = c.sizes(size, "a crop's size", 1)
    options = {"size": sizes, "nearest": is_nearest, "fill": extrapolation_value}
    return c(crops.crop_and_resize, c.cast(x, ir.FLOAT32), boxes, items, **options)


@converts(
    "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"
)
def non_max_suppression(
    c: Context,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    floor: Value | None = None,
    softness: Value | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    if softness and any(numbers(softness, "soft_nms_sigma")):
        raise ir.UnsupportedError("soft non-max suppression")
    limits = [c.cast(x, boxes.dtype) for x in (overlap, floor or c.scalar(-math.inf, boxes.dtype))]
    batched = c.reshape(boxes, (1, *boxes.shape)), c.reshape(scores, (1, 1, *scores.shape))
    limit = c.size(most, "its count", 0)
    rows = searching.non_max_suppression(c.builder, *batched, *limits, most=limit, centred=False)
    count = rows.shape[0]
    kept = c.reshape(c.slice(rows, 1, 2, 1), (count,))
    results = [kept, c(topi.take, scores, kept)] if softness else [kept]
    if pad_to_max_output_size:
        results = [shaping.pad(c, x, [(0, limit - count)]) for x in results]
    return [*results, c.scalar(count, ir.INT32)]
