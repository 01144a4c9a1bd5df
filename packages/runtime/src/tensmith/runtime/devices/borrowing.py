"""Taking other libraries' tensors on the GPU as a model's inputs."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import numpy.typing as npt

from tensmith.runtime.artifact import TensorSpec
from tensmith.runtime.devices import dlpack
from tensmith.runtime.devices.api import SharingStream
from tensmith.runtime.errors import InputError

Borrowed = tuple[int, tuple[int, ...]]
"""The address and the shape of a tensor that kernels can read as it is."""

_ALIGNMENT = 16


class Borrower:
    """Makes a stream wait for the work that produces the tensors."""

    def __init__(self, stream: SharingStream) -> None:
        self.held: list[object] = []
        """What the present inference has taken. It is to be cleared when that has ended."""
        self._stream, self._tensor, self._producer = stream, dlpack.Tensor(), ctypes.c_uint64()

    def take(self, spec: TensorSpec, given: Any) -> Borrowed | npt.NDArray[Any] | None:
        """None if it is not on a GPU. A copy on the host if it is not as kernels need it."""
        try:
            tensor = self._describe(given)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the input {spec.name!r} cannot be read by DLPack: {cause}") from None
        if tensor is None:
            return None
        if tensor.device_id:
            raise InputError(
                f"the input {spec.name!r} is on GPU {tensor.device_id}, and models run on GPU 0; "
                "move it, or choose the GPU with CUDA_VISIBLE_DEVICES"
            )
        dtype, shape, strides, is_dense = dlpack.layout_of(tensor)
        address = tensor.data + tensor.byte_offset
        if dtype is None:
            raise InputError(f"the input {spec.name!r} is not {spec.dtype}, which the model takes")
        if is_dense and dtype == spec.dtype and address and not address % _ALIGNMENT:
            return address, shape
        if 0 in shape:
            return np.empty(shape, dtype)
        if not address:
            raise InputError(f"the input {spec.name!r} has no memory; give a copy of it")
        strides = tuple(stride * dtype.itemsize for stride in strides)
        reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
        self._stream.download(span, address - before)
        self._stream.wait()
        return np.ndarray(shape, dtype, span, before, strides)

    def _describe(self, given: Any) -> dlpack.Tensor | None:
        kind: type = type(given)
        if exchange := dlpack.exchange_of(kind):
            exchange.describe(given, tensor := self._tensor)
            if tensor.device_type not in dlpack.ON_CUDA:
                return None
            if exchange not in self.held and not tensor.device_id:
                exchange.current_stream(dlpack.CUDA, 0, self._producer)
                self._stream.follow(self._producer.value)
                self.held.append(exchange)
            return tensor
        if not hasattr(given, "__dlpack__") or given.__dlpack_device__()[0] not in dlpack.ON_CUDA:
            return None
        self.held.append(capsule := given.__dlpack__(stream=self._stream.handle))
        return dlpack.tensor_in(capsule)
