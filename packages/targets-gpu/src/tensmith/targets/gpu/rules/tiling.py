"""The parameters of the contraction rule, and the values that they can take."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
_WARPS, _MOST_WARPS = ((1, 2, 4, 8), (1, 2, 4, 8), (1, 2, 4)), 8
_MOST_DEPTHS = 3
_SMALL_TILE = 256
"""A larger one needs a warp for each of a core's schedulers."""
_MOST_AHEAD = 6
_MOST_BLOCKS_PER_CORE = 2
"""Of a product whose reduction is split."""
_FEWEST_HOSTING = 128
"""Threads, in a block that also computes other stages."""
_RESERVED = 1024
"""Of shared memory: what aligning a ring may skip, and what a device keeps for each block."""
_CASES = (1, (1, 64, 64, 64)), (8, (1, 1024, 512, 512))
"""For symbolic sizes: how many times their least values they are, and what they are at least."""
MOST_TAPS_READ_AT_ONCE = 4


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


class Sizes(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


@dataclass(frozen=True, slots=True)
class Problem:
    batch: Dim
    rows: Dim
    columns: Dim
    depth: Dim
    left: Operand
    right: Operand
    total: DType

    def instances(self) -> list[Sizes]:
        """Its sizes. If some are symbolic, a small case and a large one stand for all."""
        dims = self.batch, self.rows, self.columns, self.depth
        least = [max(ir.estimate(n, 1), 1) for n in dims]
        cases = [
            Sizes(
                *(
                    n if isinstance(dim, int) else max(n * scale, floor)
                    for dim, n, floor in zip(dims, least, floors, strict=True)
                )
            )
            for scale, floors in _CASES
        ]
        return [*dict.fromkeys(cases)]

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

    def blocks(self, n: Sizes) -> int:
        return n.batch * -(-n.rows // self.rows) * -(-n.columns // self.columns) * self.parts

    def turns(self, depth: int) -> int:
        """Of one block."""
        return -(-depth // (self.depth * self.parts))

    def turn_bytes(self, problem: Problem) -> int:
        row = self.rows * problem.left.dtype.bytes + self.columns * problem.right.dtype.bytes
        return row * self.depth

    def shared_bytes(self, problem: Problem) -> int:
        turns = self.turns(problem.depth) if isinstance(problem.depth, int) else math.inf
        slots = slot_count(self.ahead, turns, lags=self.by_groups)
        sums = self.rows * self.columns * self.depth_warps * problem.total.bytes
        return max(
            slots * self.turn_bytes(problem) + 2 * _RESERVED, sums if self.depth_warps > 1 else 0
        )


def candidates(problem: Problem, target: Target, room: Room) -> Iterator[Tiling]:
    """The tilings that are worth comparing, by the model or by measuring."""
    cases = problem.instances()
    small, depth = cases[0], cases[-1].depth
    can_split = not (room.threads or room.row_bytes) and isinstance(problem.depth, int)
    for shape in _shapes(problem, cases[-1], target):
        if room.threads not in (0, shape.threads) or (
            room.row_bytes and not _hosts(shape, problem, target)
        ):
            continue
        available, turns = room.shared_bytes - room.row_bytes * shape.rows, shape.turns(depth)
        # With half of the memory, a second block or the next kernel fits beside a block.
        limits = (available, min(available, target.shared_bytes // 2 - _RESERVED))
        most = min(turns // 2, _MOST_BLOCKS_PER_CORE * target.cores // shape.blocks(small))
        least = min(most, target.cores // 2 // shape.blocks(small))
        for parts in _PARTS if can_split else (1,):
            if parts == 1 or (least <= parts <= most and -(-turns // -(-turns // parts)) == parts):
                split = dataclasses.replace(shape, parts=parts)
                deepest = (_deepest(split, problem, split.turns(depth), n) for n in limits)
                yield from filter(None, dict.fromkeys(deepest))


def _hosts(t: Tiling, problem: Problem, target: Target) -> bool:
    has_all_columns = t.columns >= ir.as_expr(problem.columns).hi
    return has_all_columns and t.threads >= min(_FEWEST_HOSTING, target.most_threads)


def _deepest(t: Tiling, problem: Problem, turns: int, limit: int) -> Tiling | None:
    slots = (limit - 2 * _RESERVED) // t.turn_bytes(problem)
    holds_all = slots >= turns and isinstance(problem.depth, int)
    ahead = min(turns, _MOST_AHEAD, turns if holds_all else slots - 1 - t.by_groups)
    deep = dataclasses.replace(t, ahead=ahead)
    return deep if deep.ahead > 0 and deep.shared_bytes(problem) <= limit else None


def _shapes(problem: Problem, sizes: Sizes, target: Target) -> Iterator[Tiling]:
    """The tiles that are not far larger than the problem, with each way to share them."""
    size = max(problem.left.dtype.bytes, problem.right.dtype.bytes)
    instructions: list[Instruction] = ["warp"] if problem.has_instruction(target) else [""]
    if instructions == ["warp"] and GROUP_FEATURE in target.features and size < 4:
        instructions.append("group")
    sides = [
        [n for n in choices if n == choices[0] or n < 2 * whole]
        for choices, whole in zip(
            (_ROWS, _COLUMNS, [n // size for n in _DEPTH_BYTES]), sizes[1:], strict=True
        )
    ]
    if instructions != [""]:  # tensor cores are too quick for short turns
        sides[2] = sides[2][-_MOST_DEPTHS:]
    most = min(_MOST_WARPS, target.most_threads // WARP)
    teams = [x for x in itertools.product(*_WARPS) if math.prod(x) <= most]
    for instruction, (rows, columns, depth), (down, along, deep) in itertools.product(
        instructions, itertools.product(*sides), teams
    ):
        if rows % (down * FRAGMENT_ROWS) == 0 and columns % (along * FRAGMENT_COLUMNS) == 0:
            tiling = Tiling(rows, columns, depth, down, along, deep, instruction)
            has_few_warps = down * along * deep < min(most, WARPS_IN_A_GROUP)
            if _is_possible(tiling, problem) and not (
                has_few_warps and rows * columns > _SMALL_TILE
            ):
                yield tiling


def _is_possible(t: Tiling, problem: Problem) -> bool:
    size = problem.left.dtype.bytes
    step = FRAGMENT_BYTES // size if t.instruction else MOST_TAPS_READ_AT_ONCE
    words = t.warp_rows * t.warp_columns // WARP * -(-problem.total.bytes // 4)
    if t.depth % (t.depth_warps * step) or words > _MOST_SUMS[t.instruction]:
        return False
    # A group's instruction reads whole panels, and has no odd multiples of 8 columns of bytes.
    multiple = 64 if problem.right.as_read_by(t.instruction).across else 16 if size == 1 else 8
    is_whole = t.warp_rows == FRAGMENT_ROWS and t.row_warps % WARPS_IN_A_GROUP == 0
    return not t.by_groups or (is_whole and t.warp_columns % multiple == 0)
