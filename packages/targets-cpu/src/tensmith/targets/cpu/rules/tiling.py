"""The model of the machine that picks a contraction's parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith import ir
from tensmith.ir import Dim, Target
from tensmith.targets.cpu.rules.structure import balanced
from tensmith.targets.cpu.rules.tasks import TASK_CYCLES, TASKS_PER_CORE

_FMAS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
_MOST_ROWS = 8  # each needs an address register
_MOST_VECTORS = 8


@dataclass(frozen=True, slots=True)
class Problem:
    """`batch * groups` products of a `rows` by `depth` matrix and a `depth` by `columns` one."""

    batch: int
    groups: int
    rows: Dim
    columns: Dim
    depth: Dim
    element_bytes: int
    constant: bool
    """Whether the second matrix is known at compile time."""


@dataclass(frozen=True, slots=True)
class Tiling:
    """The parameters of the contraction rule."""

    rows: int
    """The height of the register tile."""
    vectors: int
    """Its width, which is that of a panel."""
    lanes: int
    row_block: int
    """The rows in one task."""
    panel_block: int
    """The panels in one task."""
    depth_block: int
    """The steps of the reduction that all rows of a task take before any takes more."""
    parallel: bool
    prefetch: bool

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def _pieces(size: Dim, piece: int) -> list[tuple[int, float]]:
    """The lengths that cutting `size` gives, and how many there are of each."""
    if not isinstance(size, int):
        return [(piece, ir.estimate(size) / piece)]
    return [(piece, size // piece), (size % piece, int(size % piece > 0))]


def cycles_per_step(problem: Problem, rows: int, vectors: int, lanes: int) -> float:
    """The time of one step of the reduction over a whole matrix of results."""
    return sum(
        tall
        * wide
        * (
            max(r * v / _FMAS_PER_CYCLE, (r + v) / _LOADS_PER_CYCLE, _FMA_LATENCY)
            + (r + 2 * v) / 16
        )
        for r, tall in _pieces(problem.rows, rows)
        for v, wide in _pieces(ir.ceildiv(problem.columns, lanes), vectors)
    )


def _register_tile(problem: Problem, target: Target, lanes: int) -> tuple[int, int]:
    has_fma = target.vector_bytes > 16 or target.vector_registers > 16
    spare = 1 if has_fma else 2
    tallest = int(min(_MOST_ROWS, max(ir.as_expr(problem.rows).hi, 1)))
    widest = int(min(_MOST_VECTORS, max(ir.as_expr(ir.ceildiv(problem.columns, lanes)).hi, 1)))
    fitting = [
        (rows, vectors)
        for rows in range(1, tallest + 1)
        for vectors in range(1, widest + 1)
        if rows * vectors + (vectors if rows > 1 else 0) + spare <= target.vector_registers
    ]
    return min(fitting, key=lambda tile: cycles_per_step(problem, *tile, lanes))


def choose_tiling(problem: Problem, target: Target, *, fed: bool, stacked: int = 1) -> Tiling:
    """`fed` says that a stage computes the rows, and would like to do so inside each task.

    A task covers `stacked` of the batch's matrices.
    """
    lanes = target.lanes(problem.element_bytes)
    rows, vectors = _register_tile(problem, target, lanes)
    height, depth = ir.estimate(problem.rows), max(ir.estimate(problem.depth), 1)
    panels = max(math.ceil(ir.estimate(problem.columns) / (vectors * lanes)), 1)
    matrices = problem.batch * problem.groups // stacked
    row_bytes = depth * stacked * problem.element_bytes
    panel_bytes = row_bytes * vectors * lanes
    tile_cycles = (depth + 8) * stacked * rows * vectors // _FMAS_PER_CYCLE + 1
    strips = max(math.ceil(height / rows), 1)
    wanted = TASKS_PER_CORE * target.cores

    resident = panels * panel_bytes <= target.l2_bytes // 2
    if (resident or fed) and matrices * strips >= wanted * (1 if resident else 2):
        # A task makes whole rows. Its inputs stay in the first cache, or if panels stream, the second.
        fits = (target.l1_bytes // 2 if resident else target.l2_bytes // 2) // (row_bytes * rows)
        fewest = math.ceil(TASK_CYCLES / (tile_cycles * panels))
        block = max(min(max(fits, 4), matrices * strips // wanted), fewest, 1)
        panel_block = panels if isinstance(problem.columns, int) else 1 << 30
    else:
        # A task is one panel by many rows, so that each weight is fetched from memory once.
        block = max(target.l2_bytes * 3 // 4 // (row_bytes * rows), 8 if problem.constant else 4)
        block = min(
            block,
            max(matrices * strips * panels // wanted, 4),
            strips if isinstance(problem.rows, int) else block,
        )
        panel_block = balanced(panels, math.ceil(TASK_CYCLES / (tile_cycles * min(block, strips))))

    is_static = not ir.symbols([problem.rows, problem.columns, problem.depth])
    too_deep = (
        isinstance(problem.depth, int)
        and panel_bytes // stacked > target.l2_bytes // 2
        and strips > 1
    )
    return Tiling(
        rows=rows,
        vectors=vectors,
        lanes=lanes,
        row_block=balanced(problem.rows, block * rows, rows),
        panel_block=panel_block,
        depth_block=balanced(depth, target.l2_bytes // 8 * depth * stacked // panel_bytes)
        if too_deep
        else 1 << 62,
        parallel=not is_static or matrices * strips * panels * tile_cycles >= 2 * TASK_CYCLES,
        prefetch=not resident,
    )
