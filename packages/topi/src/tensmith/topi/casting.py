"""Conversions between element types that differ from the plain cast."""

from __future__ import annotations

import math
from typing import Literal

from tensmith import ir
from tensmith.ir import DType, Expr
from tensmith.topi.pointwise import elementwise

E8M0 = ir.as_dtype("float8_e8m0fnu")


def _comparable(x: Expr) -> Expr:
    """`x` as a float that is fit to be compared with the limits of a narrow type."""
    if x.dtype.is_float:
        return x.astype(x.dtype.wide)
    return x.astype(ir.FLOAT32 if x.dtype.bits <= 16 else ir.FLOAT64)


@elementwise
def saturating_cast(x: Expr, *, dtype: DType, infinities: bool = True) -> Expr:
    """To a narrow float, with what is too large made its largest finite value.

    Without `infinities`, that holds only for finite values.
    """
    x = _comparable(x)
    clamped = ir.clamp(x, *dtype.finite_limits)
    return ir.select((abs(x) < math.inf) | infinities, clamped, x).astype(dtype)


@elementwise
def power_of_two(x: Expr, *, rounding: Literal["up", "down", "nearest"], saturate: bool) -> Expr:
    """The size of `x` as a float8_e8m0fnu. Unless it saturates, one out of range becomes NaN."""
    size = abs(_comparable(x))
    clamped = ir.clamp(size, *E8M0.limits)
    nearest = clamped.astype(E8M0)
    code, power = ir.bitcast(nearest, ir.UINT8), nearest.astype(size.dtype)
    if rounding == "up":
        code = ir.select(power < clamped, code + 1, code)
    elif rounding == "down":
        code = ir.select(power > clamped, code - 1, code)
    return ir.select(ir.equal(clamped, size) | saturate, ir.bitcast(code, E8M0), math.nan)


@elementwise
def bitcast(x: Expr, *, dtype: DType) -> Expr:
    """The same bits as another type. Any byte but 0 is true."""
    ir.require(x.dtype.bits == dtype.bits, f"the bits of {x.dtype} do not make one {dtype}")
    bits = x.astype(ir.UINT8) if x.dtype is ir.BOOL else x
    return ir.bitcast(bits, ir.UINT8 if dtype is ir.BOOL else dtype).astype(dtype)
