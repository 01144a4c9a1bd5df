"""What the rules need to know about a stage, read off its expressions."""

from __future__ import annotations

import itertools
import math
import operator

from tensmith import ir, tir
from tensmith.ir import Const, Var, ops
from tensmith.tir import Stage
from tensmith.tir.schedule.structure import operations, real, step

CACHE_LINE = 64
LONG_CHAIN = 16
"""An expression of more operations than this is bound by their latency, and short of registers."""
CHAINS = 4
"""Independent accumulators, to hide the latency of an addition."""
_MOST_SELECTED = 16
_MOST_SELECTED_IN_ALL = 512


def innermost(loops: list[Var], most: int) -> list[Var]:
    """As many of the last loops as can be unrolled into `most` copies of their body."""
    copies = itertools.accumulate((max(var.hi + 1, 1) for var in reversed(loops)), operator.mul)
    return loops[sum(count > most for count in copies) :]


def lanes(stage: Stage, target: ir.Target) -> int:
    """How many of the stage's widest elements fill a vector."""
    streamed = [
        x for x in (stage.target, *stage.loads()) if x.free.intersection(real(stage.loops)[-1:])
    ]
    return target.lanes(max(x.dtype.bytes for x in (stage.target, stage.total, *streamed)))


def selectors(stage: Stage) -> list[Var]:
    """The short axes whose value picks one of several formulas. Unrolling them removes the pick."""
    found: set[Var] = set()
    for node in ir.walk(stage.value):
        if ir.is_op(node, ops.SELECT) and len(node.args[0].free) == 1:
            picks = not any(isinstance(branch, Const) for branch in node.args[1:])
            found.update(node.args[0].free if picks else ())
    short = [var for var in real(stage.axes)[:-1] if var in found and var.hi < _MOST_SELECTED]
    return innermost(short, _MOST_SELECTED_IN_ALL)


def are_contiguous(stage: Stage, outer: Var, inner: Var) -> bool:
    """Whether fusing the two loops would leave no division in any index."""
    if not {outer, inner}.isdisjoint(stage.extents[outer].free | stage.extents[inner].free):
        return False
    for node in ir.walk(stage.target, stage.value, stage.term, stage.init):
        if isinstance(node, tir.Load):
            far, near = (ir.stride(node.position, var) for var in (outer, inner))
            if far is None or near is None or far is not near * stage.extents[inner]:
                return False
        elif node.dtype is not ir.INDEX and any(
            arg.dtype is ir.INDEX and not arg.free.isdisjoint((outer, inner)) for arg in node.args
        ):
            return False
    return True


def fuse_contiguous(stage: Stage, loops: list[Var]) -> list[Var]:
    """Fuses the innermost of some adjacent loops as far as memory is contiguous along them."""
    loops = list(loops)
    while len(loops) > 1 and are_contiguous(stage, *loops[-2:]):
        loops[-2:] = [stage.fuse(*loops[-2:])]
    return loops


def prefetch_next_part(stage: Stage, part: int, loop: Var, lane: Var) -> None:
    """Has a long formula fetch what the next `part` elements need, while its arithmetic runs.

    The other passes over a few rows wait for memory, and have nothing to do meanwhile.
    """
    if stage.parent is None or max(operations(stage.value), operations(stage.term)) <= LONG_CHAIN:
        return
    for load in stage.loads():
        if (
            load.buffer.scope == "global"
            and step(load, lane) == 1
            and not tir.buffers(load.position)
        ):
            for offset in range(0, int(lane.hi) + 1, CACHE_LINE // load.dtype.bytes):
                ahead = ir.substitute(load.position, {lane: offset}) + part
                stage.prefetch(load.buffer, [*[0] * (load.buffer.ndim - 1), ahead], loop)


def balanced(size: ir.Dim, most: int, multiple: int = 1) -> int:
    """A block size of about `most` at most, which cuts `size` into nearly equal blocks."""
    most = max(most // multiple, 1)
    if not isinstance(size, int):
        return most * multiple
    units = max(math.ceil(size / multiple), 1)
    return math.ceil(units / math.ceil(units / most)) * multiple
