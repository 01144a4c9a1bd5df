"""Convolutions and pooling."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from tensmith import graph, ir, topi
from tensmith.frontends.torch.context import Context, Ints, Sizes, converts, fixed
from tensmith.graph import Value, shaping
from tensmith.topi import conv, pooling


def _each(numbers: Sizes | int, rank: int) -> tuple[Any, ...]:
    """One number may stand for all axes."""
    given = [numbers] if isinstance(numbers, int) else numbers
    return tuple(given) * (rank if len(given) == 1 else 1)


def _window(
    rank: int,
    size: Sizes,
    strides: Ints,
    padding: Sizes,
    dilations: Ints = (1,),
    ceil: bool = False,
) -> topi.Window:
    parts = (fixed(_each(x, rank), "a window") for x in (size, strides or size, dilations))
    size, strides, dilations = parts
    return topi.Window(size, strides, dilations, tuple((n, n) for n in _each(padding, rank)), ceil)


def _on_images(
    c: Context, x: Value, rank: int, work: Callable[[Value], list[Value]]
) -> list[Value]:
    """`work` gets a batch, with the channels last. PyTorch may leave the batch out."""
    has_batch = x.ndim == rank + 2
    results = work(c.channels_last(x if has_batch else shaping.unsqueeze(c, x, [0])))
    return [y if has_batch else c.reshape(y, y.shape[1:]) for y in map(c.channels_first, results)]


@converts("convolution")
def convolution(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Ints,
    padding: Sizes,
    dilations: Ints,
    is_transposed: bool,
    extra: Sizes,
    groups: int,
) -> Value:
    rank, x = weights.ndim - 2, c.channels_last(x)
    window = _window(rank, weights.shape[2:], strides, padding, dilations)
    if is_transposed:
        pairs = zip(window.padding, _each(extra, rank), strict=True)
        window = dataclasses.replace(window, padding=tuple((a, b - n) for (a, b), n in pairs))
        y = graph.transposed_convolution(c.builder, x, weights, window, groups)
    else:
        y = c(topi.convolution, x, weights, window=window, groups=groups)
    return c.channels_first(y if bias is None else c(topi.add, y, bias))


def _max_pool(
    rank: int,
    c: Context,
    x: Value,
    size: Ints,
    strides: Ints,
    padding: Ints,
    dilations: Ints,
    ceil: bool,
) -> list[Value]:
    return _peaks(c, x, _window(rank, size, strides, padding, dilations, ceil))


def _peaks(c: Context, x: Value, window: topi.Window) -> list[Value]:
    def pooled(x: Value) -> list[Value]:
        peaks = c(topi.max_pool, x, window=window)
        places = c(pooling.max_pool_indices, x, peaks, window=window)
        return [peaks, c(topi.mod, places, c.tensor(ir.product(x.shape[1:-1]), ir.INT64))]

    return _on_images(c, x, len(window.size), pooled)


def _average_pool(
    rank: int,
    c: Context,
    x: Value,
    size: Ints,
    strides: Ints,
    padding: Ints,
    ceil: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    window = _window(rank, size, strides, padding, ceil=ceil)

    def pooled(x: Value) -> list[Value]:
        if divisor:
            return [c(topi.divide, c(pooling.sum_pool, x, window=window), divisor)]
        return [c(topi.average_pool, x, window=window, count_padding=count_padding)]

    return _on_images(c, x, rank, pooled)[0]


def _even_window(x: Value, counts: Sizes) -> topi.Window | None:
    """The window of an adaptive pooling, if all are alike."""
    size = []
    for length, count in zip(x.shape[-len(counts) :], counts, strict=True):
        if not (
            isinstance(length, int) and isinstance(count, int) and count and length % count == 0
        ):
            return None
        size.append(length // count)
    return _window(len(size), size, (), (0,))


def _adaptive_average(rank: int, c: Context, x: Value, counts: Sizes) -> Value:
    counts, axes = _each(counts, rank), tuple(range(x.ndim - rank, x.ndim))
    if all(count == 1 for count in counts):
        return c(topi.reduce_mean, x, axes=axes, keepdims=True)
    if window := _even_window(x, counts):
        return _on_images(c, x, rank, lambda x: [c(topi.average_pool, x, window=window)])[0]
    for axis, count in zip(axes, counts, strict=True):
        x = c(pooling.adaptive_average, x, axis=axis, count=count)
    return x


def _adaptive_max(rank: int, c: Context, x: Value, counts: Sizes) -> list[Value]:
    counts, (outer, image) = _each(counts, rank), (x.shape[:-rank], x.shape[-rank:])
    if all(count == 1 for count in counts):
        rows = c.reshape(x, (*outer, math.prod(image)))
        found = c(topi.reduce_max, rows, axes=(-1,)), c(topi.arg_extremum, rows, axis=-1)
        return [c.reshape(y, (*outer, *counts)) for y in found]
    if window := _even_window(x, counts):
        return _peaks(c, x, window)
    raise ir.UnsupportedError("adaptive max pooling to a size that does not divide the input's")


for _rank in (1, 2, 3):
    converts(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(
        functools.partial(_adaptive_average, _rank)
    )
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max, _rank))


@converts("col2im")
def columns_to_image(
    c: Context, x: Value, size: Sizes, block: Ints, dilations: Ints, padding: Ints, strides: Ints
) -> Value:
    w = _window(2, block, strides, padding, dilations)
    motion = {"strides": w.strides, "dilations": w.dilations, "padding": w.padding}
    y = c(conv.fold, c.reshape(x, (1, *x.shape)[-3:]), size=_each(size, 2), block=w.size, **motion)
    return c.reshape(y, y.shape[-x.ndim - 1 :])
