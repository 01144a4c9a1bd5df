"""Computing on narrow element types in wide ones, without rounding between operators."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value


@topi.elementwise
def narrow(x: ir.Expr, *, dtype: ir.DType) -> ir.Expr:
    """A cast that only a reader who needs the narrow type itself has to go through."""
    return x.astype(dtype)


def widened(b: Builder, x: Value) -> Value:
    """`x` in the type that its arithmetic is done in."""
    if x.op is narrow and x.dtype.is_float:  # an integer must wrap
        return x.inputs[0]
    return x if x.dtype.wide is x.dtype else b.apply(topi.cast, x, dtype=x.dtype.wide)


def narrowed(b: Builder, x: Value, dtype: ir.DType) -> Value:
    """A result that was computed from `widened` operands, in their own type."""
    return x if x.dtype is dtype else b.apply(narrow, x, dtype=dtype)
