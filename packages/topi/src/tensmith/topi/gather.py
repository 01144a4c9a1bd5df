"""Operators whose indices come from data. A negative index counts from the end."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, te
from tensmith.ir import Dim, Expr, Guard, Shape
from tensmith.te import Tensor
from tensmith.topi.shapes import replaced, resolve_axis, same_size


def locate(x: Tensor, indices: Sequence[Dim]) -> tuple[list[Expr], Expr]:
    """Positions along the first axes of `x`, and whether those that come from data lie within."""
    positions, valid = [], []
    for i, size in zip(map(ir.as_expr, indices), x.shape, strict=False):
        if i.dtype is ir.INDEX:
            positions.append(i)
            continue
        if i.dtype.kind != "int":
            raise ir.TypeCheckError(f"indices must be signed integers, not {i.dtype}")
        wide, limit = i.astype(ir.INT64), ir.cast(size, ir.INT64)
        valid.append((wide >= -limit) & (wide < limit))
        positions.append(ir.select(wide < 0, wide + limit, wide).astype(ir.INDEX))
    return positions, ir.all_of(valid)


def _checked_read(x: Tensor, indices: Sequence[Dim]) -> Expr:
    positions, valid = locate(x, indices)
    return ir.check(valid, x[positions])


def fit_beside(x: Tensor, indices: Tensor, axis: int) -> list[Guard]:
    """That `indices` is no larger than `x` along the other axes."""
    message = f"indices of {indices.type} do not fit {x.type}"
    ir.require(indices.ndim == x.ndim, message)
    others = [at for at in range(x.ndim) if at != axis]
    return [g for at in others for g in ir.require(indices.shape[at] <= x.shape[at], message)]


def take(x: Tensor, indices: Tensor, *, axis: int = 0, checked: bool = True) -> Tensor:
    """The slices of `x` along `axis` that `indices` name.

    `checked` may be off only for constant indices that are known to lie from 0 to the last.
    """
    axis = resolve_axis(axis, x.ndim)
    stop = axis + indices.ndim

    def element(*at: Expr) -> Expr:
        chosen = indices[at[axis:stop]]
        return _checked_read(
            x, [*at[:axis], chosen if checked else chosen.astype(ir.INDEX), *at[stop:]]
        )

    return te.compute(replaced(x.shape, axis, *indices.shape), element, "take")


def take_in_batches(x: Tensor, indices: Tensor, *, axis: int, batch_axes: int) -> Tensor:
    """`take`, where `x` and `indices` both start with the batch axes."""
    axis, message = resolve_axis(axis, x.ndim), f"indices of {indices.type} do not fit {x.type}"
    ir.require(0 <= batch_axes <= min(axis, indices.ndim), message)
    guards = same_shape(x.shape[:batch_axes], indices.shape[:batch_axes], message)
    stop = axis + indices.ndim - batch_axes

    def element(*at: Expr) -> Expr:
        chosen = indices[(*at[:batch_axes], *at[axis:stop])]
        return _checked_read(x, [*at[:axis], chosen, *at[stop:]])

    shape = replaced(x.shape, axis, *indices.shape[batch_axes:])
    return te.compute(shape, element, "take_in_batches", guards)


def take_along_axis(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """For each element of `indices`, the element of `x` with that index along `axis`."""
    axis = resolve_axis(axis, x.ndim)
    guards = fit_beside(x, indices, axis)
    return te.compute(
        indices.shape,
        lambda *at: _checked_read(x, replaced(at, axis, indices[at])),
        "take_along_axis",
        guards,
    )


def gather_nd(x: Tensor, indices: Tensor, *, batch_axes: int = 0) -> Tensor:
    """The slices of `x` that the rows of `indices` name. Both start with the batch axes."""
    message = f"indices of {indices.type} do not fit {x.type}"
    ir.require(0 <= batch_axes < min(indices.ndim, x.ndim), message)
    if not isinstance(depth := indices.shape[-1], int):
        raise ir.UnsupportedError("rows of indices whose length is not fixed")
    ir.require(batch_axes + depth <= x.ndim, message)
    guards = same_shape(x.shape[:batch_axes], indices.shape[:batch_axes], message)
    outer = indices.ndim - 1

    def element(*at: Expr) -> Expr:
        row = [indices[(*at[:outer], k)] for k in range(depth)]
        return _checked_read(x, [*at[:batch_axes], *row, *at[outer:]])

    shape = (*indices.shape[:-1], *x.shape[batch_axes + depth :])
    return te.compute(shape, element, "gather_nd", guards)


def one_hot(indices: Tensor, values: Tensor, *, depth: Dim, axis: int = -1) -> Tensor:
    """Along a new axis, `values[1]` at each index and `values[0]` elsewhere. None wraps around."""
    axis = resolve_axis(axis, indices.ndim + 1)
    guards = same_shape(values.shape, (2,), f"{values.type} must be the values for off and on")

    def element(*at: Expr) -> Expr:
        is_on = ir.equal(indices[(*at[:axis], *at[axis + 1 :])], at[axis].astype(indices.dtype))
        return ir.select(is_on, values[1], values[0])

    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return te.compute(shape, element, "one_hot", guards)


def reverse_sequences(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    """`x` with the first `lengths[i]` steps of each batch item `i` in reverse order."""
    batch_axis, time_axis = resolve_axis(batch_axis, x.ndim), resolve_axis(time_axis, x.ndim)
    ir.require(batch_axis != time_axis, "the batch axis must not be the time axis")
    message = f"{lengths.type} must have one length for each batch item of {x.type}"
    guards = same_shape(lengths.shape, (x.shape[batch_axis],), message)

    def element(*at: Expr) -> Expr:
        length, now = lengths[at[batch_axis]].astype(ir.INT64), at[time_axis].astype(ir.INT64)
        source = ir.select(now < length, length - 1 - now, now).astype(ir.INDEX)
        fits = (length >= 0) & (length <= ir.cast(x.shape[time_axis], ir.INT64))
        return ir.check(fits, x[replaced(at, time_axis, source)])

    return te.compute(x.shape, element, "reverse_sequences", guards)


def same_shape(given: Shape, wanted: Shape, message: str) -> list[Guard]:
    ir.require(len(given) == len(wanted), message)
    return [g for a, b in zip(given, wanted, strict=True) for g in same_size(a, b, message)[1]]
