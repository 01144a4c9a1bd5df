"""Codes that are packed several to a byte."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Expr
from tensmith.te import Tensor


def split_codes(x: Tensor, *, bits: int) -> Tensor:
    """The two codes of `bits` that each byte holds, the lower first, along the last axis."""
    ir.require(x.ndim > 0 and x.dtype is ir.UINT8, f"packed codes must be bytes, not {x.type}")

    def element(*at: Expr) -> Expr:
        byte = x[(*at[:-1], at[-1] // 2)]
        return ir.select(ir.equal(at[-1] % 2, 0), byte, byte >> bits) & (1 << bits) - 1

    return te.compute((*x.shape[:-1], 2 * x.shape[-1]), element, "split_codes")
