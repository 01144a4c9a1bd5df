"""The state of the threads of a few blocks, and the table of what can be done to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ptx_sim.memory import Global, Private, Shared, require
from ptx_sim.program import TYPES, Array, KernelError, Program

WARP, WARPGROUP, BLOCK = 32, 128, 0

Handler = TypeVar("Handler", bound=Callable[..., None])
INSTRUCTIONS: list[tuple[re.Pattern[str], int, Callable[..., None]]] = []


def instruction(pattern: str, team: int = 1) -> Callable[[Handler], Handler]:
    """The handler gets the threads, the pattern's groups and the operands.

    Each `team` of consecutive threads must perform the instruction together.
    """

    def register(handler: Handler) -> Handler:
        INSTRUCTIONS.append((re.compile(pattern), team, handler))
        return handler

    return register


class Queue:
    """Asynchronous operations. Each is finished as late as the ISA allows."""

    def __init__(self, threads: int) -> None:
        self._committed = np.zeros(threads, int)
        self._pending: list[tuple[Array, Array, Callable[[Array], None]]] = []

    def issue(self, active: Array, finish: Callable[[Array], None]) -> Array:
        """Gives a mask that goes on showing the threads for which it is unfinished."""
        self._pending.append((unfinished := active.copy(), self._committed, finish))
        return unfinished

    def commit(self, active: Array) -> None:
        self._committed = self._committed + active

    def wait(self, active: Array, newest: int) -> None:
        for unfinished, group, finish in self._pending:
            if (due := unfinished & active & (group < self._committed - newest)).any():
                finish(due)
                unfinished &= ~due
        self._pending = [x for x in self._pending if x[0].any()]


class Threads:
    """A register is an array with an element for each thread, and is never changed in place."""

    def __init__(
        self,
        program: Program,
        blocks: range,
        shape: tuple[int, int, int],
        arguments: Sequence[int],
        allocations: Mapping[int, Array],
        written: set[int],
    ) -> None:
        grid, self.block_size, shared_bytes = shape
        self.count, self._types = len(blocks) * self.block_size, program.registers
        self.select(np.ones(self.count, bool))
        block, thread = np.divmod(self.who, self.block_size)
        self.symbols: dict[str, Any] = {"%tid.x": thread, "%ctaid.x": blocks.start + block}
        self.symbols |= {"%ntid.x": self.block_size, "%nctaid.x": grid, "%laneid": thread % WARP}
        places, words = 8 * np.arange(len(arguments)), np.array(arguments, np.int64)
        self.symbols |= zip(program.parameters, places, strict=True)
        self.parameters = Private(0, words.nbytes, self.count, team=self.count)
        self.parameters.store(np.zeros_like(places), places, words.view(np.uint8).reshape(-1, 8))
        shared_start, local_bytes, tables = 0, 0, dict[int, Array]()
        for name, (space, alignment, content) in program.variables.items():
            if space == "shared":  # the first kilobyte is the system's
                require(not content.size, "static shared memory is not simulated")
                self.symbols[name] = shared_start = 1024 + alignment % 1024
            elif space == "local":
                self.symbols[name] = local_bytes + -local_bytes % alignment
                local_bytes = self.symbols[name] + content.size
            else:
                self.symbols[name] = (len(tables) + 1 << 56) + alignment
                tables[self.symbols[name]] = content
        overlaps = any(x.opcode.startswith("griddepcontrol") for x in program.code)
        self.memory = Global({**allocations, **tables}, written, np.full(self.count, not overlaps))
        self.shared = Shared(shared_start, shared_bytes, self.count, self.block_size)
        self.local = Private(0, local_bytes, self.count)
        self.copies, self.products = Queue(self.count), Queue(self.count)
        self.has_fenced = np.zeros(self.count, bool)
        self.busy: dict[str, Array] = {}
        """For which threads an unfinished wgmma has the register."""
        self._values: dict[str, Array] = {}

    def select(self, active: Array) -> None:
        self.active, self.who = active, np.flatnonzero(active)
        self.are_all = len(self.who) == self.count

    def bits(self, name: str) -> Array:
        if name not in self._values:
            self._values[name] = np.full(self.count, -1).astype(self._types[name])  # garbage
        return self._values[name]

    def get(self, operand: str, kind: str) -> Array:
        """A value of a packed type, such as f16x2, has a second axis."""
        if kind.endswith("x2"):
            half = TYPES[kind[:-2]]
            return self.get(operand, f"b{16 * half.itemsize}").view(half).reshape(-1, 2)
        if operand[0] == "!":
            return ~self.get(operand[1:], kind)
        dtype = TYPES[kind]
        if operand in self.busy:
            require(~(self.busy[operand] & self.active), "a use of an unfinished wgmma's register")
        value = self.bits(operand) if operand in self._types else self._constant(operand)
        if kind == "pred":
            return value.astype(bool, copy=False)
        return value.astype(f"u{dtype.itemsize}", copy=False).view(dtype)

    def _constant(self, text: str) -> Array:
        if text in self.symbols:
            return np.full(self.count, self.symbols[text], np.uint64)
        if text not in self._values:
            if not re.fullmatch(r"-?\d+U?|0[xfd][\dA-Fa-f]+U?", text):
                raise KernelError(f"an unknown operand, {text}")
            number = int(re.sub("^0[fd]", "0x", text).rstrip("U"), 0)
            self._values[text] = np.full(self.count, number % 2**64, np.uint64)
        return self._values[text]

    def put(self, name: str, value: Array) -> None:
        """A narrower value is extended as its own type says."""
        if name == "_":
            return
        dtype = self._types[name]
        if value.ndim == 2:
            value = np.ascontiguousarray(value).view(f"u{value[0].nbytes}")[:, 0]
        if value.dtype.kind not in "iub":
            value = value.view(f"u{value.itemsize}")
        value = value.astype(dtype, copy=False)
        self._values[name] = (
            value if self.are_all else np.where(self.active, value, self.bits(name))
        )
        self.busy.pop(name, None)

    def spread(self, values: Array) -> Array:
        """From a row for each active thread to one for each thread."""
        if self.are_all:
            return values
        rows = np.zeros((self.count, *values.shape[1:]), values.dtype)
        rows[self.who] = values
        return rows

    def address(self, operand: list[str]) -> Array:
        """For each active thread."""
        return self.get(operand[0], "s64")[self.who] + sum(int(x, 0) for x in operand[1:])
