"""Resizing, sampling, and the window operators beyond plain convolution and pooling."""

from __future__ import annotations

import numpy as np

from benchmark.families import Array, Case, Families, integers, normal

_MAPS = {"small": (1, 16, 14, 14), "large": (1, 64, 112, 112)}
_PICTURES = {"small": (1, 3, 64, 64), "large": (1, 3, 720, 1280)}


def _resizes(size: str) -> list[Case]:
    maps, picture = normal(*_MAPS[size]), normal(*_PICTURES[size])
    twice = np.array([1, 1, 2, 2], np.float32)
    side = 24 if size == "small" else 224
    square = {"s": np.array([1, 3, side, side])}

    def scaled(name: str, attributes: str) -> Case:
        node = f'y = Resize<{attributes}>(x, "", s)'
        return Case(f"{name}, {size}", node, {"x": maps}, {"s": twice})

    def shrunk(name: str, attributes: str, x: Array = picture, tolerance: float = 1e-4) -> Case:
        node = f'y = Resize<{attributes}>(x, "", "", s)'
        return Case(f"{name}, {size}", node, {"x": x}, square, tolerance=tolerance)

    linear, pixels = 'mode = "linear"', integers(256, *_PICTURES[size]).astype(np.uint8)
    return [
        scaled("nearest up", 'mode = "nearest"'),
        scaled("linear up", linear),
        scaled("cubic up", 'mode = "cubic"'),
        shrunk("nearest down", 'mode = "nearest"'),
        shrunk("linear down", linear),
        shrunk("linear antialiased", f"{linear}, antialias = 1"),
        shrunk("cubic antialiased", 'mode = "cubic", antialias = 1'),
        # ONNX Runtime rounds to bytes after each axis.
        shrunk("bytes antialiased", f"{linear}, antialias = 1", pixels, 1e-2),
        *(
            Case(
                f"{mode} by run-time scales, {size}",
                f'y = Resize<mode = "{mode}">(x, "", s)',
                {"x": maps, "s": twice},
            )
            for mode in ("nearest", "linear")
        ),
    ]


def _grids(size: str) -> list[Case]:
    def warp(name: str, shape: tuple[int, ...], attributes: str) -> Case:
        axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[2:]), indexing="ij")
        grid = np.stack(axes[::-1], -1)[None].astype(np.float32)
        inputs = {"x": normal(*shape), "g": grid + normal(*grid.shape) * 0.02}
        return Case(f"{name}, {size}", f"y = GridSample<{attributes}>(x, g)", inputs, opset=20)

    volume = (1, 4, *[8 if size == "small" else 48] * 3)
    return [
        warp("linear", _MAPS[size], 'mode = "linear"'),
        warp("nearest", _MAPS[size], 'mode = "nearest"'),
        warp("cubic", _MAPS[size], 'mode = "cubic"'),
        warp("picture", _PICTURES[size], 'padding_mode = "border"'),
        warp("volume", volume, 'mode = "linear"'),
        Case(
            f"affine grid, {size}",
            "y = AffineGrid(t, s)",
            {"t": normal(1, 2, 3)},
            {"s": np.array(_PICTURES[size])},
        ),
    ]


def _regions(size: str) -> list[Case]:
    channels, side, count = (16, 14, 4) if size == "small" else (256, 50, 100)
    x, corners = normal(1, channels, side, side), integers(side * 8, count, 2)
    boxes = np.hstack([corners, corners + 16 + integers(side * 7, count, 2)]).astype(np.float32)
    given = {"x": x, "r": boxes, "i": integers(1, count)}
    align = "y = RoiAlign<output_height = 7, output_width = 7, spatial_scale = 0.0625{}>(x, r, i)"
    return [
        Case(f"align, {size}", align.format(", sampling_ratio = 2"), given, opset=20),
        Case(f"adaptive align, {size}", align.format(""), given, opset=20),
        Case(
            f"max pool, {size}",
            "y = MaxRoiPool<pooled_shape = [7, 7], spatial_scale = 0.0625>(x, r)",
            {"x": x, "r": np.pad(boxes, [(0, 0), (1, 0)])},
            opset=20,
        ),
    ]


def _convolutions(size: str) -> list[Case]:
    channels, side = (16, 14) if size == "small" else (64, 56)
    x, w = normal(1, channels, side, side), normal(channels, channels, 3, 3)
    same = "pads = [1, 1, 1, 1]"
    deformed = {"x": x, "o": normal(1, 18, side, side), "m": normal(1, 9, side, side)}
    return [
        Case(f"deformable, {size}", f'y = DeformConv<{same}>(x, w, o, "", m)', deformed, {"w": w}),
        Case(f"run-time weights, {size}", f"y = Conv<{same}>(x, w)", {"x": x, "w": w}),
        Case(
            f"transposed with run-time weights, {size}",
            'y = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)',
            {"x": x, "w": w},
        ),
    ]


def _blocks(size: str) -> list[Case]:
    _, channels, side, _ = _MAPS[size]
    x, image = {"x": normal(*_MAPS[size])}, np.array([side, side])
    return [
        Case(
            f"overlapping columns, {size}",
            "y = Col2Im<pads = [1, 1, 1, 1]>(x, s, k)",
            {"x": normal(1, channels * 9, side * side)},
            {"s": image, "k": np.array([3, 3])},
        ),
        Case(
            f"patches, {size}",
            "y = Col2Im<strides = [7, 7]>(x, s, k)",
            {"x": normal(1, channels * 49, (side // 7) ** 2)},
            {"s": image, "k": np.array([7, 7])},
        ),
        Case(f"depth to space, {size}", "y = DepthToSpace<blocksize = 2>(x)", x),
        Case(f"pixel shuffle, {size}", 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', x),
        Case(f"space to depth, {size}", "y = SpaceToDepth<blocksize = 2>(x)", x),
    ]


def _pools(size: str) -> list[Case]:
    batch, channels, side, _ = _MAPS[size]
    x, halving = {"x": normal(*_MAPS[size])}, "kernel_shape = [2, 2], strides = [2, 2]"
    corners = np.arange(x["x"].size).reshape(_MAPS[size])[..., ::2, ::2]
    places = corners + integers(2, *corners.shape) * side + integers(2, *corners.shape)
    pooled = {"x": normal(batch, channels, side // 2, side // 2), "i": places}
    return [
        Case(f"indices, {size}", f"y, i = MaxPool<{halving}>(x)", x, outputs=("y", "i")),
        Case(f"unpool, {size}", f"y = MaxUnpool<{halving}>(x, i)", pooled, opset=20),
        Case(f"L2, {size}", "y = LpPool<kernel_shape = [3, 3], strides = [2, 2]>(x)", x, opset=20),
        Case(f"global L2, {size}", "y = GlobalLpPool(x)", x, opset=20),
        Case(f"unit channels, {size}", "y = LpNormalization<axis = 1>(x)", x, opset=20),
        Case(f"unit rows, {size}", "y = LpNormalization(x)", x, opset=20),
        Case(f"local response, {size}", "y = LRN<size = 5>(x)", x),
        Case(f"mean and variance, {size}", "y = MeanVarianceNormalization(x)", x),
    ]


def families() -> Families:
    makers = {
        "resize": _resizes,
        "grids": _grids,
        "regions": _regions,
        "other convolutions": _convolutions,
        "blocks": _blocks,
        "norms and indices": _pools,
    }
    return {name: [case for size in _MAPS for case in make(size)] for name, make in makers.items()}
