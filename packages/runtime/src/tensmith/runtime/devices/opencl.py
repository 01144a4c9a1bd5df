"""OpenCL, through pyopencl. It has no addresses, so ours are a buffer's number and an offset."""

from __future__ import annotations

import itertools
import json
import os
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyopencl as cl

from tensmith.runtime.artifact import GridCode
from tensmith.runtime.devices.api import Device, Kernel, Launch, Step, first_flag
from tensmith.runtime.errors import DeviceError
from tensmith.runtime.memory import Bytes

_BUFFER_BYTES = 1 << 38
_LONG = struct.Struct("=q")


def open_device() -> Device:
    """The one that PYOPENCL_CTX names, or else the first GPU, or else the first of any kind."""
    try:
        if choice := os.environ.get("PYOPENCL_CTX"):
            return _Device(cl.choose_devices(interactive=False)[0])
        found = []
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver whose hardware is absent
                found += platform.get_devices()
        if found:
            return _Device(min(found, key=lambda x: not x.type & cl.device_type.GPU))
        cause = "no driver has one"
    except (cl.Error, RuntimeError) as error:
        cause = f"PYOPENCL_CTX is {choice!r}: {error}" if choice else str(error)
    raise DeviceError(
        f"there is no OpenCL device ({cause}); install your GPU's OpenCL driver, or PoCL to run on "
        "the CPU (apt install pocl-opencl-icd)"
    )


class _Device(Device):
    def __init__(self, device: cl.Device) -> None:
        super().__init__()
        self.context, self._device = cl.Context([device]), device
        self.launching = threading.Lock()
        """A kernel's arguments are its state, which all threads share."""
        self._numbers, self._building = itertools.count(1), threading.Lock()
        self._buffers = {0: cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 1)}  # an empty slot
        is_exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if is_exact else [])]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.MemoryError):
            raise MemoryError(f"cannot allocate memory on {self._device.name}: {error}") from None
        if isinstance(error, cl.Error):
            raise DeviceError(f"OpenCL failed on {self._device.name}: {error}") from error

    def refusal(self, architecture: str) -> str:
        return "" if self._device.endian_little else f"{self._device.name} is big-endian"

    def allocate(self, size: int) -> int:
        if size > (most := min(self._device.max_mem_alloc_size, _BUFFER_BYTES - 1)):
            raise MemoryError(
                f"cannot allocate {size:,} bytes on {self._device.name}, whose limit is {most:,}"
            )
        while (number := next(self._numbers) % (2**62 // _BUFFER_BYTES)) in self._buffers:
            pass
        self._buffers[number] = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
        return number * _BUFFER_BYTES

    def free(self, address: int) -> None:
        del self._buffers[address // _BUFFER_BYTES]  # the driver keeps it while it is in use

    def place(self, address: int) -> tuple[cl.Buffer, int]:
        number, offset = divmod(address, _BUFFER_BYTES)
        return self._buffers[number], offset

    def synchronize(self) -> None:
        """No other library has this context."""

    def load(self, grids: Sequence[GridCode]) -> list[Kernel]:
        threads, shared_bytes = self._device.max_work_group_size, self._device.local_mem_size
        for grid in grids:
            if grid.threads > threads or grid.shared_bytes > shared_bytes:
                fitting = {"name": "opencl", "most_threads": threads, "shared_bytes": shared_bytes}
                raise DeviceError(
                    f"a kernel needs {grid.threads} threads and {grid.shared_bytes:,} shared "
                    f"bytes, which is too much for {self._device.name}; compile for the target "
                    f"{json.dumps(fitting)}"
                )
        if not grids:
            return []
        source = b"\n".join(grid.text for grid in grids).decode()
        with self._building:  # some drivers crash if two builds overlap
            program = cl.Program(self.context, source).build(self._options)
            return [Kernel(grid, cl.Kernel(program, grid.name)) for grid in grids]

    def stream(self, flags: int) -> _Stream:
        return _Stream(self, flags)


class _Stream:
    def __init__(self, device: _Device, flags: int) -> None:
        self._device = device
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(device.context, properties=profiling)
        self._flags = np.zeros(8 * flags, np.uint8)
        self.flags = device.allocate(self._flags.size)
        device.release_with(self, device.free, self.flags)
        self.upload(self.flags, self._flags)
        self._marks: list[cl.Event] = []

    def launch(self, launch: Launch) -> None:
        grid, function = launch.kernel.grid, launch.kernel.function
        values: list[cl.Buffer | bytes] = []
        for buffer, offset in map(self._device.place, launch.arguments[: grid.pointers]):
            values += buffer, _LONG.pack(offset)
        values += map(_LONG.pack, launch.arguments[grid.pointers :])
        with self._device.launching:
            for at, value in enumerate(values):
                function.set_arg(at, value)
            sizes = (launch.blocks * grid.threads,), (grid.threads,)
            cl.enqueue_nd_range_kernel(self._queue, function, *sizes)

    def record(self, steps: Sequence[Step], *, overlap: bool) -> _Graph:
        return _Graph(self, steps)

    def copy(self, target: int, source: int, size: int) -> None:
        (to, to_offset), (of, offset) = map(self._device.place, (target, source))
        if target != source:
            cl.enqueue_copy(
                self._queue, to, of, byte_count=size, src_offset=offset, dst_offset=to_offset
            )

    def upload(self, target: int, source: Bytes) -> None:
        if source.size:
            buffer, offset = self._device.place(target)
            cl.enqueue_copy(self._queue, buffer, source, dst_offset=offset, is_blocking=True)

    def download(self, target: Bytes, source: int) -> None:
        if target.size:
            buffer, offset = self._device.place(source)
            cl.enqueue_copy(self._queue, target, buffer, src_offset=offset, is_blocking=True)

    def mark(self) -> None:
        self._marks.append(cl.enqueue_marker(self._queue))

    def wait(self) -> int:
        self.download(self._flags, self.flags)
        if flag := first_flag(self._flags.tobytes()):
            self.upload(self.flags, np.zeros_like(self._flags))
        return flag

    def times(self) -> list[float]:
        ends, self._marks = [mark.profile.end for mark in self._marks], []
        return [(end - ends[0]) / 1e9 for end in ends]


class _Graph:
    """OpenCL has no graphs, but a list spares the host function."""

    def __init__(self, stream: _Stream, steps: Sequence[Step]) -> None:
        self._stream, self._steps = stream, list(steps)

    def patch(self, position: int, launch: Launch) -> None:
        self._steps[position] = launch

    def launch(self) -> None:
        for step in self._steps:
            if step:
                self._stream.launch(step)
            else:
                self._stream.mark()
