"""TensorLists, which are what a `tf.TensorArray` is made of. Each is one dense stack."""

from __future__ import annotations

import dataclasses

from tensmith import graph, ir, topi
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operands import (
    NoSinkError,
    Opaque,
    Operand,
    Sink,
    TensorList,
    tensor,
)
from tensmith.graph import Value, arrays
from tensmith.graph.regions import Region
from tensmith.ir import Dim
from tensmith.topi.scatter import scatter_nd


def listed(stack: Value) -> TensorList:
    ir.require(stack.ndim > 0, "a scalar cannot be made a list")
    return TensorList(stack.dtype, stack.shape[0], stack)


def _list(x: Operand) -> TensorList:
    if isinstance(x, Sink):
        raise NoSinkError(x)
    if not isinstance(x, TensorList):
        raise ir.UnsupportedError("a list of what is not numbers")
    return x


def _size(c: Context, x: Operand, role: str) -> Dim:
    return c.size(tensor(c.builder, x), role, 0)


def filled(c: Context, x: TensorList, element: ir.Shape) -> Value:
    """The stack, in which elements that were never set have the given shape."""
    return x.stack or arrays.zeros(c, (x.length, *element), x.dtype)


def _stack(c: Context, x: Operand, element_shape: Operand) -> Value:
    if (found := _list(x)).stack:
        return found.stack
    given = tensor(c.builder, element_shape)
    if not given.ndim or (given.data is not None and (given.data < 0).any()):
        raise ir.UnsupportedError("reading a list before anything has given its elements a shape")
    return filled(c, found, c.sizes(given, "a size", 0))


def overwritten(c: Context, x: TensorList, start: Dim, rows: Value, grows: bool) -> TensorList:
    """`x`, with `rows` as its elements from `start` on."""
    stop, element = ir.as_dim(start + rows.shape[0]), rows.shape[1:]
    length = ir.as_dim(ir.maximum(x.length, stop)) if grows else x.length
    c.require(stop <= length, "an index must lie within its list")
    if start == 0 and stop == length:
        return listed(rows)
    if x.stack is None:
        return listed(c(topi.pad, rows, widths=_along_rows(rows, start, length - stop)))
    old = c(topi.pad, x.stack, widths=_along_rows(x.stack, 0, length - x.length))
    fits = old.ndim == rows.ndim and ir.all_of(map(ir.equal, old.shape[1:], element))
    c.require(fits, "the elements of a list must have one shape")
    parts = c.slice(old, 0, 0, start), rows, c.slice(old, 0, stop, length - stop)
    return listed(c(topi.concatenate, *parts, axis=0))


def _along_rows(x: Value, before: Dim, after: Dim) -> topi.Padding:
    return ((ir.as_dim(before), ir.as_dim(after)), *[(0, 0)] * (x.ndim - 1))


def _write(c: Context, x: Operand, index: Dim, item: Operand, grows: bool) -> Operand:
    value = tensor(c.builder, item)
    if isinstance(x, Sink) and isinstance(b := c.builder, Region) and b is x.region and not x.item:
        assert b.iteration is not None
        first = ir.as_dim(index - b.iteration)
        if b.is_known_outside(first) and all(map(b.is_known_outside, value.shape)):
            return dataclasses.replace(x, first=first, item=value, grows=grows)
    return overwritten(c, _list(x), index, c.reshape(value, (1, *value.shape)), grows)


def _made(dtype: int, length: Dim) -> Operand:
    kind = schema.numeric_type(dtype)
    return TensorList(kind, length) if kind else Opaque(f"a list of {schema.kind_of(dtype)}")


@converts("TensorListReserve", raw=True)
def reserve(c: Context, element_shape: Operand, length: Operand, *, element_dtype: int) -> Operand:
    return _made(element_dtype, _size(c, length, "a list's length"))


@converts("EmptyTensorList", raw=True)
def empty(c: Context, element_shape: Operand, most: Operand, *, element_dtype: int) -> Operand:
    return _made(element_dtype, 0)


@converts("TensorListFromTensor", raw=True)
def from_tensor(c: Context, x: Operand, element_shape: Operand) -> TensorList:
    return listed(tensor(c.builder, x))


@converts("TensorListLength", raw=True)
def length(c: Context, x: Operand) -> Value:
    return c.scalar(_list(x).length, ir.INT32)


@converts("TensorListSetItem", raw=True)
def set_item(
    c: Context, x: Operand, index: Operand, item: Operand, *, resize_if_index_out_of_bounds: bool
) -> Operand:
    return _write(c, x, _size(c, index, "an index"), item, resize_if_index_out_of_bounds)


@converts("TensorListPushBack", raw=True)
def push_back(c: Context, x: Operand, item: Operand) -> Operand:
    if isinstance(x, Sink) and isinstance(b := c.builder, Region) and b.iteration is not None:
        return _write(c, x, x.before.length + b.iteration, item, True)
    return _write(c, x, _list(x).length, item, True)


@converts("TensorListResize", raw=True)
def resize(c: Context, x: Operand, size: Operand) -> TensorList:
    old, new = _list(x), _size(c, size, "a list's length")
    if old.stack is None:
        return TensorList(old.dtype, new)
    return listed(c(topi.pad, old.stack, widths=_along_rows(old.stack, 0, new - old.length)))


@converts("TensorListGetItem", raw=True)
def get_item(c: Context, x: Operand, index: Operand, element_shape: Operand) -> Value:
    stack, at = _stack(c, x, element_shape), _size(c, index, "an index")
    return c.reshape(c.slice(stack, 0, at, 1), stack.shape[1:])


@converts("TensorListPopBack", raw=True)
def pop_back(c: Context, x: Operand, element_shape: Operand) -> list[Operand]:
    stack, last = _stack(c, x, element_shape), _list(x).length - 1
    item = c.reshape(c.slice(stack, 0, last, 1), stack.shape[1:])
    return [listed(c.slice(stack, 0, 0, last)), item]


@converts("TensorListStack", raw=True)
def stack(c: Context, x: Operand, element_shape: Operand, *, num_elements: int) -> Value:
    return _stack(c, x, element_shape)


@converts("TensorListGather", raw=True)
def gather(c: Context, x: Operand, indices: Operand, element_shape: Operand) -> Value:
    return c(topi.take, _stack(c, x, element_shape), tensor(c.builder, indices))


@converts("TensorListScatterIntoExistingList", raw=True)
def scatter(
    c: Context, x: Operand, rows: Operand, indices: Operand, grows: bool = True
) -> TensorList:
    old, values, places = _list(x), tensor(c.builder, rows), tensor(c.builder, indices)
    count = old.length
    if grows:
        last = c.size(c(topi.maximum, c(topi.reduce_max, places), -1), "an index", -1)
        count = graph.settle(c.builder, ir.maximum(count, last + 1))
    before = filled(c, old, values.shape[1:])
    grown = c(topi.pad, before, widths=_along_rows(before, 0, count - old.length))
    return listed(c(scatter_nd, grown, c.reshape(places, (*places.shape, 1)), values))


@converts("TensorListConcatV2", raw=True)
def concatenate(c: Context, x: Operand, element_shape: Operand, lengths: Operand) -> list[Value]:
    rows = _stack(c, x, element_shape)
    c.require(rows.ndim > 1, "scalars cannot be joined")
    count, each, *rest = rows.shape
    sizes = c(topi.broadcast_to, c.scalar(each, ir.INT64), shape=(count,))
    return [c.reshape(rows, (count * each, *rest)), sizes]
