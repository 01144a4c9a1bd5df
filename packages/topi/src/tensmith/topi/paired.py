"""A matrix product that trades multiplications for additions, by Winograd's identity of 1968:

    x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1

Summed over pairs, the last two terms need computing only once for each row and each column. That
pays on a core whose adders would otherwise idle beside its multipliers. Using it for every other
vector of columns keeps both busy, and saves a quarter of the multiplications.

Adding an input to a weight is accurate only if they are alike in size. So the rows and columns of
the weights, and each row of the input, are first scaled to a root mean square of 1. The error in
a row of results is then of the same order as that of the plain sum, and no row affects another.
"""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import FLOAT32, FLOAT64, Expr
from tensmith.te import Tensor
from tensmith.topi.shapes import same_size

_TINY = 2.0**-120


def _inverse(scale: Expr) -> Expr:
    return 1 / ir.maximum(scale, _TINY)


def _scattered_sign(k: Expr) -> Expr:
    """+1 or -1 by a hash of `k`. Without it, the products of positive inputs would pile up."""
    hashed = k.astype("uint32") * 0x9E3779B1
    hashed = (hashed ^ (hashed >> 15)) * 0x85EBCA77
    return ir.select(hashed < 2**31, 1.0, -1.0)


def _root_mean_square(squares: Expr, axis: ir.Var, count: int) -> Expr:
    return te.sqrt(te.sum(squares, axis) / count).astype(FLOAT32)


def paired_matmul(x: Tensor, weights: Tensor, *, lanes: int) -> Tensor:
    """`x @ weights` in float32, for an even depth and weights whose squares are normal floats."""
    depth, columns = weights.shape
    if not isinstance(depth, int) or not isinstance(columns, int) or depth % 2:
        raise ir.UnsupportedError(f"pairing needs a static shape of even depth, not {weights.type}")
    guards = same_size(x.shape[-1], depth, f"{x.type} and {weights.type} cannot be multiplied")[1]
    half, rows = depth // 2, x.shape[:-1]
    k, p, n = te.reduce_axis(depth), te.reduce_axis(half, "p"), te.reduce_axis(columns, "n")

    def is_paired(j: Expr) -> Expr:
        return j // lanes % 2 > 0  # last in a tile, so that its sums can overwrite the inputs

    # All of these depend on the weights alone.
    level = te.compute(
        (depth,), lambda i: _root_mean_square(weights[i, n] * weights[i, n], n, columns), "level"
    )
    gain = te.compute((depth,), lambda i: level[i] * _scattered_sign(i), "gain")
    loss = te.compute((depth,), lambda i: _inverse(level[i]) * _scattered_sign(i), "loss")
    even = te.compute(weights.shape, lambda i, j: weights[i, j] * loss[i], "even")
    width = te.compute(
        (columns,), lambda j: _root_mean_square(even[k, j] * even[k, j], k, depth), "width"
    )
    w = te.compute(weights.shape, lambda i, j: even[i, j] * _inverse(width[j]), "balanced")
    column_terms = te.compute(
        (columns,), lambda j: te.sum(w[2 * p, j] * w[2 * p + 1, j], p), "column_terms"
    )

    def row_size(*at: Expr) -> Expr:
        wide = (x[(*at, k)] * gain[k]).astype(FLOAT64)  # its square may not fit in float32
        return _root_mean_square(wide * wide, k, depth)

    size = te.compute(rows, row_size, "row_size", guards)
    shrink = te.compute(rows, lambda *at: _inverse(size[at]), "shrink")
    a = te.compute(x.shape, lambda *at: x[at] * gain[at[-1]] * shrink[at[:-1]], "scaled")
    row_terms = te.compute(
        rows, lambda *at: te.sum(a[(*at, 2 * p)] * a[(*at, 2 * p + 1)], p), "row_terms"
    )

    def element(*at: Expr) -> Expr:
        *row, j = at
        a0, a1, w0, w1 = a[(*row, 2 * p)], a[(*row, 2 * p + 1)], w[2 * p, j], w[2 * p + 1, j]
        total = te.sum(ir.select(is_paired(j), (a0 + w1) * (a1 + w0), a0 * w0 + a1 * w1), p)
        excess = ir.select(is_paired(j), row_terms[row] + column_terms[j], 0.0)
        return (total - excess) * width[j] * size[row]

    return te.compute((*rows, columns), element, "matmul")
