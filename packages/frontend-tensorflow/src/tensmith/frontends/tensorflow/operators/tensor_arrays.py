"""TensorFlow 1's TensorArrays, as lists.

The scalar "flow" that orders an array's operators stands for its contents here, and its handle for
whether it may grow.
"""

from __future__ import annotations

from typing import Any

from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operands import Operand, TensorList, tensor
from tensmith.frontends.tensorflow.operators import lists
from tensmith.graph import Value
from tensmith.graph.context import numbers


def _shape(c: Context, shape: Any) -> Value:
    """A TensorShapeProto, as a list's operators take it."""
    sizes = schema.sizes(shape)
    return c.builder.constant(
        -1 if sizes is None else [-1 if n is None else n for n in sizes], "int64"
    )


def _grows(c: Context, handle: Operand) -> bool:
    return any(numbers(tensor(c.builder, handle), "a TensorArray's handle"))


@converts("TensorArrayV3", raw=True)
def create(
    c: Context, size: Operand, *, dtype: int, element_shape: Any, dynamic_size: bool
) -> list[Operand]:
    contents = lists.reserve(c, _shape(c, element_shape), size, element_dtype=dtype)
    return [c.builder.constant(dynamic_size), contents]


@converts("TensorArrayWriteV3", raw=True)
def write(c: Context, handle: Operand, index: Operand, item: Operand, flow: Operand) -> Operand:
    return lists.set_item(c, flow, index, item, resize_if_index_out_of_bounds=_grows(c, handle))


@converts("TensorArrayReadV3", raw=True)
def read(c: Context, handle: Operand, index: Operand, flow: Operand) -> Value:
    return lists.get_item(c, flow, index, c.builder.constant(-1))


@converts("TensorArrayScatterV3", raw=True)
def scatter(
    c: Context, handle: Operand, indices: Operand, rows: Operand, flow: Operand
) -> TensorList:
    return lists.scatter(c, flow, rows, indices, _grows(c, handle))


@converts("TensorArrayGatherV3", raw=True)
def gather(
    c: Context, handle: Operand, indices: Operand, flow: Operand, *, element_shape: Any
) -> Value:
    return lists.gather(c, flow, indices, _shape(c, element_shape))


converts("TensorArraySizeV3", raw=True)(lambda c, handle, flow: lists.length(c, flow))
