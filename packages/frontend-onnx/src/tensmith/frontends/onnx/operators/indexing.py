"""Operators that write at indices, or pick elements by their positions."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value
from tensmith.topi import gather, scatter


def _reduction(c: Context, name: str) -> str:
    since = {"none": 0, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    known = [reduction for reduction, opset in since.items() if opset <= c.opset]
    return str(one_of(name, f"a scatter of opset {c.opset} with reduction", *known))


@converts("ScatterElements", "Scatter")
def scatter_elements(
    c: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    kind = _reduction(c, reduction)
    return c(scatter.scatter_along_axis, x, indices, updates, axis=axis, reduction=kind)


@converts("ScatterND")
def scatter_nd(
    c: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return c(scatter.scatter_nd, x, indices, updates, reduction=_reduction(c, reduction))


@converts("TensorScatter", exact=True)
def tensor_scatter(
    c: Context,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    circular = one_of(mode, "TensorScatter with mode", "linear", "circular") == "circular"
    starts = starts or c(topi.full, shape=cache.shape[:1], value=ir.const(0, ir.INT64))
    return c(scatter.overwrite, cache, update, starts, axis=axis, circular=circular)


@converts("OneHot")
def one_hot(c: Context, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    classes = c.size(c.cast(depth, ir.INT64), "its depth", 0)
    indices = c.cast(indices, ir.INT64)
    if c.opset >= 11:
        from_the_end = c(topi.add, indices, c.scalar(ir.as_expr(classes), ir.INT64))
        indices = c(topi.where, c(topi.less, indices, 0), from_the_end, indices)
    return c(gather.one_hot, indices, values, depth=classes, axis=axis)


@converts("ReverseSequence")
def reverse_sequence(
    c: Context, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    c.require({batch_axis, time_axis} == {0, 1}, "its two axes must be 0 and 1, in either order")
    return c(gather.reverse_sequences, x, lengths, batch_axis=batch_axis, time_axis=time_axis)


@converts("CenterCropPad")
def center_crop_pad(
    c: Context, x: Value, shape: Value, *, axes: tuple[int, ...] | None = None
) -> Value:
    """Its function body fails on a shape of int32."""
    sizes, chosen = c.sizes(shape, "a size", 0), c.axes(axes, x.ndim)
    c.require(len(sizes) == len(chosen), f"it needs a size for each of {len(chosen)} axes")
    wanted = dict(zip(chosen, sizes, strict=True))
    widths = []
    for axis, size in enumerate(x.shape):
        growth = wanted.get(axis, size) - size
        before = ir.maximum(growth, 0) // 2 - ir.maximum(-growth, 0) // 2
        widths.append(ir.as_shape([before, growth - before]))
    return c(topi.pad, x, widths=tuple(widths))
