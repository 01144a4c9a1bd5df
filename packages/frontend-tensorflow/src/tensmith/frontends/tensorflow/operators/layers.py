"""Products and normalisations."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operators.windows import are_channels_first
from tensmith.graph import Value, counting, layers, normalization
from tensmith.graph.einsum import einsum
from tensmith.topi import matrices


def _product(c: Context, a: Value, b: Value, turns: tuple[bool, bool]) -> Value:
    c.require(a.ndim > 1 and b.ndim > 1, f"it needs matrices, not {a.type} and {b.type}")
    a, b = (c.move_axis(x, -1, -2) if turn else x for x, turn in zip((a, b), turns, strict=True))
    return counting.product(c, a, b)


@converts("MatMul")
def matmul(c: Context, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    return _product(c, a, b, (transpose_a, transpose_b))


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    c: Context,
    a: Value,
    b: Value,
    *,
    adj_x: bool,
    adj_y: bool,
    Tout: int = 0,  # noqa: N803
) -> Value:
    if Tout:
        a, b = (c.cast(x, schema.element_type(Tout).wide) for x in (a, b))
    return _product(c, a, b, (adj_x, adj_y))


@converts("Einsum")
def einstein_sum(c: Context, *operands: Value, equation: str) -> Value:
    return einsum(c.builder, equation, *operands)


@converts("MatrixDeterminant")
def determinant(c: Context, x: Value) -> Value:
    return c(matrices.determinant, x)


def _along_channels(c: Context, vector: Value, x: Value, is_first: bool) -> Value:
    c.require(vector.ndim == 1 <= x.ndim, f"{vector.type} does not fit the channels of {x.type}")
    return c.per_channel(vector, x) if is_first else vector


@converts("BiasAdd", "BiasAddV1")
def bias_add(c: Context, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return c.onto(topi.add, x, _along_channels(c, bias, x, are_channels_first(data_format)))


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
) -> list[Value]:
    """Keras 2 spells layer norm with the training mode. Its last results serve only gradients."""
    is_first, running = are_channels_first(data_format), [mean, variance]
    if is_training:
        axes = tuple(at for at in range(x.ndim) if at != (1 if is_first else x.ndim - 1))
        centre = c(topi.reduce_mean, x, axes=axes, keepdims=True)
        x = c(topi.subtract, x, centre)
        variance = c.reshape(normalization.mean_square(c, x, axes), scale.shape)
        mean, count = c.builder.constant(0, x.dtype), ir.product(x.shape[at] for at in axes)
        unbiased = ir.cast(count, x.dtype) / ir.cast(ir.maximum(count - 1, 1), x.dtype)
        now = [
            c.reshape(centre, scale.shape),
            c(topi.multiply, variance, c.scalar(unbiased, x.dtype)),
        ]
        running = [
            _blended(c, *pair, exponential_avg_factor) for pair in zip(running, now, strict=True)
        ]
    factors = normalization.scale_and_shift(c, scale, bias, mean, variance, epsilon)
    y = normalization.affine(c, x, *(_along_channels(c, v, x, is_first) for v in factors))
    return [y, *running, *running, mean]


def _blended(c: Context, old: Value, new: Value, share: float) -> Value:
    if share == 1:  # in which case `old` may be empty
        return new
    return c(topi.add, c(topi.multiply, old, 1 - share), c(topi.multiply, new, share))


@converts("LRN")
def local_response_norm(
    c: Context, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    axis, size = topi.resolve_axis(-1, x.ndim), 2 * depth_radius + 1
    return layers.local_response_norm(c.builder, x, axis, size, bias=bias, gain=alpha, beta=beta)
