"""Lines of PTX as statements."""

from __future__ import annotations

from tensmith import codegen, ir, tir


def ptx(text: str, *args: ir.Operand) -> tir.Call:
    """`codegen.INLINE` says what the arguments stand for."""
    return tir.Call(codegen.INLINE + text, tuple(map(ir.as_expr, args)))


def operands(start: int, count: int) -> str:
    """A vector of adjacent arguments."""
    return f"{{{', '.join(f'${at}' for at in range(start, start + count))}}}"
