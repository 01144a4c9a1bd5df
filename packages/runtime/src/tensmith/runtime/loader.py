"""Linking a model's object code into this process."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping

import llvmlite.binding as llvm

from tensmith.runtime import abi
from tensmith.runtime.errors import ModelError


class Library:
    """Linked code. It is unloaded when this object goes."""

    def __init__(
        self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]
    ) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._jit = llvm.create_lljit_compiler()
        try:
            self._tracker = builder.link(self._jit, "model")
        except RuntimeError as error:
            raise ModelError(
                f"the model's code cannot be linked on this machine: {error}"
            ) from None

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def function(self, name: str) -> Callable[..., int]:
        """A function of ctypes objects that returns a word. Calling it releases the GIL."""
        function = ctypes.CFUNCTYPE(ctypes.c_int64)(self.address(name))
        function.argtypes = None  # type: ignore[assignment]  # converting them is slow
        return function

    def keep_forever(self) -> None:
        self._tracker.detach()
        self._jit.detach()


@functools.cache
def support_library(code: bytes) -> Library:
    library = Library([code], [abi.POOL_CREATE, abi.PARALLEL_FOR], {})
    library.keep_forever()  # its threads run until the process ends
    return library


_pools: dict[tuple[Library, int], int] = {}
_creating = threading.Lock()


def pool(support: Library, threads: int) -> int:
    """The address of a pool. Models with equally many threads share one."""
    with _creating:
        if (key := (support, threads)) not in _pools:
            if not (address := support.function(abi.POOL_CREATE)(ctypes.c_int64(threads))):
                raise MemoryError("cannot allocate the thread pool")
            _pools[key] = address
        return _pools[key]


def _forget_pools() -> None:
    """A child of `fork` has none of its parent's threads, and starts its own on first use."""
    global _creating
    _pools.clear()
    _creating = threading.Lock()


os.register_at_fork(after_in_child=_forget_pools)
