"""The functions through which a model's host function uses its device. `abi.Table` lists them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from tensmith.runtime.abi import Table
from tensmith.runtime.devices.api import Device, Kernel, Launch, Step, Stream
from tensmith.runtime.devices.blocks import Block
from tensmith.runtime.errors import InputError
from tensmith.runtime.memory import address, allocate

_MOST_BLOCKS = 2**31 - 1
_Function = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))


class Services:
    """While `recording` is a list, launches and marks go there instead of to the stream."""

    def __init__(
        self, device: Device, kernels: Sequence[Kernel], failures: Sequence[str], frame: memoryview
    ) -> None:
        self.stream: Stream = device.stream(1 + len(failures))
        self.recording: list[Step] | None = None
        self._device, self._kernels, self._failures, self._frame = device, kernels, failures, frame
        self._slots: dict[int, Block] = {}
        self._stage = np.empty(0, np.uint8)

    def finish(self) -> None:
        """Waits for the device, and raises the first failure that its kernels have met."""
        if flag := self.stream.wait():
            raise InputError(self._failures[flag - 1])

    def launch(self, grid: int, blocks: int, *arguments: int) -> None:
        if blocks > _MOST_BLOCKS:
            raise InputError(f"a tensor is too large for the device: it needs {blocks:,} blocks")
        if blocks > 0:
            launch = Launch(self._kernels[grid], blocks, list(arguments))
            (self.stream.launch if self.recording is None else self.recording.append)(launch)

    def copy(self, target: int, source: int, size: int) -> None:
        if size > 0:
            self.stream.copy(target, source, size)

    def fetch(self, total: int, *parts: int) -> int:
        if total > self._stage.size:
            self._stage = allocate(total)
        for offset, source, size in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            self.stream.download(self._stage[offset : offset + size], source)
        self.finish()
        return address(self._stage)

    def send(self, target: int, offset: int, size: int) -> None:
        self.stream.upload(target, self._stage[offset : offset + size])

    def reserve(self, word: int, size: int, kept: int) -> None:
        self.finish()  # after a failed check, a size may be nonsense
        block = Block(self._device, max(size, 2 * kept))  # appending takes linear time in all
        self.copy(block.address, old := self._frame[word], kept)
        self._slots[block.address] = block
        self._frame[word], self._frame[word + 1] = block.address, block.capacity
        self._slots.pop(old, None)

    def mark(self) -> None:
        if self.recording is None:
            self.stream.mark()
        else:
            self.recording.append(None)


class NativeTable:
    """If `run` is interrupted, the exception that did it is the last of `errors`."""

    def __init__(self, services: Services, host_weights: int) -> None:
        self.errors: list[BaseException] = []
        self.words = (ctypes.c_int64 * len(Table))()
        self.words[Table.FLAGS], self.words[Table.HOST_WEIGHTS] = (
            services.stream.flags,
            host_weights,
        )
        self._functions = []
        for entry in list(Table)[: Table.FLAGS]:
            next(server := _serve(getattr(services, entry.name.lower()), self.errors))
            self._functions.append(function := _Function(server.send))
            # ctypes.cast would make a cycle, and the device's memory would wait for the collector.
            self.words[entry] = ctypes.c_int64.from_address(ctypes.addressof(function)).value


def _serve(
    service: Callable[..., int | None], errors: list[BaseException]
) -> Generator[None, Any, None]:
    """ctypes drops what a callback raises, and Ctrl-C strikes a function before its first `try`.

    A generator is resumed inside its own.
    """
    while True:
        try:
            while True:
                request = yield
                request[0] = service(*request[2 : 2 + request[1]]) or 1
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)
