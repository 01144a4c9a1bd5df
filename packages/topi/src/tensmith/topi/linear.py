"""Matrix products."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import DType, Expr, pairs
from tensmith.te import Tensor
from tensmith.topi.shapes import broadcast_indices, broadcast_shapes, replaced, same_size


def pair_up(x: Tensor, *, axis: int, half: DType) -> Tensor:
    """Neighbours along an axis as the halves of one word. An odd one out is paired with 0."""

    def element(*at: Expr) -> Expr:
        low, high = (replaced(at, axis, 2 * at[axis] + which) for which in range(2))
        return pairs.pack(x[low], ir.select(high[axis] < x.shape[axis], x[high], 0), half)

    return te.compute(replaced(x.shape, axis, ir.ceildiv(x.shape[axis], 2)), element, "pairs")


def product(x: Expr, weight: Expr, pairs_of: DType | None, sum_type: DType | None) -> Expr:
    """A term of a contraction.

    The weight may be narrow, or both may be words from `pair_up`, or narrower than `sum_type`.
    """
    if pairs_of is not None:
        return pairs.dot(x, weight, pairs_of)
    if sum_type is not None:
        return x.astype(sum_type) * weight.astype(sum_type)
    return x * (weight.astype(x.dtype) if weight.dtype.wide is x.dtype else weight)


def matmul(
    a: Tensor, b: Tensor, *, pairs_of: DType | None = None, sum_type: DType | None = None
) -> Tensor:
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
        return te.sum(product(left, right, pairs_of, sum_type), k)

    return te.compute((*batch, *rows, *columns), element, "matmul", (*guards, *agree))
