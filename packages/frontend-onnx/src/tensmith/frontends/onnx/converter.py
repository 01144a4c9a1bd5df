"""What a converter is, and the helpers that converters share.

A converter is a function of a `Context`, then the node's inputs by position, then its attributes
by keyword. Its signature says which attributes it understands, and any other is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

import onnx
from onnx import AttributeProto
from tensmith import graph, ir, topi
from tensmith.frontends.onnx import schema, tensors
from tensmith.graph import Builder, Operator, Value
from tensmith.ir import Dim, Expr

_F = TypeVar("_F", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True, slots=True)
class Context:
    builder: Builder
    opset: int
    output_count: int

    def __call__(self, op: Operator, *inputs: Value | float, **attributes: Any) -> Value:
        """Adds a node. A Python number becomes a constant of the last tensor's type."""
        tensors = [x for x in inputs if isinstance(x, Value)]

        def operand(x: Value | float) -> Value:
            if isinstance(x, Value):
                return x
            number = ir.const(x, tensors[-1].dtype)
            return self.builder.constant(number.value, number.dtype)

        return self.builder.apply(op, *map(operand, inputs), **attributes)

    def onto(self, op: Operator, x: Value, y: Value) -> Value:
        """An elementwise operator that broadcasts one way only: `y` may stretch, but not `x`."""
        result = self(op, x, y)
        same = result.ndim == x.ndim and ir.all_of(map(ir.equal, result.shape, x.shape))
        self.require(same, f"{y.type} must broadcast to {x.type}")
        return result

    def require(self, condition: ir.Operand, message: str) -> None:
        self.builder.require(ir.require(condition, message))

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        sizes = ir.as_shape(shape)
        return x if sizes == x.shape else self(topi.reshape, x, shape=sizes)

    def axes(self, axes: Value | Sequence[int] | None, x: Value) -> list[int]:
        """Distinct axes of `x`, counted from the front, in the order given. None means all."""
        given = range(x.ndim) if axes is None else numbers(axes, "a list of axes")
        topi.resolve_axes(given, x.ndim)
        return [axis % x.ndim for axis in given]

    def cast(self, x: Value, dtype: ir.DType) -> Value:
        return x if x.dtype is dtype else self(topi.cast, x, dtype=dtype)

    def channels_last(self, x: Value) -> Value:
        return self(topi.transpose, x, axes=(0, *range(2, x.ndim), 1))

    def channels_first(self, x: Value) -> Value:
        return self(topi.transpose, x, axes=(0, x.ndim - 1, *range(1, x.ndim - 1)))

    def per_channel(self, vector: Value, like: Value) -> Value:
        """A vector, shaped to broadcast along axis 1 of `like`."""
        channels = like.shape[1] if like.ndim > 1 else 1
        message = f"{vector.type} must have one element for each channel of {like.type}"
        self.require(ir.equal(vector.type.size, channels), message)
        return self.reshape(vector, (vector.type.size, *[1] * (like.ndim - 2)))


def expressions(value: Value, role: str) -> Sequence[Expr]:
    """The elements of an input that must not depend on data."""
    if value.data is not None and value.ndim <= 1:
        return [ir.const(x, value.dtype) for x in value.data.flat]
    if (found := graph.elements(value)) is None:
        raise ir.UnsupportedError(f"{role} computed from the values of an input")
    return found


def sizes(value: Value | Sequence[int], role: str) -> ir.Shape:
    """An input or attribute of integers that may depend on symbolic sizes."""
    if not isinstance(value, Value):
        return tuple(value)
    return ir.as_shape(ir.cast(x, ir.INDEX) for x in expressions(value, role))


def numbers(value: Value | Sequence[Any], role: str) -> tuple[Any, ...]:
    """An input or attribute that must be constant."""
    if not isinstance(value, Value):
        return tuple(value)
    if value.data is None:
        raise ir.UnsupportedError(f"{role} that is not constant")
    return tuple(np.ravel(value.data).tolist())


def one_of(value: Any, role: str, *choices: Any) -> Any:
    if value not in choices:
        raise ir.UnsupportedError(f"{role}={value!r}")
    return value


class Converter:
    def __init__(self, function: Callable[..., Value | Sequence[Value]]) -> None:
        self.function, self.signature = function, inspect.signature(function)

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        known = self.signature.parameters.keys() - {"c"}
        if unknown := [x.name for x in node.attribute if x.name not in known]:
            raise ir.UnsupportedError(f"the attribute {', '.join(unknown)} of {node.op_type}")
        return {x.name: _attribute(x) for x in node.attribute}

    def convert(
        self,
        c: Context,
        node: onnx.NodeProto,
        inputs: list[Value | None],
        attributes: dict[str, Any],
    ) -> Sequence[Value]:
        schema.check(node, c.opset, inputs)
        try:
            self.signature.bind(c, *inputs, **attributes)
        except TypeError as error:
            raise ir.CompileError(f"the node is not valid ONNX: {error}") from None
        results = self.function(c, *inputs, **attributes)
        return [results] if isinstance(results, Value) else results


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.UNDEFINED or attribute.ref_attr_name:
        raise ir.CompileError(f"the attribute {attribute.name} has no value")
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return tensors.array(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return tuple(value) if isinstance(value, list) else value


CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(op_types, Converter(function)))
        return function

    return register
