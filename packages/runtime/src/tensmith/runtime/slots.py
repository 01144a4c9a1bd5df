"""The blocks that a model's code allocates for itself, and the outputs that it leaves in them."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensmith.runtime.memory import copy_from

_LEAST_LENT = 1 << 17
"""Bytes. Fewer are copied sooner than they are lent."""

_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


class _Block:
    """Owns memory that no slot has."""

    def __init__(self, address: int, capacity: int) -> None:
        self.address, self.capacity = address, capacity
        self._free = _free  # the module may be gone before the block is

    def __del__(self) -> None:
        self._free(self.address)


class _Loan:
    """The base of an array. When that goes, in whatever thread, its block becomes a spare."""

    def __init__(self, block: _Block, size: int, slot: int, spares: dict[int, _Block]) -> None:
        self._block, self._slot, self._spares = block, slot, spares
        data = block.address, False
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": data}

    def __del__(self) -> None:
        self._spares.setdefault(self._slot, self._block)


class Slots:
    """`words` has the address and the capacity of each."""

    def __init__(self, words: memoryview) -> None:
        self._addresses, self._capacities = words[::2], words[1::2]
        self._spares: dict[int, _Block] = {}
        if words:  # not at exit, when a daemon thread may still be running the model
            weakref.finalize(self, _free_all, self._addresses).atexit = False

    def output(self, source: int, shape: Sequence[int], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
        """The array that lies at an address. A large one takes the block of its slot with it."""
        size = math.prod(shape) * dtype.itemsize
        if size >= _LEAST_LENT and source in (addresses := self._addresses.tolist()):
            slot = addresses.index(source)
            if 2 * size >= (capacity := self._capacities[slot]):
                self._addresses[slot] = self._capacities[slot] = 0
                loan = _Loan(_Block(source, capacity), size, slot, self._spares)
                return np.asarray(loan).view(dtype).reshape(shape)
        return copy_from(source, shape, dtype)

    def reclaim(self) -> None:
        """Puts back the blocks of outputs that are gone: new ones would fault page by page."""
        while self._spares:
            slot, block = self._spares.popitem()
            if block.capacity > self._capacities[slot]:
                block.address, self._addresses[slot] = self._addresses[slot], block.address
                self._capacities[slot] = block.capacity


def _free_all(addresses: memoryview) -> None:
    for address in addresses:
        _free(address)
