"""Layers that are compositions of several nodes, for all frontends to share.

They are not single operators because their parts fuse and fold separately.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensmith import ir, te, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Operator, Value
from tensmith.topi.pooling import neighbour_sum

_LONGEST_STRIDE = 1 << 12
_MOST_UNROLLED_TAPS = 4
_MOST_UNROLLED_NEIGHBOURS = 11


class _Phases(NamedTuple):
    """Neighbouring positions within a stride of the result that read the same input elements."""

    lags: tuple[int, ...]
    """How far those elements lie behind the stride's own, the furthest first. Evenly spaced."""
    taps: list[list[int]]
    """For each position, the tap of the kernel that each of them is multiplied by."""


def _phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    taps: list[list[int]] = [[] for _ in range(stride)]
    for tap in reversed(range(size)):
        taps[tap * dilation % stride].append(tap)
    runs = itertools.groupby(taps, lambda row: tuple(tap * dilation // stride for tap in row))
    return [_Phases(lags, list(rows)) for lags, rows in runs]


def _regroup(b: Builder, x: Value, order: Sequence[int], shape: Sequence[ir.Dim]) -> Value:
    x = b.apply(topi.transpose, x, axes=tuple(order))
    return b.apply(topi.reshape, x, shape=ir.as_shape(shape))


def _convolve_phases(
    b: Builder, x: Value, weights: Value, phases: Sequence[_Phases], reach: Sequence[int]
) -> Value:
    """From `[groups, inputs, outputs, *size]`, `[batch, *cells, groups, *positions, outputs]`."""
    rank, (groups, inputs, outputs) = len(phases), weights.shape[:3]
    positions, size = [len(p.taps) for p in phases], tuple(len(p.lags) for p in phases)
    cells = [length + extra for length, extra in zip(x.shape[1:-1], reach, strict=True)]
    shape = ir.as_shape([x.shape[0], *cells, groups, *positions, outputs])
    if 0 in size:
        return b.apply(topi.full, shape=shape, value=ir.const(0, x.dtype))
    for at, p in enumerate(phases):
        weights = b.apply(topi.take, weights, b.constant(p.taps, ir.INT64), axis=3 + 2 * at)
    order = [0, *range(3, 3 + 2 * rank, 2), 2, 1, *range(4, 4 + 2 * rank, 2)]
    weights = _regroup(b, weights, order, [groups * math.prod(positions) * outputs, inputs, *size])
    window = topi.Window(
        size,
        (1,) * rank,
        tuple(p.lags[0] - p.lags[1] if len(p.lags) > 1 else 1 for p in phases),
        tuple((p.lags[0], extra - p.lags[-1]) for p, extra in zip(phases, reach, strict=True)),
    )
    y = b.apply(topi.convolution, x, weights, window=window, groups=groups)
    return b.apply(topi.reshape, y, shape=shape)


def transposed_convolution(
    b: Builder, x: Value, weights: Value, window: topi.Window, groups: int = 1
) -> Value:
    """The transpose of a convolution over `window`, whose padding is cropped from the result.

    `x` is channels-last, and `weights` is `[inputs, outputs per group, *window.size]`. The outputs
    that lie at the same position within a stride use the same taps, so ordinary convolutions
    compute the positions as channels, and they are then interleaved. One is enough if the stride
    divides the kernel. Filling the kernel up with zeros instead would turn infinities into NaN.
    """
    rank, strides = len(window.size), window.strides
    inputs, outputs = weights.shape[:2]
    message = f"weights of {weights.type} in {groups} groups do not fit {x.type}"
    b.require(
        ir.require(groups > 0 and x.ndim == rank + 2 and ir.equal(inputs % groups, 0), message)
    )
    if max(strides) > _LONGEST_STRIDE:
        raise ir.UnsupportedError(f"a transposed convolution with a stride over {_LONGEST_STRIDE}")
    shape = ir.as_shape([groups, inputs // groups, outputs, *window.size])
    weights = b.apply(topi.reshape, weights, shape=shape)
    reach = [(span - 1) // stride for span, stride in zip(window.spans, strides, strict=True)]

    def assemble(*chosen: _Phases) -> Value:
        if (at := len(chosen)) == rank:
            return _convolve_phases(b, x, weights, chosen, reach)
        runs = _phases(window.size[at], strides[at], window.dilations[at])
        parts = [assemble(*chosen, run) for run in runs]
        return b.apply(topi.concatenate, *parts, axis=rank + 2 + at)

    y = assemble()
    batch, *cells = y.shape[: rank + 1]
    y = _regroup(
        b,
        y,
        [0, *(n for at in range(rank) for n in (1 + at, rank + 2 + at)), rank + 1, 2 * rank + 2],
        [batch, *(n * stride for n, stride in zip(cells, strides, strict=True)), groups * outputs],
    )
    axes = zip(window.padding, window.spans, reach, strides, strict=True)
    crop = [(-before, span - (n + 1) * stride - after) for (before, after), span, n, stride in axes]
    return b.apply(topi.pad, y, widths=((0, 0), *map(ir.as_shape, crop), (0, 0)))


def resample(b: Builder, x: Value, axis: int, sources: Value, weights: Value | None) -> Value:
    """Along `axis`, element `i` is the sum over `t` of `weights[t, i] * x[sources[t, i]]`.

    Nothing checks the sources, so they must lie within the axis.
    """
    taps, count = sources.shape
    trailing = (1,) * (x.ndim - 1 - axis)

    def taken(indices: Value) -> Value:
        return b.apply(topi.take, x, indices, axis=axis, checked=False)

    def row(table: Value, tap: int, *units: int) -> Value:
        part = b.apply(topi.strided_slice, table, axis=0, start=tap, count=1)
        return b.apply(topi.reshape, part, shape=(count, *units))

    if weights is None:
        return taken(row(sources, 0))
    if not isinstance(taps, int) or taps > _MOST_UNROLLED_TAPS:
        weights = b.apply(topi.reshape, weights, shape=(taps, count, *trailing))
        products = b.apply(topi.multiply, taken(sources), weights)
        return b.apply(topi.reduce_sum, products, axes=(axis,))
    terms = [
        b.apply(topi.multiply, taken(row(sources, tap)), row(weights, tap, *trailing))
        for tap in range(taps)
    ]
    return functools.reduce(functools.partial(b.apply, topi.add), terms)


@topi.elementwise
def _magnitude(x: ir.Expr, *, p: int) -> ir.Expr:
    return abs(x) if p == 1 else x * x if p == 2 else te.power(abs(x), p)


@topi.elementwise
def _root(x: ir.Expr, *, p: int) -> ir.Expr:
    return x if p == 1 else te.sqrt(x) if p == 2 else te.power(x, 1 / p)


def norm(b: Builder, x: Value, p: int, total: Operator, **attributes: Any) -> Value:
    """The `p`-norms of the sets of elements that the operator `total` adds up."""
    ir.require(p > 0, f"there is no norm of order {p}")
    return b.apply(_root, b.apply(total, b.apply(_magnitude, x, p=p), **attributes), p=p)


@topi.elementwise
def _damped(x: ir.Expr, squares: ir.Expr, *, bias: float, gain: float, beta: float) -> ir.Expr:
    return x * te.power(bias + gain * squares, -beta)


def local_response_norm(
    b: Builder, x: Value, axis: int, size: int, *, bias: float, gain: float, beta: float
) -> Value:
    """`x / (bias + gain * s) ** beta`, where `s` sums `size` squares around it along `axis`."""
    ir.require(size > 0, f"a window cannot have the size {size}")
    before, after = (size - 1) // 2, size // 2
    if size > _MOST_UNROLLED_NEIGHBOURS:
        squares = b.apply(_magnitude, x, p=2)
        squares = b.apply(neighbour_sum, squares, axis=axis, before=before, after=after)
    else:  # shifts, unlike a window, work in whatever layout the neighbouring layers have
        terms = []
        for shift in range(-after, before + 1):
            widths = tuple((shift, -shift) if at == axis else (0, 0) for at in range(x.ndim))
            terms.append(b.apply(_magnitude, b.apply(topi.pad, x, widths=widths), p=2))
        squares = functools.reduce(functools.partial(b.apply, topi.add), terms)
    return b.apply(_damped, x, squares, bias=bias, gain=gain, beta=beta)
