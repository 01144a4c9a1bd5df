"""ONNX Runtime's operators on quantised weights and floats."""

from __future__ import annotations

import math

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.contributed import (
    contributed,
    integers,
    refuse_given,
    require_floats,
    require_shape,
)
from tensmith.frontends.onnx.converter import Context, one_of
from tensmith.frontends.onnx.operators import fused, layers
from tensmith.frontends.onnx.operators.fused_quantized import dequantize
from tensmith.frontends.onnx.operators.recurrent import recurrent_layer
from tensmith.graph import Value
from tensmith.topi import packing, quantization


def _unpacked(c: Context, x: Value, bits: int) -> Value:
    """In halves, since a constant folds only while it grows no more than twofold."""
    c.require(x.dtype is ir.UINT8, f"packed codes must be bytes, not {x.type}")
    for half in (4, 2):
        x = c(packing.split_codes, x, bits=half) if half >= bits else x
    return x


def _dequantized(c: Context, codes: Value, scales: Value, zeros: Value) -> Value:
    steps = c.onto(topi.subtract, c.cast(codes, scales.dtype), c.cast(zeros, scales.dtype))
    return c.onto(topi.multiply, steps, scales)


@contributed("MatMulNBits")
def low_bit_matmul(
    c: Context,
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """Constant weights are dequantised at compile time, so any accuracy level is exceeded."""
    refuse_given("MatMulNBits", weight_prepacked=weight_prepacked)
    one_of(bits, "MatMulNBits with bits", 2, 4, 8)
    require_floats(c, x, scales, bias)
    c.require(min(K, N, block_size) > 0, "its K, N and block_size must be positive")
    blocks = -(-K // block_size)
    scales = c.reshape(scales, (N, blocks))
    if zeros is None:
        zeros = c(topi.full, shape=scales.shape, value=ir.const(2 ** (bits - 1), ir.INT32))
    elif zeros.dtype.is_float:
        zeros = c.reshape(zeros, scales.shape)
    else:
        zeros = c.slice(
            _unpacked(c, c.reshape(zeros, (N, zeros.type.size // N)), bits), 1, 0, blocks
        )
    if codes.type.size == 0:  # which stands for a projection that is left out
        weights = c(topi.full, shape=(N, K), value=ir.const(0, x.dtype))
    elif groups:
        codes = c.slice(c.reshape(_unpacked(c, codes, bits), (N, blocks * block_size)), 1, 0, K)
        groups = c.slice(groups, 0, 0, K)
        weights = _dequantized(
            c, codes, *(c(topi.take, p, groups, axis=1) for p in (scales, zeros))
        )
    else:
        codes = c.reshape(_unpacked(c, codes, bits), (N, blocks, block_size))
        weights = _dequantized(c, codes, *(c.reshape(p, (N, blocks, 1)) for p in (scales, zeros)))
        weights = c.slice(c.reshape(weights, (N, blocks * block_size)), 1, 0, K)
    y = c(topi.matmul, x, layers.swapped(c, weights))
    return c.onto(topi.add, y, bias) if bias else y


@contributed("GatherBlockQuantized", exact=True)
def quantized_gather(
    c: Context,
    codes: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the slices that are gathered are dequantised. An index out of range gives zeros."""
    axis, blocked = (topi.resolve_axis(x, codes.ndim) for x in (gather_axis, quantize_axis))
    is_packed, size, dtype = codes.dtype is ir.UINT8, codes.shape[axis], scales.dtype
    one_of(bits, "GatherBlockQuantized with bits", 2, 4, 8)
    require_floats(c, scales)
    for parameter in (scales, zeros):
        require_shape(c, parameter, "scales and zero points", *[None] * codes.ndim)
    if is_packed and bits < 8 and (axis == codes.ndim - 1 or blocked < codes.ndim - 1):
        raise ir.UnsupportedError("GatherBlockQuantized of bytes not packed along the blocks")
    flat, limit = c.reshape(integers(c, indices), (indices.type.size,)), c.scalar(size, ir.INT64)
    flat = c(topi.where, c(topi.less, flat, 0), c(topi.add, flat, limit), flat)
    exists = c(topi.bitwise_and, c(topi.less_equal, 0, flat), c(topi.less, flat, limit))
    flat = c(topi.where, exists, flat, 0)

    def gathered(x: Value, at: Value) -> Value:
        x = c(topi.take, x, at, axis=axis) if x.shape[axis] != 1 or size == 1 else x
        return _unpacked(c, x, bits) if x.dtype is ir.UINT8 else graph.widened(c.builder, x)

    def spread(parameter: Value) -> Value:
        if axis == blocked and block_size:
            return gathered(parameter, c(topi.divide, flat, block_size))
        x = gathered(parameter, flat)
        if not block_size:
            return x
        x, length = c.slice(x, blocked, 0, scales.shape[blocked]), chosen.shape[blocked]
        return c(quantization.spread_blocks, x, axis=blocked, block=block_size, length=length)

    chosen = gathered(codes, flat)
    middle = c.scalar(2 ** (bits - 1) if is_packed else 0, ir.INT32)
    y = _dequantized(c, chosen, spread(scales), spread(zeros) if zeros else middle)
    y = c(topi.where, c.reshape(exists, (flat.shape[0], *[1] * (y.ndim - 1 - axis))), y, 0)
    y = c.reshape(y, (*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]))
    return graph.narrowed(c.builder, y, dtype)


@contributed("QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    c: Context,
    words: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    *codings: Value | None,
    epsilon: float = 1e-12,
) -> list[Value]:
    """`codings` has the scales of the five quantised tensors, and then their zero points."""
    c.require(len(codings) == 10, "it needs five scales and five zero points")

    def decoded(x: Value, at: int) -> Value:
        if (step := codings[at]) is None:
            raise ir.CompileError("the node is not valid: one of its scales is left out")
        return dequantize(c, x, step, codings[at + 5])

    return fused.embed_layer_norm(
        c,
        words,
        segments,
        decoded(word_table, 0),
        decoded(position_table, 1),
        segment_table and decoded(segment_table, 2),
        decoded(scale, 3),
        decoded(shift, 4),
        mask,
        epsilon=epsilon,
    )


@contributed("DynamicQuantizeLSTM")
def quantized_lstm(
    c: Context,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h: Value | None,
    memory: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """ONNX Runtime also rounds the inputs and states to 8 bits. Here they stay floats."""

    def decoded(codes: Value, *coding: Value) -> Value:
        require_shape(c, codes, "weights", None, None, None)
        c.require(all(p.ndim in (1, 2) for p in coding), "it needs a scale for each direction")
        scales, zeros = (c.reshape(p, (*p.shape, 1, 1)[:3]) for p in coding)
        return _dequantized(c, layers.swapped(c, codes), scales, zeros)

    require_floats(c, x, w_scale, r_scale)
    return recurrent_layer(
        "LSTM",
        c,
        x,
        decoded(w, w_scale, w_zero),
        decoded(r, r_scale, r_zero),
        bias,
        lengths and integers(c, lengths),
        h,
        memory,
        peepholes,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
