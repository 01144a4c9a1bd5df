"""Which stages are worth no storage of their own. On a GPU, arithmetic costs less than memory."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Expr, ops
from tensmith.targets.gpu.rules.contraction import Contraction
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.structure import operations, trips

_MOST_EVALUATIONS = 4
_MOST_REPEATED_OPERATIONS = 64
_MOST_COLUMNS_OF_A_TILE = 256
_NEGLIGIBLE_OPERATIONS = 1 << 21
"""The whole device does this many sooner than it starts another launch."""


def is_worth_inlining(schedule: Schedule, stage: Stage) -> bool:
    readers, size = schedule.consumers(stage), trips(stage.axes)
    if _is_copy(ir.narrowest(stage.value)):
        return True
    if schedule.can_precompute(stage):
        return False
    evaluations = 0
    for reader in readers:
        for load in reader.loads(stage.buffer):
            if load not in ir.walk(reader.term):
                evaluations += trips(reader.axes)
            elif (roles := Contraction.find(reader)) is None:
                evaluations += trips(reader.loops)
            else:  # each tile of the other operand needs it again, and cannot fetch it ahead
                others = [x for x in (*roles.rows, *roles.columns) if x not in load.free]
                if trips(others) > _MOST_COLUMNS_OF_A_TILE:
                    return False
                evaluations += size
    if evaluations <= size:
        return True
    if (
        _is_epilogue(schedule, stage)
        or (cost := operations(stage.value)) > _MOST_REPEATED_OPERATIONS
    ):
        return False
    return evaluations <= _MOST_EVALUATIONS * size or evaluations * cost < _NEGLIGIBLE_OPERATIONS


def _is_copy(value: Expr) -> bool:
    """Whether it only moves elements, or pads them."""
    if ir.is_op(value, ops.SELECT) and not tir.buffers(value.args[0]):
        return isinstance(value.args[2], ir.Const) and _is_copy(value.args[1])
    return isinstance(value, ir.Const) or (
        isinstance(value, tir.Load) and len(tir.buffers(value)) == 1
    )


def _is_epilogue(schedule: Schedule, stage: Stage) -> bool:
    """Whether it is the only use, element for element, of the results of a reduction."""
    size = stage.buffer.type.size

    def sources(reader: Stage) -> list[Stage]:
        found = [
            x for x in schedule.stages if x.buffer.type.size == size and reader.reads(x.buffer)
        ]
        return [] if reader.combiner else [x for x in found if schedule.consumers(x) == [reader]]

    return any(source.combiner for source in ir.postorder([stage], sources))
