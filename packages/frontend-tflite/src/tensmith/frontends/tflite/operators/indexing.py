"""Operators that read or write at indices, and those that search for them."""

from __future__ import annotations

import numpy as np

from tensmith import ir, topi
from tensmith.frontends.tflite.converter import Context, converts
from tensmith.graph import Value, arrays, searching, settle, slicing
from tensmith.graph.context import numbers
from tensmith.topi import gather, scatter, suppression

converts("SCATTER_ND")(arrays.scatter_sum)
converts("DYNAMIC_UPDATE_SLICE")(arrays.update_slice)


@converts("GATHER", exact=True)
def take(c: Context, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    return slicing.batched_gather(c, x, indices, axis, batch_dims)


@converts("EMBEDDING_LOOKUP", exact=True)
def embedding(c: Context, indices: Value, table: Value) -> Value:
    return take(c, table, indices)


@converts("GATHER_ND")
def gather_nd(c: Context, x: Value, indices: Value) -> Value:
    return c(topi.gather_nd, x, indices)


@converts("ONE_HOT")
def one_hot(
    c: Context, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0
) -> Value:
    return arrays.one_hot(c, indices, depth, on, off, axis)


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(
    c: Context,
    indices: Value,
    shape: Value,
    values: Value,
    default: Value,
    *,
    validate_indices: bool = False,
) -> Value:
    """LiteRT does not validate the order of the indices, whatever the option says."""
    rows = indices if indices.ndim == 2 else c.reshape(indices, (indices.type.size, 1))
    dense = arrays.filled(c, c.sizes(shape, "a size", 0), default)
    return c(scatter.scatter_nd, dense, rows, c(topi.broadcast_to, values, shape=rows.shape[:1]))


@converts("REVERSE_SEQUENCE")
def reverse_sequence(
    c: Context, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    return c(gather.reverse_sequences, x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@converts("WHERE")
def nonzero(c: Context, x: Value) -> Value:
    return c(topi.transpose, searching.nonzero(c.builder, x), axes=(1, 0))


@converts("UNIQUE")
def unique(c: Context, x: Value) -> list[Value]:
    found = searching.unique(c.builder, x, None, ascending=False)
    return [found.values, c.cast(found.inverse, c.dtype(1))]


@converts("TOPK_V2")
def top_k(c: Context, x: Value, k: Value) -> list[Value]:
    values, indices = arrays.top_k(c, x, k)
    return [values, c.cast(indices, c.dtype(1))]


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    c: Context,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    floor: Value,
    sigma: Value | None = None,
) -> list[Value]:
    """The indices, filled up with zeros; with a `sigma`, their scores; and how many there are."""
    if sigma is not None and any(numbers(sigma, "a soft suppression's sigma")):
        raise ir.UnsupportedError("soft non-maximum suppression")
    # LiteRT also drops a box that just meets the threshold, so this is the next float below it.
    info = np.finfo(np.float32)
    overlap = c(topi.multiply, c.reshape(overlap, ()), 1 - float(info.epsneg))
    overlap = c(topi.subtract, overlap, float(info.tiny))
    count = settle(c.builder, c.size(most, "its count", 0))
    batch = c.reshape(boxes, (1, *boxes.shape)), c.reshape(scores, (1, 1, *scores.shape))
    kept = c(suppression.suppress, *batch, overlap, c.reshape(floor, ()), most=count)
    kept = c.reshape(kept, (count,))
    is_kept = c(topi.less_equal, 0, kept)
    # A place that is left over holds -1, and so reads the zero at the end.
    found = [] if sigma is None else [c(topi.take, c(topi.pad, scores, widths=((0, 1),)), kept)]
    indices = c.cast(c(topi.maximum, kept, 0), ir.INT32)
    return [indices, *found, c(topi.reduce_sum, c.cast(is_kept, ir.INT32))]
