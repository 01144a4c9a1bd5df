"""Device memory that is freed when its owner goes, or is kept for the next output."""

from __future__ import annotations

import weakref
from collections import deque
from contextlib import suppress

from tensmith.runtime.devices.api import Device

_LEAST_BYTES = 512
_MOST_SPARES = 4


class Block:
    __slots__ = ("__weakref__", "address", "capacity", "is_exported")

    def __init__(self, device: Device, size: int) -> None:
        # Up to an eighth more, so that a tensor that grows by steps is seldom allocated again.
        step = max(1 << size.bit_length() >> 4, _LEAST_BYTES)
        self.capacity = -(-max(size, 1) // step) * step
        self.address = device.allocate(self.capacity)
        self.is_exported = False
        """Whether another library may have queued work on it."""
        device.release_with(self, device.free, self.address)


class Loan:
    """Returns its block to the pool when it goes, in whatever thread, if the pool is there."""

    __slots__ = ("_pool", "block")

    def __init__(self, block: Block, pool: weakref.ref[Pool]) -> None:
        self.block, self._pool = block, pool

    def __del__(self) -> None:
        if pool := self._pool():
            pool.spares.append(self.block)


class Pool:
    """The blocks for one output. It needs no lock, since a deque's methods are atomic."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.spares: deque[Block] = deque(maxlen=_MOST_SPARES)

    def lend(self, size: int) -> Loan:
        """The caller must synchronize with the device before it writes to an exported block."""
        with suppress(IndexError):  # another thread has taken the last
            for _ in range(len(self.spares)):
                if size <= (block := self.spares.pop()).capacity <= 4 * max(size, 1 << 18):
                    return Loan(block, weakref.ref(self))
                self.spares.appendleft(block)
        return Loan(Block(self._device, size), weakref.ref(self))
