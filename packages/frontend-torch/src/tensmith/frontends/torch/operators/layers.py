"""Products, normalisations, attention and recurrent layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.frontends.torch.context import Context, Operand, Sizes, converts, fixed
from tensmith.frontends.torch.operators.arithmetic import scaled
from tensmith.graph import Value, shaping, slicing
from tensmith.graph import normalization as norms
from tensmith.graph.attention import attend
from tensmith.graph.einsum import einsum
from tensmith.graph.recurrent import Cell, GruCell, LstmCell, Weights, recurrent
from tensmith.topi import matrices


@converts("matmul", "mm.default", "bmm.default", "mv", "dot")
def matmul(c: Context, a: Value, b: Value) -> Value:
    return c(topi.matmul, a, b)


@converts("linear")
def linear(c: Context, x: Value, weights: Value, bias: Value | None) -> Value:
    y = c(topi.matmul, x, c.move_axis(weights, 0, -1))
    return y if bias is None else c(topi.add, y, bias)


@converts("addmm.default", "baddbmm.default")
def add_product(
    c: Context, x: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand
) -> Value:
    y = scaled(c, c(topi.matmul, a, b), alpha)
    return y if beta == 0 else c(topi.add, y, scaled(c, x, beta))


@converts("addbmm")
def add_products(
    c: Context, x: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand
) -> Value:
    (batch, rows, depth), columns = a.shape, b.shape[2]
    a, b = (
        c.reshape(c.move_axis(a, 0, 1), (rows, batch * depth)),
        c.reshape(b, (batch * depth, columns)),
    )
    return add_product(c, x, a, b, beta=beta, alpha=alpha)


@converts("bilinear")
def bilinear(c: Context, a: Value, b: Value, weights: Value, bias: Value | None) -> Value:
    y = einsum(c.builder, "...i,oij,...j->...o", a, weights, b)
    return y if bias is None else c(topi.add, y, bias)


@converts("einsum")
def einstein_sum(c: Context, equation: str, operands: Sequence[Value], *, path: object) -> Value:
    return einsum(c.builder, equation, *map(c.tensor, operands))


converts("linalg_det")(lambda c, x: c(matrices.determinant, x))


@converts("native_layer_norm")
def native_layer_norm(
    c: Context, x: Value, shape: Sizes, scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    axes = norms.trailing(x, -len(shape))
    y = norms.affine(c, c(topi.standardize, x, axes=axes, epsilon=epsilon), scale, bias)
    return [y, *norms.statistics(c, x, axes, epsilon)]


@converts("rms_norm")
def rms_norm(
    c: Context, x: Value, shape: Sizes, scale: Value | None, epsilon: float | None
) -> Value:
    epsilon = float(x.dtype.info.eps) if epsilon is None else epsilon
    inverse = norms.inverse_root_mean_square(c, x, -len(shape), epsilon)
    return norms.affine(c, c(topi.multiply, x, inverse), scale, None)


def _per_channel(c: Context, x: Value, scale: Value | None, bias: Value | None) -> Value:
    return norms.affine(c, x, scale and c.per_channel(scale, x), bias and c.per_channel(bias, x))


@converts("native_group_norm")
def group_norm(
    c: Context,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    batch: ir.Dim,
    channels: ir.Dim,
    area: ir.Dim,
    groups: int,
    epsilon: float,
) -> list[Value]:
    parts = norms.grouped(c, x, *fixed([groups], "a count of groups"))
    axes = norms.trailing(parts, 2)
    y = c.reshape(c(topi.standardize, parts, axes=axes, epsilon=epsilon), x.shape)
    found = [c.reshape(s, parts.shape[:2]) for s in norms.statistics(c, parts, axes, epsilon)]
    return [_per_channel(c, y, scale, bias), *found]


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    c: Context,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value | None]:
    given = scale or c.full(mean.shape, 1), bias or c.full(mean.shape, 0), mean, variance
    scale, bias, mean, variance = (c.cast(vector, ir.FLOAT64) for vector in given)
    factor, shift = norms.scale_and_shift(c, scale, bias, mean, variance, epsilon)
    return [_per_channel(c, x, factor, shift), None, None]


@converts("_native_batch_norm_legit.no_stats")
def norm_by_batch(
    c: Context,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    """An instance norm arrives as this, with its batch among the channels."""
    axes = tuple(axis for axis in range(x.ndim) if axis != 1)
    y = _per_channel(c, c(topi.standardize, x, axes=axes, epsilon=epsilon), scale, bias)
    return [y, *(c.reshape(s, x.shape[1:2]) for s in norms.statistics(c, x, axes, epsilon))]


@converts("scaled_dot_product_attention")
def attention(
    c: Context,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
    enable_gqa: bool,
) -> Value:
    if dropout != 0:
        raise ir.UnsupportedError("attention with dropout; call .eval() on the module")
    factor = scale if isinstance(scale, int | float) and scale else None
    if scale is not None and factor is None:
        queries, factor = scaled(c, queries, scale), 1.0
    operands = [queries, keys, values]
    kept = 3 if enable_gqa else 2
    outer, guards = topi.broadcast_shapes(*(x.shape[:-kept] for x in operands))
    c.builder.require(guards)
    outer += queries.shape[-3:-2] * enable_gqa

    def in_four_axes(x: Value, kept: int) -> Value:
        """`[batch, heads, rows, columns]`. The last `kept` axes stay as they are."""
        x = c.reshape(x, (1,) * (len(outer) + 2 - x.ndim) + x.shape)
        if (shape := (*outer[: x.ndim - kept], *x.shape[-kept:])) != x.shape:
            x = shaping.expand(c, x, shape)
        return c.reshape(x, (ir.product(x.shape[:-3]), *(1, *x.shape)[-3:]))

    q, k, v = (in_four_axes(x, kept) for x in operands)
    mask = in_four_axes(mask, 3) if mask and len(outer) > 2 else mask
    visible = mask if mask and mask.dtype is ir.BOOL else None
    biases = [c.cast(mask, q.dtype)] if mask and not visible else []
    if is_causal and mask:
        raise ir.UnsupportedError("attention that is causal and has a mask")
    if is_causal:
        rows, columns = c.positions(q.shape[2]), c.positions(k.shape[2])
        visible = c(topi.less_equal, columns, c.reshape(rows, (q.shape[2], 1)))
    y = attend(
        c.builder,
        q,
        k,
        v,
        scale=factor,
        biases=biases,
        visible=visible,
        may_be_blind=_may_blind(mask),
    ).output
    return c.reshape(y, (*outer, *y.shape[2:]))


def _may_blind(mask: Value | None) -> bool:
    """Whether a mask may hide all keys from some query."""
    if mask is None or mask.data is None:
        return mask is not None
    seen = mask.data if mask.dtype is ir.BOOL else mask.data > -math.inf
    return not seen.any(axis=-1).all()


_SIGMOID, _TANH, _RELU = (
    functools.partial(lambda op, b, x: b.apply(op, x), op)
    for op in (topi.sigmoid, topi.tanh, topi.relu)
)
_CELLS: dict[str, tuple[Cell, tuple[int, ...]]] = {
    "lstm": (LstmCell([_SIGMOID, _TANH, _TANH]), (0, 3, 1, 2)),
    "gru": (GruCell([_SIGMOID, _TANH]), (1, 0, 2)),
    "rnn_tanh": (Cell([_TANH]), (0,)),
    "rnn_relu": (Cell([_RELU]), (0,)),
}
"""Each with the places, among PyTorch's, of its gates."""


