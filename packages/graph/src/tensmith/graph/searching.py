"""Searches, whose results have sizes that depend on data."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.graph.sizes import measure
from tensmith.topi import compaction


def _flattened(b: Builder, x: Value) -> Value:
    return x if x.ndim == 1 else b.apply(topi.reshape, x, shape=(x.type.size,))


def flat_nonzero(b: Builder, x: Value) -> Value:
    """The row-major positions of the elements that are not zero."""
    mask = _flattened(b, x if x.dtype is ir.BOOL else b.apply(topi.cast, x, dtype=ir.BOOL))
    counts = b.apply(compaction.count_in_chunks, mask)
    [count] = measure(b, b.apply(topi.reduce_sum, counts), "a count", 0)
    ends = b.apply(topi.cumulative_sum, counts, axis=0)
    return b.apply(compaction.set_positions, mask, ends, count=count)


def nonzero(b: Builder, x: Value) -> Value:
    """The indices of the elements that are not zero, in a row for each axis."""
    return b.apply(compaction.coordinates, flat_nonzero(b, x), sizes=x.shape)


def compress(b: Builder, x: Value, mask: Value, axis: int | None) -> Value:
    """The slices along `axis` where `mask` is set. Without an axis, `x` is flattened."""
    ir.require(mask.ndim == 1, f"the condition must be a vector, not {mask.type}")
    x = _flattened(b, x) if axis is None else x
    return b.apply(topi.take, x, flat_nonzero(b, mask), axis=axis or 0)
