"""Rotary position embedding, as ONNX and as ONNX Runtime define it."""

from __future__ import annotations

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.contributed import contributed, integers, refuse_given, require_shape
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.graph import Value
from tensmith.topi import attention


def counting(c: Context, count: ir.Dim) -> Value:
    return c(topi.arange, count=count, start=ir.const(0, ir.INT64), step=ir.const(1, ir.INT64))


def cut_into_heads(c: Context, x: Value, heads: ir.Dim) -> Value:
    """From `[batch, length, heads * width]`, `[batch, length, heads, width]`."""
    c.require(x.ndim == 3 and heads > 0, f"{x.type} cannot be cut into {heads} heads")
    return c.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


@converts("RotaryEmbedding")
def rotary_embedding(
    c: Context,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: ir.Dim = 0,
    rotary_embedding_dim: ir.Dim = 0,
) -> Value:
    """The function body is slow where pairs are interleaved."""
    heads, axis = (x, 1) if x.ndim == 4 else (cut_into_heads(c, x, num_heads), 2)
    width = rotary_embedding_dim or heads.shape[3]
    c.require(ir.equal(width % 2, 0), f"it cannot turn {width} elements in pairs")

    def per_token(table: Value) -> Value:
        table = c(topi.take, table, positions) if positions else table
        require_shape(c, table, "angles for each token", None, None, width // 2)
        table = c.reshape(table, (*table.shape[:axis], 1, *table.shape[axis:]))
        return graph.stretched(c.builder, table, (*heads.shape[:3], table.shape[3]))

    y = c(attention.rotate, heads, per_token(cos), per_token(sin), interleaved=bool(interleaved))
    return c.reshape(y, x.shape)


@contributed("RotaryEmbedding")
def contributed_rotary_embedding(
    c: Context,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """One position alone is that of the first token."""
    refuse_given("RotaryEmbedding", is_packed_batching=is_packed_batching, scale=scale != 1)
    c.require(x.ndim in (3, 4), f"its input must have three or four axes, and is {x.type}")
    require_shape(c, cos, "cosines", None, None)
    positions, width = integers(c, positions), rotary_embedding_dim or 2 * cos.shape[1]
    c.require(width > 0, f"its cosines cannot be {cos.type}")
    if positions.ndim < 2:
        positions = c(topi.add, c.reshape(positions, (1, 1)), counting(c, x.shape[-2]))
    return rotary_embedding(
        c,
        x,
        c.slice(cos, -1, 0, width // 2),
        c.slice(sin, -1, 0, width // 2),
        positions,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // width,
        rotary_embedding_dim=width,
    )
