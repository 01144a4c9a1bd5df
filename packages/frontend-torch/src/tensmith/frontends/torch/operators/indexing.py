"""Operators that read or write at indices from data, or find such indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensmith import graph, ir, topi
from tensmith.frontends.torch.context import Context, Operand, at_least_1d, converts
from tensmith.frontends.torch.operators.shapes import permute
from tensmith.graph import Value, searching, shaping, slicing
from tensmith.graph.context import one_of
from tensmith.topi import gather, scatter

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min", "mean": "add"}


@topi.elementwise
def _from_the_front(index: ir.Expr) -> ir.Expr:
    """Only in brackets does a negative index count from the end. Elsewhere it is out of range."""
    return ir.select(index < 0, index.dtype.limits[1], index)


@converts("embedding", exact=True)
def embedding(c: Context, table: Value, indices: Value, *for_training: object) -> Value:
    return c(topi.take, table, c(_from_the_front, indices))


@converts("index_select", exact=True)
def index_select(c: Context, x: Value, axis: int, indices: Value) -> Value:
    y = c(topi.take, at_least_1d(c, x), c(_from_the_front, at_least_1d(c, indices)), axis=axis)
    return y if x.ndim else c.reshape(y, ())


@converts("gather")
def gather_(c: Context, x: Value, axis: int, indices: Value, *, sparse_grad: bool) -> Value:
    if indices.type.size == 0:
        return c.full(indices.shape, 0)
    at = c(_from_the_front, at_least_1d(c, indices))
    return c.reshape(c(topi.take_along_axis, at_least_1d(c, x), at, axis=axis), indices.shape)


def _scatter(c: Context, x: Value, axis: int, indices: Value, source: Operand, how: str) -> Value:
    if indices.type.size == 0:
        return x
    at = c(_from_the_front, at_least_1d(c, indices))
    if isinstance(source, Value) and source.ndim:
        for place, size in enumerate(at.shape):
            source = source if source.shape[place] == size else c.slice(source, place, 0, size)
    updates = c.full(at.shape, source, x.dtype)
    y = c(scatter.scatter_along_axis, at_least_1d(c, x), at, updates, axis=axis, reduction=how)
    return c.reshape(y, x.shape)


@converts("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter_(
    c: Context, x: Value, axis: int, indices: Value, source: Operand, *, reduce: str = "none"
) -> Value:
    how = one_of(reduce, "scatter with reduce", "none", "add", "multiply")
    return _scatter(c, x, axis, indices, source, "mul" if how == "multiply" else how)


converts("scatter_add.default")(functools.partial(scatter_, reduce="add"))


@converts("scatter_reduce.two")
def scatter_reduce(
    c: Context, x: Value, axis: int, at: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    how = _REDUCTIONS[one_of(reduce, "scatter_reduce with reduce", *_REDUCTIONS)]

    def combined(x: Value, source: Operand) -> Value:
        if not include_self:
            low, high = x.dtype.limits
            x = _scatter(c, x, axis, at, {"add": 0, "mul": 1, "max": low, "min": high}[how], "none")
        return _scatter(c, x, axis, at, source, how)

    y = combined(x, source)
    if reduce != "mean":
        return y
    counts = combined(c.full(x.shape, 1, c.dtype), 1)
    return c(topi.divide if y.dtype.is_float else topi.floor_divide, c.tensor(y), counts)


@converts("index_reduce")
def index_reduce(
    c: Context, x: Value, axis: int, at: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    source = at_least_1d(c, source)
    at = c.reshape(at, (at.type.size,) + (1,) * (source.ndim - 1 - axis % source.ndim))
    at = shaping.expand(c, at, source.shape)
    return scatter_reduce(c, x, axis, at, source, reduce, include_self=include_self)


def _resolved(c: Context, x: Value, indices: Sequence[Value | None]) -> dict[int, Value]:
    """Integer indices of one shape, by axis. A mask gives some for each axis that it covers."""
    found: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is None or index.dtype not in (ir.BOOL, ir.UINT8):
            found |= {axis: c.cast(index, ir.INT64)} if index else {}
            axis += 1
            continue
        if not index.ndim:
            raise ir.UnsupportedError("an index that is one truth value")
        covered = x.shape[axis : axis + index.ndim]
        message = f"a mask of {index.type} does not fit {x.type}"
        c.builder.require(gather.same_shape(index.shape, covered, message))
        rows = slicing.unstack(c, searching.nonzero(c.builder, index), 0, index.ndim)
        found |= enumerate(rows, axis)
        axis += index.ndim
    stretched = graph.broadcast(c.builder, [*found.values()])
    shape, guards = topi.broadcast_shapes(*(index.shape for index in stretched))
    c.builder.require(guards)
    spread = (y if y.shape == shape else c(topi.broadcast_to, y, shape=shape) for y in stretched)
    return dict(zip(found, spread, strict=True))


class _Selection:
    """Advanced indexing, as rows of indices into a tensor whose indexed axes have gone first."""

    def __init__(self, c: Context, x: Value, indices: dict[int, Value]) -> None:
        axes = [*indices]
        self.order = [*axes, *(at for at in range(x.ndim) if at not in axes)]
        self.x, self.rows = permute(c, x, self.order), slicing.stack(c, [*indices.values()], -1)
        self.shape = (*self.rows.shape[:-1], *self.x.shape[len(axes) :])
        rank, place = self.rows.ndim - 1, axes[0] if axes[-1] - axes[0] < len(axes) else 0
        # The axes of the indices replace those that they index, if these are neighbours.
        self.placed = [
            *range(rank, rank + place),
            *range(rank),
            *range(rank + place, len(self.shape)),
        ]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(at) for at in range(len(order))]


@converts("index.Tensor", "_unsafe_index")
def index(c: Context, x: Value, indices: Sequence[Value | None]) -> Value:
    if len(resolved := _resolved(c, x, indices)) == 1:
        [(axis, chosen)] = resolved.items()
        return c(topi.take, x, chosen, axis=axis)
    selection = _Selection(c, x, resolved)
    return permute(c, c(topi.gather_nd, selection.x, selection.rows), selection.placed)


@converts("index_put", "_unsafe_index_put")
def index_put(
    c: Context, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    values, (mask, *others) = c.cast(values, x.dtype), indices
    if mask and mask.dtype is ir.BOOL and not others and values.type.size == 1 and not accumulate:
        mask = c.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        return c(topi.where, mask, c.reshape(values, ()), x)
    selection = _Selection(c, x, _resolved(c, x, indices))
    shape = tuple(selection.shape[at] for at in selection.placed)
    values = shaping.expand(
        c, c.reshape(values, values.shape[max(values.ndim - len(shape), 0) :]), shape
    )
    values, how = permute(c, values, _inverse(selection.placed)), "add" if accumulate else "none"
    y = c(scatter.scatter_nd, selection.x, selection.rows, values, reduction=how)
    return permute(c, y, _inverse(selection.order))


@converts("nonzero")
def nonzero(c: Context, x: Value) -> Value:
    if not x.ndim:
        return c.full([searching.flat_nonzero(c.builder, x).shape[0], 0], 0)
    return permute(c, searching.nonzero(c.builder, x), (1, 0))


def _masked(c: Context, x: Value, mask: Value) -> tuple[Value, Value]:
    """`x` after broadcasting, and the row-major positions in it that the mask has set."""
    x = shaping.expand(c, x, mask.shape)
    places = searching.flat_nonzero(c.builder, shaping.expand(c, mask, x.shape))
    return x, places


@converts("masked_select")
def masked_select(c: Context, x: Value, mask: Value) -> Value:
    x, places = _masked(c, x, mask)
    return c(topi.take, c.reshape(x, [x.type.size]), places)


@converts("masked_scatter")
def masked_scatter(c: Context, x: Value, mask: Value, source: Value) -> Value:
    x, places = _masked(c, x, mask)
    flat, updates = (c.reshape(y, [y.type.size]) for y in (x, source))
    return c.reshape(_scatter(c, flat, 0, places, updates, "none"), x.shape)


@converts("repeat_interleave.Tensor")
def owners(c: Context, counts: Value, *, output_size: ir.Dim | None) -> Value:
    """Each position of `counts`, as often as it says."""
    counts = c.cast(at_least_1d(c, counts), ir.INT64)
    c.size(c(topi.reduce_min, counts), "a count of repeats", 0)
    total = c.size(c(topi.reduce_sum, counts), "a count", 0)
    if output_size is not None:
        c.require(ir.equal(total, output_size), f"its counts must add up to {output_size}")
        total = output_size
    return segments(c, c(topi.cumulative_sum, counts, axis=0), total)


def segments(c: Context, starts: Value, count: ir.Dim) -> Value:
    """For each of `count` positions, how many of `starts` do not lie beyond it."""
    marks = _scatter(c, c.full([count + 1], 0, ir.INT64), 0, starts, 1, "add")
    return c.slice(c(topi.cumulative_sum, marks, axis=0), 0, 0, count)


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    c: Context,
    table: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    has_end: bool,
    padding: int,
) -> list[Value | None]:
    """Padding, and what follows the last bag, goes into one more bag that is then dropped."""
    how = ("add", "mean", "max")[one_of(mode, "embedding_bag with mode", 0, 1, 2)]
    bags, count = offsets.shape[0] - has_end, indices.shape[0]
    bag = c(topi.subtract, segments(c, c.cast(offsets, ir.INT64), count), 1)
    bag = c(topi.where, c(topi.equal, indices, padding), c.tensor(bags, ir.INT64), bag)
    rows = embedding(c, table, indices)
    rows = c(topi.multiply, rows, c.reshape(weights, (count, 1))) if weights else rows

    def collected(x: Value, reduction: str) -> Value:
        first = c.full(
            [bags + 1, x.shape[1]], x.dtype.limits[0] if reduction == "max" else 0, x.dtype
        )
        y = c(scatter.scatter_nd, first, c.reshape(bag, (count, 1)), x, reduction=reduction)
        return c.slice(y, 0, 0, bags)

    y = collected(rows, "max" if how == "max" else "add")
    if how != "add":
        sizes = collected(c.full([count, 1], 1, y.dtype), "add")
        y = c(
            topi.where, c(topi.equal, sizes, 0), 0, c(topi.divide, y, sizes) if how == "mean" else y
        )
    return [y, None, None, None]
