"""CUDA, through the driver's API. It works in the primary context, as other libraries do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tensmith.runtime.artifact import GridCode
from tensmith.runtime.devices.api import Device, Kernel
from tensmith.runtime.devices.cuda.driver import checked, cu, describe
from tensmith.runtime.devices.cuda.streams import Stream
from tensmith.runtime.errors import DeviceError
from tensmith.runtime.host import default_threads

_OLDEST_DRIVER = 13000
_LOG_BYTES = 1 << 14


def open_device() -> Device:
    """The first GPU that is visible."""
    remedy = "compiler.build() and `tensmith compile` work without one"
    try:
        [status] = cu.cuInit(0)
    except RuntimeError as error:  # the library cannot be loaded
        raise DeviceError(
            f"running on CUDA needs NVIDIA's driver, release 580 or later ({error}); {remedy}"
        ) from None
    if status:
        raise DeviceError(
            f"there is no usable NVIDIA GPU ({describe(status)}); check nvidia-smi and "
            f"CUDA_VISIBLE_DEVICES. {remedy}"
        )
    if (version := checked(cu.cuDriverGetVersion)) < _OLDEST_DRIVER:
        raise DeviceError(
            f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}; "
            "upgrade it to release 580 or later, which is for CUDA 13"
        )
    return _Device()


class _Device(Device):
    def __init__(self) -> None:
        super().__init__()
        device, attribute = checked(cu.cuDeviceGet, 0), cu.CUdevice_attribute
        self._name = checked(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        major, minor, self._shared_bytes = (
            checked(cu.cuDeviceGetAttribute, wanted, device)
            for wanted in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )
        )
        self._capability = 10 * major + minor
        self._context = checked(cu.cuDevicePrimaryCtxRetain, device)

    def __enter__(self) -> None:
        checked(cu.cuCtxPushCurrent, self._context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        checked(cu.cuCtxPopCurrent)

    def refusal(self, architecture: str) -> str:
        """Code for an architecture that ends in a letter runs on no other."""
        name = re.fullmatch(r"sm_(\d+)(\D?)", architecture)
        needed, is_exact = (int(name[1]), bool(name[2])) if name else (-1, True)
        if needed == self._capability or (needed < self._capability and not is_exact):
            return ""
        return (
            f"the model is compiled for {architecture}, and {self._name} is sm_{self._capability}"
        )

    def allocate(self, size: int) -> int:
        try:
            return int(checked(cu.cuMemAlloc, size))
        except MemoryError:
            raise MemoryError(f"cannot allocate {size:,} bytes on {self._name}") from None

    def free(self, address: int) -> None:
        self.synchronize()
        checked(cu.cuMemFree, address)

    def synchronize(self) -> None:
        checked(cu.cuCtxSynchronize)

    def load(self, grids: Sequence[GridCode]) -> list[Kernel]:
        """The driver compiles what it loads, which is slow, so all cores work on it."""

        def load(grid: GridCode) -> Kernel:
            with self:
                return self._load(grid)

        with ThreadPoolExecutor(default_threads()) as pool:
            return list(pool.map(load, grids))

    def _load(self, grid: GridCode) -> Kernel:
        if grid.shared_bytes > self._shared_bytes:
            raise DeviceError(
                f"a kernel needs {grid.shared_bytes:,} bytes of shared memory, and {self._name} "
                f"has {self._shared_bytes:,}; compile it again on this machine"
            )
        log, option = bytearray(_LOG_BYTES), cu.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = checked(cu.cuModuleLoadDataEx, grid.text + b"\0", 2, options, [log, len(log)])
        except DeviceError as error:
            said = log.partition(b"\0")[0].decode(errors="replace")
            raise DeviceError(f"cannot load {grid.name}: {error}\n{said}".rstrip()) from None
        kernel = Kernel(grid, None)
        self.release_with(kernel, checked, cu.cuModuleUnload, module)
        kernel.function = checked(cu.cuModuleGetFunction, module, grid.name.encode())
        if grid.shared_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute, kernel.function, limit, grid.shared_bytes)
        return kernel

    def stream(self, flags: int) -> Stream:
        return Stream(self, flags)
