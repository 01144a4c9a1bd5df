"""Random numbers, and dropout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith import graph, ir, topi
from tensmith.frontends.onnx import schema
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Operand, Value
from tensmith.topi import random

Ints = tuple[int, ...]


def _draw(c: Context, seed: float | None) -> ir.Shape:
    return c.builder.draw(None if seed is None else int(np.float64(seed).view(np.int64)))


def _result_type(c: Context, op_type: str, code: int | None, like: Value | None = None) -> ir.DType:
    dtype = element_type(code) if code is not None else like.dtype if like else ir.FLOAT32
    schema.check_result(op_type, c.opset, dtype)
    return dtype


@converts("RandomUniform", "RandomUniformLike", exact=True)
def uniform(
    c: Context,
    like: Value | None = None,
    *,
    shape: Ints = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    kind, sizes = _result_type(c, "RandomUniform", dtype, like), like.shape if like else shape
    return c(random.uniform, shape=sizes, draw=_draw(c, seed), dtype=kind, low=low, high=high)


@converts("RandomNormal", "RandomNormalLike", exact=True)
def normal(
    c: Context,
    like: Value | None = None,
    *,
    shape: Ints = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    kind, sizes = _result_type(c, "RandomNormal", dtype, like), like.shape if like else shape
    return c(random.normal, shape=sizes, draw=_draw(c, seed), dtype=kind, mean=mean, scale=scale)


@converts("Multinomial")
def multinomial(
    c: Context, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    kind = _result_type(c, "Multinomial", dtype)
    return c(random.categorical, logits, count=sample_size, draw=_draw(c, seed), dtype=kind)


def _happens(c: Context, chance: Value, shape: ir.Shape, draw: ir.Shape) -> Value:
    return c(topi.less, c(random.uniform, shape=shape, draw=draw, dtype=chance.dtype), chance)


@converts("Bernoulli", exact=True)
def bernoulli(
    c: Context, chance: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    """The function body compares in a narrow type too, which would round small chances away."""
    ones = _happens(c, c.cast(chance, chance.dtype.wide), chance.shape, _draw(c, seed))
    return c.cast(ones, _result_type(c, "Bernoulli", dtype, chance))


@converts("Dropout")
def dropout(
    c: Context,
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
) -> Sequence[Operand]:
    def infer(b: graph.Builder) -> list[Value]:
        kept = ir.const(1, ir.BOOL if c.opset >= 10 else x.dtype)
        return [x, b.apply(topi.full, shape=x.shape, value=kept)] if c.output_count > 1 else [x]

    def train(b: graph.Builder) -> list[Value]:
        inner = c.within(b)
        chance = ratio if isinstance(ratio, Value) else inner.scalar(0.5, x.dtype)
        chance = inner.reshape(inner.cast(chance, x.dtype), ())
        mask = inner(topi.bitwise_not, _happens(inner, chance, x.shape, b.draw(seed)))
        scale = inner(topi.reciprocal, inner(topi.subtract, 1, chance))
        return [inner(topi.where, mask, inner(topi.multiply, x, scale), 0), mask][: c.output_count]

    if training_mode is None:
        return infer(c.builder)
    return graph.branch(c.builder, graph.truth(c.builder, training_mode), train, infer)
