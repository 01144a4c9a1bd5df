"""The outputs that a model leaves in its device's memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from tensmith.runtime.devices import dlpack
from tensmith.runtime.devices.api import Device
from tensmith.runtime.devices.blocks import Loan
from tensmith.runtime.memory import Bytes

Array = npt.NDArray[Any]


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

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device array cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)}>"
