"""ONNX Runtime's attention operators. The standard one is expanded from its function body."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.frontends.onnx.contributed import contributed, integers, refuse_given, require_shape
from tensmith.frontends.onnx.converter import Context, one_of
from tensmith.frontends.onnx.operators.layers import rms_norm
from tensmith.frontends.onnx.operators.rotary import counting, cut_into_heads, rotary_embedding
from tensmith.graph import Value
from tensmith.graph.attention import Attended, attend
from tensmith.topi.attention import extend_cache


def _split_heads(c: Context, x: Value, heads: int) -> Value:
    return c.move_axis(cut_into_heads(c, x, heads), 2, 1)


def _join_heads(c: Context, x: Value) -> Value:
    batch, heads, length, width = x.shape
    return c.reshape(c.move_axis(x, 1, 2), (batch, length, heads * width))


def _split(c: Context, x: Value, widths: Sequence[ir.Dim]) -> list[Value]:
    fits = x.ndim > 0 and ir.equal(x.shape[-1], sum(widths))
    c.require(fits, f"{x.type} cannot be cut into parts of {ir.format_shape(widths)}")
    starts = itertools.accumulate(widths, initial=0)
    return [c.slice(x, -1, start, width) for start, width in zip(starts, widths, strict=False)]


def _unstacked(c: Context, x: Value, axis: int, count: int) -> list[Value]:
    c.require(x.ndim == 5 and ir.equal(x.shape[axis], count), f"{x.type} must pack {count} tensors")
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [c.reshape(c.slice(x, axis, at, 1), shape) for at in range(count)]


def _is_kept(c: Context, mask: Value, batch: ir.Dim, count: ir.Dim) -> Value:
    """From a mask of ones and zeros, or from where each item's keys end and perhaps then start."""
    mask = integers(c, mask)
    if mask.ndim in (2, 3):
        shape = (mask.shape[0], 1, *[1] * (3 - mask.ndim), *mask.shape[1:])
        return c.reshape(c(topi.less, 0, mask), shape)
    if mask.ndim != 1 or mask.shape[0] == ir.as_dim(3 * batch + 2):
        raise ir.UnsupportedError("an attention mask of four axes, or of running totals")
    size, keys = mask.shape[0], counting(c, count)
    has_starts = ir.equal(size, 2 * batch)
    c.require(has_starts | ir.equal(size, batch), f"a mask of {mask.type} must fit the batch")
    ends, rest = (
        c.reshape(c.slice(mask, 0, at, batch), (batch, 1, 1, 1)) for at in (0, size - batch)
    )
    starts = c(topi.where, c.scalar(has_starts, ir.BOOL), rest, 0)
    return c(topi.bitwise_and, c(topi.less_equal, starts, keys), c(topi.less, keys, ends))


def _attend(
    c: Context,
    parts: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    filler: float,
    scale: float,
    is_causal: bool,
) -> tuple[Attended, list[Value]]:
    """The result, and the keys and values with those of the `past` before them."""
    queries, *present = parts
    if past:
        present = [c(topi.concatenate, *pair, axis=2) for pair in zip(past, present, strict=True)]
    (batch, _, length, _), count = queries.shape, present[0].shape[2]
    biases, visible = [bias] if bias else [], None
    if mask:
        kept = _is_kept(c, mask, batch, count)
        biases.append(c(topi.where, kept, 0, c.scalar(filler, queries.dtype)))
    if is_causal:
        first = c.scalar(past[0].shape[2] if past else 0, ir.INT64)
        positions = c(topi.add, c.reshape(counting(c, length), (length, 1)), first)
        visible = c(topi.less_equal, counting(c, count), positions)
    keys, values = present
    result = attend(c.builder, queries, keys, values, scale=scale, biases=biases, visible=visible)
    return result, present


