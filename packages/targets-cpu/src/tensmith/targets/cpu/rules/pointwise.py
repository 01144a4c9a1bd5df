"""The rules for stages with little reuse: elementwise, stencil and reduction.

Each returns the loops at which the stage's producers may be computed, outermost first.
"""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Var
from tensmith.targets.cpu.rules.structure import (
    CACHE_LINE,
    LONG_CHAIN,
    balanced,
    fuse_contiguous,
    innermost,
    lanes,
    operations,
    real,
    selectors,
    step,
    trips,
)
from tensmith.targets.cpu.rules.tasks import share_out
from tensmith.tir import Stage

_CHAINS = 4
"""Independent accumulators, to hide the latency of an addition."""
_SQUARE = 16
_MOST_ROWS_IN_STEP = 8
_MOST_UNROLLED_TAPS = 9
_FEWEST_READS_TO_PACK_FOR = 16


def schedule_elementwise(stage: Stage, target: ir.Target, *, whole_rows: bool) -> list[Var]:
    """Vectors along the last axis. With `whole_rows`, no task gets only a part of a row."""
    picked, width = selectors(stage), lanes(stage, target)
    loops = [var for var in real(stage.axes) if var not in picked]
    if not loops:
        return []
    cycles = operations(stage.value) // 2 + 1
    if operations(stage.value) > LONG_CHAIN and not picked and trips(loops[-1:]) >= 4 * width:
        width *= 2  # two chains at a time keep the arithmetic units fed
    stage.reorder(*loops[:-1], *picked, loops[-1])
    *rows, column = loops if picked or whole_rows else fuse_contiguous(stage, loops)
    along = None if picked or whole_rows else _transposed_axis(stage, rows, column)
    if along is not None:
        return _schedule_transpose(stage, rows, along, column, target)
    vectors, lane = stage.split(column, width)
    stage.reorder(vectors, *picked, lane)
    stage.unroll(*picked)
    stage.vectorize(lane)
    if whole_rows and rows:
        # Each pass over a short row waits for the one before it, so a few rows go in step.
        row_bytes = max(trips([vectors, lane]), 1) * stage.buffer.dtype.bytes
        most = min(target.l1_bytes // 4 // row_bytes, _MOST_ROWS_IN_STEP)
        rows[-1], together = stage.split(rows[-1], balanced(tir.extent(rows[-1]), most))
        return share_out(stage, rows, cycles * _CHAINS * trips([together, vectors]), target)
    return share_out(stage, [*rows, vectors], cycles + trips(picked), target)[:-1]


def _transposed_axis(stage: Stage, rows: list[Var], column: Var) -> Var | None:
    """The axis along which an operand lies in memory, if it is read across cache lines."""
    for load in stage.loads():
        is_strided = abs(step(load, column) or 0) * load.dtype.bytes >= CACHE_LINE
        if is_strided and trips([column]) > _SQUARE:
            return next((var for var in rows if step(load, var) == 1), None)
    return None


def _schedule_transpose(
    stage: Stage, rows: list[Var], along: Var, column: Var, target: ir.Target
) -> list[Var]:
    """Works in squares, so that each cache line is used whole while it is at hand."""
    width = lanes(stage, target)
    outer, inner = stage.split(along, _SQUARE)
    squares, column = stage.split(column, max(_SQUARE, width))
    vector, lane = stage.split(column, width)
    loops = [*(var for var in rows if var is not along), outer, squares]
    stage.reorder(*loops, vector, inner, lane)
    stage.vectorize(lane)
    return share_out(stage, loops, _SQUARE * _SQUARE, target)


def reduces_along_memory(stage: Stage) -> bool:
    """Whether vectors are better laid along the reduction than along the result."""
    taps, columns = real(stage.reduce_axes), real(stage.axes)
    if not taps or not columns:
        return bool(taps)
    loads = [x for x in ir.find(tir.Load, stage.term) if not _is_weight(stage, x)]
    return any(step(x, taps[-1]) in (1, 2) and step(x, columns[-1]) not in (0, 1) for x in loads)


def schedule_reduction(stage: Stage, target: ir.Target) -> list[Var]:
    """Each lane sums a part of one result; the lanes are combined at the end."""
    rows, width = real(stage.axes), lanes(stage, target)
    cycles = trips(stage.reduce_axes) * operations(stage.term) // width + 20
    tap = fuse_contiguous(stage, real(stage.reduce_axes))[-1]
    chains = _CHAINS if trips([tap]) >= 2 * _CHAINS * width else 1
    stage.vectorize(stage.split(tap, width * chains)[1])
    return share_out(stage, rows, cycles, target)


def schedule_stencil(stage: Stage, target: ir.Target) -> list[Var]:
    """Vectors along the last axis, for several neighbours at once, which share what they load."""
    if not (loops := real(stage.axes)):
        return []
    *rows, column = loops
    taps, width = stage.reduce_axes, lanes(stage, target)
    cycles = trips(taps) * operations(stage.term) // 4 + operations(stage.value)
    neighbours = []
    if rows:
        count = balanced(tir.extent(rows[-1]), target.vector_registers // 2 - 1)
        rows[-1], neighbour = stage.split(rows[-1], count)
        neighbours.append(neighbour)
    elif isinstance(tir.extent(column), int):
        width *= _CHAINS
    vectors, lane = stage.split(column, width)
    stage.reorder(*rows, vectors, *taps, *neighbours, lane)
    stage.unroll(*innermost(taps, _MOST_UNROLLED_TAPS), *neighbours)
    stage.vectorize(lane)
    if neighbours and operations(stage.value) > LONG_CHAIN:
        stage.roll_epilogue(*neighbours)
    return share_out(stage, [*rows, vectors], cycles * trips(neighbours), target)[:-1]


def _is_weight(stage: Stage, load: tir.Load) -> bool:
    """Whether a copy in any layout costs next to nothing: it is constant, or is read many times."""
    reads = trips(var for var in stage.axes if var not in load.free)
    return load.buffer.scope == "constant" or reads >= _FEWEST_READS_TO_PACK_FOR


def pack_weights(schedule: tir.Schedule, stage: Stage) -> None:
    """Lays weights out along the loop that will be vectorised, so that they load as vectors."""
    if not (along := real(stage.reduce_axes if reduces_along_memory(stage) else stage.axes)):
        return
    always = tir.unconditional(stage.value) | tir.unconditional(stage.term)
    for load in stage.loads():
        loops = [var for var in stage.loops if var in load.free and var is not along[-1]]
        loops.append(along[-1])
        is_static = not ir.symbols([*map(tir.extent, loops), load])
        if (
            load in always
            and _is_weight(stage, load)
            and tir.buffers(load) == [load.buffer]
            and step(load, along[-1]) not in (0, 1)
            and (is_static or load.buffer.scope != "constant")
            and trips(loops) <= ir.estimate(load.buffer.type.size)
        ):
            packed = schedule.cache_read(stage, load, tir.Layout(loops))
            if schedule.can_precompute(packed):
                schedule.precompute(packed)
