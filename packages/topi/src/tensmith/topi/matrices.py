"""Diagonals, triangles and determinants."""

from __future__ import annotations

from tensmith import ir, te, tir
from tensmith.ir import Dim, DType, Expr, Guard
from tensmith.te import Tensor
from tensmith.topi.shapes import same_size

_VECTOR_BYTES = 32
_FAR = 2**60
"""An offset outside any matrix, with which arithmetic does not overflow."""


def eye(*, rows: Dim, columns: Dim, offset: int, dtype: DType) -> Tensor:
    """Ones where the column is the row plus `offset`, and zeros elsewhere."""
    shift = ir.clamp(max(min(offset, _FAR), -_FAR), -rows, columns)

    def element(i: Expr, j: Expr) -> Expr:
        is_on = (j >= i + shift) & (j <= i + shift)
        return ir.select(is_on, ir.const(1, dtype), ir.const(0, dtype))

    return te.compute((rows, columns), element, "eye")


def triangle(x: Tensor, offset: Tensor, *, upper: bool) -> Tensor:
    """Matrices with zeros on one side of the diagonal that is `offset` above the main one."""
    ir.require(x.ndim >= 2, f"{x.type} is not a matrix")
    rows, columns = (ir.cast(size, offset.dtype) for size in x.shape[-2:])
    shift = ir.clamp(offset[()], -rows, columns).astype(ir.INDEX)

    def element(*at: Expr) -> Expr:
        above = at[-1] - at[-2]
        return ir.select(above >= shift if upper else above <= shift, x[at], ir.const(0, x.dtype))

    return te.compute(x.shape, element, "triangle")


def diagonal(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """Axis `i` of `x` runs along axis `axes[i]` of the result, which several may share."""
    sizes: dict[int, Dim] = {}
    guards: list[Guard] = []
    for axis, size in zip(axes, x.shape, strict=True):
        message = f"the axes along a diagonal of {x.type} must have the same size"
        sizes[axis], needed = same_size(sizes.get(axis, size), size, message)
        guards += needed
    shape = [sizes[axis] for axis in range(len(sizes))]
    return te.compute(shape, lambda *at: x[[at[axis] for axis in axes]], "diagonal", guards)


def determinant(x: Tensor) -> Tensor:
    """Of the last two axes, by Gaussian elimination with partial pivoting."""
    message = f"{x.type} must hold square matrices of floats"
    ir.require(x.ndim >= 2 and x.dtype.is_float, message)
    size, guards = same_size(x.shape[-2], x.shape[-1], message)
    batch, lanes = x.shape[:-2], _VECTOR_BYTES // x.dtype.wide.bytes
    vectors = ir.ceildiv(size, lanes)

    def write(b: tir.Builder, result: Tensor) -> None:
        with b.tasks("matrix", ir.product(batch), size * size * (vectors + 8)) as matrix:
            at = ir.unravel(matrix, batch)
            # An odd count of vectors spreads a column over the cache.
            a = b.allocate("rows", (size, (vectors // 2 * 2 + 1) * lanes), x.dtype.wide)
            with b.loop("i", size) as i, b.lanes("j", vectors * lanes, lanes) as j:
                b.store(a[i, j], ir.select(j < size, x[*at, i, j], 0).astype(a.dtype))
            total = b.variable("total", ir.const(1, ir.FLOAT64))
            with b.loop("k", size) as k:
                b.store(total, total * _eliminate(b, a, k, lanes).astype(ir.FLOAT64))
            b.store(result[at], total.astype(x.dtype))

    return te.procedure(batch, x.dtype, write, "determinant", guards)


def _eliminate(b: tir.Builder, a: tir.Buffer, k: Expr, lanes: int) -> Expr:
    """Clears column `k` below the diagonal, and gives the factor that it adds to the determinant.

    It works on whole vectors, since the columns before are never read again.
    """
    size, first = a.shape[0], k // lanes * lanes
    width = (ir.ceildiv(size, lanes) - k // lanes) * lanes
    best, peak = b.variable("best", ir.as_dim(k)), b.variable("peak", abs(a[k, k]))
    with b.loop("i", size - k - 1) as i:
        height = b.let("height", abs(a[k + 1 + i, k]))
        b.store(best, ir.select(height > peak, k + 1 + i, best))
        b.store(peak, ir.select(height > peak, height, peak))
    chosen = b.let("chosen", best)
    pivot, row = b.let("pivot", a[chosen, k]), b.allocate("row", a.shape[1:], a.dtype)
    with b.lanes("j", width, lanes) as j:
        b.store(row[first + j], a[chosen, first + j])
        b.store(a[chosen, first + j], a[k, first + j])
    divisor = ir.select(ir.equal(pivot, 0), 1, pivot)
    with b.loop("i", size - k - 1) as i:
        factor = b.let("factor", a[k + 1 + i, k] / divisor)
        with b.lanes("j", width, lanes) as j:
            b.store(a[k + 1 + i, first + j], a[k + 1 + i, first + j] - factor * row[first + j])
    return ir.select(ir.equal(chosen, k), pivot, -pivot)
