"""The parameters of the contraction rule, and the model of a device that picks them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tensmith import ir
from tensmith.ir import Dim, DType, Target
from tensmith.targets.gpu.instructions import (
    FRAGMENT_BYTES,
    FRAGMENT_COLUMNS,
    FRAGMENT_ROWS,
    GROUP_FEATURE,
    WARP,
    WARPS_IN_A_GROUP,
)
from tensmith.targets.gpu.lowering.pipelines import slot_count

Instruction = Literal["", "warp", "group"]

_ROWS = (16, 32, 64, 128)
_COLUMNS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_DEPTH_BYTES = (32, 64, 128, 256, 512)
_PARTS = (1, 2, 3, 4, 6, 8, 9, 12, 16, 32, 64, 128)
_MOST_SUMS = {"": 64, "warp": 128, "group": 128}
"""In the registers of one thread."""
_MOST_AHEAD = 6


@dataclass(frozen=True, slots=True)
class Operand:
    dtype: DType
    constant: bool
    across: bool
    """Whether its memory runs along its rows or columns, and not along the reduction."""
    plain: bool
    """Whether it can be copied without passing through registers."""

    def as_read_by(self, instruction: Instruction) -> Operand:
        """Tensor cores transpose only 16-bit numbers as they read. Others are gathered."""
        if instruction and self.across and self.dtype.bytes != 2:
            return dataclasses.replace(self, across=False, plain=False)
        return self


@dataclass(frozen=True, slots=True)
class Problem:
    batch: int
    rows: Dim
    columns: Dim
    depth: Dim
    left: Operand
    right: Operand
    total: DType

    def has_instruction(self, target: Target) -> bool:
        names = {x.dtype.name.replace("uint", "int") for x in (self.left, self.right)}
        wanted = "tfloat32" if names == {"float32"} else names.pop() if len(names) == 1 else ""
        return wanted in target.dot_types and self.total in (ir.FLOAT32, ir.INT32)


@dataclass(frozen=True, slots=True)
class Room:
    """What the rest of a kernel leaves to a contraction."""

    shared_bytes: int
    row_bytes: int = 0
    """If not 0, a block keeps this much for each of its rows, and must have all the columns."""
    threads: int = 0
    """If not 0, one block of so many threads does all of it."""


@dataclass(frozen=True, slots=True)
class Tiling:
    rows: int
    columns: int
    depth: int
    """The tile of a block, in one turn of its pipeline."""
    row_warps: int
    column_warps: int
    depth_warps: int
    """How many warps share each side of it."""
    instruction: Instruction = ""
    ahead: int = 1
    """Turns from the start of a tile's copy to its use."""
    parts: int = 1
    """Blocks that share one reduction. A later launch adds up their results."""

    @property
    def threads(self) -> int:
        return WARP * self.row_warps * self.column_warps * self.depth_warps

    @property
    def warp_rows(self) -> int:
        return self.rows // self.row_warps

    @property
    def warp_columns(self) -> int:
        return self.columns // self.column_warps

    @property
    def by_groups(self) -> bool:
        return self.instruction == "group"

    def part_length(self, problem: Problem) -> int | None:
        turns = -(-ir.estimate(problem.depth) // self.depth)
        return None if self.parts == 1 else -(-turns // self.parts) * self.depth

    def turn_bytes(self, problem: Problem) -> int:
        row = self.rows * problem.left.dtype.bytes + self.columns * problem.right.dtype.bytes
        return row * self.depth

    def shared_bytes(self, problem: Problem) -> int:
        depth = self.part_length(problem) or problem.depth
        turns = -(-depth // self.depth) if isinstance(depth, int) else _MOST_AHEAD + 2
        slots = slot_count(self.ahead, turns, lags=self.by_groups)
        sums = self.rows * self.columns * self.depth_warps * problem.total.bytes
        return max(slots * self.turn_bytes(problem) + 2048, sums if self.depth_warps > 1 else 0)


def _shapes(problem: Problem, target: Target) -> Iterator[Tiling]:
    """The tiles that are not far larger than the problem, with each way to share them."""
    rows, columns, depth = (
        ir.estimate(n, 256) for n in (problem.rows, problem.columns, problem.depth)
    )
    size = max(problem.left.dtype.bytes, problem.right.dtype.bytes)
    instructions: list[Instruction] = ["warp"] if problem.has_instruction(target) else [""]
    if instructions == ["warp"] and GROUP_FEATURE in target.features and size < 4:
        instructions.append("group")
    for instruction, *tile in itertools.product(
        instructions,
        [n for n in _ROWS if n == _ROWS[0] or n < 2 * rows],
        [n for n in _COLUMNS if n == _COLUMNS[0] or n < 2 * columns],
        [n // size for n in _DEPTH_BYTES if n == _DEPTH_BYTES[0] or n // size < 2 * depth],
    ):
        for warps in itertools.product((1, 2, 4, 8), (1, 2, 4, 8), (1, 2, 4)):
            tiling = Tiling(*tile, *warps, instruction)
            if _is_possible(tiling, problem, target):
                yield tiling


def _is_possible(t: Tiling, problem: Problem, target: Target) -> bool:
    size = problem.left.dtype.bytes
    if (
        t.threads > min(256, target.most_threads)
        or t.rows % (t.row_warps * FRAGMENT_ROWS)
        or t.columns % (t.column_warps * FRAGMENT_COLUMNS)
        or t.depth % (t.depth_warps * (FRAGMENT_BYTES // size if t.instruction else 4))
        or t.warp_rows * t.warp_columns * max(problem.total.bytes, 4)
        > 4 * WARP * _MOST_SUMS[t.instruction]
    ):
        return False
    if not t.by_groups:
        return True
    # An instruction reads whole panels, and 8-bit ones have no odd multiples of 8 columns.
    multiple = 64 if problem.right.as_read_by(t.instruction).across else 16 if size == 1 else 8
    is_whole = t.warp_rows == FRAGMENT_ROWS and t.row_warps % WARPS_IN_A_GROUP == 0
    return is_whole and t.warp_columns % multiple == 0


def candidates(problem: Problem, target: Target, room: Room) -> Iterator[Tiling]:
    """The tilings that are worth comparing, by the model or by measuring."""
    depth = ir.estimate(problem.depth, 256)
    tiles_of = lambda t: (
        -(-ir.estimate(problem.rows, 256) // t.rows)
        * -(-ir.estimate(problem.columns, 256) // t.columns)
    )  # noqa: E731
    for shape in _shapes(problem, target):
        if room.threads not in (0, shape.threads):
            continue
        if room.row_bytes and (
            shape.columns < ir.as_expr(problem.columns).hi
            or shape.threads < min(128, target.most_threads)
        ):
            continue
        blocks, turns = problem.batch * tiles_of(shape), -(-depth // shape.depth)
        can_split = not room.threads and not room.row_bytes and isinstance(problem.depth, int)
        for parts in _PARTS if can_split else (1,):
            if parts > 1 and (
                blocks * parts > 2 * target.cores
                or -(-turns // -(-turns // parts)) != parts
                or parts * 2 > turns
            ):
                continue
            available = room.shared_bytes - room.row_bytes * shape.rows
            if room.row_bytes:
                available -= 4096
            # If all blocks run at once, those of the next kernel need room beside them.
            wanted = min(
                available,
                max(target.shared_bytes // 2 - 2048, 3 * shape.turn_bytes(problem) + 2048),
            )
            if shape.by_groups and shape.rows * shape.columns >= 128 * 128:
                wanted = available if shape.columns > 128 else wanted
            for ahead in range(min(_MOST_AHEAD, -(-turns // parts)), 0, -1):
                tiling = dataclasses.replace(shape, ahead=ahead, parts=parts)
                if tiling.shared_bytes(problem) <= (wanted if ahead > 1 else available):
                    yield tiling
                    break


@functools.lru_cache(maxsize=1024)
def choose_tiling(problem: Problem, target: Target, room: Room) -> Tiling | None:
    return min(
        candidates(problem, target, room),
        key=lambda t: cycles(t, problem, target, room),
        default=None,
    )


def cycles(t: Tiling, problem: Problem, target: Target, room: Room) -> float:
    rows, columns, depth = (
        ir.estimate(n, 256) for n in (problem.rows, problem.columns, problem.depth)
    )
    blocks = problem.batch * -(-rows // t.rows) * -(-columns // t.columns) * t.parts
    turns = -(-(t.part_length(problem) or depth) // t.depth)
    per_core = blocks if room.threads else -(-blocks // target.cores)
    warps = t.threads // WARP
    rate = {
        "": 100,
        "warp": 2400 // problem.left.dtype.bytes * 2,
        "group": 8192 // problem.left.dtype.bytes,
    }[t.instruction]
    together = (
        1
        if room.threads
        else min(
            per_core,
            max(target.shared_bytes // (t.shared_bytes(problem) + room.row_bytes * t.rows), 1),
            4,
        )
    )
    arithmetic = t.rows * t.columns * t.depth / rate / min(warps * together / 4, 1)
    reading = (
        (t.warp_rows + t.warp_columns / (4 if t.by_groups else 1))
        * warps
        / t.depth_warps
        * t.depth
        * problem.left.dtype.bytes
        / 128
    )
    fetching = (
        t.turn_bytes(problem)
        * max(1, 128 / (t.depth * problem.left.dtype.bytes)) ** 0.5
        / 40
        / min(warps * together / 4, 1)
    )
    chain = t.depth / t.depth_warps / 16 * 30 + 60
    turn = max(arithmetic, reading, fetching, chain / together, 700 / t.ahead / together) + 0.2 * (
        arithmetic + reading + fetching + chain / together
    )
    finishing = (
        t.rows * t.columns / t.threads * 12 + (200 if t.depth_warps > 1 else 0) + 1000 / together
    )
    combining = (
        0
        if t.parts == 1
        else 3500 + 2 * problem.batch * rows * columns * t.parts * 4 / (25 * target.cores)
    )
    return (
        per_core * (turns * turn + finishing + room.row_bytes * t.rows * 40 / t.threads) + combining
    )
