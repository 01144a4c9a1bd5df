"""Operators that search and sort."""

from __future__ import annotations

from tensmith.frontends.onnx.converter import Context, converts
from tensmith.graph import Value, searching


@converts("NonZero")
def nonzero(c: Context, x: Value) -> Value:
    return searching.nonzero(c.builder, x)


@converts("Compress")
def compress(c: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return searching.compress(c.builder, x, condition, axis)
