"""Reductions, running totals and normalisations."""

from __future__ import annotations

import numpy as np

from fuzz.generator import Generator
from fuzz.oracles import REFERENCE, RUNTIME
from fuzz.steps import step
from fuzz.tensors import Tensor, least, need, static


@step("ReduceSum ReduceMax ReduceMean", 2.5)
@step("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMin ReduceProd ReduceSumSquare")
def reduce(g: Generator, op: str, x: Tensor) -> Tensor:
    axes = g.axes(x.ndim) if x.ndim and g.chance(0.85) else None
    if not x.is_float and op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean"):
        # ONNX does not say in which type these are worked out, nor what no integer stands for.
        need(x.magnitude < 50 and x.filled and "Log" not in op)
    y = g.node(op, x, axes=axes, keepdims=g.flag(), noop_with_empty_axes=g.flag())
    # It adds and multiplies integers in float64 and saturates, where Tensmith wraps.
    g.distrust(RUNTIME, not y.is_float and not y.disputed and max(x.magnitude, y.magnitude) > 2**30)
    return y


@step("ArgMax ArgMin", ranks=(1, 6))
def position(g: Generator, op: str, x: Tensor) -> Tensor:
    axis = g.axis(x.ndim)
    need(least(x.dims[axis]))
    return g.node(op, x, axis=axis, keepdims=g.flag(), select_last_index=g.flag())


@step("CumSum CumProd", 1.5, ranks=(1, 6))
def running(g: Generator, op: str, x: Tensor) -> Tensor:
    axis = g.argument(g.axis(x.ndim), g.axis(x.ndim), dtype=g.choice(["int32", "int64"]))
    return g.node(op, x, axis, exclusive=g.flag(), reverse=g.flag())


@step("Softmax", 3, ranks=(1, 6))
@step("LogSoftmax Hardmax LpNormalization", ranks=(1, 6))
def along_axis(g: Generator, op: str, x: Tensor) -> Tensor:
    if op == "Hardmax" and g.opset < 13:
        g.distrust(REFERENCE, True)  # it does not flatten, as these opsets do
        need(not x.has_nan)  # the greatest element, as in ArgMax, but ONNX Runtime skips it
    return g.node(op, x, axis=g.axis(x.ndim), p=g.maybe(1, 2))


@step("GlobalAveragePool GlobalMaxPool GlobalLpPool", ranks=(3, 5))
def global_pool(g: Generator, op: str, x: Tensor) -> Tensor:
    need(all(map(least, x.dims[2:])))
    return g.node(op, x, p=g.maybe(1, 2, 3))


@step("LayerNormalization RMSNormalization", 2, ranks=(1, 6))
def layer_norm(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, layer = g.axis(x.ndim), op == "LayerNormalization"
    scale, bias = (g.weights(x.dims[axis:], x.dtype) for _ in range(2))
    count = g.choice([1, 1, 3]) if layer else 1
    return g.many(count, op, x, scale, g.maybe(bias) if layer else None, axis=axis, epsilon=0.5)[0]


@step("BatchNormalization", 3, ranks=(2, 5))
@step("InstanceNormalization GroupNormalization", 1.5, ranks=(3, 5))
def channel_norm(g: Generator, op: str, x: Tensor) -> Tensor:
    dims, groups = x.dims[1:2], None
    if op == "GroupNormalization":
        groups = g.choice([n for n in (1, 2, 3, 4) if static(dims[0]) % n == 0])
    inputs = [x, g.weights(dims, x.dtype), g.weights(dims, x.dtype)]
    if op != "BatchNormalization":
        return g.node(op, *inputs, epsilon=0.5, num_groups=groups)
    inputs += [g.weights(dims, x.dtype), g.among([0, 0.5, 1, 3], dims, x.dtype)]
    training = g.opset >= 14 and g.chance(0.2)
    return g.many(1 + 2 * training, op, *inputs, epsilon=0.5, training_mode=int(training))[0]


@step("MeanVarianceNormalization", 0.7, ranks=(2, 5))
def standardise(g: Generator, op: str, x: Tensor) -> Tensor:
    axes = sorted(axis % x.ndim for axis in g.axes(x.ndim))
    # The definition's variance is a difference of squares, which is all rounding when it is small.
    need(x.filled and all((y.var(tuple(axes)) > 0.3).all() for y in x.values))
    return g.node(op, x, axes=axes)


@step("LRN", 0.7, ranks=(4, 4))
def local_response(g: Generator, op: str, x: Tensor) -> Tensor:
    g.distrust(REFERENCE, x.dims[0] != x.dims[1])  # it takes the batch size for the channels'
    return g.node(op, x, size=g.choice([1, 3, 5]), alpha=0.5, beta=g.maybe(0.5), bias=g.maybe(2.0))


@step("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", ranks=(2, 4))
def loss(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled)
    # The function body of LogSoftmax makes a row with +inf all NaN, but the oracles' losses do not.
    need(op != "SoftmaxCrossEntropyLoss" or not any(np.isposinf(y).any() for y in x.values))
    batch, classes, *rest = x.dims
    labels = g.among(range(least(classes)), [batch, *rest], g.choice(["int32", "int64"]))
    weights = g.maybe(g.among([0.5, 1, 2], [classes], x.dtype))
    reduction = g.maybe("none", "sum", "mean")
    return g.node(op, x, labels, weights, reduction=reduction, ignore_index=g.maybe(1, -1))
