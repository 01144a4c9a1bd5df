"""The layers that ONNX Runtime's optimisers fuse. They are taken apart, and fuse again later."""

from __future__ import annotations

import dataclasses
from typing import Any

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.activations import activate
from tensmith.frontends.onnx.contributed import contributed, integers, require_floats, require_shape
from tensmith.frontends.onnx.converter import Context, attributes_of, one_of
from tensmith.frontends.onnx.operators import layers, windows
from tensmith.frontends.onnx.operators.rotary import counting
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Value
from tensmith.graph.normalization import inverse_root_mean_square


def _sum(c: Context, x: Value, *others: Value | None) -> Value:
    require_floats(c, x)
    for other in filter(None, others):
        x = c.onto(topi.add, x, other)
    return x


@contributed("Gelu", "BiasGelu")
def gelu(c: Context, x: Value, bias: Value | None = None) -> Value:
    return c(topi.gelu, _sum(c, x, bias))


@contributed("FastGelu")
def fast_gelu(c: Context, x: Value, bias: Value | None = None) -> Value:
    return c(topi.gelu, _sum(c, x, bias), approximate=True)


@contributed("QuickGelu")
def quick_gelu(c: Context, x: Value, *, alpha: float = 1.702) -> Value:
    require_floats(c, x)
    return activate(c, x, "swish", [alpha])


@contributed("BiasSplitGelu")
def bias_split_gelu(c: Context, x: Value, bias: Value) -> Value:
    c.require(x.ndim > 0 and ir.equal(x.shape[-1] % 2, 0), f"{x.type} cannot be cut in halves")
    x, half = _sum(c, x, bias), x.shape[-1] // 2
    return c(topi.multiply, c.slice(x, -1, 0, half), c(topi.gelu, c.slice(x, -1, half, half)))


@contributed("BiasAdd")
def bias_add(c: Context, x: Value, bias: Value, skip: Value) -> Value:
    return _sum(c, x, bias, skip)


# Normalisations. Their statistics are float32 whatever the input is, so they narrow for themselves.


def _widened(c: Context, x: Value) -> Value:
    require_floats(c, x)
    return graph.widened(c.builder, x)


@contributed("SimplifiedLayerNormalization", exact=True, domain="")
def simplified_layer_norm(
    c: Context,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    x, wide = _widened(c, x), _widened(c, scale)
    y = layers.rms_norm(c, x, wide, axis=axis, epsilon=epsilon, stash_type=stash_type)
    inverse = inverse_root_mean_square(c, x, axis, epsilon)
    return [graph.narrowed(c.builder, y, scale.dtype), c.cast(inverse, element_type(stash_type))]


@contributed("SkipLayerNormalization", exact=True)
def skip_layer_norm(
    c: Context,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _sum(c, _widened(c, x), bias and _widened(c, bias), _widened(c, skip))
    y, *statistics = layers.layer_norm(c, total, scale, shift, epsilon=epsilon)
    y, total = (graph.narrowed(c.builder, part, x.dtype) for part in (y, total))
    return [y, *statistics, total]


@contributed("SkipSimplifiedLayerNormalization", exact=True)
def skip_simplified_layer_norm(
    c: Context,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _sum(c, _widened(c, x), bias and _widened(c, bias), _widened(c, skip))
    y, inverse = simplified_layer_norm(c, total, _widened(c, scale), epsilon=epsilon)
    y, total = (graph.narrowed(c.builder, part, x.dtype) for part in (y, total))
    mean = c(topi.full, shape=inverse.shape, value=ir.const(0, inverse.dtype))
    return [y, mean, inverse, total]


@contributed("EmbedLayerNormalization")
def embed_layer_norm(
    c: Context,
    words: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    def looked_up(table: Value, indices: Value) -> Value:
        require_shape(c, table, "table", None, None)
        return c(topi.take, table, indices)

    require_shape(c, words, "words", None, None)
    require_shape(c, mask, "mask", *words.shape)
    c.require((not segments) == (not segment_table), "it needs segments and their table together")
    total = _sum(
        c,
        looked_up(word_table, words),
        looked_up(position_table, positions or counting(c, words.shape[1])),
        segments and segment_table and looked_up(segment_table, segments),
    )
    if mask:
        ones = c.cast(c(topi.equal, integers(c, mask), 1), ir.INT32)
        lengths = c(topi.reduce_sum, ones, axes=(1,))
    else:
        lengths = c(topi.full, shape=words.shape[:1], value=ir.const(0, ir.INT32))
    return [layers.layer_norm(c, total, scale, shift, epsilon=epsilon)[0], lengths, total]


@contributed("GroupNorm", "SkipGroupNorm")
def group_norm(
    c: Context,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    require_shape(c, x, "input", None, None, None, None)
    if skip and skip.ndim == 2:
        skip = c.reshape(skip, (skip.shape[0], 1, 1, skip.shape[1]))
    elif skip and not channels_last:
        skip = c.move_axis(skip, 1, -1)
    axis = 3 if channels_last else 1
    total = _sum(c, c.move_axis(x, axis, 3), skip, bias)
    # From opset 21 on, the scales are for channels and not for groups.
    newest, first = dataclasses.replace(c, opset=21), c.channels_first(total)
    y = layers.group_norm(newest, first, scale, shift, num_groups=groups, epsilon=epsilon)
    if one_of(activation, "GroupNorm with activation", 0, 1):
        y = activate(c, y, "swish")
    return [c.move_axis(y, 1, axis), c.move_axis(total, 3, axis)]


# Products and convolutions


@contributed("FusedConv")
@attributes_of(windows.convolution)
def fused_convolution(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **window: Any,
) -> Value:
    y = windows.convolution(c, x, weights, bias, **window)
    y = _sum(c, y, residual)
    return activate(c, y, activation, activation_params) if activation else y


@contributed("NhwcConv")
@attributes_of(windows.convolution)
def channels_last_convolution(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    """The channels come last in the weights too."""
    y = fused_convolution(c, c.move_axis(x, -1, 1), c.move_axis(weights, -1, 1), bias, **window)
    return c.channels_last(y)


@contributed("FusedGemm")
def fused_gemm(
    c: Context,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    require_floats(c, a, b, bias)
    y = layers.gemm(c, a, b, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = activation_alpha, activation_gamma if activation == "Selu" else activation_beta
    return activate(c, y, activation, parameters) if activation else y


@contributed("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    c: Context,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Value:
    def arranged(x: Value, is_swapped: int, has_rows_first: int) -> Value:
        x = c.move_axis(x, 0, -2) if has_rows_first else x
        return layers.swapped(c, x) if is_swapped else x

    require_floats(c, a, b)
    y = c(topi.matmul, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else c(topi.multiply, y, alpha)
