"""Linear quantisation: a code `q` stands for the number `(q - zero) * scale`."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Dim, DType, Expr
from tensmith.te import Tensor
from tensmith.topi.pointwise import elementwise
from tensmith.topi.shapes import replaced, same_size


def _centred(code: Expr, zero: Expr | None) -> Expr:
    dtype = ir.FLOAT32 if code.dtype.is_float else ir.INT32
    return code.astype(dtype) if zero is None else code.astype(dtype) - zero.astype(dtype)


def _code(steps: Expr, zero: Expr | None, dtype: DType, saturate: bool = True) -> Expr:
    """The code that lies nearest to so many steps from `zero`."""
    steps = steps.astype(steps.dtype.wide)
    if dtype.is_integer:
        steps = te.round(steps)
    if zero is not None:
        steps += zero.astype(steps.dtype)
    # A cast saturates by itself to the ordinary integers.
    if dtype.is_narrow and (saturate or dtype.is_integer):
        steps = ir.clamp(steps, *dtype.finite_limits)
    return steps.astype(dtype)


@elementwise
def quantize(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    dtype: DType,
    precision: DType = ir.FLOAT32,
    saturate: bool = True,
) -> Expr:
    """The division is done in `precision`. Integer codes saturate even without `saturate`."""
    return _code(x.astype(precision) / scale.astype(precision), zero, dtype, saturate)


@elementwise
def dequantize(code: Expr, scale: Expr, zero: Expr | None = None, *, dtype: DType) -> Expr:
    return (_centred(code, zero).astype(dtype.wide) * scale.astype(dtype.wide)).astype(dtype)


@elementwise
def centre(code: Expr, zero: Expr | None = None) -> Expr:
    """How many steps a code lies from zero, in the type in which products of codes are summed."""
    return _centred(code, zero)


@elementwise
def requantize(total: Expr, scale: Expr, zero: Expr) -> Expr:
    """The code for a sum of products, where each of its units is `scale` steps."""
    return _code(total.astype(scale.dtype) * scale, zero, zero.dtype)


def spread_blocks(x: Tensor, *, axis: int, block: int, length: Dim) -> Tensor:
    """Repeats each element `block` times along an axis, up to `length`."""
    message = f"{x.type} must hold one element for each {block} of {length} along axis {axis}"
    ir.require(block > 0, message)
    _, guards = same_size(x.shape[axis], ir.ceildiv(length, block), message)
    return te.compute(
        replaced(x.shape, axis, length),
        lambda *at: x[replaced(at, axis, at[axis] // block)],
        "spread_blocks",
        guards,
    )
