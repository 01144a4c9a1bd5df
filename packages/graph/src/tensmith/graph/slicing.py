"""Slicing, stacking and gathering as TensorFlow and TFLite both define them."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, topi
from tensmith.graph import shaping
from tensmith.graph.context import Context, Integers
from tensmith.graph.core import LARGEST_SIZE, Value
from tensmith.graph.sizes import exact_size, settle
from tensmith.ir import Dim
from tensmith.topi import gather, scatter


def masked_slice(
    c: Context,
    x: Value,
    begin: Integers,
    end: Integers,
    strides: Integers,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """NumPy's basic indexing. Bit `i` of a mask says what kind of index the `i`th is."""
    columns = c.sizes(begin, "a start"), c.sizes(end, "an end"), c.sizes(strides, "a step")
    c.require(len({*map(len, columns)}) == 1, "its starts, ends and steps differ in number")
    c.require(ellipsis_mask.bit_count() <= 1, "it has more than one ellipsis")
    named = sum(not (ellipsis_mask | new_axis_mask) >> at & 1 for at in range(len(columns[0])))
    c.require(named <= x.ndim, f"{x.type} has too few axes for {named} indices")
    shape: list[Dim] = []
    axis = 0
    for at, (first, stop, step) in enumerate(zip(*columns, strict=True)):
        if ellipsis_mask >> at & 1:
            shape += x.shape[axis : (axis := axis + x.ndim - named)]
        elif new_axis_mask >> at & 1:
            shape.append(1)
        elif shrink_axis_mask >> at & 1:
            start = ir.select(ir.as_expr(first) < 0, first + x.shape[axis], first)
            x, axis = c.slice(x, axis, start, 1), axis + 1
        else:
            far = ir.as_dim(ir.select(ir.as_expr(step) > 0, LARGEST_SIZE, -LARGEST_SIZE))
            if begin_mask >> at & 1:
                first = ir.as_dim(ir.select(ir.as_expr(step) > 0, 0, -1))
            size = x.shape[axis]
            x = shaping.python_slice(c, x, axis, first, far if end_mask >> at & 1 else stop, step)
            # Going backwards from before the first element gives nothing, where ONNX gives that.
            if ir.prove(misses := (ir.as_expr(step) < 0) & (first + size < 0)) is not False:
                x = c.slice(x, axis, 0, settle(c.builder, ir.select(misses, 0, x.shape[axis])))
            shape.append(x.shape[axis])
            axis += 1
    return c.reshape(x, (*shape, *x.shape[axis:]))


def sized_slice(c: Context, x: Value, begin: Integers, size: Integers) -> Value:
    """A size of -1 stands for the rest of the axis."""
    starts, counts = c.sizes(begin, "a start", 0), c.sizes(size, "a size", -1)
    c.require(len(starts) == len(counts) == x.ndim, f"it needs a start and a size for {x.type}")
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True)):
        count = settle(c.builder, ir.select(ir.as_expr(count) < 0, x.shape[axis] - start, count))
        if (start, count) != (0, x.shape[axis]):
            x = c.slice(x, axis, start, count)
    return x


def pairs(c: Context, widths: Integers, count: int) -> list[tuple[Dim, Dim]]:
    """The rows of a matrix of widths before and after each of `count` axes."""
    flat = c.sizes(widths, "a width", 0)
    c.require(len(flat) == 2 * count, f"it needs two widths for each of {count} axes")
    return list(zip(flat[::2], flat[1::2], strict=True))


def mirror_pad(c: Context, x: Value, paddings: Integers, symmetric: bool) -> Value:
    """If it is `symmetric`, the edge itself is mirrored too."""
    widths = pairs(c, paddings, x.ndim)
    for size, width in zip(x.shape, widths, strict=True):
        most = ir.maximum(size - (not symmetric), 0)
        c.require(ir.maximum(*width) <= most, f"{x.type} is too small to mirror this far")
    return shaping.pad(c, x, widths, mode="symmetric" if symmetric else "reflect")


def stack(c: Context, parts: Sequence[Value], axis: int) -> Value:
    return shaping.concatenate(c, [shaping.unsqueeze(c, x, [axis]) for x in parts], axis)


def unstack(c: Context, x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[topi.resolve_axis(axis, x.ndim)]
    c.require(ir.equal(size, count), f"axis {axis} of {x.type} must have the size {count}")
    return [shaping.squeeze(c, c.slice(x, axis, at, 1), [axis]) for at in range(count)]


def split_evenly(c: Context, x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[topi.resolve_axis(axis, x.ndim)]
    c.require(count > 0 and ir.equal(size % count, 0), f"{size} must split into {count} parts")
    return shaping.split(c, x, axis, [size // count] * count)


def split_by_sizes(c: Context, x: Value, axis: int, sizes: Integers) -> list[Value]:
    """One of the sizes may be -1, which stands for what the others leave."""
    total, given = x.shape[topi.resolve_axis(axis, x.ndim)], c.sizes(sizes, "a size", -1)
    rest = total - sum(ir.maximum(size, 0) for size in given)
    lengths = ir.as_shape(ir.select(ir.as_expr(size) < 0, rest, size) for size in given)
    c.require(ir.equal(sum(lengths), total), f"its sizes must add up to {total}")
    return shaping.split(c, x, axis, lengths)


def batched_gather(c: Context, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """Slices along `axis`. The indices start with the first `batch_dims` axes of `x`."""
    batch_axes = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if indices.dtype.kind == "uint":
        indices = c.cast(indices, ir.INT64)
    if batch_axes == 0 and not indices.ndim and indices.op is topi.literal:
        at = exact_size(c.builder, *indices.attributes["elements"])
        if at is not None and at.lo >= 0:  # such as a loop's counter, which the host can check
            return shaping.squeeze(c, c.slice(x, axis, at, 1), [axis])
    if batch_axes == 0:
        return c(topi.take, x, indices, axis=axis)
    return c(gather.take_in_batches, x, indices, axis=axis, batch_axes=batch_axes)


def reduce_segments(c: Context, x: Value, ids: Value, count: Dim, reduction: str) -> Value:
    """Combines the slices that have the same id, by "add", "mul", "max" or "min".

    Those with a negative id are left out. An empty segment gets the identity, or a finite limit.
    """
    low, high = x.dtype.finite_limits if x.dtype.is_float else x.dtype.limits
    fill = ir.const({"add": 0, "mul": 1, "max": low, "min": high}[reduction], x.dtype)
    totals = c(topi.full, shape=ir.as_shape([count + 1, *x.shape[ids.ndim :]]), value=fill)
    rows = c(topi.add, c(topi.maximum, c.cast(ids, ir.INT64), -1), 1)
    rows = c.reshape(rows, (*rows.shape, 1))
    return c.slice(c(scatter.scatter_nd, totals, rows, x, reduction=reduction), 0, 1, count)
