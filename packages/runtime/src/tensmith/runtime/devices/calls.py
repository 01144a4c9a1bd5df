"""What one inference on a device works with. It is reused, by one thread at a time."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence

from tensmith.runtime.abi import INTERRUPTED, Frame
from tensmith.runtime.artifact import Artifact
from tensmith.runtime.calls import Call, Plan, Shapes
from tensmith.runtime.devices.api import Device, Kernel, SharingStream, Step, Stream
from tensmith.runtime.devices.blocks import Block
from tensmith.runtime.devices.borrowing import Borrower
from tensmith.runtime.devices.table import NativeTable, Services
from tensmith.runtime.errors import InputError
from tensmith.runtime.memory import address

_MOST_REPLAYS = 64


class _Replay:
    """Launches in which the input or output `n` had the address `~n` when they were recorded."""

    def __init__(
        self,
        stream: Stream,
        steps: list[Step],
        addresses: list[int],
        *,
        overlap: bool,
    ) -> None:
        self._addresses = addresses
        self._users = []
        for position, step in enumerate(steps):
            pointers = step.arguments[: step.kernel.grid.pointers] if step else ()
            if step and (uses := [(at, ~x) for at, x in enumerate(pointers) if x < 0]):
                self._users.append((position, step, uses))
                for at, tensor in uses:
                    step.arguments[at] = addresses[tensor]
        self._graph = stream.record(steps, overlap=overlap)

    def run(self, addresses: list[int]) -> None:
        if addresses != self._addresses:
            for position, launch, uses in self._users:
                arguments, has_moved = launch.arguments, False
                for at, tensor in uses:
                    has_moved |= arguments[at] != addresses[tensor]
                    arguments[at] = addresses[tensor]
                if has_moved:
                    self._graph.patch(position, launch)
            self._addresses = addresses
        self._graph.launch()


class DeviceCall(Call):
    def __init__(
        self,
        artifact: Artifact,
        device: Device,
        kernels: Sequence[Kernel],
        run: Callable[..., int],
        first_tensor: int,
        words: int,
    ) -> None:
        super().__init__(words, 0)  # the slots' blocks are not the C library's
        assert artifact.device is not None
        self._code, self._failures = artifact.device, artifact.failures
        self._device, self._native_run, self._first_tensor = device, run, first_tensor
        self.services = Services(device, kernels, artifact.failures, self.frame)
        self.stream = stream = self.services.stream
        self.borrower = Borrower(stream) if isinstance(stream, SharingStream) else None
        self.output_bytes: list[int] = []
        self._table = NativeTable(self.services, address(artifact.weights))
        self._rooms: dict[int | None, Block] = {}
        self._replays: dict[tuple[Shapes | None, bool], _Replay] = {}
        """The one that was used longest ago is first."""

    def room(self, key: int | None, size: int) -> int:
        """The address of the memory for an input or output that the caller has on the host."""
        if key not in self._rooms or self._rooms[key].capacity < size:
            self._rooms.pop(key, None)  # frees the old one first
            self._rooms[key] = Block(self._device, size)
        return self._rooms[key].address

    def prepare(self, shapes: Shapes, plan: Plan) -> None:
        self.shapes = None  # until it has succeeded
        if (arena := self.room(None, plan.arena_bytes)) != self.frame[Frame.ARENA]:
            self._replays.clear()
            self.frame[Frame.ARENA] = arena
        self.set_dimensions(plan.dimensions)
        self.output_bytes = [math.prod(shape) * dtype.itemsize for shape, dtype in plan.outputs]
        self.shapes, self.outputs = shapes, plan.outputs

    def start(self, addresses: list[int], clock: int) -> None:
        """Queues the model's work, for inputs and outputs at these addresses."""
        if not self._code.is_replayable:
            self._run(addresses, clock)
            return
        key = self.shapes, bool(clock)
        replay = self._replays.pop(key, None) or self._record(addresses, clock)
        self._replays[key] = replay
        replay.run(addresses)

    def _record(self, addresses: list[int], clock: int) -> _Replay:
        if len(self._replays) >= _MOST_REPLAYS:
            del self._replays[next(iter(self._replays))]
        steps = self.services.recording = []
        self._run([~n for n in range(len(addresses))], clock)
        return _Replay(self.stream, steps, addresses, overlap="overlap" in self._code.features)

    def _run(self, addresses: list[int], clock: int) -> None:
        for at, word in enumerate(addresses, self._first_tensor):
            self.frame[at] = word
        self.frame[Frame.CLOCK] = clock
        status = self._native_run(self.pointer, ctypes.byref(self._table.words))
        if status == INTERRUPTED:
            raise self._table.errors.pop()
        if status:
            self.services.finish()  # a kernel's failure came first, and may be the cause
            raise InputError(self._failures[status - 1])
