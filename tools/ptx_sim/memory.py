"""The state spaces. Addresses come with the numbers of the threads that use them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ptx_sim.program import Array, KernelError

GARBAGE = 0xFF
"""In every byte. It makes a NaN of each float type."""

_NOBODY, _SEVERAL = -1, -2


def require(condition: Array | np.bool_ | bool, complaint: str) -> None:
    if not np.asarray(condition).all():
        raise KernelError(complaint)


def _rows(array: Array, width: int) -> Array:
    return array[: array.size // width * width].reshape(-1, width)


class Global:
    """Allocations by their addresses. `written` gains those that a kernel stores into."""

    def __init__(self, allocations: Mapping[int, Array], written: set[int], waited: Array) -> None:
        self._allocations, self._starts = allocations, np.array(sorted(allocations))
        self._written, self.waited = written, waited

    def _find(self, addresses: Array, width: int) -> Iterator[tuple[int, Array, Array, Array]]:
        require(addresses % width == 0, "a misaligned address")
        which = np.searchsorted(self._starts, addresses, "right") - 1
        require(which >= 0, "an address out of bounds")
        for number in np.flatnonzero(np.bincount(which)):
            start, chosen = int(self._starts[number]), which == number
            rows, at = _rows(self._allocations[start], width), (addresses[chosen] - start) // width
            require(at < len(rows), "an address out of bounds")
            yield start, chosen, rows, at

    def load(self, who: Array, addresses: Array, width: int) -> Array:
        data = np.empty((len(who), width), np.uint8)
        for start, chosen, rows, at in self._find(addresses, width):
            if start in self._written:
                require(self.waited[who[chosen]], "a load of results before griddepcontrol.wait")
            data[chosen] = rows.take(at, 0)
        return data

    def store(self, who: Array, addresses: Array, data: Array) -> None:
        require(self.waited[who], "a store before griddepcontrol.wait")
        for start, chosen, rows, at in self._find(addresses, data.shape[1]):
            self._written.add(start)
            rows[at] = data[chosen]


class Private:
    """A copy of the addresses from `start` on, for each `team` of consecutive threads."""

    def __init__(self, start: int, size: int, threads: int, team: int = 1) -> None:
        self._start, self._size, self._team = start, size, team
        self._pitch = size + -size % 16
        self._bytes = np.full(threads // team * self._pitch, GARBAGE, np.uint8)

    def _find(self, who: Array, addresses: Array, width: int) -> Array:
        require(addresses % width == 0, "a misaligned address")
        offsets = addresses - self._start
        require((offsets >= 0) & (offsets <= self._size - width), "an address out of bounds")
        return np.asarray((who // self._team * self._pitch + offsets) // width)

    def load(self, who: Array, addresses: Array, width: int) -> Array:
        return _rows(self._bytes, width).take(self._find(who, addresses, width), 0)

    def store(self, who: Array, addresses: Array, data: Array) -> None:
        _rows(self._bytes, data.shape[1])[self._find(who, addresses, data.shape[1])] = data


class Shared(Private):
    """Threads in lockstep would hide races, so each byte knows who used it since the barrier."""

    def __init__(self, start: int, size: int, threads: int, team: int) -> None:
        super().__init__(start, size, threads, team)
        self._writer, self._reader = np.full((2, self._bytes.size), _NOBODY, np.int16)
        self._unfenced: list[tuple[Array, Array, int]] = []
        self._is_fenced = np.ones(self._bytes.size, bool)

    def load(self, who: Array, addresses: Array, width: int, *, alone: bool = True) -> Array:
        at = self._find(who, addresses, width)
        me = (who if alone else np.full_like(who, _SEVERAL)).astype(np.int16)[:, None]
        writer, readers = _rows(self._writer, width).take(at, 0), _rows(self._reader, width)
        require((writer == _NOBODY) | (writer == me), "a race: a read of another thread's write")
        before = readers.take(at, 0)
        readers[at] = me
        others = (readers.take(at, 0) != me) | ((before != _NOBODY) & (before != me))
        readers[at[others.any(1)]] = _SEVERAL
        return _rows(self._bytes, width).take(at, 0)

    def store(self, who: Array, addresses: Array, data: Array) -> None:
        width, me = data.shape[1], who.astype(np.int16)[:, None]
        at, writers = self._find(who, addresses, width), _rows(self._writer, width)
        for users, use in ((_rows(self._reader, width), "read"), (writers, "write")):
            user = users.take(at, 0)
            require((user == _NOBODY) | (user == me), f"a race: a write after another's {use}")
        writers[at], _rows(self._bytes, width)[at] = me, data
        require(_rows(self._bytes, width).take(at, 0) == data, "a race: writes at once")
        _rows(self._is_fenced, width)[at] = False
        self._unfenced.append((who, at, width))

    def load_by_proxy(self, who: Array, addresses: Array) -> Array:
        """Sixteen bytes, as the asynchronous proxy reads them."""
        is_fenced = _rows(self._is_fenced, 16).take(self._find(who, addresses, 16), 0)
        require(is_fenced, "a read of what was written with no fence.proxy.async after it")
        return self.load(who, addresses, 16, alone=False)

    def fence(self, active: Array) -> None:
        writes, self._unfenced = self._unfenced, []
        for who, at, width in writes:
            _rows(self._is_fenced, width)[at[done := active[who]]] = True
            if not done.all():
                self._unfenced.append((who[~done], at[~done], width))

    def barrier(self, active: Array) -> None:
        blocks = active[:: self._team]
        for users in (self._writer, self._reader):
            users.reshape(len(blocks), self._pitch)[blocks] = _NOBODY