@converts("tensmith::recurrent")
def recurrent_layers(
    c: Context,
    kind: str,
    x: Value,
    state: Sequence[Value],
    weights: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if train and dropout and layers > 1:
        raise ir.UnsupportedError("dropout in training; call .eval() on the module")
    (cell, order), backward = _CELLS[kind], (False, True)[: 1 + bidirectional]
    roles = Weights._fields[: 4 if has_biases else 2]
    each = len(weights) // layers // len(backward)

    def regated(w: Value) -> Value:
        gates = slicing.split_evenly(c, w, 1, len(order))
        return shaping.concatenate(c, [gates[at] for at in order], 1)

    x, lasts = c.move_axis(x, 0, 1) if batch_first else x, []
    for first in range(0, layers * len(backward), len(backward)):
        own = weights[first * each :][: each * len(backward)]
        stacks = [slicing.stack(c, own[at::each], 0) for at in range(each)]
        named = dict(zip(roles, map(regated, stacks), strict=False))
        w = Weights(**named, projection=stacks[-1] if each > len(roles) else None)
        start = [c.slice(part, 0, first, len(backward)) for part in state]
        y, last = recurrent(c.builder, cell, x, w, start, backward)
        x = c.reshape(c.move_axis(y, 1, 2), (*x.shape[:2], len(backward) * y.shape[3]))
        lasts.append(last)
    joined = [shaping.concatenate(c, parts, 0) for parts in zip(*lasts, strict=True)]
    return [c.move_axis(x, 0, 1) if batch_first else x, *joined]
