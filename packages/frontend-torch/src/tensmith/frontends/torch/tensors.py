"""PyTorch's tensors and element types, as arrays and types of the IR, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

import torch
from tensmith import ir
from tensmith.runtime.inputs import as_array


def element_type(dtype: Any) -> ir.DType:
    name = str(dtype).removeprefix("torch.")
    try:
        if dtype.itemsize == 1 and not name.startswith(("bool", "int8", "uint8", "float8")):
            raise ir.UnsupportedError  # PyTorch only names such types, or packs several in a byte
        return ir.as_dtype(name)
    except ir.UnsupportedError:
        raise ir.UnsupportedError(f"a tensor of {name}") from None


def type_of(tensor: Any) -> ir.DType:
    """That of a tensor's elements. One that is more than a block of numbers is refused."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ir.UnsupportedError("a sparse or nested tensor")
    return element_type(tensor.dtype)


def to_array(tensor: Any) -> ir.Array:
    """A weight. It is not copied unless it is on a device."""
    type_of(tensor)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise ir.UnsupportedError(f"a weight that is a {type(tensor).__name__}")
    if tensor.is_meta:
        raise ir.CompileError("a weight is on the meta device, and has no values; load them first")
    return as_array(tensor.detach().cpu())


def from_array(array: ir.Array) -> Any:
    """A tensor in the same memory."""
    if array.dtype.isbuiltin == 1:
        return torch.from_dlpack(array)
    bits = array.view(np.dtype(f"uint{8 * array.itemsize}"))
    return torch.from_dlpack(bits).view(getattr(torch, array.dtype.name))


def memory_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost in memory, if the elements fill a block without overlap."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    order: list[int] = []
    block, left = 1, [at for at in range(tensor.ndim) if str(tensor.shape[at]) != "1"]
    while fitting := [at for at in left if statically_known_true(tensor.stride(at) == block)]:
        left.remove(axis := fitting[-1])
        order.insert(0, axis)
        block *= tensor.shape[axis]
    return None if left else [at for at in range(tensor.ndim) if at not in order] + order
