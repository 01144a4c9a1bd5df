"""The rules for reductions that read each element once: along rows, or down columns."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Var
from tensmith.targets.cpu.rules.structure import (
    CHAINS,
    balanced,
    fuse_contiguous,
    lanes,
    prefetch_next_part,
)
from tensmith.targets.cpu.rules.tasks import TASKS_PER_CORE, share_out
from tensmith.tir import Stage
from tensmith.tir.schedule.structure import (
    LARGE,
    operations,
    real,
    reduces_along_memory,
    step,
    trips,
)

_SHORTEST_COLUMN = 16
_WIDEST_RUN = 1024
"""Of the columns whose totals a task keeps in the first cache."""
_PARTIAL_TERMS = 1 << 14
_LONGEST_CHAIN = 1 << 12
"""A sum of more terms, one after another, would lose too many digits."""


def is_of_columns(stage: Stage) -> bool:
    """Whether neighbouring results are made of neighbouring elements, and share none."""
    taps, columns = real(stage.reduce_axes), real(stage.axes)
    streams = [x for x in ir.find(tir.Load, stage.term) if x.free.issuperset(taps + columns)]
    return (
        bool(streams and columns)
        and trips(taps) > _SHORTEST_COLUMN
        and all(step(x, columns[-1]) == 1 for x in streams)
        and all(
            trips(stage.loops, LARGE) < 2 * ir.estimate(x.buffer.type.size, LARGE) for x in streams
        )
    )


def factor(schedule: tir.Schedule, stage: Stage, target: ir.Target) -> Stage | None:
    """Cuts a reduction in parts if it has too few results for the threads, or is too long."""
    taps, columns = real(stage.reduce_axes), real(stage.axes)
    by_columns = is_of_columns(stage)
    if not taps or not (by_columns or reduces_along_memory(stage)):
        return None
    width = min(trips(columns[-1:]), _WIDEST_RUN) if by_columns else 1
    terms, tasks = trips(taps, LARGE) * width, trips(columns, 1) // max(width, 1)
    chain = trips(taps) // (1 if by_columns else CHAINS * lanes(stage, target))
    if terms < 4 * _PARTIAL_TERMS or (
        tasks >= TASKS_PER_CORE * target.cores // 2 and chain <= _LONGEST_CHAIN
    ):
        return None
    # The outermost loop that is long enough to be worth cutting.
    tap = next(
        var for var in taps if trips([var], LARGE) * 2 > trips(taps, LARGE) ** (1 / len(taps))
    )
    length = max(
        _PARTIAL_TERMS * trips([tap], LARGE) // terms, 2 * _SHORTEST_COLUMN if by_columns else 1
    )
    length = balanced(tir.extent(tap), length, 1 if by_columns or tap is not taps[-1] else 64)
    position = stage.axes.index(columns[-1]) if by_columns else len(stage.axes)
    return schedule.factor(stage, tap, length, position)


def schedule_rows(stage: Stage, target: ir.Target) -> list[Var]:
    """Each lane sums a part of one result; the lanes are combined at the end."""
    rows, width = real(stage.axes), lanes(stage, target)
    cycles = trips(stage.reduce_axes) * operations(stage.term) // width + 20
    tap = fuse_contiguous(stage, real(stage.reduce_axes))[-1]
    chains = CHAINS if trips([tap]) >= 2 * CHAINS * width else 1
    part = trips(stage.loops)
    vectors, lane = stage.split(tap, width * chains)
    stage.vectorize(lane)
    prefetch_next_part(stage, part, vectors, lane)
    return share_out(stage, rows, cycles, target)


def schedule_columns(stage: Stage, target: ir.Target) -> list[Var]:
    """Adds whole rows to a row of totals, so that memory is read in order."""
    *rows, column = real(stage.axes)
    taps, width = stage.reduce_axes, lanes(stage, target)
    wanted = (
        trips(stage.axes) // (TASKS_PER_CORE * target.cores // 2)
        if stage.parent is None
        else _WIDEST_RUN
    )
    length = balanced(tir.extent(column), min(max(wanted, 8 * width), _WIDEST_RUN), width)
    runs, column = stage.split(column, length)
    vectors, lane = stage.split(column, width)
    stage.reorder(*rows, runs, *taps, vectors, lane)
    if length <= width * target.vector_registers // 2:
        stage.unroll(vectors)
    stage.vectorize(lane)
    cycles = trips([*taps, vectors]) * operations(stage.term)
    return share_out(stage, [*rows, runs], cycles, target)
