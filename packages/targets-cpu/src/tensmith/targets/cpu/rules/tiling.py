"""The model of the machine that picks a contraction's parameters."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass

from tensmith import ir
from tensmith.ir import Dim, Target
from tensmith.targets.cpu.rules.structure import balanced
from tensmith.targets.cpu.rules.tasks import TASK_CYCLES, TASKS_PER_CORE

_LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
_MOST_ROWS = 8  # each needs an address register
_MOST_VECTORS = 8
_STRIPS_PER_PANEL_FETCH = 4  # enough work to hide fetching a panel from a far cache
_STREAMABLE_L2S = 8  # weights of this many second-level caches are taken to fit in the third
_UNBOUNDED = 1 << 30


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
    is_float: bool = True
    """If not, a product needs a register of its own before it is added."""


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
    strips_outside: bool
    """Whether a task takes each strip of rows across all panels, and not each panel down all."""
    whole_matrices: bool
    """Whether one task takes all the row blocks of a matrix, and so can pack it for itself."""
    stacked: bool
    """Whether one task takes the same panels of all the matrices."""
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


def cycles_per_step(problem: Problem, rows: int, vectors: int, target: Target) -> float:
    """The time of one step of the reduction over a whole matrix of results."""
    lanes = target.lanes(problem.element_bytes)
    return sum(
        tall
        * wide
        * (
            max(r * v / target.fmas_per_cycle, (r + v) / _LOADS_PER_CYCLE, _FMA_LATENCY)
            + (r + 2 * v) / 16
        )
        for r, tall in _pieces(problem.rows, rows)
        for v, wide in _pieces(ir.ceildiv(problem.columns, lanes), vectors)
    )


def _register_tile(problem: Problem, target: Target, widths: Iterable[int]) -> tuple[int, int]:
    """The fastest rows and vectors that fit the registers, with the operands beside them."""
    has_fma = target.vector_bytes > 16 or target.vector_registers > 16
    spare = 1 if has_fma and problem.is_float else 2
    tallest = int(min(_MOST_ROWS, max(ir.as_expr(problem.rows).hi, 1)))
    fitting = [
        (rows, vectors)
        for vectors in widths
        for rows in range(1, tallest + 1)
        if rows * vectors + (vectors if rows > 1 else 0) + spare <= target.vector_registers
    ]
    return min(fitting, key=lambda tile: cycles_per_step(problem, tile[0], tile[1], target))


def refit_rows(tiling: Tiling, part: Problem, target: Target) -> Tiling:
    """For a contraction that has been placed in another's loops, and computes a part at a time."""
    return dataclasses.replace(tiling, rows=_register_tile(part, target, [tiling.vectors])[0])


def choose_tiling(problem: Problem, target: Target, *, fed: bool, stacked: int = 1) -> Tiling:
    """`fed` says that a stage computes the rows, and would like to do so inside each task.

    A task covers `stacked` of the batch's matrices.
    """
    lanes = target.lanes(problem.element_bytes)
    widest = min(_MOST_VECTORS, max(ir.as_expr(ir.ceildiv(problem.columns, lanes)).hi, 1))
    rows, vectors = _register_tile(problem, target, range(1, int(widest) + 1))

    # The work is a grid of strips (a tile high) by panels (a tile wide), for each matrix.
    matrices, depth = problem.batch * problem.groups // stacked, max(ir.estimate(problem.depth), 1)
    strips = max(math.ceil(ir.estimate(problem.rows) / rows), 1)
    panels = max(math.ceil(ir.estimate(problem.columns) / (vectors * lanes)), 1)
    strip_bytes = rows * depth * stacked * problem.element_bytes
    panel_bytes = vectors * lanes * depth * stacked * problem.element_bytes
    tile_cycles = (depth + 8) * stacked * rows * vectors // target.fmas_per_cycle + 1
    tasks = TASKS_PER_CORE * target.cores
    resident = panels * panel_bytes <= target.l2_bytes // 2

    if resident:
        whole_rows = matrices * strips >= tasks
    else:
        # Reading what another core has just written costs more than streaming panels again.
        streamable = panels * panel_bytes <= _STREAMABLE_L2S * target.l2_bytes
        whole_rows = fed and streamable and matrices * strips >= 3 * target.cores
    if whole_rows:
        # A task makes whole rows of results, which it then writes in the order of memory.
        block = math.ceil(TASK_CYCLES / (tile_cycles * panels))
        if not problem.constant:
            # The rows' own inputs stay in the first cache, unless the panels are far away.
            fitting = target.l1_bytes // 4 // strip_bytes
            wanted = fitting if resident else 2 * _STRIPS_PER_PANEL_FETCH
            block = max(block, min(wanted, matrices * strips // tasks))
        panel_block = panels if isinstance(problem.columns, int) else _UNBOUNDED
    else:
        # A task is one panel by many strips, so that each weight comes from memory once.
        block = max(target.l2_bytes * 3 // 4 // strip_bytes, 2 * _STRIPS_PER_PANEL_FETCH)
        block = min(block, max(matrices * strips * panels // tasks, _STRIPS_PER_PANEL_FETCH))
        panel_block = balanced(panels, math.ceil(TASK_CYCLES / (tile_cycles * min(block, strips))))

    depth_block = _UNBOUNDED
    matrix_panel_bytes = panel_bytes // stacked
    if isinstance(problem.depth, int) and matrix_panel_bytes > target.l2_bytes // 2 and strips > 1:
        depth_block = balanced(depth, depth * (target.l2_bytes // 8) // matrix_panel_bytes)
    is_static = not ir.symbols([problem.rows, problem.columns, problem.depth])
    return Tiling(
        rows=rows,
        vectors=vectors,
        lanes=lanes,
        row_block=balanced(problem.rows, block * rows, rows),
        panel_block=panel_block,
        depth_block=depth_block,
        strips_outside=whole_rows and resident and problem.constant,
        whole_matrices=whole_rows and not problem.constant and matrices >= 3 * target.cores,
        stacked=stacked > 1,
        parallel=not is_static or matrices * strips * panels * tile_cycles >= 2 * TASK_CYCLES,
        prefetch=not resident,
    )
