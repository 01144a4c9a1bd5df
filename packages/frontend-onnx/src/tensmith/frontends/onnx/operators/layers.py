"""Dense layers and normalisations."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Value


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


def affine(c: Context, x: Value, scale: Value, bias: Value | None) -> Value:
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
        now = [laid_out(centre), laid_out(_mean_square(c, x, axes))]
        for old, new in zip(before, now, strict=True):
            mixed = c(
                topi.add, c(topi.multiply, old, momentum), c(topi.multiply, new, 1 - momentum)
            )
            running.append(c.reshape(c.cast(mixed, mean.dtype), mean.shape))
    factor = c(topi.divide, scale, c(topi.sqrt, c(topi.add, now[1], epsilon)))
    shift = bias if training_mode else c(topi.subtract, bias, c(topi.multiply, now[0], factor))
    return [affine(c, x, factor, shift), *running]


def _trailing(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(topi.resolve_axis(axis, x.ndim), x.ndim))


def _mean_square(c: Context, x: Value, axes: tuple[int, ...]) -> Value:
    return c(topi.reduce_mean, c(topi.multiply, x, x), axes=axes, keepdims=True)


def inverse_root_mean_square(c: Context, x: Value, axis: int, epsilon: float) -> Value:
    """Over all axes from `axis` on."""
    mean_square = _mean_square(c, x, _trailing(x, axis))
    return c(topi.reciprocal, c(topi.sqrt, c(topi.add, mean_square, epsilon)))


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
    wide, axes = _stashed(c, x, stash_type), _trailing(x, axis)
    y = c.cast(c(topi.standardize, wide, axes=axes, epsilon=epsilon), x.dtype)
    y = affine(c, y, scale, bias)
    if c.output_count == 1:
        return [y]
    mean = c(topi.reduce_mean, wide, axes=axes, keepdims=True)
    inverse = inverse_root_mean_square(c, c(topi.subtract, wide, mean), axis, epsilon)
    return [y, *(c.cast(part, element_type(stash_type)) for part in (mean, inverse))]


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
    inverse = inverse_root_mean_square(c, x, axis, epsilon)
    return affine(c, c.cast(c(topi.multiply, x, inverse), scale.dtype), scale, None)


@converts("InstanceNormalization")
def instance_norm(
    c: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    y = c(topi.standardize, x, axes=_trailing(x, 2), epsilon=epsilon)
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
    c.require(num_groups > 0 and x.ndim >= 2, f"{x.type} cannot be cut into {num_groups} groups")
    grouped = c.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    grouped = _stashed(c, grouped, stash_type)
    y = c.cast(c(topi.standardize, grouped, axes=_trailing(grouped, 2), epsilon=epsilon), x.dtype)
    if c.opset < 21:  # one scale for each group
        return c.reshape(affine(c, y, c.per_channel(scale, y), c.per_channel(bias, y)), x.shape)
    return affine(c, c.reshape(y, x.shape), c.per_channel(scale, x), c.per_channel(bias, x))