def self_attention(
    c: Context,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    heads: int,
    widths: Sequence[ir.Dim],
    *,
    filler: float,
    scale: float,
    is_causal: bool,
) -> list[Value]:
    """`projected` holds the queries, keys and values. The past and the present stack those two."""
    require_shape(c, projected, "projected input", None, None, None)
    c.require(len(widths) in (0, 3), f"{list(widths)} must be three sizes")
    parts = _split(c, projected, widths or [projected.shape[2] // 3] * 3)
    parts, before = [_split_heads(c, x, heads) for x in parts], past and _unstacked(c, past, 0, 2)
    result, present = _attend(
        c, parts, before or [], mask, bias, filler=filler, scale=scale, is_causal=is_causal
    )
    y = _join_heads(c, result.output)
    if not past and present[0].shape != present[1].shape:
        return [y]
    return [y, c(topi.concatenate, *(c.reshape(x, (1, *x.shape)) for x in present), axis=0)]


@contributed("Attention")
def attention(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    refuse_given("Attention", do_rotary=do_rotary, a_shared_buffer=past_present_share_buffer)
    require_shape(c, weights, "weights", None, None)
    require_shape(c, bias, "bias", weights.shape[1])
    projected = c(topi.matmul, x, weights)
    return self_attention(
        c,
        c(topi.add, projected, bias) if bias else projected,
        mask,
        past,
        attention_bias,
        num_heads,
        qkv_hidden_sizes,
        filler=mask_filter_value,
        scale=scale,
        is_causal=bool(unidirectional),
    )


@contributed("MultiHeadAttention")
def multi_head_attention(
    c: Context,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    refuse_given("MultiHeadAttention", a_shared_buffer=past_sequence_length or cache_indirection)
    past = [x for x in (past_key, past_value) if x]
    c.require(len(past) != 1, "it needs both past keys and past values, or neither")
    if key is None:
        parts = _unstacked(c, query, 3, 3)
    elif value is None:
        parts = [cut_into_heads(c, query, num_heads), *_unstacked(c, key, 3, 2)]
    else:
        parts = [
            c.move_axis(x, 1, 2) if x.ndim == 4 else cut_into_heads(c, x, num_heads)
            for x in (query, key, value)
        ]
    if bias:
        shifts = _split(c, bias, [x.shape[2] * x.shape[3] for x in parts])
        for at in range(1 if key and key.ndim == 4 else 3):  # cached keys have their bias already
            parts[at] = c(topi.add, parts[at], c.reshape(shifts[at], parts[at].shape[2:]))
    result, present = _attend(
        c,
        [c.move_axis(x, 2, 1) for x in parts],
        past,
        mask,
        attention_bias,
        filler=mask_filter_value,
        scale=scale,
        is_causal=bool(unidirectional),
    )
    return [_join_heads(c, result.output), *present, result.scores]


@contributed("GroupQueryAttention")
def group_query_attention(
    c: Context,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    """The cache may be longer than what it holds. Each item's new tokens end at its last position,
    except in a first prompt, which fills the total length and is padded on the right.
    """
    refuse_given(
        "GroupQueryAttention", k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens
    )
    require_shape(c, query, "queries", None, None, None)
    counts, (batch, length, packed) = (num_heads, kv_num_heads, kv_num_heads), query.shape
    c.require(min(counts) > 0 and (not key) == (not value), "it needs heads, keys and values")
    widths = [packed // sum(counts) * count for count in counts]
    parts = [query, key, value] if key and value else _split(c, query, widths)
    parts = [_split_heads(c, x, count) for x, count in zip(parts, counts, strict=True)]

    total = c.size(integers(c, total_length), "its total length", 0)
    last = c.reshape(integers(c, last_positions), (batch, 1))
    is_first = c.scalar(ir.equal(total, length), ir.BOOL)
    starts = c(topi.where, is_first, 0, c(topi.subtract, last, c.scalar(length - 1, ir.INT64)))
    positions = turns = c(topi.add, starts, steps := counting(c, length))
    if position_ids:
        require_shape(c, position_ids := integers(c, position_ids), "positions", None, None)
        first = c.slice(c.slice(position_ids, 0, 0, 1), 1, 0, 1)
        turns = c(topi.where, is_first, c(topi.add, first, steps), position_ids)
    norms = (q_norm_weight, q_norm_epsilon), (k_norm_weight, k_norm_epsilon)
    for at, (weight, epsilon) in enumerate(norms):
        if weight:
            parts[at] = rms_norm(c, parts[at], weight, epsilon=epsilon or qk_norm_epsilon)
        if do_rotary and cos and sin and cos.ndim == 2:
            operands, width = (parts[at], cos, sin, turns), 2 * cos.shape[1]
            parts[at] = rotary_embedding(
                c, *operands, interleaved=rotary_interleaved, rotary_embedding_dim=width
            )
        else:
            c.require(not do_rotary, "it needs matrices of cosines and sines")

    def extended(past: Value | None, new: Value) -> Value:
        require_shape(c, past := past or c.slice(new, 2, 0, 0), "cache", None, None, None, None)
        size = ir.as_dim(ir.maximum(total, past.shape[2]))
        return c(extend_cache, past, new, c.reshape(starts, (batch,)), length=size)

    present = [extended(past_key, parts[1]), extended(past_value, parts[2])]
    keys, values = (c.slice(x, 2, 0, total) for x in present)
    times, latest = counting(c, total), c.reshape(last, (batch, 1, 1, 1))
    if causal:
        latest = c(topi.minimum, latest, c.reshape(positions, (batch, 1, length, 1)))
    visible = c(topi.less_equal, times, latest)
    if local_window_size >= 0:
        c.require(causal and local_window_size > 0, "only a causal window of keys is valid")
        is_near = c(topi.less, c(topi.subtract, latest, local_window_size), times)
        visible = c(topi.bitwise_and, visible, is_near)
    sinks = c.scalar(0, query.dtype) if smooth_softmax == 1 else None
    result = attend(
        c.builder,
        parts[0],
        keys,
        values,
        scale=scale,
        cap=softcap,
        biases=[c.slice(attention_bias, -1, 0, total)] if attention_bias else [],
        visible=visible,
        sinks=c.reshape(head_sink, (num_heads, 1, 1)) if head_sink else sinks,
    )
    outputs = [_join_heads(c, result.output), *present]
    shown = one_of(qk_output, "GroupQueryAttention with qk_output", 0, 2)
    return [*outputs, result.weights] if shown else outputs
