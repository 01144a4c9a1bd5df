"""Dense layers and normalisations."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Value
from tensmith.graph import normalization as norms
from tensmith.graph.normalization import affine, trailing


@converts("MatMul")
def matmul(c: Context, a: Value, b: Value) -> Value:
    return c(topi.matmul, a, b)


def swapped(c: Context, x: Value) -> Value:
    """A matrix transposed. A vector stays as it is."""
    return c(topi.transpose, x, axes=(*range(x.ndim - 2), *range(x.ndim)[:-3:-1]))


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
        return x if factor == 1 else c(topi.multiply, x, factor)

    fits = b.ndim == 2 and (a.ndim == 2 or c.opset >= 29)  # which lets `a` have any rank
    c.require(fits, f"it needs two matrices, not {a.type} and {b.type}")
    y = c(topi.matmul, swapped(c, a) if transA else a, swapped(c, b) if transB else b)
    lowest, highest = y.dtype.limits
    is_exact = y.dtype.is_float or all(n % 1 == 0 and lowest <= n < highest for n in (alpha, beta))
    y = scaled(y if is_exact else c.cast(y, ir.FLOAT64), alpha)
    if bias is not None and beta != 0:
        y = c.onto(topi.add, y, scaled(c.cast(bias, y.dtype), beta))
    return c.cast(y, a.dtype)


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
) -> list[Value]:
    def laid_out(statistic: Value) -> Value:
        statistic = c.cast(statistic, ir.FLOAT64)
        if spatial:
            return c.per_channel(statistic, x)
        return c.reshape(statistic, x.shape[1:])

    scale, bias, *before = map(laid_out, (scale, bias, mean, variance))
    now, running = before, []
    if training_mode:
        axes = tuple(axis for axis in range(x.ndim) if axis != 1)
        centre = c(topi.reduce_mean, x, axes=axes, keepdims=True)
        x = c(topi.subtract, x, centre)
        now = [laid_out(centre), laid_out(norms.mean_square(c, x, axes))]
        for old, new in zip(before, now, strict=True):
            mixed = c(
                topi.add, c(topi.multiply, old, momentum), c(topi.multiply, new, 1 - momentum)
            )
            running.append(c.reshape(c.cast(mixed, mean.dtype), mean.shape))
    factor, shift = norms.scale_and_shift(c, scale, bias, now[0], now[1], epsilon)
    return [affine(c, x, factor, bias if training_mode else shift), *running]


def _stashed(c: Context, x: Value, stash_type: int) -> Value:
    """`x` in the type in which to normalise it. That is never less precise than its own."""
    dtype = element_type(stash_type)
    c.require(dtype.is_float, f"its stash_type cannot be {dtype}")
    return c.cast(x, max(x.dtype, dtype.wide, key=lambda kind: kind.bits))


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
    wide, axes = _stashed(c, x, stash_type), trailing(x, axis)
    y = c.cast(c(topi.standardize, wide, axes=axes, epsilon=epsilon), x.dtype)
    y = affine(c, y, scale, bias)
    if c.output_count == 1:
        return [y]
    found = norms.statistics(c, wide, axes, epsilon)
    return [y, *(c.cast(part, element_type(stash_type)) for part in found)]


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
    x = _stashed(c, x, stash_type)
    inverse = norms.inverse_root_mean_square(c, x, axis, epsilon)
    return affine(c, c.cast(c(topi.multiply, x, inverse), scale.dtype), scale, None)


@converts("InstanceNormalization")
def instance_norm(
    c: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    y = c(topi.standardize, x, axes=trailing(x, 2), epsilon=epsilon)
    return affine(c, y, c.per_channel(scale, x), c.per_channel(bias, x))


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
    grouped = _stashed(c, norms.grouped(c, x, num_groups), stash_type)
    y = c.cast(c(topi.standardize, grouped, axes=trailing(grouped, 2), epsilon=epsilon), x.dtype)
    if c.opset < 21:  # one scale for each group
        return c.reshape(affine(c, y, c.per_channel(scale, y), c.per_channel(bias, y)), x.shape)
    return affine(c, c.reshape(y, x.shape), c.per_channel(scale, x), c.per_channel(bias, x))
