"""A stream, with the pinned memory through which it copies and its kernels report failures."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.runtime.devices.api import Device, Launch, Step, first_flag
from tensmith.runtime.devices.cuda.driver import Arguments, checked, cu
from tensmith.runtime.devices.cuda.graphs import Graph
from tensmith.runtime.memory import Bytes

_PIECE = 2 << 20  # the next is staged while the bus carries this one
_LEAST_STAGED, _MOST_STAGED = 1 << 16, 32 << 20


class _Pinned:
    def __init__(self, device: Device, size: int, flags: int = 0) -> None:
        self.address = int(checked(cu.cuMemHostAlloc, size, flags))
        device.release_with(self, _free_pinned, device, self.address)
        self.bytes = np.asarray((ctypes.c_uint8 * size).from_address(self.address))


def _free_pinned(device: Device, address: int) -> None:
    device.synchronize()
    checked(cu.cuMemFreeHost, address)


class Stream:
    """`tensmith.runtime.devices.api.SharingStream` describes the methods."""

    def __init__(self, device: Device, flags: int) -> None:
        self._device = device
        self.native = checked(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        device.release_with(self, checked, cu.cuStreamDestroy, self.native)
        self.handle = int(self.native)
        self._flags = _Pinned(device, 8 * flags, cu.CU_MEMHOSTALLOC_DEVICEMAP)
        self._flags.bytes[:] = 0
        self._clear = bytes(8 * flags)
        self.flags = int(checked(cu.cuMemHostGetDevicePointer, self._flags.address, 0))
        self._stage, self._staged = _Pinned(device, _LEAST_STAGED), 0
        self._arrivals: list[tuple[Bytes, Bytes]] = []
        self._produced = self._new_event(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        self._events: list[Any] = []
        self.marks = 0
        """How many of the events have been recorded."""

    def follow(self, handle: int) -> None:
        other = handle or cu.CU_STREAM_LEGACY
        if cu.cuStreamQuery(other)[0]:  # it is busy, or has an error that the next call gives too
            checked(cu.cuEventRecord, self._produced, other)
            checked(cu.cuStreamWaitEvent, self.native, self._produced, 0)

    def launch(self, launch: Launch) -> None:
        kernel, arguments = launch.kernel, Arguments(launch.arguments)
        shape = launch.blocks, 1, 1, kernel.grid.threads, 1, 1, kernel.grid.shared_bytes
        checked(cu.cuLaunchKernel, kernel.function, *shape, self.native, arguments.pointers, 0)

    def record(self, steps: Sequence[Step], *, overlap: bool) -> Graph:
        return Graph(self._device, self, steps, overlap=overlap)

    def copy(self, target: int, source: int, size: int) -> None:
        if target != source:
            checked(cu.cuMemcpyDtoDAsync, target, source, size, self.native)

    def upload(self, target: int, source: Bytes) -> None:
        for start in range(0, source.size, _PIECE):
            piece = source[start : start + _PIECE]
            address, room = self._take(piece.size)
            room[:] = piece
            checked(cu.cuMemcpyHtoDAsync, target + start, address, piece.size, self.native)

    def download(self, target: Bytes, source: int) -> None:
        for start in range(0, target.size, _PIECE):
            piece = target[start : start + _PIECE]
            address, room = self._take(piece.size)
            checked(cu.cuMemcpyDtoHAsync, address, source + start, piece.size, self.native)
            self._arrivals.append((piece, room))

    def _take(self, size: int) -> tuple[int, Bytes]:
        """Room in the stage, which grows until it holds all that is copied between two waits."""
        if (needed := self._staged + size) > self._stage.bytes.size:
            self._drain()
            if self._stage.bytes.size < _MOST_STAGED:
                self._stage = _Pinned(self._device, min(2 * needed, _MOST_STAGED))
        start = self._staged
        self._staged += -(-size // 256) * 256
        return self._stage.address + start, self._stage.bytes[start : start + size]

    def _drain(self) -> None:
        checked(cu.cuStreamSynchronize, self.native)
        while self._arrivals:
            target, room = self._arrivals.pop()
            target[:] = room
        self._staged = 0

    def event(self, number: int) -> Any:
        while len(self._events) <= number:
            self._events.append(self._new_event(0))
        return self._events[number]

    def _new_event(self, flags: int) -> Any:
        event = checked(cu.cuEventCreate, flags)
        self._device.release_with(self, checked, cu.cuEventDestroy, event)
        return event

    def mark(self) -> None:
        checked(cu.cuEventRecord, self.event(self.marks), self.native)
        self.marks += 1

    def wait(self) -> int:
        self._drain()
        if (flags := self._flags.bytes.tobytes()) == self._clear:
            return 0
        self._flags.bytes[:] = 0
        return first_flag(flags)

    def times(self) -> list[float]:
        events, self.marks = self._events[: self.marks], 0
        return [checked(cu.cuEventElapsedTime, events[0], event) / 1e3 for event in events]
