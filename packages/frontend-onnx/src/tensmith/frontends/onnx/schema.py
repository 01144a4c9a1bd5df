"""ONNX's own descriptions of its operators: what a node must be like, and its function body."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx.defs import OpSchema
from tensmith import ir
from tensmith.frontends.onnx import signature, tensors
from tensmith.graph import Operand, Value
from tensmith.graph.containers import form_of

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""A later opset may change what an operator means, whatever version of onnx knows of it."""


class _Formal(NamedTuple):
    name: str
    variable: str | None
    """Inputs and outputs that have the same one have the same element type."""
    types: frozenset[str]
    is_optional: bool


class Schema:
    def __init__(self, schema: Any, opset: int) -> None:
        """`schema` is an `OpSchema`, most of which onnx leaves out of its type stubs."""
        self._schema, self._opset = schema, opset
        self._inputs, self._outputs = (
            [
                _Formal(
                    x.name,
                    x.type_str if x.is_homogeneous else None,
                    frozenset(x.types),
                    x.option == OpSchema.FormalParameterOption.Optional or not x.is_homogeneous,
                )
                for x in formals
            ]
            for formals in (schema.inputs, schema.outputs)
        )
        self._kinds = {name: x.type.value for name, x in schema.attributes.items()}
        self._required = {name for name, x in schema.attributes.items() if x.required}
        self.defaults = {
            name: x.default_value for name, x in schema.attributes.items() if x.default_value.name
        }
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function

    def check(
        self,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, onnx.AttributeProto],
        output_count: int,
    ) -> list[ir.DType | None]:
        """The element type of each output, where it is that of an input.

        Converters may rely on the number and the types of the inputs and attributes that pass.
        """
        schema, missing = self._schema, self._required - attributes.keys()
        wrong = [name for name, x in attributes.items() if self._kinds.get(name) != x.type]
        faults = {
            f"it has {len(inputs)} inputs": not schema.min_input <= len(inputs) <= schema.max_input,
            f"it has {output_count} outputs": not schema.min_output
            <= output_count
            <= schema.max_output,
            f"it lacks the attribute {', '.join(sorted(missing))}": bool(missing),
            f"opset {self._opset} has no attribute {', '.join(wrong)} of this type": bool(wrong),
        }
        for fault in filter(faults.get, faults):
            raise ir.CompileError(f"the node is not valid ONNX: {fault}")
        bound: dict[str | None, ir.DType] = {}
        for at, value in enumerate(inputs):
            formal = self._inputs[min(at, len(self._inputs) - 1)]  # the last may stand for many
            if value is None:
                if not formal.is_optional:
                    raise ir.CompileError(f"the node is not valid ONNX: input {at} is left out")
            elif (name := signature.type_name(form_of(value))) not in formal.types:
                shown = value.dtype if isinstance(value, Value) else name
                raise ir.TypeCheckError(
                    f"its input {formal.name} cannot be {shown} in opset {self._opset}"
                )
            elif (
                formal.variable
                and (first := bound.setdefault(formal.variable, value.dtype)) is not value.dtype
            ):
                raise ir.TypeCheckError(
                    f"its inputs must have one element type, not {first} and {value.dtype}"
                )
        last = len(self._outputs) - 1
        return [bound.get(self._outputs[min(at, last)].variable) for at in range(output_count)]

    def body(self, node: onnx.NodeProto, inputs: Sequence[Operand | None]) -> onnx.FunctionProto:
        """The function that defines the operator. It may be written in a later opset."""
        schema = self._schema
        fixed, fitted = (
            schema.function_opset_versions,
            schema.context_dependent_function_opset_versions,
        )
        versions = [*fixed, *fitted]
        version = max((v for v in versions if v <= self._opset), default=min(versions))
        types = [
            b"" if x is None else signature.type_proto(form_of(x)).SerializeToString()
            for x in inputs
        ]
        function = onnx.FunctionProto()
        try:
            function.ParseFromString(
                schema.get_function_with_opset_version(version)
                if version in fixed
                else schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), types
                )
            )
        except Exception as error:  # onnx has several of its own
            raise ir.CompileError(f"the node is not valid ONNX: {error}") from None
        if not function.node:
            raise ir.CompileError(
                "the node is not valid ONNX: its attributes do not fit its inputs"
            )
        return function


@functools.cache
def find(domain: str, op_type: str, opset: int) -> Schema | None:
    """None if onnx does not describe the operator in any opset."""
    if not onnx.defs.has(op_type, domain):
        return None
    if not domain and op_type == "LayerNormalization":  # ONNX Runtime writes it in any opset
        opset = max(opset, 17)
    if not onnx.defs.has(op_type, opset, domain):
        raise ir.CompileError(f"the node is not valid ONNX: opset {opset} has no {op_type}")
    schema = onnx.defs.get_schema(op_type, opset, domain)
    if not domain and onnx.defs.get_schema(op_type, max(opset, OLDEST_OPSET)).since_version > opset:
        raise ir.UnsupportedError(
            f"{op_type} as it was before opset {OLDEST_OPSET}; use onnx.version_converter"
        )
    return Schema(schema, opset)


def check_result(op_type: str, opset: int, dtype: ir.DType) -> None:
    """For an operator whose attributes choose the element type of its result."""
    if tensors.type_name(dtype) not in onnx.defs.get_schema(op_type, opset).outputs[0].types:
        raise ir.TypeCheckError(f"its result cannot be {dtype} in opset {opset}")
