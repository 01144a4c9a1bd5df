"""Device memory that is freed when its owner goes, or is kept for the next output."""

from __future__ import annotations

import itertools
import weakref
from collections import deque

from tensmith.runtime.devices.api import Device

_LEAST_BYTES = 512
_MOST_SPARES = 4
_SLACK = 1 << 20


class Block:
    __slots__ = ("__weakref__", "address", "capacity", "is_exported", "released")

    def __init__(self, device: Device, size: int) -> None:
        # Up to an eighth more, so that a tensor that grows by steps is seldom allocated again.
        step = max(1 << size.bit_length() >> 4, _LEAST_BYTES)
        self.capacity = -(-max(size, 1) // step) * step
        self.address = device.allocate(self.capacity)
        self.is_exported = False
        """Whether another library may have queued work on it."""
        self.released = 0
        """The moment at which the last such library let go of it."""
        device.release_with(self, device.free, self.address)


class Loan:
    """Returns its block to the pool when it goes, in whatever thread, if the pool is there."""

    __slots__ = ("_output", "_pool", "block")

    def __init__(self, block: Block, pool: weakref.ref[Pool], output: int) -> None:
        self.block, self._pool, self._output = block, pool, output

    def __del__(self) -> None:
        if pool := self._pool():
            pool.take_back(self._output, self.block)


class Pool:
    """The blocks for a model's outputs. It needs no lock, since a deque's methods are atomic."""

    def __init__(self, device: Device, outputs: int) -> None:
        self._device, self._reference = device, weakref.ref(self)
        self._spares = [deque[Block](maxlen=_MOST_SPARES) for _ in range(outputs)]
        self._moments, self._settled = itertools.count(1), 0

    def lend(self, output: int, size: int) -> Loan:
        spares = self._spares[output]
        for _ in range(len(spares)):
            try:
                block = spares.pop()
            except IndexError:  # another thread has taken the last
                break
            if size <= block.capacity <= 4 * size + _SLACK:
                if block.released > self._settled:
                    self._settle()
                return Loan(block, self._reference, output)
            spares.appendleft(block)
        return Loan(Block(self._device, size), self._reference, output)

    def take_back(self, output: int, block: Block) -> None:
        if block.is_exported:
            block.is_exported, block.released = False, next(self._moments)
        self._spares[output].append(block)

    def _settle(self) -> None:
        """Waits for all streams: a consumer names one, but may go on to others, or destroy it."""
        moment = next(self._moments)
        self._device.synchronize()
        self._settled = moment
