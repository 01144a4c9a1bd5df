"""Sharing a loop nest out among the threads."""

from __future__ import annotations

import math

from tensmith import ir, tir
from tensmith.ir import Var
from tensmith.targets.cpu.rules.structure import balanced
from tensmith.tir import Stage
from tensmith.tir.schedule.structure import trips

TASK_CYCLES = 6_000
"""The least work that is worth handing to another core."""

TASKS_PER_CORE = 8
"""Enough for a fast core to even out a slow one."""


def share_out(stage: Stage, loops: list[Var], cycles: int, target: ir.Target) -> list[Var]:
    """Makes tasks of a root stage's outermost `loops`, one iteration of which takes `cycles`.

    Returns what has become of the loops.
    """
    total = trips(loops) * cycles
    is_static = all(isinstance(tir.extent(var), int) for var in loops)
    if stage.parent is not None or not loops or (is_static and total < 2 * TASK_CYCLES):
        return loops
    wanted = min(max(total // (TASKS_PER_CORE * target.cores), TASK_CYCLES), 8 * TASK_CYCLES)
    wanted = wanted if is_static else TASK_CYCLES  # the input may turn out small
    at = len(loops) - 1
    while at and isinstance(size := tir.extent(loops[at]), int) and size * cycles <= wanted:
        at, cycles = at - 1, size * cycles
    size, length = tir.extent(loops[at]), max(wanted // cycles, 1)
    if isinstance(size, int) and trips(loops[:at]) == 1:  # with few tasks, each core gets as many
        length = math.ceil(size / (math.ceil(size / length / target.cores) * target.cores))
    outer, inner = stage.split(loops[at], balanced(size, length))
    task = stage.fuse(*loops[:at], outer)
    stage.parallel(task)
    return [task, inner, *loops[at + 1 :]]
