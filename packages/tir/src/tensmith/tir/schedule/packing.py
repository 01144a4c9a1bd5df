"""A step that the rules of every target take, for the weights of stencils and reductions."""

from __future__ import annotations

from tensmith import ir
from tensmith.tir.buffer import buffers, extent, unconditional
from tensmith.tir.schedule.layout import Layout
from tensmith.tir.schedule.schedule import Schedule
from tensmith.tir.schedule.stage import Stage
from tensmith.tir.schedule.structure import is_weight, real, reduces_along_memory, step, trips

_MOST_REPEATS = 64


def pack_weights(schedule: Schedule, stage: Stage, *, at_run_time: bool) -> None:
    """Lays weights out along the loop that will be vectorised, so that they load as vectors."""
    if not (along := real(stage.reduce_axes if reduces_along_memory(stage) else stage.axes)):
        return
    always = unconditional(stage.value) | unconditional(stage.term)
    for load in stage.loads():
        loops = [var for var in stage.loops if var in load.free and var is not along[-1]]
        loops.append(along[-1])
        is_static = not ir.symbols([*map(extent, loops), load])
        if (
            load in always
            and is_weight(stage, load)
            and buffers(load) == [load.buffer]
            and step(load, along[-1]) not in (0, 1)
            and (is_static if load.buffer.scope == "constant" else at_run_time)
            and trips(loops)
            <= ir.estimate(load.buffer.type.size)
            * (1 if load.buffer.scope == "constant" else _MOST_REPEATS)
        ):
            packed = schedule.cache_read(stage, load, Layout(loops))
            if schedule.can_precompute(packed):
                schedule.precompute(packed)
