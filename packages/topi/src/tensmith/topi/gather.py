"""Operators whose indices come from data. A negative index counts from the end."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, te
from tensmith.ir import Dim, Expr, Guard
from tensmith.te import Tensor
from tensmith.topi.shapes import replaced, resolve_axis, same_size


def _checked_read(x: Tensor, indices: Sequence[Dim]) -> Expr:
    """An element of `x`. The indices that are data are wrapped if negative, and checked."""
    positions, valid = [], []
    for i, size in zip(map(ir.as_expr, indices), x.shape, strict=True):
        if i.dtype is ir.INDEX:
            positions.append(i)
            continue
        if i.dtype.kind != "int":
            raise ir.TypeCheckError(f"indices must be signed integers, not {i.dtype}")
        wide, limit = i.astype(ir.INT64), ir.cast(size, ir.INT64)
        valid.append((wide >= -limit) & (wide < limit))
        positions.append(ir.select(wide < 0, wide + limit, wide).astype(ir.INDEX))
    return ir.check(ir.all_of(valid), x[positions])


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


def take_along_axis(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """For each element of `indices`, the element of `x` with that index along `axis`."""
    axis = resolve_axis(axis, x.ndim)
    message = f"indices of {indices.type} do not fit {x.type}"
    ir.require(indices.ndim == x.ndim, message)
    others = [at for at in range(x.ndim) if at != axis]
    guards = [g for at in others for g in ir.require(indices.shape[at] <= x.shape[at], message)]
    return te.compute(
        indices.shape,
        lambda *at: _checked_read(x, replaced(at, axis, indices[at])),
        "take_along_axis",
        guards,
    )


def gather_nd(x: Tensor, indices: Tensor, *, batch_axes: int = 0) -> Tensor:
    """The slices of `x` that the rows of `indices` name. Both start with the batch axes."""
    message = f"indices of {indices.type} do not fit {x.type}"
    depth = indices.shape[-1] if 0 <= batch_axes < indices.ndim else None
    if not isinstance(depth, int) or batch_axes + depth > x.ndim:
        raise ir.TypeCheckError(message)
    guards: list[Guard] = []
    for a, b in zip(x.shape[:batch_axes], indices.shape, strict=False):
        guards += same_size(a, b, message)[1]
    outer = indices.ndim - 1

    def element(*at: Expr) -> Expr:
        row = [indices[(*at[:outer], k)] for k in range(depth)]
        return _checked_read(x, [*at[:batch_axes], *row, *at[outer:]])

    shape = (*indices.shape[:-1], *x.shape[batch_axes + depth :])
    return te.compute(shape, element, "gather_nd", guards)
