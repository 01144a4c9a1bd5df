"""What the schedule rules of every target read off a stage's expressions."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensmith import ir
from tensmith.ir import Const, Expr, Var, ops
from tensmith.tir.buffer import Load, buffers, extent
from tensmith.tir.schedule.stage import Stage

LARGE = 1024
"""For a symbolic size, where guessing too low would cost without bound."""
_FEWEST_READS_TO_PACK_FOR = 16
_SHORT_WINDOW = 4


def trips(loops: Iterable[Var], typical: int = 96) -> int:
    """About how many iterations a nest of these loops has."""
    return math.prod(ir.estimate(extent(var), typical) for var in loops)


def real(loops: Iterable[Var]) -> list[Var]:
    """The loops that can run more than once."""
    return [var for var in loops if var.hi > 0]


def operations(expr: Expr) -> int:
    """Roughly how many instructions a vector of `expr` takes."""
    nodes = [x for x in ir.walk(expr) if x.dtype is not ir.INDEX and not isinstance(x, Const)]
    return sum(16 if isinstance(x, ir.Apply) and x.op in ops.TRANSCENDENTALS else 1 for x in nodes)


def step(access: Load, var: Var) -> int | None:
    """How many elements apart consecutive iterations of `var` read, if that is constant."""
    slope = ir.stride(access.position, var)
    return slope.value if isinstance(slope, Const) else None


def group_size(operand: Expr, column: Var) -> int | None:
    """`d`, if `operand` depends on the column only through `column // d`."""
    for node in ir.walk(operand):
        if ir.is_op(node, ops.FLOORDIV) and node.args[0] is column:
            size = node.args[1]
            if isinstance(size, Const) and column not in ir.substitute(operand, {node: 0}).free:
                return int(size.value)
    return None


def is_constant(operand: Expr) -> bool:
    return all(buffer.scope == "constant" for buffer in buffers(operand))


def is_weight(stage: Stage, load: Load) -> bool:
    """Whether a copy in any layout costs next to nothing: it is constant, or is read many times."""
    reads = trips(var for var in stage.axes if var not in load.free)
    return load.buffer.scope == "constant" or reads >= _FEWEST_READS_TO_PACK_FOR


def reduces_along_memory(stage: Stage) -> bool:
    """Whether vectors are better laid along the reduction than along the result."""
    taps, columns = real(stage.reduce_axes), real(stage.axes)
    if not taps or not columns:
        return bool(taps)
    loads = [x for x in ir.find(Load, stage.term) if not is_weight(stage, x)]
    is_short = taps[-1].hi < _SHORT_WINDOW  # a window that slides along memory, and fills no vector
    near = (0, 1, 2) if is_short else (0, 1)
    return any(step(x, taps[-1]) in (1, 2) and step(x, columns[-1]) not in near for x in loads)


def transposed(stage: Stage, rows: list[Var], column: Var, width: int) -> tuple[Load, Var] | None:
    """A load whose columns lie at least `width` apart, and the one of `rows` that it lies along."""
    for load in stage.loads():
        stride = ir.stride(load.position, column)
        if stride is not None and min(ir.estimate(abs(stride)), trips([column])) >= width:
            return next(((load, var) for var in rows if step(load, var) == 1), None)
    return None


def hoist_unit_loops(stage: Stage) -> None:
    """Moves loops of one iteration out of the way, so that the others are adjacent."""
    stage.reorder(*sorted(stage.loops, key=lambda var: (var in stage.reducing, var.hi > 0)))
