"""Arrays in a device's memory: those that a model is given, and those that it gives."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensmith.runtime.artifact import TensorSpec
from tensmith.runtime.devices import dlpack
from tensmith.runtime.devices.api import Device, Stream
from tensmith.runtime.devices.blocks import Loan
from tensmith.runtime.errors import InputError
from tensmith.runtime.memory import Bytes

Array = npt.NDArray[Any]

_ALIGNMENT = 16


def bytes_of(array: Array) -> Bytes:
    """A view of a dense array."""
    return array.reshape(-1).view(np.uint8)


class DeviceArray:
    """A model's output on the GPU. `torch.from_dlpack` and its like take it without a copy."""

    __slots__ = ("_device", "_loan", "dtype", "shape")

    def __init__(
        self, device: Device, loan: Loan, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._device, self._loan, self.shape, self.dtype = device, loan, shape, dtype

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The contents are complete, so no stream has to wait. The capsule has no version."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a device array is exported only in place; .numpy() copies it")
        block = self._loan.block
        block.is_exported = True
        return dlpack.export(self._loan, block.address, self.shape, self.dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, 0

    def numpy(self) -> Array:
        """A copy in the host's memory."""
        array, block = np.empty(self.shape, self.dtype), self._loan.block
        with self._device.copying() as stream:
            if block.is_exported:
                self._device.synchronize()
            stream.download(bytes_of(array), block.address)
        return array

    def __array__(self, dtype: npt.DTypeLike = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device array cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)}>"


class Borrowed(NamedTuple):
    """Another library's tensor, which kernels can read as it is while the capsule lives."""

    capsule: object
    address: int
    shape: tuple[int, ...]


def is_on_device(given: Any) -> bool:
    return hasattr(given, "__dlpack_device__") and dlpack.is_on_cuda(given.__dlpack_device__()[0])


def borrow(spec: TensorSpec, given: Any, stream: Stream) -> Borrowed | Array:
    """A tensor that is not dense, aligned and of the right type is copied to the host."""
    try:
        capsule = given.__dlpack__(stream=stream.handle)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"the input {spec.name!r} cannot be read by DLPack: {error}") from None
    tensor = dlpack.tensor_in(capsule)
    if tensor.device_id:
        raise InputError(
            f"the input {spec.name!r} is on GPU {tensor.device_id}, and models run on GPU 0; "
            "move it, or choose the GPU with CUDA_VISIBLE_DEVICES"
        )
    if (dtype := dlpack.dtype_of(tensor.code, tensor.bits, tensor.lanes)) is None:
        raise InputError(f"the input {spec.name!r} is not {spec.dtype}, which the model takes")
    rank, address = tensor.ndim, tensor.data + tensor.byte_offset
    shape: tuple[int, ...] = tuple(tensor.shape[:rank]) if rank else ()
    if 0 in shape:
        return np.empty(shape, dtype)
    dense, step = [], 1
    for size in reversed(shape):
        dense.append(step)
        step *= size
    dense.reverse()
    strides = tensor.strides[:rank] if tensor.strides else dense
    is_dense = strides == dense or all(
        size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True)
    )
    if is_dense and dtype == spec.dtype and not address % _ALIGNMENT:
        return Borrowed(capsule, address, shape)
    strides = [stride * dtype.itemsize for stride in strides]
    reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    stream.download(span, address - before)
    stream.wait()
    return np.ndarray(shape, dtype, span, before, strides)
