"""Linear algebra."""

from __future__ import annotations

from tensmith import ir
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Value
from tensmith.graph.einsum import einsum
from tensmith.topi import matrices


@converts("Einsum")
def einstein_sum(c: Context, *operands: Value, equation: str) -> Value:
    return einsum(c.builder, equation, *operands)


@converts("Det")
def det(c: Context, x: Value) -> Value:
    return c(matrices.determinant, x)


@converts("Trilu", exact=True)
def trilu(c: Context, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    offset = c.scalar(0, ir.INT64) if k is None else c.reshape(k, ())
    return c(matrices.triangle, x, offset, upper=bool(upper))


@converts("EyeLike", exact=True)
def eye_like(c: Context, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    c.require(x.ndim == 2, f"{x.type} is not a matrix")
    kind = x.dtype if dtype is None else element_type(dtype)
    return c(matrices.eye, rows=x.shape[0], columns=x.shape[1], offset=k, dtype=kind)
