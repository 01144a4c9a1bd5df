"""What TensorFlow's own definitions say of an operator's operands and attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
from tensmith import ir

_MOST_OPERANDS = 1 << 20
_MOST_ELEMENTS = 1 << 31
_FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s"}
_KINDS = {"complex": "complex numbers", "string": "strings", "q": "quantised tensors"}


@functools.cache
def _registry() -> Any:
    return tf.Graph()


@functools.cache
def find(op: str) -> Any:
    """The OpDef, or None."""
    try:
        return _registry().op_def_for_type(op)
    except (tf.errors.OpError, RuntimeError, ValueError):
        return None


def slots(arguments: Iterable[Any], attributes: Mapping[str, Any]) -> list[tuple[str, int]]:
    """For each input or output, its argument's name and its type's code, which is 0 if unknown."""
    found: list[tuple[str, int]] = []
    for x in arguments:
        if x.type_list_attr:
            codes = attributes[x.type_list_attr].list.type if x.type_list_attr in attributes else []
        else:
            count = attributes[x.number_attr].i if x.number_attr in attributes else 1
            code = attributes[x.type_attr].type if x.type_attr in attributes else x.type
            codes = [code] * min(count, _MOST_OPERANDS)
        found += [(x.name, code) for code in codes]
    return found


@functools.cache
def defaults(op: str) -> dict[str, Any]:
    """A SavedModel leaves out the attributes that have these values."""
    return {x.name: x.default_value for x in find(op).attr if x.HasField("default_value")}


@functools.cache
def structural(op: str) -> set[str]:
    """The attributes that only repeat the number and the types of the operands."""
    arguments = (*find(op).input_arg, *find(op).output_arg)
    return {name for x in arguments for name in (x.type_attr, x.number_attr, x.type_list_attr)}


@functools.cache
def type_name(code: int) -> str:
    try:
        return str(tf.as_dtype(code).base_dtype.name)
    except (KeyError, TypeError):
        return f"type {code}"


@functools.cache
def numeric_type(code: int) -> ir.DType | None:
    try:
        return ir.as_dtype(type_name(code))
    except ir.UnsupportedError:
        return None


def kind_of(code: int) -> str:
    """What tensors of a type that cannot be compiled are called."""
    name = type_name(code)
    return next((y for x, y in _KINDS.items() if name.startswith(x)), f"tensors of {name}")


def element_type(code: int) -> ir.DType:
    if (dtype := numeric_type(code)) is None:
        raise ir.UnsupportedError(kind_of(code))
    return dtype


def sizes(shape: Any) -> tuple[int | None, ...] | None:
    """Of a TensorShapeProto. None stands for what is unknown."""
    return None if shape.unknown_rank else tuple(x.size if x.size >= 0 else None for x in shape.dim)


def array(tensor: Any) -> ir.Array:
    if not 0 <= math.prod(x.size for x in tensor.tensor_shape.dim) <= _MOST_ELEMENTS:
        raise ir.CompileError("its constant has an impossible shape")
    try:
        found: ir.Array = tf.make_ndarray(tensor)
    except (ValueError, TypeError, MemoryError) as error:
        raise ir.CompileError(f"its constant cannot be read ({error})") from None
    return found


def decoded(op: str, name: str, value: Any) -> Any:
    """An attribute as a Python value. A type stays a code, and a function a proto."""
    kind = next(x.type for x in find(op).attr if x.name == name)
    is_list = kind.startswith("list(")
    item = kind[5:-1] if is_list else kind
    field = _FIELDS.get(item, item)
    items = getattr(value.list, field) if is_list else [getattr(value, field)]
    found = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in items]
    return tuple(found) if is_list else found[0]
