"""From a flatbuffer to a `Model`. Weights stay where they are, in the mapped file."""

from __future__ import annotations

import functools
import keyword
import mmap
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tensmith import ir
from tensmith.frontends.tflite import IDENTIFIER
from tensmith.frontends.tflite.model import Model, Operation, Signature, Subgraph, Tensor
from tensmith.frontends.tflite.sparse import Compressed, Sparsity

_T = TypeVar("_T")
_Contents = bytes | mmap.mmap

_VERSION = 3
_ENUMERATIONS = {
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "padding": schema.Padding,
    "weights_format": schema.FullyConnectedOptionsWeightsFormat,
}
_REDUNDANT = {
    # These matter only for quantised tensors.
    *("asymmetric_quantize_inputs", "pot_scale_int16", "quant_spec", "quantized_bias_type"),
    # The tensors tell the same.
    *("depth_multiplier", "idx_out_type", "in_data_type", "num", "num_splits", "out_data_type"),
    *("out_type", "output_type", "values_count"),
}


def read(source: Path | bytes) -> Model:
    try:
        return _model(source if isinstance(source, bytes) else _mapped(source))
    except OSError as error:
        raise ir.CompileError(f"cannot read {source!s}: {error.strerror or error}") from None
    except (struct.error, TypeError, ValueError, IndexError, OverflowError) as error:
        raise ir.CompileError(
            f"{'the source' if isinstance(source, bytes) else source} cannot be read as a TFLite "
            f"model ({error}). It may be truncated, or another kind of file; download or convert "
            "it again"
        ) from None


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _model(contents: _Contents) -> Model:
    if contents[4:8] != IDENTIFIER:
        raise ValueError("it does not start as one")
    model = schema.ModelT.InitFromPackedBuf(contents)
    if model.version != _VERSION:
        raise ValueError(f"its schema has version {model.version}, not {_VERSION}")
    if not model.subgraphs:
        raise ValueError("it has no graph")
    buffers = [_buffer(x, contents) for x in model.buffers or ()]
    operators = [*map(_operator, model.operatorCodes or ())]
    tensors = [[_tensor(x, buffers) for x in graph.tensors or ()] for graph in model.subgraphs]
    subgraphs = tuple(
        Subgraph(
            _followed(own, graph.inputs),
            _followed(own, graph.outputs),
            tuple(_operation(x, operators, own, len(tensors)) for x in graph.operators or ()),
        )
        for graph, own in zip(model.subgraphs, tensors, strict=True)
    )
    signatures = {_text(x.signatureKey): _signature(x, tensors) for x in model.signatureDefs or ()}
    return Model(subgraphs, signatures)


def _text(encoded: bytes | None) -> str:
    return (encoded or b"").decode(errors="replace")


def _numbers(vector: ir.Array | None) -> tuple[Any, ...]:
    return () if vector is None else tuple(vector.tolist())


def _at(items: Sequence[_T], index: int) -> _T:
    if not 0 <= index < len(items):
        raise IndexError(f"it refers to item {index} of {len(items)}")
    return items[index]


def _followed(tensors: Sequence[Tensor], indices: ir.Array | None) -> tuple[Tensor, ...]:
    return tuple(_at(tensors, index) for index in _numbers(indices))


@functools.cache
def _name(enumeration: type, code: int) -> str:
    names = (name for name, value in vars(enumeration).items() if name.isupper() and value == code)
    return next(names, f"#{code}")


def _buffer(buffer: Any, contents: _Contents) -> ir.Array | None:
    if buffer.offset > 1:  # a large model keeps its weights behind the flatbuffer
        return np.frombuffer(contents, np.uint8, buffer.size, buffer.offset)
    return buffer.data if buffer.data is not None and len(buffer.data) else None


def _operator(code: Any) -> str:
    name = _name(schema.BuiltinOperator, max(code.builtinCode, code.deprecatedBuiltinCode))
    return f"{name} {_text(code.customCode)}" if name == "CUSTOM" else name


def _tensor(tensor: Any, buffers: Sequence[ir.Array | None]) -> Tensor:
    kind, scales = _name(schema.TensorType, tensor.type).lower(), tensor.quantization
    contents = _at(buffers, tensor.buffer) if tensor.buffer else None
    shape = _numbers(tensor.shape)
    if contents is None:
        shape = _numbers(tensor.shapeSignature) or shape
    if contents is None and min(shape, default=1) == 0:  # an empty constant needs no buffer
        contents = np.zeros(0, np.uint8)
    obstacle = None
    if "float" not in kind and scales and (any(_numbers(scales.scale)) or scales.detailsType):
        obstacle = f"a quantised tensor of {kind}; convert the model to float32 or float16"
    elif tensor.externalBuffer:
        obstacle = "a tensor that is kept in another file"
    sparsity = tensor.sparsity and _sparsity(tensor.sparsity)
    return Tensor(_text(tensor.name), kind, shape, contents, sparsity, tensor.isVariable, obstacle)


def _sparsity(table: Any) -> Sparsity:
    def level(x: Any) -> int | Compressed:
        if x.format == schema.DimensionType.DENSE:
            return int(x.denseSize)
        if not (x.arraySegments and x.arrayIndices):
            raise ValueError("a sparse tensor has no indices")
        return Compressed(
            *(np.array(v.values, np.int64) for v in (x.arraySegments, x.arrayIndices))
        )

    levels = tuple(map(level, table.dimMetadata or ()))
    return Sparsity(_numbers(table.traversalOrder), _numbers(table.blockMap), levels)


def _operation(
    operation: Any, operators: Sequence[str], tensors: Sequence[Tensor], subgraphs: int
) -> Operation:
    table = operation.builtinOptions or operation.builtinOptions2
    options: dict[str, Any] = {}
    callees = {}
    for field, value in vars(table).items() if table else ():
        name = re.sub("(?=[A-Z])", "_", field).lower()
        if name.endswith("_subgraph_index"):
            role = name.removesuffix("_subgraph_index")
            callees[f"{role}_" if keyword.iskeyword(role) else role] = _at(range(subgraphs), value)
        elif name in _ENUMERATIONS:
            options[name] = _name(_ENUMERATIONS[name], value)
        elif isinstance(value, bytes | np.ndarray):
            options[name] = _text(value) if isinstance(value, bytes) else _numbers(value)
        elif name not in _REDUNDANT and value is not None:
            options[name] = value
    return Operation(
        _at(operators, operation.opcodeIndex),
        tuple(None if at == -1 else _at(tensors, at) for at in _numbers(operation.inputs)),
        _followed(tensors, operation.outputs),
        options,
        callees,
    )


def _signature(signature: Any, tensors: Sequence[Sequence[Tensor]]) -> Signature:
    own = _at(tensors, signature.subgraphIndex)
    inputs, outputs = (
        tuple((_text(x.name), _at(own, x.tensorIndex)) for x in ports or ())
        for ports in (signature.inputs, signature.outputs)
    )
    return Signature(signature.subgraphIndex, inputs, outputs)
