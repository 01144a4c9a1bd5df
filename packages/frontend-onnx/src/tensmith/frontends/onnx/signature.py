"""The types of a model's inputs and outputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx
from tensmith import ir
from tensmith.frontends.onnx import tensors
from tensmith.graph import Builder, Operand, Port, Value
from tensmith.graph.containers import (
    UNKNOWN_SHAPES,
    Form,
    Optional,
    Ragged,
    assemble,
    flatten,
    form_of,
)
from tensmith.graph.importing import Inputs, Shapes
from tensmith.graph.sequences import check_shapes


def _unwrapped(kind: onnx.TypeProto) -> tuple[onnx.TypeProto.Tensor, bool, bool]:
    """The type of the tensors, whether they are in a sequence, and whether that is optional."""
    if is_optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if not kind.HasField("tensor_type"):
        raise ir.UnsupportedError("a value that is not a tensor, a sequence of them or an optional")
    return kind.tensor_type, is_sequence, is_optional


def declared_form(kind: onnx.TypeProto) -> Form:
    """The form of a value of this type. Of its sizes, it keeps those that are numbers."""
    tensor, is_sequence, is_optional = _unwrapped(kind)
    sizes = _declared_shape(tensor, "")
    shapes = () if sizes is None else (tuple(n if isinstance(n, int) else None for n in sizes),)
    return Form(tensors.element_type(tensor.elem_type), shapes, is_sequence, is_optional)


def type_proto(form: Form) -> onnx.TypeProto:
    sizes = (
        [n if isinstance(n, int) else None for n in form.shapes[0]]
        if len(form.shapes) == 1
        else None
    )
    kind = onnx.helper.make_tensor_type_proto(_code(form.dtype), sizes)
    kind = onnx.helper.make_sequence_type_proto(kind) if form.is_sequence else kind
    return onnx.helper.make_optional_type_proto(kind) if form.is_optional else kind


def type_name(form: Form) -> str:
    """As schemas spell it."""
    name = tensors.type_name(form.dtype)
    name = f"seq({name})" if form.is_sequence else name
    return f"optional({name})" if form.is_optional else name


@functools.cache
def _code(dtype: ir.DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)


def _declared_shape(tensor: onnx.TypeProto.Tensor, name: str) -> tuple[int | str, ...] | None:
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param
        if dim.dim_param not in ("", "?", "None", "-1")
        else f"{name}.{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    )


class Signature:
    """Declares the inputs of a graph, in the shapes that the user has given, and its outputs."""

    def __init__(self, b: Builder, inputs: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> None:
        self._b = b
        self._ports: list[Port] = []
        declared = {x.name: _declared_shape(x.type.tensor_type, x.name) for x in inputs}
        self._inputs = Inputs(b, declared, shapes)

    def input(self, info: onnx.ValueInfoProto) -> Operand:
        name, (tensor, is_sequence, is_optional) = info.name, _unwrapped(info.type)
        dtype = tensors.element_type(tensor.elem_type)
        self._ports.append(Port(name, is_optional, is_sequence))
        if not is_sequence and not is_optional:
            return self._inputs.input(name, dtype)
        sizes = self._inputs.sizes(name, _declared_shape(tensor, name))
        if sizes is None and not is_sequence:
            raise ir.CompileError("the model gives this input no shape; pass one in `shapes`")
        # The sizes of what may be absent, or be there many times, are no sizes of other inputs.
        known = None if sizes is None else tuple(n if isinstance(n, int) else None for n in sizes)
        form = Form(
            dtype, (known,) if known is not None else UNKNOWN_SHAPES, is_sequence, is_optional
        )
        roles = ["present"] * is_optional + (["contents", "table"] if is_sequence else [""])
        parts = []
        for role, (pattern, kind) in zip(roles, form.parts, strict=True):
            label = f"{name}.{role}" if role else name
            shape = [ir.Symbol(f"{label}.{at}") if n is None else n for at, n in enumerate(pattern)]
            parts.append(self._b.input(label, shape, kind))
        operand = assemble(iter(parts), form)
        content = operand.content if isinstance(operand, Optional) else operand
        if isinstance(content, Ragged):
            check_shapes(self._b, content)
        return operand

    def outputs(self, results: Sequence[tuple[str, Operand]]) -> list[tuple[str, Value]]:
        forms = [form_of(x) for _, x in results]
        pairs = list(zip(results, forms, strict=True))
        ports = [Port(name, form.is_optional, form.is_sequence) for (name, _), form in pairs]
        if any(port.is_optional or port.is_sequence for port in (*self._ports, *ports)):
            self._b.ports = tuple(self._ports), tuple(ports)
        return [(name, part) for (name, x), form in pairs for part in flatten(self._b, x, form)]
