"""Matrix products."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Expr
from tensmith.te import Tensor
from tensmith.topi.shapes import broadcast_indices, broadcast_shapes, same_size


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul: leading axes broadcast, and a vector has no row or column axis."""
    message = f"{a.type} and {b.type} cannot be multiplied as matrices"
    ir.require(a.ndim > 0 and b.ndim > 0, message)
    batch, guards = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    depth, agree = same_size(a.shape[-1], b.shape[-min(b.ndim, 2)], message)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    k = te.reduce_axis(depth)

    def element(*at: Expr) -> Expr:
        outer, inner = at[: len(batch)], at[len(batch) :]
        left = a[(*broadcast_indices(a.shape[:-2], outer), *inner[: len(rows)], k)]
        right = b[(*broadcast_indices(b.shape[:-2], outer), k, *inner[len(rows) :])]
        return te.sum(left * right, k)

    return te.compute((*batch, *rows, *columns), element, "matmul", (*guards, *agree))
