"""The default schedule: a rule for each stage, chosen by its structure."""

from __future__ import annotations

import math

from tensmith import ir, tir
from tensmith.ir import Target, Var
from tensmith.targets.cpu.rules import pointwise, reduction
from tensmith.targets.cpu.rules.contraction import Contraction, pack, schedule_contraction
from tensmith.targets.cpu.rules.inlining import is_worth_inlining
from tensmith.targets.cpu.rules.structure import CACHE_LINE, selectors
from tensmith.targets.cpu.rules.tiling import Tiling, choose_tiling, refit_rows
from tensmith.targets.cpu.rules.transformed import periods, schedule_transformed
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.inlining import inline_stages
from tensmith.tir.schedule.packing import pack_weights
from tensmith.tir.schedule.structure import LARGE, hoist_unit_loops, reduces_along_memory, trips

_MOST_RECOMPUTATION = 1.7
_MOST_WORK_OF_A_GUEST = 256
_CONFLICTING_STRIDE = 2048
_FEWEST_UNFITTED_STRIPS = 4  # in a block of rows that was not cut with register tiles in mind


def default_schedule(function: tir.Function, target: Target) -> Schedule:
    return _Scheduler(Schedule(function), target).run()


class _Scheduler:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.target = schedule, target
        self.contractions: dict[Stage, tuple[Contraction, Tiling]] = {}
        self.assemblies: dict[Stage, tuple[Stage, Tiling]] = {}
        """For a stage that is assembled from tiles: their transform, and its products' tiling."""
        self.panels: set[Stage | None] = set()
        self.partials: set[Stage | None] = set()
        self.hosts: dict[Stage, list[Var]] = {}

    def run(self) -> Schedule:
        schedule = self.schedule
        inline_stages(schedule, is_worth_inlining)
        for stage in schedule.stages:
            if schedule.can_precompute(stage):
                schedule.precompute(stage)
        for stage in schedule.stages:
            self._lay_out_operands(stage)
        transforms = set(filter(selectors, schedule.stages))
        for stage in reversed(schedule.stages):
            self._place(stage)
            self.hosts[stage] = self._shape(stage)
        for stage in schedule.stages:
            users = (stage, *schedule.consumers(stage))
            is_read_across = any(x in self.contractions or x in transforms for x in users)
            if is_read_across and (stage.parent is not None or schedule.is_private(stage)):
                self._spread_over_cache_sets(stage)
        return schedule

    def _producers(self, stage: Stage) -> list[Stage]:
        return [other for other in self.schedule.stages if stage.reads(other.buffer)]

    def _assembly(self, products: Stage) -> tuple[Stage, Stage] | None:
        """The stage that is assembled from a transform of these products, and that transform."""
        for transform in self.schedule.consumers(products):
            for reader in self.schedule.consumers(transform):
                if periods(reader, transform):
                    return reader, transform
        return None

    def _lay_out_operands(self, stage: Stage) -> None:
        if (roles := Contraction.find(stage)) is not None:
            problem, assembly = roles.problem(stage), self._assembly(stage)
            tiling = choose_tiling(
                problem,
                self.target,
                fed=any(other.buffer in roles.scalar.free for other in self._producers(stage)),
                stacked=problem.batch if assembly else 1,
            )
            self.contractions[stage] = roles, tiling
            if assembly:
                self.assemblies[assembly[0]] = assembly[1], tiling
            self.panels.add(pack(self.schedule, stage, roles, tiling))
        else:
            pack_weights(self.schedule, stage, at_run_time=True)
            self.partials.add(reduction.factor(self.schedule, stage, self.target))

    def _place(self, stage: Stage) -> None:
        """Computes a stage as deep in its readers' loops as it can go without repeating work."""
        readers = self.schedule.consumers(stage)
        if not readers or stage in self.partials or not self.schedule.is_private(stage):
            return
        offered = [
            (owner, var) for owner, var in readers[-1].enclosing() if var in self.hosts[owner]
        ]
        offered += [(readers[-1], var) for var in self.hosts[readers[-1]]]
        for owner, loop in reversed(offered):
            region = self.schedule.region(stage, owner, loop)
            if region is not None and self._is_good_place(stage, owner, loop, region):
                self.schedule.compute_at(stage, owner, loop)
                return

    def _is_good_place(
        self, stage: Stage, owner: Stage, loop: Var, region: list[tir.Range]
    ) -> bool:
        around = [var for _, var in owner.enclosing()] + owner.loops[: owner.loops.index(loop) + 1]
        computed = trips(around, LARGE) * math.prod(ir.estimate(r.size, LARGE) for r in region)
        if computed > _MOST_RECOMPUTATION * trips(stage.axes, LARGE):
            return False
        if stage not in self.contractions:
            # The tasks were cut for the work of their own stage, and may be few if that is little.
            root = next((other for other, _ in owner.enclosing()), owner)
            return trips(stage.loops, LARGE) <= _MOST_WORK_OF_A_GUEST * trips(root.loops, LARGE)
        roles, tiling = self.contractions[stage]
        rows = math.prod(ir.estimate(region[at].size) for at in roles.rows)
        columns = region[roles.column]
        whole = columns.size == stage.buffer.shape[roles.column]
        on_a_panel = not roles.group and ir.as_dim(columns.start % tiling.columns) == 0
        is_tiled = owner in self.contractions or owner in self.assemblies
        strips = 1 if is_tiled else _FEWEST_UNFITTED_STRIPS
        enough_rows = rows >= min(strips * tiling.rows, trips(stage.axes[at] for at in roles.rows))
        return enough_rows and (whole or on_a_panel)

    def _spread_over_cache_sets(self, stage: Stage) -> None:
        """Pads a temporary whose rows lie a power of two apart, and would evict one another."""
        shape, size = list(stage.buffer.shape), stage.buffer.dtype.bytes
        axes = [at for at, extent in enumerate(shape) if extent != 1]
        for at in axes[1:]:
            stride = ir.product(shape[axes[0] + 1 :]) * size
            if isinstance(stride, int) and stride % _CONFLICTING_STRIDE == 0 and at != axes[-1]:
                shape[at] += 1 - ir.estimate(shape[at]) % 2
            elif isinstance(stride, int) and stride % _CONFLICTING_STRIDE == 0:
                shape[at] += CACHE_LINE // size
        if tuple(shape) != stage.buffer.shape and stage not in self.panels:
            self.schedule.pad(stage, tuple(shape))

    def _shape(self, stage: Stage) -> list[Var]:
        if stage in self.contractions:
            roles, tiling = self.contractions[stage]
            if stage.parent is not None:
                tiling = refit_rows(tiling, roles.problem(stage), self.target)
            return schedule_contraction(stage, roles, tiling)
        hoist_unit_loops(stage)
        if stage in self.assemblies:
            transform, tiling = self.assemblies[stage]
            if sizes := periods(stage, transform):  # placing the stage may have hidden its tiles
                return schedule_transformed(stage, sizes, tiling)
        if stage.combiner is None:
            whole_rows = bool(self._producers(stage))
            return pointwise.schedule_elementwise(stage, self.target, whole_rows=whole_rows)
        if reduces_along_memory(stage):
            return reduction.schedule_rows(stage, self.target)
        if reduction.is_of_columns(stage):
            return reduction.schedule_columns(stage, self.target)
        return pointwise.schedule_stencil(stage, self.target)
