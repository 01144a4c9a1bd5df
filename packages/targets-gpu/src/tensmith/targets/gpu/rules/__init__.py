"""The default schedule: a rule for each stage, chosen by its structure.

A stage has a launch of its own, unless the blocks of its readers can compute their part of it in
shared memory. That makes one launch of a softmax, a norm, or attention over keys that fit there.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Target, Var
from tensmith.targets.gpu.rules import spreading
from tensmith.targets.gpu.rules.contraction import Contraction, schedule_contraction
from tensmith.targets.gpu.rules.costs import choose_tiling
from tensmith.targets.gpu.rules.handwritten import bind_handwritten
from tensmith.targets.gpu.rules.inlining import is_worth_inlining
from tensmith.targets.gpu.rules.tiling import Room, Tiling
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.inlining import inline_stages
from tensmith.tir.schedule.packing import pack_weights
from tensmith.tir.schedule.structure import LARGE, trips

_MOST_RECOMPUTATION = 4.0
"""Most of it is the spare rows of a tile."""
_ROW_PADDING = 64
"""Bytes, which put the rows that a warp writes at once in different banks."""
_LEAST_ROOM_FOR_TILES = 12 << 10


def default_schedule(function: tir.Function, target: Target) -> Schedule:
    return _Scheduler(Schedule(bind_handwritten(function, target)), target).run()


@dataclass(slots=True)
class _Launch:
    """The blocks of one stage, as a place for others."""

    stage: Stage
    loop: Var
    threads: int
    scratch: int
    """The bytes of shared memory that a stage takes while it runs."""
    held: int = 0
    """Those that hold the results of its guests."""


class _Scheduler:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.target = schedule, target
        self.launches: dict[Stage, _Launch] = {}
        self.tilings: dict[Stage, Tiling] = {}
        self.partials: set[Stage] = set()
        self.factored: set[Stage] = set()

    def run(self) -> Schedule:
        schedule = self.schedule
        inline_stages(schedule, is_worth_inlining)
        for stage in schedule.stages:
            if schedule.can_precompute(stage):
                schedule.precompute(stage)
        for stage in schedule.stages:
            if Contraction.find(stage) is None:
                pack_weights(schedule, stage, at_run_time=False)
        pending = schedule.stages
        while pending:
            if 0 in (stage := pending.pop()).buffer.shape:
                continue
            sizes = map(tir.extent, (*stage.axes, *stage.reduce_axes))
            if any(isinstance(n, ir.Expr) and n.hi <= 0 for n in sizes):  # no index divides by it
                raise ir.UnsupportedError("one of its sizes is never positive")
            if launch := self._place(stage):
                self._shape_guest(stage, launch)
            elif partial := self._factor(stage):
                self.partials.add(partial)
                self.factored.update((partial, stage))
                pending += [partial, stage]
            else:
                self._shape_launch(stage)
        return schedule

    def _producers(self, stage: Stage) -> list[Stage]:
        """The stages that it reads, and that could be computed in its blocks."""
        stages, is_private = self.schedule.stages, self.schedule.is_private
        return [
            x for x in stages if stage.reads(x.buffer) and x not in self.partials and is_private(x)
        ]

    def _factor(self, stage: Stage) -> Stage | None:
        """Splits a reduction that is too long for the few blocks that its results keep busy."""
        if stage in self.factored or stage.combiner is None:
            return None
        if (roles := Contraction.find(stage)) is None:
            length = spreading.part_length(stage, self.target)
        else:
            tiling = self.tilings[stage] = self._tiling(stage, roles)
            length = (
                tiling.turns(trips(stage.reduce_axes)) * tiling.depth if tiling.parts > 1 else None
            )
        if length is None:
            return None
        partial = self.schedule.factor(stage, stage.fuse(*stage.reduce_axes), length, 0)
        if stage in self.tilings:
            self.tilings[partial] = dataclasses.replace(self.tilings.pop(stage), parts=1)
        return partial

    def _tiling(self, stage: Stage, roles: Contraction) -> Tiling:
        """If the rows of one operand are made in this kernel, each block makes its own."""
        problem, rows = roles.problem(stage, self.target), stage.term.args[roles.left]
        if any(x.combiner and x.buffer in rows.free for x in self._producers(stage)):
            row_bytes = ir.as_dim(problem.depth * ir.FLOAT32.bytes + 2 * _ROW_PADDING)
            if isinstance(row_bytes, int):
                room = Room(self.target.shared_bytes, row_bytes=row_bytes)
                if tiling := choose_tiling(problem, self.target, room):
                    return tiling
        if tiling := choose_tiling(problem, self.target, Room(self.target.shared_bytes)):
            return tiling
        raise ir.UnsupportedError(f"no tile of a product fits a block of {self.target.name}")

    def _shape_launch(self, stage: Stage) -> None:
        if (roles := Contraction.find(stage)) is not None and stage in self.tilings:
            tiling = self.tilings[stage]
            scratch = tiling.shared_bytes(roles.problem(stage, self.target))
            schedule_contraction(self.schedule, stage, roles, tiling, self.target)
            threads = tiling.threads
        else:
            sources = [x for x in self._producers(stage) if Contraction.find(x) is None]
            threads = spreading.schedule_launch(self.schedule, stage, sources, self.target)
            scratch = spreading.scratch_bytes(threads)
        if blocks := [var for var in stage.loops if stage.kinds.get(var) == "block"]:
            guests = [x.buffer for x in stage.attached if x.parent == (stage, blocks[-1])]
            held = sum(ir.estimate(x.type.bytes) for x in guests)
            self.launches[stage] = _Launch(stage, blocks[-1], threads, scratch, held)

    def _place(self, stage: Stage) -> _Launch | None:
        readers = self.schedule.consumers(stage)
        if not readers or stage in self.partials or not self.schedule.is_private(stage):
            return None
        owner = next((other for other, _ in readers[-1].enclosing()), readers[-1])
        if (launch := self.launches.get(owner)) is None:
            return None
        region = self.schedule.region(stage, owner, launch.loop)
        if region is None or ir.symbols(sizes := [r.fixed().size for r in region]):
            return None
        shape, scratch = [*map(ir.estimate, sizes)], spreading.scratch_bytes(launch.threads)
        blocks = owner.loops[: owner.loops.index(launch.loop) + 1]
        if trips(blocks, LARGE) * math.prod(shape) > _MOST_RECOMPUTATION * trips(stage.axes, LARGE):
            return None
        if Contraction.find(stage) is not None:
            if owner not in self.tilings:
                return None
            shape[-1] += _ROW_PADDING // stage.buffer.dtype.bytes
            scratch = max(scratch, _LEAST_ROOM_FOR_TILES)
        elif not spreading.is_work_for_a_block(stage, math.prod(shape), trips(blocks), self.target):
            return None
        held = launch.held + math.prod(shape) * stage.buffer.dtype.bytes + _ROW_PADDING
        if held + max(scratch, launch.scratch) > self.target.shared_bytes:
            return None
        self.schedule.compute_at(stage, owner, launch.loop)
        if tuple(shape) != stage.buffer.shape:
            self.schedule.pad(stage, tuple(shape))
        launch.held, launch.scratch = held, max(scratch, launch.scratch)
        return launch

    def _shape_guest(self, stage: Stage, launch: _Launch) -> None:
        if (roles := Contraction.find(stage)) is not None:
            problem = roles.problem(stage, self.target)
            room = Room(self.target.shared_bytes - launch.held, threads=launch.threads)
            if tiling := choose_tiling(problem, self.target, room):
                launch.scratch = max(launch.scratch, tiling.shared_bytes(problem))
                schedule_contraction(self.schedule, stage, roles, tiling, self.target)
                return
        spreading.spread(stage, stage.axes, launch.threads, self.target)
