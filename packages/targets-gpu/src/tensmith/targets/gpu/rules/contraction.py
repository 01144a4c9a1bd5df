"""The one rule for sums of products: dense, batched matmul, convolution, both halves of attention.

A block has a tile of results in registers. In each turn of a pipeline it copies a tile of each
operand to shared memory; for a convolution that copy gathers the windows. The threads hold their
results as matrix instructions do, so the loops are the same with and without tensor cores.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Expr, Target, Var, ops
from tensmith.targets.gpu.instructions import COLUMN_LANES, ROW_LANES, MatrixProduct
from tensmith.targets.gpu.lowering.vectors import plain_copy
from tensmith.targets.gpu.rules import spreading
from tensmith.targets.gpu.rules.tiling import Operand, Problem, Tiling
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.structure import group_size, is_constant, real, step, trips

_FEWEST_TERMS, _FEWEST_COLUMNS = 4, 4
_FEWEST_READS_TO_PACK_FOR, _FEWEST_PACKED = 3, 1 << 18
_COLUMN_BLOCKS_PER_BAND = 8
_MOST_UNROLLED_COPIES = 16


@dataclass(frozen=True, slots=True)
class Contraction:
    """The roles of a stage's axes. Only the `left` factor of the term varies along the `rows`.

    Only the other varies along the `columns`, which have the last axis, though in a grouped
    convolution the left one changes every `group` columns. Both vary along the `batch` axes.
    """

    left: int
    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]
    group: int | None

    @staticmethod
    def find(stage: Stage) -> Contraction | None:
        axes, term = stage.axes, stage.term
        is_product = ir.is_op(term, ops.MUL) and term.dtype is not ir.INDEX
        if stage.combiner is not ops.ADD or not is_product or not real(axes):
            return None
        last = real(axes)[-1]
        for left, (a, b) in enumerate((term.args, term.args[::-1])):
            group = group_size(a, last)
            if last not in b.free or (last in a.free and group is None):
                continue
            columns = (
                [last] if group else [x for x in real(axes) if x not in a.free and x in b.free]
            )
            rows = [x for x in axes if x not in b.free or x.hi == 0]
            rows = real(rows) or rows[-1:]
            is_wide = (group or trips(columns)) >= _FEWEST_COLUMNS
            if rows and is_wide and trips(stage.reduce_axes) >= _FEWEST_TERMS:
                batch = [x for x in axes if x not in (*rows, *columns)]
                return Contraction(left, (*batch,), (*rows,), (*columns,), group)
        return None

    def problem(self, stage: Stage, target: Target) -> Problem:
        factors = stage.term.args[self.left], stage.term.args[1 - self.left]
        left, right = (
            _operand(stage, ir.narrowest(x), own[-1], target)
            for x, own in zip(factors, (self.rows, self.columns), strict=True)
        )
        groups = trips(self.columns) // self.group if self.group else 1
        return Problem(
            batch=trips(self.batch) * groups,
            rows=ir.product(map(tir.extent, self.rows)),
            columns=self.group or ir.product(map(tir.extent, self.columns)),
            depth=ir.product(map(tir.extent, stage.reduce_axes)),
            left=left,
            right=right,
            total=stage.total.dtype,
        )


def _operand(stage: Stage, value: Expr, own: Var, target: Target) -> Operand:
    loads, taps = ir.find(tir.Load, value), real(stage.reduce_axes)
    lies_across = any(step(x, own) == 1 and step(x, taps[-1]) != 1 for x in loads if taps)
    lies_across &= not is_constant(value) and own.hi > 0
    along = own if lies_across or not taps else taps[-1]
    is_plain = is_constant(value) or _copied_at_once(value, along, target) * value.dtype.bytes >= 4
    return Operand(value.dtype, is_constant(value), lies_across, is_plain)


def _copied_at_once(value: Expr, loop: Var, target: Target) -> int:
    """How many neighbours along `loop` are one aligned vector of memory. 0 if it is computed."""
    width = target.lanes(value.dtype.bytes)
    while width:
        lane, run = (
            Var("lane", extent=width),
            Var("run", extent=ir.ceildiv(tir.extent(loop), width)),
        )
        divides = ir.as_dim(tir.extent(loop) % width) == 0
        at = run * width + lane if width > 1 else loop
        if (
            divides and plain_copy(ir.substitute(value, {loop: at}), lane)
            if width > 1
            else _is_read(value)
        ):
            return width
        width //= 2
    return 0


def _is_read(value: Expr) -> bool:
    while ir.is_op(value, ops.SELECT):
        value = value.args[1]
    return isinstance(value, tir.Load)


def schedule_contraction(
    schedule: Schedule, stage: Stage, roles: Contraction, tiling: Tiling, target: Target
) -> None:
    problem, batch, columns = roles.problem(stage, target), [*roles.batch], [*roles.columns]
    if roles.group:
        group, columns[0] = stage.split(columns[0], roles.group)
        batch.append(group)
    stage.reorder(*batch, *roles.rows, *columns, *stage.reduce_axes)
    row = stage.round_up(stage.fuse(*roles.rows), tiling.rows)
    column = stage.round_up(stage.fuse(*columns), tiling.columns)
    depth = stage.round_up(stage.fuse(*stage.reduce_axes), tiling.depth)
    across = [
        _pack(
            schedule,
            stage,
            factor,
            operand,
            (*batch, own, depth),
            (size, tiling.depth),
            reads,
            target,
        )
        for factor, operand, own, size, reads in (
            (roles.left, problem.left, row, tiling.rows, trips([column]) // tiling.columns),
            (1 - roles.left, problem.right, column, tiling.columns, trips([row]) // tiling.rows),
        )
        for operand in [operand.for_tensor_cores() if tiling.instruction else operand]
    ]

    # A thread's columns are adjacent where the rows of the right tile can be put in any order.
    lanes = (
        2
        if across[1]
        else math.gcd(target.lanes(stage.buffer.dtype.bytes), 8, tiling.warp_columns // 4)
    )
    lanes = max(lanes, 2)
    row_block, row_warp, strip, row_lane = _split(
        stage, row, tiling.row_warps, tiling.warp_rows // ROW_LANES, ROW_LANES
    )
    column_block, column_warp, vector, column_lane, lane = _split(
        stage,
        column,
        tiling.column_warps,
        tiling.warp_columns // (COLUMN_LANES * lanes),
        COLUMN_LANES,
        lanes,
    )
    steps = 1 if tiling.instruction else min(target.lanes(problem.left.dtype.bytes), 4)
    turn, depth_warp, tap, near_tap = _split(
        stage, depth, tiling.depth_warps, tiling.depth // tiling.depth_warps // steps, steps
    )
    blocks = [*batch, row_block, column_block]
    if stage.parent is None and ir.as_dim(tir.extent(column_block) % _COLUMN_BLOCKS_PER_BAND) == 0:
        # The blocks that run at the same time then have more of their operands in common.
        band, column_block = stage.split(column_block, _COLUMN_BLOCKS_PER_BAND)
        blocks = [*batch, band, row_block, column_block]
    threads = [depth_warp, column_warp, row_warp, row_lane, column_lane]
    stage.reorder(*blocks, *threads, turn, tap, near_tap, strip, vector, lane)
    if stage.parent is None:
        stage.bind("block", *blocks)
    stage.bind("thread", *threads)
    stage.unroll(near_tap, strip, vector)
    stage.vectorize(lane)

    taps = [depth_warp, tap, near_tap]
    left = tir.Layout([row_warp, strip, row_lane, *taps])
    right = tir.Layout([column_warp, vector, column_lane, lane, *taps])
    pairs, pair = right.split(lane, 2)
    sides = (
        (roles.left, left, left.fuse(row_warp, strip, row_lane)),
        (1 - roles.left, right, right.fuse(column_warp, vector, pairs, column_lane, pair)),
    )
    for (factor, layout, own), lies_across in zip(sides, across, strict=True):
        order = [own, layout.fuse(*taps)]
        layout.reorder(*(reversed(order) if lies_across else order))
        _schedule_copy(schedule.cache_shared(stage, factor, layout, turn), tiling.threads, target)
    stage.pipeline(turn, tiling.ahead)
    if tiling.instruction:
        stage.tensorize(tap, MatrixProduct(row_lane, column_lane, tiling.by_groups))
    if tir.buffers(stage.value):  # all of the epilogue's loads are under way before its first store
        stage.cache_write(column_lane)


def _split(stage: Stage, loop: Var, *sizes: int) -> list[Var]:
    """An outer loop, and loops of these sizes."""
    inner: list[Var] = []
    for size in reversed(sizes):
        loop, digit = stage.split(loop, size)
        inner.insert(0, digit)
    return [loop, *inner]


def _pack(
    schedule: Schedule,
    stage: Stage,
    factor: int,
    operand: Operand,
    loops: Sequence[Var],
    tile: tuple[int, int],
    reads: int,
    target: Target,
) -> bool:
    """Copies an operand into whole tiles, if it is constant or is slow to read and read often.

    Returns whether it then lies across the reduction, and not along it.
    """
    value = stage.term.args[factor]
    *batch, own, depth = loops
    batch = [var for var in batch if var in value.free]
    is_large = reads >= _FEWEST_READS_TO_PACK_FOR and trips([*batch, own, depth]) >= _FEWEST_PACKED
    is_known = operand.constant and not ir.symbols([value, *map(tir.extent, (*batch, own, depth))])
    is_free = stage.parent is None and not stage.attached and not _reads_a_stage(schedule, value)
    if not is_free or not (is_known or (is_large and not operand.plain)):
        return operand.across
    layout = tir.Layout([*batch, own, depth])
    (own_tile, own), (depth_tile, depth) = layout.split(own, tile[0]), layout.split(depth, tile[1])
    layout.reorder(
        *batch, own_tile, depth_tile, *((depth, own) if operand.across else (own, depth))
    )
    packed = schedule.cache_read(stage, value, layout, narrow=True)
    if schedule.can_precompute(packed):
        schedule.precompute(packed)
    else:
        spreading.schedule_launch(packed, (), target)
    return operand.across


def _reads_a_stage(schedule: Schedule, value: Expr) -> bool:
    return any(x.combiner and x.buffer in value.free for x in schedule.stages)


def _schedule_copy(copy: Stage, threads: int, target: Target) -> None:
    row, column = copy.axes
    width = _copied_at_once(copy.value, column, target)
    if width == 0:  # what is computed can still be stored as vectors
        width = math.gcd(target.lanes(copy.buffer.dtype.bytes), trips([column]), 8)
    column, lane = copy.split(column, width)
    run, thread = copy.split(copy.round_up(copy.fuse(row, column), threads), threads)
    copy.reorder(thread, run)
    copy.bind("thread", thread)
    copy.vectorize(lane)
    if trips([run]) > _MOST_UNROLLED_COPIES:
        _, run = copy.split(run, math.gcd(trips([run]), _MOST_UNROLLED_COPIES))
    copy.unroll(run)
