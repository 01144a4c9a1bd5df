"""Checking a node against ONNX's own description of its operator."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple

import onnx
from tensmith import ir
from tensmith.frontends.onnx.tensors import type_name
from tensmith.graph import Value


class _Input(NamedTuple):
    name: str
    variable: str
    """Inputs that have the same one must have the same element type."""
    types: frozenset[str]
    is_optional: bool


@functools.cache
def _inputs(op_type: str, opset: int) -> list[_Input]:
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return [
        _Input(x.name, x.type_str, frozenset(x.types), x.option == optional)
        for x in onnx.defs.get_schema(op_type, opset).inputs
    ]


def check(node: onnx.NodeProto, opset: int, inputs: Sequence[Value | None]) -> None:
    """Converters may rely on the number and the types of inputs and attributes that pass."""
    if node.op_type == "GroupNormalization" and opset >= 18:
        opset = max(opset, 21)  # the checker refuses the deprecated first version, which is in use
    if fault := _structural_fault(node, opset):
        raise ir.CompileError(f"the node is not valid ONNX: {fault}")
    formals = _inputs(node.op_type, opset)
    bound: dict[str, ir.DType] = {}
    for at, value in enumerate(inputs):
        formal = formals[min(at, len(formals) - 1)]  # the last may stand for many
        if value is None:
            if not formal.is_optional:
                raise ir.CompileError(f"the node is not valid ONNX: input {at} is left out")
        elif type_name(value.dtype) not in formal.types:
            raise ir.TypeCheckError(
                f"its input {formal.name} cannot be {value.dtype} in opset {opset}"
            )
        elif (first := bound.setdefault(formal.variable, value.dtype)) is not value.dtype:
            raise ir.TypeCheckError(
                f"its inputs must have one element type, not {first} and {value.dtype}"
            )


def check_result(op_type: str, opset: int, dtype: ir.DType) -> None:
    """For an operator whose attributes choose the element type of its result."""
    if type_name(dtype) not in onnx.defs.get_schema(op_type, opset).outputs[0].types:
        raise ir.TypeCheckError(f"its result cannot be {dtype} in opset {opset}")


def _structural_fault(node: onnx.NodeProto, opset: int) -> str | None:
    if node.domain:  # the checker does not know the standard domain by its long name
        node = copy.copy(node)
        node.domain = ""
    checker = onnx.checker.C.CheckerContext()
    checker.ir_version, checker.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, checker)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return str(error).splitlines()[0]
    return None
