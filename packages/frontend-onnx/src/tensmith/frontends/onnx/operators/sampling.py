"""Operators that read images at points or in boxes that come from data."""

from __future__ import annotations

from tensmith import ir
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value, sampling
from tensmith.topi import regions
from tensmith.topi.sampling import PADDINGS, TAPS, affine_grid

_OLD_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@converts("GridSample")
def grid_sample(
    c: Context,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    return sampling.grid_sample(
        c.builder,
        x,
        grid,
        mode=one_of(_OLD_MODES.get(mode, mode), "GridSample with mode", *TAPS),
        padding=one_of(padding_mode, "GridSample with padding_mode", *PADDINGS),
        align_corners=bool(align_corners),
    )


@converts("AffineGrid")
def grid(c: Context, matrices: Value, size: Value, *, align_corners: int = 0) -> Value:
    shape = c.sizes(size, "an AffineGrid's size", least=0)
    c.require(len(shape) in (4, 5), f"its size must have 4 or 5 elements, not {len(shape)}")
    y = c(affine_grid, matrices, size=shape[2:], align_corners=bool(align_corners))
    c.require(ir.equal(y.shape[0], shape[0]), f"it needs {shape[0]} matrices, not {matrices.type}")
    return y


@converts("RoiAlign")
def roi_align(
    c: Context,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    mapping, role = coordinate_transformation_mode, "RoiAlign with coordinate_transformation_mode"
    one_of(mapping, role, "half_pixel", "output_half_pixel")
    c.require(sampling_ratio >= 0, "its sampling_ratio must not be negative")
    y = c(
        regions.roi_align,
        c.channels_last(x),
        boxes,
        images,
        bins=(output_height, output_width),
        scale=spatial_scale,
        ratio=sampling_ratio,
        centred=mapping == "half_pixel" and c.opset >= 16,
        largest=one_of(mode, "RoiAlign with mode", "avg", "max") == "max",
    )
    return c.channels_first(y)


@converts("MaxRoiPool")
def roi_max_pool(
    c: Context, x: Value, rois: Value, *, pooled_shape: tuple[int, ...], spatial_scale: float = 1.0
) -> Value:
    c.require(rois.ndim == 2 and ir.equal(rois.shape[1], 5), f"{rois.type} must have 5 columns")
    boxes, images = c.slice(rois, 1, 1, 4), c.reshape(c.slice(rois, 1, 0, 1), rois.shape[:1])
    x = c.channels_last(x)
    y = c(regions.roi_max_pool, x, boxes, images, bins=pooled_shape, scale=spatial_scale)
    return c.channels_first(y)
