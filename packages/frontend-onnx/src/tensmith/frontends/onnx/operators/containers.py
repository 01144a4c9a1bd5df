"""Sequences and optionals."""

from __future__ import annotations

import dataclasses

import onnx
from tensmith import graph, ir, topi
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.frontends.onnx.signature import declared_form
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Operand, Value, sequences
from tensmith.graph.containers import Form, Listed, Optional
from tensmith.graph.sequences import Tensors


@converts("SequenceEmpty", exact=True)
def empty(c: Context, *, dtype: int = onnx.TensorProto.FLOAT) -> Tensors:
    return Listed((), element_type(dtype))


@converts("SequenceConstruct", exact=True)
def construct(c: Context, *items: Value) -> Tensors:
    return Listed(items, items[0].dtype)


@converts("SequenceLength", exact=True)
def length(c: Context, x: Tensors) -> Value:
    return c.scalar(sequences.length(x), ir.INT64)


@converts("SequenceAt", exact=True)
def element(c: Context, x: Tensors, position: Value) -> Value:
    return sequences.element(c.builder, x, c.size(position, "its position"))


@converts("SequenceInsert", exact=True)
def insert(c: Context, x: Tensors, item: Value, position: Value | None = None) -> Tensors:
    at = None if position is None else c.size(position, "its position")
    return sequences.insert(c.builder, x, item, at)


@converts("SequenceErase", exact=True)
def erase(c: Context, x: Tensors, position: Value | None = None) -> Tensors:
    return sequences.erase(c.builder, x, c.size(position, "its position") if position else -1)


@converts("SplitToSequence", exact=True)
def split(
    c: Context, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    axis = topi.resolve_axis(axis, x.ndim)
    # ONNX ignores `keepdims` beside sizes. PyTorch writes both for `unbind`, as runtimes allow.
    if sizes is None or (sizes.ndim == 0 and sizes.data is not None and sizes.data == 1):
        return sequences.split(c.builder, x, axis, 1, squeeze=not keepdims)
    c.require(sizes.ndim <= 1, f"its sizes cannot be {sizes.type}")
    return sequences.split(
        c.builder, x, axis, sizes if sizes.ndim else c.size(sizes, "its size", 1)
    )


@converts("ConcatFromSequence", exact=True)
def concatenate(c: Context, x: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    return sequences.concatenate(c.builder, x, axis, stack=bool(new_axis))


@converts("Optional", exact=True)
def optional(
    c: Context, x: Value | Tensors | None = None, *, type: onnx.TypeProto | None = None
) -> Optional:
    if x is not None:
        return Optional(c.builder.constant(True), x)
    if type is None:
        raise ir.CompileError("the node is not valid ONNX: it needs an input or a type")
    # What is absent has no shape, and so does not stand in the way of any other.
    form = dataclasses.replace(declared_form(type), shapes=(), is_optional=False)
    return Optional(c.builder.constant(False), form)


@converts("OptionalHasElement", exact=True)
def has_element(c: Context, x: Operand | None = None) -> Value:
    return x.present if isinstance(x, Optional) else c.builder.constant(x is not None)


@converts("OptionalGetElement", exact=True)
def get_element(c: Context, x: Operand) -> Operand:
    if not isinstance(x, Optional):
        return x
    message = "the optional must not be empty"
    if isinstance(x.content, Form):
        raise ir.TypeCheckError(message)
    c.require(graph.truth(c.builder, x.present), message)
    return x.content
