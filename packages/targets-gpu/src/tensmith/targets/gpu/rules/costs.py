"""A model of a GPU's time for a contraction, which picks the default tiling. It counts cycles."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from tensmith.ir import Target
from tensmith.targets.gpu.instructions import FRAGMENT_BYTES, WARP, WARPS_IN_A_GROUP
from tensmith.targets.gpu.lowering.tiles import BANK_BYTES, CHUNK_BYTES
from tensmith.targets.gpu.rules.tiling import Problem, Room, Sizes, Tiling, candidates

_SCHEDULERS, _MOST_WARPS, _REGISTERS = 4, 64, 1 << 16
"""Of one core."""
_PRODUCT_BYTES_PER_CYCLE = {"": 440, "warp": 2600, "group": 4096}
"""A core's multiplications in a cycle, times the bytes of an operand."""


@dataclass(frozen=True, slots=True)
class Costs:
    """Estimates for an H100."""

    fetched_byte: float = 1 / 48
    short_rows: float = 0.5
    """How much slower it is to fetch rows of half a cache line."""
    copy: float = 8
    gather: float = 12
    """To issue one copy of a chunk, and the load of one element."""
    step: float = 32
    group_step: float = 16
    """From one matrix instruction to the next on the same sums."""
    turn: float = 90
    latency: float = 700
    start: float = 900
    result: float = 10
    exchange: float = 250
    exchanged: float = 5
    launch: float = 3200
    partial_byte: float = 1 / 14
    crowding: float = 700
    """What is lost if the next kernel has no room to start early."""
    guest_byte: float = 10
    overlap: float = 2.5
    """The norm by which the times of a core's units add up: 1 if they take turns."""


@functools.lru_cache(maxsize=1024)
def choose_tiling(problem: Problem, target: Target, room: Room) -> Tiling | None:
    cases = problem.instances()

    def cost(tiling: Tiling) -> float:
        return math.prod(cycles(tiling, problem, sizes, target, room) for sizes in cases)

    return min(candidates(problem, target, room), key=cost, default=None)


def cycles(
    t: Tiling, problem: Problem, n: Sizes, target: Target, room: Room, c: Costs = Costs()
) -> float:
    """A core's blocks take the longer of their work together, and of their waiting in waves."""
    warps, size, sums = (
        t.threads // WARP,
        problem.left.dtype.bytes,
        t.warp_rows * t.warp_columns / WARP,
    )
    shared = t.shared_bytes(problem) + room.row_bytes * t.rows
    blocks = t.blocks(n) if room.threads else -(-t.blocks(n) // target.cores)
    fitting = min(
        target.shared_bytes // shared,
        _MOST_WARPS // warps,
        _REGISTERS // (t.threads * (sums * 1.5 + 48)),
    )
    together = 1 if room.threads else max(min(blocks, fitting), 1)
    busy = min(warps * together / _SCHEDULERS, 1)

    products = t.rows * t.columns * t.depth * max(size, 1 if t.instruction else 4)
    arithmetic = products / _PRODUCT_BYTES_PER_CYCLE[t.instruction] / busy
    rereads = t.warp_rows + t.warp_columns / (WARPS_IN_A_GROUP if t.by_groups else 1)
    reading = rereads * warps / t.depth_warps * t.depth * size * (1 if t.instruction else 4)
    reading = (reading + t.turn_bytes(problem)) / BANK_BYTES
    fetching = t.turn_bytes(problem) * c.fetched_byte
    fetching *= 1 + c.short_rows * max(BANK_BYTES / (t.depth * size) - 1, 0)
    issuing, waits = 0.0, c.latency / t.ahead
    for operand, side in ((problem.left, t.rows), (problem.right, t.columns)):
        is_plain = operand.as_read_by(t.instruction).plain
        each = c.copy * operand.dtype.bytes / CHUNK_BYTES if is_plain else c.gather
        issuing += side * t.depth * each / t.threads
        waits = waits if is_plain or room.row_bytes else c.latency
    steps = t.depth / t.depth_warps * size / FRAGMENT_BYTES
    chain = c.turn + issuing + steps * (c.group_step if t.by_groups else c.step)
    units = (
        arithmetic,
        reading,
        fetching,
        issuing * warps / _SCHEDULERS,
        chain / together,
        waits / together,
    )
    turn: float = sum(time**c.overlap for time in units) ** (1 / c.overlap)

    ending = c.result * sums + room.row_bytes * t.rows * c.guest_byte / t.threads
    ending += c.exchange + c.exchanged * sums * t.depth_warps if t.depth_warps > 1 else 0
    ending *= max(warps / _SCHEDULERS, 1 / together)
    total = blocks * (t.turns(n.depth) * turn + ending + c.start / together)
    if t.parts > 1:
        partial = n.batch * n.rows * n.columns * t.parts * problem.total.bytes
        total += c.launch + partial * c.partial_byte / target.cores
    return total + (c.crowding if fitting <= blocks and not room.threads else 0)
