"""Pooling over channels-last tensors."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Expr, ops
from tensmith.te import Tensor
from tensmith.topi.window import Window


def _pool(x: Tensor, window: Window, op: ir.Op, fill: float, name: str) -> Tensor:
    counts, guards = window.output_shape(x)
    padded, taps = window.padded(x, fill), window.taps()
    return te.compute(
        (x.shape[0], *counts, x.shape[-1]),
        lambda n, *at: te.reduce(op, padded[(n, *window.positions(at[:-1], taps), at[-1])], taps),
        name,
        guards,
    )


def max_pool(x: Tensor, *, window: Window) -> Tensor:
    return _pool(x, window, ops.MAX, x.dtype.limits[0], "max_pool")


def average_pool(x: Tensor, *, window: Window, count_padding: bool = False) -> Tensor:
    """The mean of each window. What overhangs the padding never counts towards its size."""
    total = _pool(x, window, ops.ADD, 0, "window_sum")

    def element(*at: Expr) -> Expr:
        count = ir.as_expr(1)
        for axis, (before, after) in enumerate(window.padding):
            size, dilation = x.shape[axis + 1], window.dilations[axis]
            lo, hi = (-before, size + after) if count_padding else (0, size)
            start = at[axis + 1] * window.strides[axis] - before
            first = ir.maximum(ir.ceildiv(lo - start, dilation), 0)
            stop = ir.minimum(ir.ceildiv(hi - start, dilation), window.size[axis])
            count *= ir.maximum(stop - first, 0)
        return total[at] / count.astype(x.dtype)

    return te.compute(total.shape, element, "average_pool")
