"""The one rule for sums of products: dense, batched matmul, convolution, both halves of attention.

A block has a tile of results in registers. In each turn of a pipeline it copies a tile of each
operand to shared memory; for a convolution that copy gathers the windows. The threads hold their
results as matrix instructions do, so the loops are the same with and without tensor cores.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Expr, Target, Var, ops
from tensmith.targets.gpu.instructions import COLUMN_LANES, ROW_LANES, MatrixProduct
from tensmith.targets.gpu.lowering.vectors import plain_copy
from tensmith.targets.gpu.rules import spreading
from tensmith.targets.gpu.rules.tiling import MOST_TAPS_READ_AT_ONCE, Operand, Problem, Tiling
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.structure import group_size, is_constant, real, step, trips

_FEWEST_TERMS, _FEWEST_COLUMNS = 4, 4
_FEWEST_READS_TO_PACK_FOR, _FEWEST_PACKED = 3, 1 << 18
_LEAST_PLAIN_BYTES = 4
_BAND = 8
"""Of column blocks. The blocks that run at one time then have more of their operands in common."""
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
        groups = tir.extent(self.columns[0]) // self.group if self.group else 1
        return Problem(
            batch=ir.product([*map(tir.extent, self.batch), groups]),
            rows=ir.product(map(tir.extent, self.rows)),
            columns=self.group or ir.product(map(tir.extent, self.columns)),
            depth=ir.product(map(tir.extent, stage.reduce_axes)),
            left=left,
            right=right,
            total=stage.total.dtype,
        )


def _operand(stage: Stage, value: Expr, own: Var, target: Target) -> Operand:
    tap = (real(stage.reduce_axes) or stage.reduce_axes)[-1]
    streams = [x for x in ir.find(tir.Load, value) if not x.free.isdisjoint(stage.reduce_axes)]
    constant = is_constant(value)
    across = not constant and any(step(x, own) == 1 and step(x, tap) != 1 for x in streams)
    copied = _copied_at_once(value, own if across else tap, target) * value.dtype.bytes
    return Operand(value.dtype, constant, across, plain=constant or copied >= _LEAST_PLAIN_BYTES)


def _copied_at_once(value: Expr, loop: Var, target: Target) -> int:
    """How many neighbours along `loop` are one aligned vector of memory. 0 if it is computed."""
    for width, lane, at in spreading.vectors(loop, target.lanes(value.dtype.bytes)):
        if plain_copy(ir.substitute(value, {loop: at}), lane):
            return width
    return int(plain_copy(value, Var("lane", extent=1)) is not None)


def schedule_contraction(
    schedule: Schedule, stage: Stage, roles: Contraction, t: Tiling, target: Target
) -> None:
    problem, batch, columns = roles.problem(stage, target), [*roles.batch], [*roles.columns]
    left, right = (x.as_read_by(t.instruction) for x in (problem.left, problem.right))
    if roles.group:
        group, columns[0] = stage.split(columns[0], roles.group)
        batch.append(group)
    stage.reorder(*batch, *roles.rows, *columns, *stage.reduce_axes)
    row = stage.round_up(stage.fuse(*roles.rows), t.rows)
    column = stage.round_up(stage.fuse(*columns), t.columns)
    depth = stage.round_up(stage.fuse(*stage.reduce_axes), t.depth)
    for factor, operand, own, size, reads in (
        (roles.left, left, row, t.rows, trips([column]) // t.columns),
        (1 - roles.left, right, column, t.columns, trips([row]) // t.rows),
    ):
        value = stage.term.args[factor]
        loops = [*(var for var in batch if var in value.free), own, depth]
        if stage.parent is None and _is_worth_packing(schedule, value, operand, loops, reads):
            _pack(schedule, stage, value, _in_tiles(loops, size, t.depth, operand), target)

    # Where the right tile has a row for each column, their order is free: a thread gets neighbours.
    widest = min(target.lanes(stage.buffer.dtype.bytes), spreading.MOST_LANES)
    lanes = 2 if right.across else max(math.gcd(widest, t.warp_columns // COLUMN_LANES), 2)
    near = 1 if t.instruction else min(target.lanes(left.dtype.bytes), MOST_TAPS_READ_AT_ONCE)
    row_block, row_warp, strip, row_lane = _split(
        stage,
        row,
        "row_block",
        row_warp=t.row_warps,
        strip=t.warp_rows // ROW_LANES,
        row_lane=ROW_LANES,
    )
    column_block, column_warp, vector, column_lane, lane = _split(
        stage,
        column,
        "column_block",
        column_warp=t.column_warps,
        vector=t.warp_columns // (COLUMN_LANES * lanes),
        column_lane=COLUMN_LANES,
        lane=lanes,
    )
    turn, depth_warp, tap, near_tap = _split(
        stage,
        depth,
        "turn",
        depth_warp=t.depth_warps,
        tap=t.depth // t.depth_warps // near,
        near_tap=near,
    )
    blocks = [*batch, row_block, column_block]
    if stage.parent is None and ir.as_dim(tir.extent(column_block) % _BAND) == 0:
        band, column_block = _split(stage, column_block, "band", column_block=_BAND)
        blocks = [*batch, band, row_block, column_block]
    threads = [depth_warp, column_warp, row_warp, row_lane, column_lane]
    stage.reorder(*blocks, *threads, turn, tap, near_tap, strip, vector, lane)
    if stage.parent is None:
        stage.bind("block", *blocks)
    stage.bind("thread", *threads)
    stage.unroll(near_tap, strip, vector)
    stage.vectorize(lane)

    taps = [depth_warp, tap, near_tap]
    rows_tile = tir.Layout([row_warp, strip, row_lane, *taps])
    columns_tile = tir.Layout([column_warp, vector, column_lane, lane, *taps])
    pairs, pair = columns_tile.split(lane, 2)
    for factor, operand, layout, digits in (
        (roles.left, left, rows_tile, [row_warp, strip, row_lane]),
        (1 - roles.left, right, columns_tile, [column_warp, vector, pairs, column_lane, pair]),
    ):
        order = [layout.fuse(*digits), layout.fuse(*taps)]
        layout.reorder(*(reversed(order) if operand.across else order))
        _schedule_copy(schedule.cache_shared(stage, factor, layout, turn), t.threads, target)
    stage.pipeline(turn, t.ahead)
    if t.instruction:
        stage.tensorize(tap, MatrixProduct(row_lane, column_lane, t.by_groups))
    if tir.buffers(stage.value):  # all of the epilogue's loads are under way before its first store
        stage.cache_write(column_lane)


def _split(stage: Stage, loop: Var, outer: str, **sizes: int) -> list[Var]:
    """Loops with these names: an outer one, and one of each size."""
    inner: list[Var] = []
    for name, size in reversed(sizes.items()):
        loop, digit = stage.split(loop, size)
        loop.name, digit.name = outer, name
        inner.insert(0, digit)
    return [loop, *inner]


def _is_worth_packing(
    schedule: Schedule, value: Expr, operand: Operand, loops: list[Var], reads: int
) -> bool:
    """A constant is, and so is what is slow to read and is read by several blocks."""
    if operand.constant and not ir.symbols([value, *map(tir.extent, loops)]):
        return True
    is_large = reads >= _FEWEST_READS_TO_PACK_FOR and trips(loops) >= _FEWEST_PACKED
    is_made_here = any(x.combiner and x.buffer in value.free for x in schedule.stages)
    return is_large and not operand.plain and not is_made_here


def _in_tiles(loops: list[Var], size: int, depth: int, operand: Operand) -> tir.Layout:
    layout = tir.Layout(loops)
    (block, own), (turn, tap) = layout.split(loops[-2], size), layout.split(loops[-1], depth)
    layout.reorder(*loops[:-2], block, turn, *((tap, own) if operand.across else (own, tap)))
    return layout


def _pack(
    schedule: Schedule, stage: Stage, value: Expr, layout: tir.Layout, target: Target
) -> None:
    packed = schedule.cache_read(stage, value, layout, narrow=True)
    if schedule.can_precompute(packed):
        schedule.precompute(packed)
    else:
        spreading.schedule_launch(schedule, packed, (), target)


def _schedule_copy(copy: Stage, threads: int, target: Target) -> None:
    row, column = copy.axes
    # What is computed can still be stored as vectors.
    widest = math.gcd(target.lanes(copy.buffer.dtype.bytes), trips([column]), spreading.MOST_LANES)
    width = _copied_at_once(copy.value, column, target) or widest
    column, lane = _split(copy, column, "column", lane=width)
    run, thread = _split(
        copy, copy.round_up(copy.fuse(row, column), threads), "run", thread=threads
    )
    copy.reorder(thread, run)
    copy.bind("thread", thread)
    copy.vectorize(lane)
    if trips([run]) > _MOST_UNROLLED_COPIES:
        _, run = _split(copy, run, "runs", run=math.gcd(trips([run]), _MOST_UNROLLED_COPIES))
    copy.unroll(run)
