"""The rules for stages with little reuse: elementwise and stencil.

Each returns the loops at which the stage's producers may be computed, outermost first.
"""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Var
from tensmith.targets.cpu.rules.structure import (
    CHAINS,
    LONG_CHAIN,
    balanced,
    fuse_contiguous,
    innermost,
    lanes,
    prefetch_next_part,
    selectors,
)
from tensmith.targets.cpu.rules.tasks import share_out
from tensmith.tir import Stage
from tensmith.tir.schedule.structure import (
    operations,
    real,
    transposed,
    trips,
)

_SQUARE = 16
_MOST_ROWS_IN_STEP = 8
_MOST_UNROLLED_TAPS = 9


def schedule_elementwise(stage: Stage, target: ir.Target, *, whole_rows: bool) -> list[Var]:
    """Vectors along the last axis. With `whole_rows`, no task gets only a part of a row."""
    picked, width = selectors(stage), lanes(stage, target)
    loops = [var for var in real(stage.axes) if var not in picked]
    if not loops:
        return []
    part = trips(loops)
    cycles = operations(stage.value) // 2 + 1
    if operations(stage.value) > LONG_CHAIN and not picked and trips(loops[-1:]) >= 4 * width:
        width *= 2  # two chains at a time keep the arithmetic units fed
    stage.reorder(*loops[:-1], *picked, loops[-1])
    *rows, column = loops if picked or whole_rows else fuse_contiguous(stage, loops)
    if (
        not picked
        and not whole_rows
        and (found := transposed(stage, rows, column, lanes(stage, target)))
    ):
        return _schedule_transpose(stage, rows, found[1], column, target)
    vectors, lane = stage.split(column, width)
    stage.reorder(vectors, *picked, lane)
    stage.unroll(*picked)
    stage.vectorize(lane)
    if whole_rows and rows:
        # Each pass over a short row waits for the one before it, so a few rows go in step.
        row_bytes = max(trips([vectors, lane]), 1) * stage.buffer.dtype.bytes
        most = min(target.l1_bytes // 4 // row_bytes, _MOST_ROWS_IN_STEP)
        # Producers would compute a whole last group, even if only a part of it exists.
        size = tir.extent(rows[-1])
        dividing = [n for n in range(most, most // 2, -1) if size % n == 0]
        rows[-1], together = stage.split(
            rows[-1], dividing[0] if dividing else balanced(size, most)
        )
        hosts = share_out(stage, rows, cycles * CHAINS * trips([together, vectors]), target)
    else:
        hosts = share_out(stage, [*rows, vectors], cycles + trips(picked), target)[:-1]
    if not picked:
        prefetch_next_part(stage, part, vectors, lane)
    return hosts


def _schedule_transpose(
    stage: Stage, rows: list[Var], along: Var, column: Var, target: ir.Target
) -> list[Var]:
    """Works in squares, so that each cache line is used whole while it is at hand.

    A square of one vector by as many unrolled rows is transposed in registers.
    """
    width = lanes(stage, target)
    outer, inner = stage.split(along, max(_SQUARE, width))
    strip, row = stage.split(inner, width)
    squares, column = stage.split(column, max(_SQUARE, width))
    vector, lane = stage.split(column, width)
    loops = [*(var for var in rows if var is not along), outer, squares]
    stage.reorder(*loops, strip, vector, row, lane)
    if width <= _SQUARE and operations(stage.value) <= LONG_CHAIN:
        stage.unroll(row)
    stage.vectorize(lane)
    return share_out(stage, loops, _SQUARE * _SQUARE // 2, target)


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
        width *= CHAINS
    vectors, lane = stage.split(column, width)
    stage.reorder(*rows, vectors, *taps, *neighbours, lane)
    stage.unroll(*innermost(taps, _MOST_UNROLLED_TAPS), *neighbours)
    stage.vectorize(lane)
    if neighbours and operations(stage.value) > LONG_CHAIN:
        stage.roll_epilogue(*neighbours)
    return share_out(stage, [*rows, vectors], cycles * trips(neighbours), target)[:-1]
