"""Operators that pick or write elements by their positions, and those that search."""

from __future__ import annotations

import functools

from tensmith import graph, ir, topi
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operators.shapes import integer
from tensmith.graph import Value, arrays, searching, slicing
from tensmith.graph.context import numbers
from tensmith.ir import Dim
from tensmith.topi import gather, matrices, scatter, sorting


@converts("GatherV2")
def gather_along(c: Context, x: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    return slicing.batched_gather(c, x, indices, integer(c, axis), batch_dims)


@converts("Gather", "ResourceGather")
def gather_rows(c: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    axis = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return slicing.batched_gather(c, x, indices, axis, axis)


@converts("GatherNd", "ResourceGatherNd")
def gather_nd(c: Context, x: Value, indices: Value) -> Value:
    return c(topi.gather_nd, x, indices)


@converts("OneHot")
def one_hot(c: Context, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    return arrays.one_hot(c, indices, depth, on, off, axis)


@converts("ReverseSequence")
def reverse_sequence(
    c: Context, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    return c(gather.reverse_sequences, x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


def _scatter(reduction: str, c: Context, x: Value, indices: Value, updates: Value) -> Value:
    if reduction == "sub":
        reduction, updates = "add", c(topi.negative, updates)
    return c(scatter.scatter_nd, x, indices, updates, reduction=reduction)


for _name in ("Update", "Add", "Sub", "Max", "Min"):
    _how = "none" if _name == "Update" else _name.lower()
    converts(f"TensorScatter{_name}")(functools.partial(_scatter, _how))
converts("TopKV2")(arrays.top_k)
converts("ScatterNd")(arrays.scatter_sum)
converts("XlaDynamicUpdateSlice")(arrays.update_slice)


@converts("InvertPermutation")
def invert_permutation(c: Context, x: Value) -> Value:
    return c(sorting.argsort, x)


@converts("Where")
def where(c: Context, x: Value) -> Value:
    return c(topi.transpose, searching.nonzero(c.builder, x), axes=(1, 0))


@converts("Unique", "UniqueWithCounts")
def unique(c: Context, x: Value) -> list[Value]:
    found = searching.unique(c.builder, x, None, ascending=False)
    return [found.values, found.inverse, found.counts]


@converts("Bucketize")
def bucketize(c: Context, x: Value, *, boundaries: tuple[float, ...]) -> Value:
    return arrays.bucketize(c, x, boundaries)


def _bound(precedes: topi.Operator, c: Context, rows: Value, values: Value) -> Value:
    c.require(rows.ndim == values.ndim == 2, f"{rows.type} and {values.type} must be matrices")
    keys = c.reshape(rows, (rows.shape[0], 1, rows.shape[1]))
    passed = c(precedes, keys, c.reshape(values, (*values.shape, 1)))
    return c(topi.reduce_sum, c.cast(passed, ir.INT32), axes=(2,))


converts("LowerBound")(functools.partial(_bound, topi.less))
converts("UpperBound")(functools.partial(_bound, topi.less_equal))


@converts("MatrixBandPart")
def band_part(c: Context, x: Value, lower: Value, upper: Value) -> Value:
    """A negative width keeps the whole triangle."""
    c.require(x.ndim >= 2, f"{x.type} is not a matrix")
    for width, is_upper in ((lower, True), (upper, False)):
        width = c.cast(c.reshape(width, ()), ir.INT64)
        if width.data is None or width.data >= 0:
            reach = c(topi.where, c(topi.less, width, 0), graph.LARGEST_SIZE, width)
            x = c(
                matrices.triangle, x, c(topi.negative, reach) if is_upper else reach, upper=is_upper
            )
    return x


def _offset(k: Value | None) -> int:
    first, *others = (0,) if k is None else numbers(k, "a diagonal's number")
    if any(other != first for other in others):
        raise ir.UnsupportedError("a band of several diagonals")
    return int(first)


def _diagonal_block(c: Context, x: Value, offset: int) -> tuple[Value, list[tuple[Dim, Dim]]]:
    """The square whose main diagonal is the given one of `x`, and the widths around it."""
    c.require(x.ndim >= 2, f"{x.type} is not a matrix")
    starts = max(-offset, 0), max(offset, 0)
    side = ir.as_dim(ir.minimum(x.shape[-2] - starts[0], x.shape[-1] - starts[1]))
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * (x.ndim - 2)
    for axis, start in zip((-2, -1), starts, strict=True):
        widths.append((start, ir.as_dim(x.shape[axis] - start - side)))
        x = c.slice(x, axis, start, side)
    return x, widths


@converts("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(
    c: Context, x: Value, k: Value | None = None, fill: Value | None = None, *, align: str = ""
) -> Value:
    square, _ = _diagonal_block(c, x, _offset(k))
    return c(matrices.diagonal, square, axes=(*range(x.ndim - 1), x.ndim - 2))


@converts("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(
    c: Context, x: Value, diagonal: Value, k: Value | None = None, *, align: str = ""
) -> Value:
    square, widths = _diagonal_block(c, x, _offset(k))
    inside = c(topi.pad, c(topi.full, shape=square.shape, value=ir.TRUE), widths=tuple(widths))
    changed = c(topi.pad, arrays.matrix_set_diag(c, square, diagonal), widths=tuple(widths))
    return c(topi.where, inside, changed, x)


@converts("MatrixDiagV2", "MatrixDiagV3")
def diagonal_matrix(
    c: Context,
    diagonal: Value,
    k: Value,
    rows: Value,
    columns: Value,
    fill: Value,
    *,
    align: str = "",
) -> Value:
    """A size of -1 is the least that will do, and two of them make a square."""
    c.require(diagonal.ndim > 0, "a scalar is no diagonal")
    offset, length = _offset(k), diagonal.shape[-1]
    given = [ir.as_expr(c.size(x, "a size", -1)) for x in (rows, columns)]
    is_square = (given[0] < 0) & (given[1] < 0)
    sizes = [
        ir.select(size >= 0, size, length + ir.select(is_square, abs(offset), max(shift, 0)))
        for size, shift in zip(given, (-offset, offset), strict=True)
    ]
    blank = c(topi.broadcast_to, fill, shape=ir.as_shape([*diagonal.shape[:-1], *sizes]))
    return set_diagonal(c, blank, diagonal, k)


converts("MatrixDiag")(arrays.matrix_diag)
