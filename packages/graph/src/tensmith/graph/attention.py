"""Attention as separate nodes, for all frontends to share. Fusion makes one kernel of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensmith import ir, te, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.graph.sizes import stretched
from tensmith.topi import attention


class Attended(NamedTuple):
    """Each is `[batch, heads, queries, ...]`. Reading more than `output` prevents the fusion."""

    output: Value
    scores: Value
    weights: Value


def attend(
    b: Builder,
    queries: Value,
    keys: Value,
    values: Value,
    *,
    scale: float | None = None,
    cap: float = 0,
    biases: Sequence[Value] = (),
    visible: Value | None = None,
    sinks: Value | None = None,
    may_be_blind: bool = False,
) -> Attended:
    """Scaled dot-product attention over tensors of `[batch, heads, length, width]`.

    Runs of neighbouring heads may share their keys and values. The scores are squashed to within
    `cap`, if there is one, and `biases` are added. Only `visible` keys count, and `sinks` is the
    score of a further key whose value is 0. Those three broadcast to the scores. A query that sees
    no key gives zeros if it `may_be_blind`, and otherwise NaN.
    """
    message = f"{queries.type}, {keys.type} and {values.type} are not queries, keys and values"
    ir.require(queries.ndim == keys.ndim == values.ndim == 4 and queries.dtype.is_float, message)
    (batch, heads, length, width), (_, shared, count, _) = queries.shape, keys.shape
    b.require(ir.require(shared > 0, message))
    fits = ir.equal(batch, keys.shape[0]) & ir.equal(heads % shared, 0)
    b.require(ir.require(fits & ir.all_of(map(ir.equal, keys.shape[:3], values.shape)), message))
    shape, dtype = (batch, heads, length, count), queries.dtype

    def reshaped(x: Value, *sizes: ir.Dim) -> Value:
        return b.apply(topi.reshape, x, shape=ir.as_shape(sizes))

    def grouped(x: Value) -> Value:
        """With an axis for the heads that share keys, which then count as rows of one product."""
        first, own, *rest = (1,) * (4 - x.ndim) + x.shape
        groups = (own, 1) if own in (1, shared) else (shared, heads // shared)
        return x if heads == shared else reshaped(x, first, *groups, *rest)

    def fitted(x: Value) -> Value:
        x = stretched(b, x, shape) if x.ndim <= len(shape) else x
        pairs = zip(x.shape[::-1], shape[::-1], strict=False)
        fits = x.ndim <= len(shape) and ir.all_of(ir.equal(m, n) for m, n in pairs if m != 1)
        b.require(ir.require(fits, f"{x.type} must broadcast to {ir.format_shape(shape)}"))
        return grouped(x)

    factor = ir.const(scale, dtype) if scale else 1 / te.sqrt(ir.cast(width, dtype))
    keys = b.apply(topi.transpose, keys, axes=(0, 1, 3, 2))
    scores = b.apply(topi.matmul, grouped(queries), grouped(keys))
    scores = b.apply(topi.multiply, scores, b.literal([factor / (cap or 1)], (), dtype))
    if cap:
        scores = b.apply(topi.multiply, b.apply(topi.tanh, scores), b.constant(cap, dtype))
    for bias in biases:
        scores = b.apply(topi.add, scores, fitted(bias))
    if visible:
        scores = b.apply(topi.where, fitted(visible), scores, b.constant(-math.inf, dtype))
    if sinks:
        weights = b.apply(attention.softmax_with_sink, scores, fitted(sinks))
    else:
        softmax = attention.softmax_or_zeros if may_be_blind else topi.softmax
        weights = b.apply(softmax, scores, axes=(scores.ndim - 1,))
    output = b.apply(topi.matmul, weights, grouped(values))
    return Attended(*(reshaped(x, *shape[:3], x.shape[-1]) for x in (output, scores, weights)))
