"""Which stages are worth no storage of their own."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import ops
from tensmith.targets.cpu.rules.contraction import Contraction
from tensmith.targets.cpu.rules.structure import selectors
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.structure import operations, real, trips

_FEWEST_COLUMNS_TO_COPY_FOR = 64


def is_worth_inlining(schedule: Schedule, stage: Stage) -> bool:
    readers, size = schedule.consumers(stage), trips(stage.axes)
    loads = stage.loads()
    if loads == [stage.value] or isinstance(stage.value, ir.Const):
        return not any(_breaks_stride(stage, reader) for reader in readers)
    if selectors(stage):
        return False
    if _is_padding(stage) and not any(map(Contraction.find, readers)):
        return True  # a copy would cost as much as the stencil that reads it
    evaluations = sum(
        trips(reader.loops if load in ir.walk(reader.term) else reader.axes)
        for reader in readers
        for load in reader.loads(stage.buffer)
    )
    # To subtract a mean again costs less than to store and reload the difference.
    streams = [load for load in loads if ir.estimate(load.buffer.type.size) >= size]
    is_epilogue = any(x.combiner and x.buffer is y.buffer for x in schedule.stages for y in streams)
    is_cheap = len(streams) == 1 and operations(stage.value) <= 3 and not is_epilogue
    return evaluations <= size * (3 if is_cheap and not any(map(Contraction.find, readers)) else 1)


def _breaks_stride(copy: Stage, reader: Stage) -> bool:
    """Whether reading through a copy would put a division in each step of a long contraction."""
    roles, taps = Contraction.find(reader), real(reader.reduce_axes)
    if (
        roles is None
        or not taps
        or trips([reader.axes[roles.column]]) < _FEWEST_COLUMNS_TO_COPY_FOR
    ):
        return False

    def source(load: tir.Access) -> ir.Expr:
        return ir.substitute(copy.value, dict(zip(copy.axes, load.args, strict=True)))

    before, after = roles.scalar, tir.replace_loads(roles.scalar, copy.buffer, source)
    was_strided, is_strided = (
        all(ir.stride(x.position, taps[-1]) is not None for x in ir.find(tir.Load, operand))
        for operand in (before, after)
    )
    return was_strided and not is_strided


def _is_padding(stage: Stage) -> bool:
    if not ir.is_op(stage.value, ops.SELECT):
        return False
    test, inside, outside = stage.value.args
    return not tir.buffers(test) and isinstance(inside, tir.Load) and isinstance(outside, ir.Const)
