"""ONNX's element types and stored tensors."""

from __future__ import annotations

import numpy as np

import onnx
from onnx import TensorProto
from tensmith import ir

_REFUSED = ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128")
_NAMES = {code: name for name, code in TensorProto.DataType.items()}


def element_type(code: int) -> ir.DType:
    if (name := _NAMES.get(code, str(code))) in _REFUSED or code not in _NAMES:
        raise ir.UnsupportedError(f"the element type {name.lower()}")
    return ir.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def type_name(dtype: ir.DType) -> str:
    """How an operator's schema spells the type of a tensor."""
    return f"tensor({_NAMES[onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)].lower()})"


def array(tensor: TensorProto) -> ir.Array:
    element_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ir.CompileError(
            f"the data of {tensor.name!r} is in another file; compile the model by its path"
        )
    try:
        data = onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ir.CompileError(f"the data of {tensor.name!r} is damaged: {error}") from None
    if data.shape != tuple(tensor.dims):  # NumPy infers a negative size
        raise ir.CompileError(f"the shape of {tensor.name!r} is damaged: {list(tensor.dims)}")
    # Generated code relies on true being 1.
    return np.asarray(data.view(np.uint8) != 0) if data.dtype == bool else data
