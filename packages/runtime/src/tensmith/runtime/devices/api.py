"""What the runtime needs of a device's API. Addresses are integers, to which offsets add."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tensmith.runtime.artifact import GridCode
from tensmith.runtime.errors import DeviceError
from tensmith.runtime.memory import Bytes


class Kernel:
    """A grid's code, loaded. `function` is the API's own handle."""

    def __init__(self, grid: GridCode, function: Any) -> None:
        self.grid, self.function = grid, function


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    arguments: list[int]


Step = Launch | None
"""None is a mark: the device notes its time."""


class Graph(Protocol):
    """Steps that a stream performs as one."""

    def patch(self, position: int, launch: Launch) -> None:
        """Replaces a launch with one that has other arguments."""

    def launch(self) -> None: ...


class Stream(Protocol):
    """Does its work in order. It is used by one thread at a time."""

    flags: int
    """The address of its words for failed checks."""

    def launch(self, launch: Launch) -> None: ...

    def record(self, steps: Sequence[Step], *, overlap: bool) -> Graph:
        """With `overlap`, a kernel may start before the one before it has ended."""

    def copy(self, target: int, source: int, size: int) -> None: ...

    def upload(self, target: int, source: Bytes) -> None:
        """The source is free again when this returns."""

    def download(self, target: Bytes, source: int) -> None:
        """The target is filled when `wait` returns."""

    def mark(self) -> None: ...

    def wait(self) -> int:
        """Gives the number of the first flag after the spare one that is set, or 0. Clears all."""

    def times(self) -> list[float]:
        """After `wait`, the seconds from the first mark to each. The marks are then forgotten."""


@runtime_checkable
class SharingStream(Stream, Protocol):
    """One that can take other libraries' tensors, as CUDA's can."""

    handle: int

    def follow(self, handle: int) -> None:
        """Its later work waits for all that another stream has now."""


class Device(ABC):
    """A thread calls the methods of a device and its streams inside `with device`."""

    def __init__(self) -> None:
        self._process, self._copying = os.getpid(), threading.Lock()

    @abstractmethod
    def __enter__(self) -> None: ...

    @abstractmethod
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

    @abstractmethod
    def refusal(self, architecture: str) -> str:
        """Why it cannot run code for the architecture, if it cannot."""

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None:
        """Work that has been queued may still use the memory."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work that other libraries have queued."""

    @abstractmethod
    def load(self, grids: Sequence[GridCode]) -> list[Kernel]: ...

    @abstractmethod
    def stream(self, flags: int) -> Stream: ...

    @functools.cached_property
    def _copier(self) -> Stream:
        return self.stream(1)

    @contextmanager
    def copying(self) -> Iterator[Stream]:
        """A stream for copies that are part of no inference. They are done when the block ends."""
        self.require_process()
        with self._copying, self:
            yield self._copier
            self._copier.wait()

    def release_with(self, owner: object, release: Callable[..., object], *handles: object) -> None:
        """Has something freed when its owner goes, but not at exit, when the driver may be gone."""
        weakref.finalize(owner, self._release, release, handles).atexit = False

    def _release(self, release: Callable[..., object], handles: Sequence[object]) -> None:
        if os.getpid() == self._process:
            with self:
                release(*handles)

    def require_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "a child of fork cannot use the device that its parent has opened; "
                "start processes with multiprocessing's 'spawn'"
            )


def first_flag(words: bytes) -> int:
    """The number of the first word that is not zero, if the spare one is not counted, or 0."""
    rest = words[8:].lstrip(b"\0")
    return (len(words) - len(rest)) // 8 if rest else 0
