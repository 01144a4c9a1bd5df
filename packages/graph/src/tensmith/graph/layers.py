"""Layers that are compositions of several nodes, for all frontends to share.

They are not single operators because their parts fuse and fold separately.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.ir import Array


def _regroup(
    b: Builder, x: Value, shape: Sequence[ir.Dim], order: Sequence[int], result: Sequence[ir.Dim]
) -> Value:
    x = b.apply(
        topi.transpose, b.apply(topi.reshape, x, shape=ir.as_shape(shape)), axes=tuple(order)
    )
    return b.apply(topi.reshape, x, shape=ir.as_shape(result))


def transposed_convolution(
    b: Builder, x: Value, weights: Value, window: topi.Window, groups: int = 1
) -> Value:
    """The transpose of a convolution over `window`, whose padding is cropped from the result.

    `x` is channels-last, and `weights` is `[inputs, outputs per group, *window.size]`. The outputs
    that lie at the same offset within a stride use the same taps, so one ordinary convolution
    computes all offsets as channels, and they are then interleaved.
    """
    rank, strides = len(window.size), window.strides
    inputs, outputs = weights.shape[:2]
    message = f"weights of {weights.type} in {groups} groups do not fit {x.type}"
    b.require(
        ir.require(groups > 0 and x.ndim == rank + 2 and ir.equal(inputs % groups, 0), message)
    )
    taps = [math.ceil(span / stride) for span, stride in zip(window.spans, strides, strict=True)]

    # Spread the kernel out by its dilation, fill it up to whole strides, and reverse its taps.
    spaced = [n for size in window.size for n in (size, 1)]
    gaps = [(0, n) for dilation in window.dilations for n in (0, dilation - 1)]
    w = b.apply(topi.reshape, weights, shape=(inputs, outputs, *spaced))
    w = b.apply(topi.pad, w, widths=((0, 0), (0, 0), *gaps))
    lengths = [
        size * dilation for size, dilation in zip(window.size, window.dilations, strict=True)
    ]
    w = b.apply(topi.reshape, w, shape=(inputs, outputs, *lengths))
    fill = [(0, t * stride - n) for t, stride, n in zip(taps, strides, lengths, strict=True)]
    w = b.apply(topi.pad, w, widths=((0, 0), (0, 0), *fill))
    channels = groups * math.prod(strides) * outputs
    w = _regroup(
        b,
        w,
        [
            groups,
            inputs // groups,
            outputs,
            *(n for pair in zip(taps, strides, strict=True) for n in pair),
        ],
        [0, *range(4, 4 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)],
        [channels, inputs // groups, *taps],
    )
    for axis, count in enumerate(taps, 2):
        w = b.apply(topi.strided_slice, w, axis=axis, start=count - 1, count=count, step=-1)

    full = topi.Window(tuple(taps), (1,) * rank, (1,) * rank, tuple((t - 1, t - 1) for t in taps))
    y = b.apply(topi.convolution, x, w, window=full, groups=groups)
    batch, *cells, _ = y.shape
    y = _regroup(
        b,
        y,
        [batch, *cells, groups, *strides, outputs],
        [0, *(n for at in range(rank) for n in (1 + at, rank + 2 + at)), rank + 1, 2 * rank + 2],
        [batch, *(n * stride for n, stride in zip(cells, strides, strict=True)), groups * outputs],
    )
    axes = zip(window.padding, window.spans, taps, strides, strict=True)
    crop = [(-before, span - t * stride - after) for (before, after), span, t, stride in axes]
    return b.apply(topi.pad, y, widths=((0, 0), *map(ir.as_shape, crop), (0, 0)))


def resample(b: Builder, x: Value, axis: int, sources: Array, weights: Array | None) -> Value:
    """Along `axis`, element `i` is the sum over `t` of `weights[t, i] * x[sources[t, i]]`."""
    taps = [b.apply(topi.take, x, b.constant(row, ir.INT64), axis=axis) for row in sources]
    if weights is None:
        return taps[0]
    shape = (-1, *[1] * (x.ndim - 1 - axis))
    factors = [b.constant(row.reshape(shape), x.dtype) for row in weights]
    terms = [b.apply(topi.multiply, *pair) for pair in zip(taps, factors, strict=True)]
    return functools.reduce(functools.partial(b.apply, topi.add), terms)
