"""The parts of normalisations, for all frontends to share. The channels are axis 1."""

from __future__ import annotations

from tensmith import topi
from tensmith.graph.context import Context
from tensmith.graph.core import Value


def trailing(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(topi.resolve_axis(axis, x.ndim), x.ndim))


def affine(c: Context, x: Value, scale: Value | None, bias: Value | None) -> Value:
    y = x if scale is None else c.onto(topi.multiply, x, c.cast(scale, x.dtype))
    return y if bias is None else c.onto(topi.add, y, c.cast(bias, x.dtype))


def scale_and_shift(
    c: Context, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> tuple[Value, Value]:
    """What `affine` takes to do a batch norm."""
    factor = c(topi.divide, scale, c(topi.sqrt, c(topi.add, variance, epsilon)))
    return factor, c(topi.subtract, bias, c(topi.multiply, mean, factor))


def mean_square(c: Context, x: Value, axes: tuple[int, ...]) -> Value:
    return c(topi.reduce_mean, c(topi.multiply, x, x), axes=axes, keepdims=True)


def inverse_root_mean_square(c: Context, x: Value, axis: int, epsilon: float) -> Value:
    """Over all axes from `axis` on."""
    squares = mean_square(c, x, trailing(x, axis))
    return c(topi.reciprocal, c(topi.sqrt, c(topi.add, squares, epsilon)))


def statistics(c: Context, x: Value, axes: tuple[int, ...], epsilon: float) -> list[Value]:
    """The mean and the inverse deviation that `topi.standardize` uses."""
    mean = c(topi.reduce_mean, x, axes=axes, keepdims=True)
    variance = mean_square(c, c(topi.subtract, x, mean), axes)
    return [mean, c(topi.reciprocal, c(topi.sqrt, c(topi.add, variance, epsilon)))]


def grouped(c: Context, x: Value, groups: int) -> Value:
    """With an axis of groups before that of each group's channels."""
    c.require(groups > 0 and x.ndim >= 2, f"{x.type} cannot be cut into {groups} groups")
    return c.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
