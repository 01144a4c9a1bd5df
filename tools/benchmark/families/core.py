"""Products, convolutions, reductions, normalisations, and operators that move elements."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from benchmark.families import Case, Families, integers, normal

_MAPS = {"small": (1, 16, 14, 14), "large": (4, 64, 112, 112)}
_ROWS = {"small": (1, 16, 128), "large": (8, 512, 768)}


def _on(
    shapes: Mapping[str, tuple[int, ...]], name: str, node: str, **constants: object
) -> list[Case]:
    return [
        Case(f"{name}, {size}", f"y = {node}", {"x": normal(*shape)}, constants)
        for size, shape in shapes.items()
    ]


def _product(name: str, a: tuple[int, ...], b: tuple[int, ...], *, constant: bool) -> Case:
    given = {"a": normal(*a)} | ({} if constant else {"b": normal(*b)})
    return Case(name, "y = MatMul(a, b)", given, {"b": normal(*b)} if constant else {})


def _convolution(
    name: str, x: tuple[int, ...], w: tuple[int, ...], op: str = "Conv", more: str = ""
) -> Case:
    pads, groups = [n // 2 for n in w[2:]] * 2, x[1] // w[op == "Conv"]
    node = f"y = {op}<pads = {pads}, group = {groups}{more}>(x, w)"
    return Case(name, node, {"x": normal(*x)}, {"w": normal(*w)})


def _normalisations(size: str) -> list[Case]:
    rows, maps = {"x": normal(*_ROWS[size])}, {"x": normal(*_MAPS[size])}
    per_row = {name: normal(_ROWS[size][-1]) for name in "sb"}
    per_channel = {name: abs(normal(_MAPS[size][1])) for name in "sbmv"}
    return [
        Case(f"layer, {size}", "y = LayerNormalization(x, s, b)", rows, per_row),
        Case(f"RMS, {size}", "y = RMSNormalization(x, s)", rows, per_row),
        Case(f"batch, {size}", "y = BatchNormalization(x, s, b, m, v)", maps, per_channel),
        Case(f"instance, {size}", "y = InstanceNormalization(x, s, b)", maps, per_channel),
        Case(
            f"group, {size}", "y = GroupNormalization<num_groups = 8>(x, s, b)", maps, per_channel
        ),
    ]


def _gathers(size: str) -> list[Case]:
    batch, length, width = _ROWS[size]
    x, rows = (
        normal(batch, length, width),
        np.stack([integers(n, 16 * length) for n in (batch, length)], 1),
    )
    return [
        Case(
            f"rows, {size}",
            "y = Gather(w, i)",
            {"i": integers(8000, batch, length)},
            {"w": normal(8000, width)},
        ),
        Case(
            f"columns, {size}",
            "y = Gather<axis = 2>(x, i)",
            {"x": x, "i": integers(width, width // 2)},
        ),
        Case(
            f"elements, {size}",
            "y = GatherElements<axis = 2>(x, i)",
            {"x": x, "i": integers(width, *x.shape)},
        ),
        Case(f"nd, {size}", "y = GatherND(x, i)", {"x": x, "i": rows}),
    ]


def families() -> Families:
    pads = [0, 0, 2, 2] * 2
    return {
        "matrix product": [
            _product("small", (16, 64), (64, 64), constant=True),
            _product("large", (512, 1024), (1024, 1024), constant=True),
            _product("two activations", (12, 256, 64), (12, 64, 256), constant=False),
            _product("vector by weights", (1, 2048), (2048, 2048), constant=True),
            _product("vector by an activation", (1, 1024), (1024, 1024), constant=False),
            _product("activation by a vector", (1024, 1024), (1024,), constant=False),
        ],
        "convolution": [
            _convolution("small", (1, 8, 14, 14), (8, 8, 3, 3)),
            _convolution("large", (1, 64, 112, 112), (64, 64, 3, 3)),
            _convolution("pointwise", (1, 128, 56, 56), (256, 128, 1, 1)),
            _convolution("1-D", (1, 128, 4000), (128, 128, 7)),
            _convolution("3-D", (1, 32, 16, 28, 28), (32, 32, 3, 3, 3)),
            _convolution("depthwise", (1, 96, 56, 56), (96, 1, 3, 3)),
            _convolution("depthwise, multiplied", (1, 32, 56, 56), (64, 1, 3, 3)),
            _convolution("groups of 4", (1, 128, 56, 56), (128, 4, 3, 3)),
            _convolution("one output", (1, 32, 16000), (1, 32, 7)),
        ],
        "transposed convolution": [
            _convolution(
                "small", (1, 8, 7, 7), (8, 8, 4, 4), "ConvTranspose", ", strides = [2, 2]"
            ),
            _convolution(
                "large", (1, 128, 56, 56), (128, 64, 4, 4), "ConvTranspose", ", strides = [2, 2]"
            ),
            _convolution("1-D", (1, 256, 400), (256, 128, 16), "ConvTranspose", ", strides = [8]"),
        ],
        "pooling": [
            *_on(
                _MAPS,
                "max",
                "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)",
            ),
            *_on(_MAPS, "average", "AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)"),
            *_on(_MAPS, "global", "GlobalAveragePool(x)"),
        ],
        "reduction": [
            *_on(_ROWS, "sum of rows", "ReduceSum(x, axes)", axes=[-1]),
            *_on(_ROWS, "mean of columns", "ReduceMean(x, axes)", axes=[1]),
            *_on(_ROWS, "max of all", "ReduceMax(x)"),
            *_on(_ROWS, "log-sum-exp", "ReduceLogSumExp(x, axes)", axes=[-1]),
            *_on(_ROWS, "argmax", "ArgMax<axis = -1>(x)"),
            *_on(_ROWS, "argmin of columns", "ArgMin<axis = 1>(x)"),
        ],
        "running total": [
            *_on(_ROWS, "rows", "CumSum(x, axis)", axis=2),
            *_on(_ROWS, "columns", "CumSum(x, axis)", axis=1),
        ],
        "softmax": [
            *_on(_ROWS, "rows", "Softmax(x)"),
            *_on(_MAPS, "channels", "Softmax<axis = 1>(x)"),
            *_on(_ROWS, "log", "LogSoftmax(x)"),
        ],
        "normalisation": [*_normalisations("small"), *_normalisations("large")],
        "transposition": [
            *_on(_ROWS, "matrices", "Transpose<perm = [0, 2, 1]>(x)"),
            *_on(_MAPS, "to channels last", "Transpose<perm = [0, 2, 3, 1]>(x)"),
            *_on(_MAPS, "of rows", "Transpose<perm = [0, 2, 1, 3]>(x)"),
            *_on(_MAPS, "depth to space", "DepthToSpace<blocksize = 2>(x)"),
            *_on(_MAPS, "space to depth", "SpaceToDepth<blocksize = 2>(x)"),
        ],
        "copying": [
            *_on(_MAPS, "concat", "Concat<axis = 1>(x, x)"),
            *_on(_ROWS, "concat of rows", "Concat<axis = 2>(x, x, x)"),
            *_on(_MAPS, "slice", "Slice(x, a, b, axes, steps)", a=[1], b=[-1], axes=[3], steps=[2]),
            *_on(_MAPS, "pad", "Pad(x, pads)", pads=pads),
            *_on(_MAPS, "reflect", 'Pad<mode = "reflect">(x, pads)', pads=pads),
            *_on(_ROWS, "tile", "Tile(x, repeats)", repeats=[1, 1, 2]),
            *_on(_ROWS, "expand", "Expand(x, shape)", shape=[2, 1, 1, 1]),
        ],
        "gather": [*_gathers("small"), *_gathers("large")],
    }
