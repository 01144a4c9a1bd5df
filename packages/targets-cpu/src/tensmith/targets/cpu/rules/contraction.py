"""The one rule for sums of products: dense, batched matmul, convolution, Winograd's products.

A tile of results stays in registers. Each step of the reduction loads a few vectors of one
operand, which has been packed in panels one tile wide, and broadcasts one element per row of the
other.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Expr, Var, ops
from tensmith.ir.pairs import Dot
from tensmith.targets.cpu.rules.structure import CACHE_LINE, LONG_CHAIN, fuse_contiguous, selectors
from tensmith.targets.cpu.rules.tiling import Problem, Tiling
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.structure import group_size, is_constant, operations, real, step, trips

_STREAMING_DISTANCE = 2048
_FEWEST_ROWS_TO_PACK_FOR = 4


@dataclass(frozen=True, slots=True)
class Contraction:
    """The roles of a stage's axes, by position among them, so that they outlast `compute_at`.

    The last axis holds the columns. Only the `vector` operand varies along them, though in a
    grouped convolution the `scalar` one changes every `group` columns. Only the `scalar` operand
    varies along the `rows`. Both vary along the `batch` axes.
    """

    scalar: Expr
    vector: Expr
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int
    group: int | None

    @staticmethod
    def find(stage: Stage) -> Contraction | None:
        axes = stage.axes
        is_product = ir.is_op(stage.term, ops.MUL) or isinstance(stage.term, Dot)
        if stage.combiner is not ops.ADD or not is_product or not real(axes):
            return None
        *others, column = real(axes)
        for scalar, factor in (stage.term.args, stage.term.args[::-1]):
            vector, group = _as_stored(factor), group_size(scalar, column)
            if column not in vector.free or (column in scalar.free and group is None):
                continue
            if vector in ir.walk(stage.value, stage.init):
                return None  # its panels could not be read outside the reduction's loops
            rows = [var for var in others if var not in vector.free]
            is_contiguous = isinstance(vector, tir.Load) and step(vector, column) == 1
            if not is_contiguous and not _is_worth_packing(vector, rows):
                return None
            batch = [var for var in others if var in vector.free]
            roles = (tuple(map(axes.index, batch)), tuple(map(axes.index, rows)))
            return Contraction(scalar, vector, *roles, axes.index(column), group)
        return None

    def problem(self, stage: Stage) -> Problem:
        sizes = list(map(tir.extent, stage.axes))
        return Problem(
            batch=trips(stage.axes[at] for at in self.batch),
            groups=ir.estimate(sizes[self.column]) // (self.group or 1) if self.group else 1,
            rows=ir.product(sizes[at] for at in self.rows),
            columns=self.group or sizes[self.column],
            depth=ir.product(map(tir.extent, stage.reduce_axes)),
            element_bytes=stage.total.dtype.bytes,
            constant=is_constant(self.vector),
            is_float=stage.total.dtype.is_float,
        )


def _as_stored(factor: Expr) -> Expr:
    """Narrow weights stay narrow in their panels, and are widened as they are read."""
    is_widened = ir.is_op(factor, ops.CAST) and factor.args[0].dtype.is_narrow
    return factor.args[0] if is_widened and is_constant(factor) else factor


def _is_worth_packing(operand: Expr, rows: list[Var]) -> bool:
    return is_constant(operand) or trips(rows) >= _FEWEST_ROWS_TO_PACK_FOR


def pack(schedule: Schedule, stage: Stage, roles: Contraction, tiling: Tiling) -> Stage | None:
    """Copies the vector operand into panels, in the order in which the loops will read them.

    Returns the stage that does so, if it is needed at run time.
    """
    axes = stage.axes
    if not _is_worth_packing(roles.vector, [axes[at] for at in roles.rows]):
        return None
    batch, column = [axes[at] for at in roles.batch], axes[roles.column]
    layout = tir.Layout([*batch, column, *stage.reduce_axes])
    groups = []
    if roles.group:
        group, column = layout.split(column, roles.group)
        groups.append(group)
    panel, column = layout.split(column, tiling.columns)
    outer = [*groups, panel, *batch] if tiling.stacked else [*batch, *groups, panel]
    layout.reorder(*outer, *stage.reduce_axes, column)
    panels = schedule.cache_read(stage, roles.vector, layout)
    if schedule.can_precompute(panels):
        schedule.precompute(panels)
        return None
    for source in schedule.stages:  # what computed the operand can now write it in panels itself
        is_plain = source.combiner is None and not selectors(source)
        if is_plain and schedule.consumers(source) == [panels] and schedule.is_private(source):
            schedule.inline(source)
    return panels


def schedule_contraction(stage: Stage, roles: Contraction, tiling: Tiling) -> list[Var]:
    """Returns the loops at which the stage's producers may be computed."""
    axes = stage.axes
    batch, rows = [axes[at] for at in roles.batch], [axes[at] for at in roles.rows]
    column = axes[roles.column]
    units = [var for var in axes if var not in (*batch, *rows, column)]
    stage.reorder(*units, *batch, *rows, column, *sorted(stage.reduce_axes, key=lambda k: k.hi > 0))
    depth = fuse_contiguous(stage, real(stage.reduce_axes)) or stage.reduce_axes[-1:]
    idle = [var for var in stage.reduce_axes if var not in depth]

    row = stage.fuse(*rows) if rows else None
    groups = []
    if roles.group:
        group, column = stage.split(column, roles.group)
        groups.append(group)
    panel, column = stage.split(column, tiling.columns)
    vector, lane = stage.split(column, tiling.lanes)
    outer, tile = [*batch], [vector, lane]
    blocks: list[Var] = []
    strips: list[Var] = []
    if stage.parent is None:
        panels, panel = stage.split(panel, tiling.panel_block)
    if row is not None:
        if stage.parent is None:
            block, row = stage.split(row, tiling.row_block)
            (blocks if tiling.whole_matrices else outer).append(block)
        # The tile was not fitted to a symbolic height, and a last strip of one row is slow.
        is_open = bool(ir.symbols([stage.extents[row]])) and is_constant(roles.vector)
        strip, row = stage.split(row, tiling.rows, even=is_open)
        strips, tile = [strip], [row, *tile]
    outer += groups  # inside the row blocks, so that no two cores share a row's cache lines
    if stage.parent is None:
        outer.append(panels)

    slices = []
    if tiling.depth_block < trips(depth):
        piece, depth[0] = stage.split(depth[0], max(tiling.depth_block // trips(depth[1:]), 1))
        slices.append(piece)
    middle = [*strips, panel] if tiling.strips_outside and not slices else [panel, *slices, *strips]
    stage.reorder(*outer, *blocks, *middle, *idle, *depth, *tile)

    hosts = []
    if stage.parent is None:
        hosts = [stage.fuse(*outer), *blocks]
        if tiling.parallel:
            stage.parallel(hosts[0])
    stage.unroll(*tile[:-1])
    stage.vectorize(lane)
    if strips and operations(stage.value) > LONG_CHAIN:
        stage.roll_epilogue(tile[0])
    if slices and strips:
        stage.cache_write(strips[0])
    if tiling.prefetch:
        _prefetch_next_panel(stage, strips, depth, tile, tiling)
    if strips and not slices:
        _prefetch_residuals(stage, middle[-1], tile, tiling)
    return hosts


def _prefetch_residuals(stage: Stage, at: Var, tile: list[Var], tiling: Tiling) -> None:
    """Fetches what a tile's epilogue will read while its sums are being made."""
    row, vector, lane = tile
    for load in ir.find(tir.Load, stage.value):
        if row in load.free and step(load, lane) == 1 and tir.buffers(load) == [load.buffer]:
            lines = range(0, tiling.columns, CACHE_LINE // load.dtype.bytes)
            for i, offset in itertools.product(range(int(row.hi) + 1), lines):
                first = ir.Substitution({row: i, vector: 0, lane: offset})
                stage.prefetch(load.buffer, [*map(first, load.args)], at)


def _prefetch_next_panel(
    stage: Stage, strips: list[Var], depth: list[Var], tile: list[Var], tiling: Tiling
) -> None:
    """Spreads the fetching of the next panel evenly over the work on this one."""
    [current] = [_as_stored(x) for x in stage.term.args if tile[-1] in x.free]
    if not isinstance(current, tir.Load):
        return
    sizes = [tir.extent(var) for var in depth]
    steps, taken = ir.product(sizes), ir.ravel(depth, sizes)
    line = CACHE_LINE // current.dtype.bytes
    if (passes := trips(strips)) > 1:
        pace = math.ceil(tiling.columns / passes)
        actual: ir.Dim = pace
        if ir.symbols([count := stage.extents[strips[0]]]):
            pace = math.ceil(tiling.columns / 2)
            actual = ir.ceildiv(tiling.columns, ir.maximum(count, 1))
        ahead = steps * tiling.columns + (strips[0] * steps + taken) * actual
    else:
        pace = tiling.columns
        ahead = taken * pace + _STREAMING_DISTANCE // current.dtype.bytes
    origin = ir.substitute(current.position, dict.fromkeys([*depth, *tile], 0))
    for offset in range(0, pace, line):
        indices = [0] * (current.buffer.ndim - 1) + [origin + ahead + offset]
        stage.prefetch(current.buffer, indices, depth[-1])
