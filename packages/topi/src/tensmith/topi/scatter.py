"""Operators that write at indices that come from data. A negative index counts from the end.

Updates of one element take effect in order, so a result never depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from tensmith import ir, te, tir
from tensmith.ir import Expr, ops
from tensmith.te import Tensor
from tensmith.topi import pointwise as e
from tensmith.topi.creation import full
from tensmith.topi.gather import fit_beside, gather_nd, locate, same_shape, take_along_axis
from tensmith.topi.shapes import replaced, resolve_axis

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
"""How the updates of an element combine with it. A mean of integers is rounded down."""

_ON_NUMBERS = {"add": ops.ADD, "mul": ops.MUL, "max": ops.MAX, "min": ops.MIN}
_ON_BOOLEANS = {"add": ops.OR, "mul": ops.AND, "max": ops.OR, "min": ops.AND}
_COLUMNS_PER_TASK = 256
_CYCLES_PER_UPDATE = 5


def _update(b: tir.Builder, target: tir.Load, value: Expr, reduction: Reduction) -> None:
    if reduction != "none":
        op = (_ON_BOOLEANS if value.dtype is ir.BOOL else _ON_NUMBERS)[reduction]
        value = ir.apply(op, target, value)
    b.store(target, value)


def _check_types(x: Tensor, updates: Tensor) -> None:
    ir.require(x.dtype is updates.dtype, f"{x.type} cannot be updated with {updates.type}")


def _mean(
    x: Tensor,
    updates: Tensor,
    add: Callable[[Tensor, Tensor], Tensor],
    gather: Callable[[Tensor], Tensor],
) -> Tensor:
    """Each term is divided before it is added, so that no sum overflows."""
    ir.require(x.dtype is not ir.BOOL, "booleans have no mean")
    wide = ir.as_dtype(f"{x.dtype.kind}64")
    counts = add(*(full(shape=y.shape, value=ir.const(1, wide)) for y in (x, updates)))
    divisors = gather(counts)

    def total(op: ir.Op) -> Tensor:
        share = e.elementwise(lambda v, n: ir.apply(op, v.astype(wide), n), "share")
        return add(share(x, counts), share(updates, divisors))

    if wide.is_float:
        return e.cast(total(ops.DIV), dtype=x.dtype)
    mean = e.elementwise(lambda whole, rest, n: (whole + rest // n).astype(x.dtype), "mean")
    return mean(total(ops.FLOORDIV), total(ops.MOD), counts)


def scatter_along_axis(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    """`x`, with each update at its own position, but for the index along `axis`."""
    axis = resolve_axis(axis, x.ndim)
    _check_types(x, updates)
    message = f"updates of {updates.type} must have the shape of the indices, {indices.type}"
    guards = fit_beside(x, indices, axis) + same_shape(updates.shape, indices.shape, message)
    if reduction == "mean":
        add = partial(scatter_along_axis, axis=axis, reduction="add")
        gather = partial(take_along_axis, indices=indices, axis=axis)
        return _mean(x, updates, lambda y, terms: add(y, indices, terms), gather)
    outer, steps, inner = indices.shape[:axis], indices.shape[axis], indices.shape[axis + 1 :]

    def write(b: tir.Builder, result: Tensor) -> None:
        te.fill(b, result, lambda *at: x[at])
        cycles = steps * ir.product(inner) * _CYCLES_PER_UPDATE
        with b.tasks("row", ir.product(outer), cycles) as row, b.grid(steps, *inner) as rest:
            at = [*ir.unravel(row, outer), *rest]
            positions, valid = locate(x, replaced(at, axis, b.let("index", indices[at])))
            with b.checking(valid):
                _update(b, result[positions], updates[at], reduction)

    return te.procedure(x.shape, x.dtype, write, "scatter_along_axis", guards)


def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    """`x`, with an update for each slice that a row of `indices` names."""
    _check_types(x, updates)
    message = f"indices of {indices.type} and updates of {updates.type} do not fit {x.type}"
    outer = indices.shape[:-1]
    depth = x.ndim + len(outer) - updates.ndim
    ir.require(0 <= depth <= x.ndim and x.ndim > 0, message)
    inner = x.shape[depth:]
    guards = same_shape(indices.shape, (*outer, depth), message)
    guards += same_shape(updates.shape, (*outer, *inner), message)
    if reduction == "mean":
        rows = te.compute((*outer, depth), lambda *at: indices[at], "rows", guards)
        add = partial(scatter_nd, reduction="add")
        return _mean(x, updates, lambda y, terms: add(y, rows, terms), lambda y: gather_nd(y, rows))
    width = ir.product(inner)

    def write(b: tir.Builder, result: Tensor) -> None:
        te.fill(b, result, lambda *at: x[at])
        strips = ir.ceildiv(width, _COLUMNS_PER_TASK)
        cycles = ir.product(outer) * (_COLUMNS_PER_TASK // 4)
        with b.tasks("strip", strips, cycles) as strip, b.grid(*outer) as row:
            positions, valid = locate(x, [b.let("index", indices[*row, k]) for k in range(depth)])
            first = strip * _COLUMNS_PER_TASK
            count = ir.minimum(width - first, _COLUMNS_PER_TASK)
            with b.checking(valid), b.lanes("column", count) as column:
                at = ir.unravel(first + column, inner)
                _update(b, result[*positions, *at], updates[*row, *at], reduction)

    return te.procedure(x.shape, x.dtype, write, "scatter_nd", guards)


def overwrite(
    x: Tensor, update: Tensor, starts: Tensor, *, axis: int, circular: bool = False
) -> Tensor:
    """`x`, in which `update[i]` replaces a run along `axis` of `x[i]`, from `starts[i]` on."""
    axis = resolve_axis(axis, x.ndim)
    _check_types(x, update)
    message = f"an update of {update.type} at {starts.type} does not fit axis {axis} of {x.type}"
    ir.require(axis > 0 and update.ndim == x.ndim, message)
    size, length = x.shape[axis], update.shape[axis]
    guards = same_shape(update.shape, replaced(x.shape, axis, length), message)
    guards += [
        *same_shape(starts.shape, x.shape[:1], message),
        *ir.require(length <= size, message),
    ]
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]

    def write(b: tir.Builder, result: Tensor) -> None:
        te.fill(b, result, lambda *at: x[at])
        with b.tasks("row", ir.product(outer), length * ir.product(inner)) as row:
            before = ir.unravel(row, outer)
            start = starts[before[0]].astype(ir.INT64)
            start = b.let("start", start % ir.cast(size, ir.INT64) if circular else start)
            fits = ((start >= 0) & (start <= ir.cast(size - length, ir.INT64))) | circular
            with b.checking(fits), b.loop("step", length) as step:
                place = start.astype(ir.INDEX) + step
                place = b.let("place", ir.select(place < size, place, place - size))
                with b.lanes("column", ir.product(inner)) as column:
                    after = ir.unravel(column, inner)
                    b.store(result[*before, place, *after], update[*before, step, *after])

    return te.procedure(x.shape, x.dtype, write, "overwrite", guards)
