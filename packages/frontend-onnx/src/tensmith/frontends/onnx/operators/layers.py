"""Dense layers and normalisations."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value


@converts("MatMul")
def matmul(c: Context, a: Value, b: Value) -> Value:
    return c(topi.matmul, a, b)


@converts("Gemm")
def gemm(
    c: Context,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        if not x.dtype.is_float and not factor.is_integer():
            raise ir.UnsupportedError("Gemm of integers with a fractional alpha or beta")
        return x if factor == 1 else c(topi.multiply, x, factor)

    def swapped(x: Value) -> Value:
        return c(topi.transpose, x, axes=(*range(x.ndim - 2), *range(x.ndim)[:-3:-1]))

    fits = b.ndim == 2 and (a.ndim == 2 or c.opset >= 29)  # which lets `a` have any rank
    c.require(fits, f"it needs two matrices, not {a.type} and {b.type}")
    y = scaled(c(topi.matmul, swapped(a) if transA else a, swapped(b) if transB else b), alpha)
    return y if bias is None or beta == 0 else c.onto(topi.add, y, scaled(bias, beta))


def _affine(c: Context, x: Value, scale: Value, bias: Value | None) -> Value:
    y = c.onto(topi.multiply, x, c.cast(scale, x.dtype))
    return y if bias is None else c.onto(topi.add, y, c.cast(bias, x.dtype))


@converts("BatchNormalization")
def batch_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    one_of(training_mode, "BatchNormalization with training_mode", 0)
    one_of(spatial, "BatchNormalization with spatial", 1)
    scale, bias, mean, variance = (
        c.per_channel(c.cast(v, ir.FLOAT64), x) for v in (scale, bias, mean, variance)
    )
    factor = c(topi.divide, scale, c(topi.sqrt, c(topi.add, variance, epsilon)))
    shift = c(topi.subtract, bias, c(topi.multiply, mean, factor))
    return _affine(c, x, factor, shift)


def _trailing(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(topi.resolve_axis(axis, x.ndim), x.ndim))


def _inverse_root_mean_square(c: Context, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    mean_square = c(topi.reduce_mean, c(topi.multiply, x, x), axes=axes, keepdims=True)
    return c(topi.reciprocal, c(topi.sqrt, c(topi.add, mean_square, epsilon)))


@converts("LayerNormalization")
def layer_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    one_of(stash_type, "LayerNormalization with stash_type", 1)
    axes = _trailing(x, axis)
    y = _affine(c, c(topi.standardize, x, axes=axes, epsilon=epsilon), scale, bias)
    if c.output_count == 1:
        return [y]
    mean = c(topi.reduce_mean, x, axes=axes, keepdims=True)
    inverse = _inverse_root_mean_square(c, c(topi.subtract, x, mean), axes, epsilon)
    return [y, c.cast(mean, ir.FLOAT32), c.cast(inverse, ir.FLOAT32)]


@converts("RMSNormalization")
def rms_norm(
    c: Context,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    one_of(stash_type, "RMSNormalization with stash_type", 1)
    inverse = _inverse_root_mean_square(c, x, _trailing(x, axis), epsilon)
    return _affine(c, c.cast(c(topi.multiply, x, inverse), scale.dtype), scale, None)


@converts("InstanceNormalization")
def instance_norm(
    c: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    y = c(topi.standardize, x, axes=_trailing(x, 2), epsilon=epsilon)
    return _affine(c, y, c.per_channel(scale, x), c.per_channel(bias, x))


@converts("GroupNormalization")
def group_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    one_of(stash_type, "GroupNormalization with stash_type", 1)
    c.require(num_groups > 0 and x.ndim >= 2, f"{x.type} cannot be cut into {num_groups} groups")
    grouped = c.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y = c(topi.standardize, grouped, axes=_trailing(grouped, 2), epsilon=epsilon)
    if c.opset < 21:  # one scale for each group
        return c.reshape(_affine(c, y, c.per_channel(scale, y), c.per_channel(bias, y)), x.shape)
    return _affine(c, c.reshape(y, x.shape), c.per_channel(scale, x), c.per_channel(bias, x))
