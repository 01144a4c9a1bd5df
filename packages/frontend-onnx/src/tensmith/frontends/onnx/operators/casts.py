"""Changes of element type."""

from __future__ import annotations

from tensmith import ir
from tensmith.frontends.onnx.context import Context
from tensmith.frontends.onnx.converter import converts
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Value
from tensmith.graph.context import one_of
from tensmith.topi import casting


def _cast(c: Context, x: Value, dtype: ir.DType, saturate: int, round_mode: str) -> Value:
    """`saturate` concerns only the 8-bit floats, and `round_mode` only float8_e8m0fnu."""
    if dtype is casting.E8M0:
        rounding = one_of(round_mode, "Cast with round_mode", "up", "down", "nearest")
        return c(casting.power_of_two, x, rounding=rounding, saturate=bool(saturate))
    if saturate and dtype.is_float and dtype.bits == 8:
        # Before opset 24, the types with one zero made NaN of an infinity.
        infinities = c.opset >= 24 or not dtype.name.endswith("fnuz")
        return c(casting.saturating_cast, x, dtype=dtype, infinities=infinities)
    return c.cast(x, dtype)


@converts("Cast", exact=True)
def cast(c: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(c, x, element_type(to), saturate, round_mode)


@converts("CastLike", exact=True)
def cast_like(
    c: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _cast(c, x, like.dtype, saturate, round_mode)


@converts("BitCast", exact=True)
def bitcast(c: Context, x: Value, *, to: int) -> Value:
    return c(casting.bitcast, x, dtype=element_type(to))
