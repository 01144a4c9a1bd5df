"""Spelling a scheduled stage out as loops."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tensmith import ir
from tensmith.ir import Expr, Var
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Buffer, Load, Scope, extent, identity, lane_count
from tensmith.tir.schedule.stage import Stage
from tensmith.tir.traversal import branch, loop

_MOST_VALUES_IN_REGISTERS = 1024


def loop_nest(stage: Stage) -> s.Stmt:
    return _Nest(stage).produce(stage.loops, stage.target, stage.write_cache)


class _Nest:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        # A vectorised reduction keeps a partial result in every lane, even those of its tail.
        self.lanes = [var for var in stage.reduce_axes if stage.kinds.get(var) == "vector"]
        self.threads = [var for var in stage.reduce_axes if stage.kinds.get(var) == "thread"]
        self.guard = stage.guard & ir.all_of(var < 1 for var in self.threads)

    def produce(
        self, loops: Sequence[Var], target: Load, cache: tuple[Var, tuple[Var, ...]] | None
    ) -> s.Stmt:
        """Runs `loops`, and leaves the stage's finished values in `target`."""
        stage = self.stage
        serial = stage.reducing.difference(self.threads)
        first = next((at for at, var in enumerate(loops) if var in serial), len(loops))
        if cache is not None and cache[0] in loops[:first]:
            at, layout = loops.index(cache[0]) + 1, cache[1]
            cell = self._tile("cache", layout, target.dtype, "local")
            fill = self.produce(loops[at:], cell, None)
            inner = [var for var in loops[at:] if var not in serial]
            flush = self._side_nest(inner, self._store(target, cell))
            return self._main_nest(loops[:at], s.Allocate(cell.buffer, s.seq([fill, flush])))
        if stage.combiner is None:
            return self._main_nest(loops, self._store(target, stage.value))
        return self._main_nest(loops[:first], self._reduce(loops[first:], target, cache))

    def _reduce(
        self, loops: Sequence[Var], target: Load, cache: tuple[Var, tuple[Var, ...]] | None
    ) -> s.Stmt:
        stage, tile = self.stage, self._spatial(loops)
        assert stage.combiner is not None
        total = self._accumulator(tile)
        start = identity(stage.combiner, total.dtype) if self.lanes or self.threads else stage.init
        steps = [
            self._side_nest(tile + self.lanes, s.Store(total, start)),
            self._accumulate(loops, total, cache),
            *([] if self.lanes else self._among_threads(total)),
        ]
        if stage.rolled and total.buffer.scope == "register":
            sums = self._tile("sums", tile, total.dtype, "local")
            spill = self._side_nest(tile, s.Store(sums, total))
            finish = self._side_nest(tile, self._finish(sums, target), stage.rolled)
            steps.append(s.Allocate(sums.buffer, s.seq([spill, finish])))
        else:
            steps.append(self._side_nest(tile, self._finish(total, target), stage.rolled))
        return s.Allocate(total.buffer, s.seq(steps))

    def _accumulate(
        self, loops: Sequence[Var], total: Load, cache: tuple[Var, tuple[Var, ...]] | None
    ) -> s.Stmt:
        if cache is None:
            return self._main_nest(loops, self._combine(total, self.stage.term))
        at = loops.index(cache[0]) + 1
        tile = self._spatial(loops[at:]) + self.lanes
        partial = self._accumulator(cache[1])
        steps = [
            self._side_nest(tile, s.Store(partial, total)),
            self._accumulate(loops[at:], partial, None),
            self._side_nest(tile, s.Store(total, partial)),
        ]
        return self._main_nest(loops[:at], s.Allocate(partial.buffer, s.seq(steps)))

    def _finish(self, total: Load, target: Load) -> s.Stmt:
        stage = self.stage
        assert stage.combiner is not None
        neutral = identity(stage.combiner, total.dtype)

        def result(total: Load) -> s.Stmt:
            lacks_init = self.threads and stage.init is not neutral
            whole = self._combine(total, stage.init).value if lacks_init else total
            return self._store(target, ir.substitute(stage.value, {stage.total: whole}))

        if not self.lanes:
            return result(total)
        across = Buffer("across", (), total.dtype, "local")[()]
        steps = [
            s.Store(across, neutral if self.threads else stage.init),
            self._side_nest(self.lanes, self._combine(across, total)),
            *self._among_threads(across),
            result(across),
        ]
        return s.Allocate(across.buffer, s.seq(steps))

    def _among_threads(self, total: Load) -> list[s.Stmt]:
        name = f"all_reduce.{self.stage.combiner}"
        return [s.Call(name, (total.buffer.address(), var)) for var in self.threads]

    def _store(self, target: Load, value: Expr) -> s.Stmt:
        """A write cache is filled without branches, so that all its loads can be under way."""
        if target is self.stage.target:
            return branch(self.guard, s.Store(target, value))
        return s.Store(target, ir.select(self.stage.guard, value, 0))

    def _combine(self, total: Load, term: Expr) -> s.Store:
        assert self.stage.combiner is not None
        return s.Store(total, ir.apply(self.stage.combiner, total, term))

    def _spatial(self, loops: Sequence[Var]) -> list[Var]:
        return [var for var in loops if var not in self.stage.reducing]

    def _accumulator(self, tile: Sequence[Var]) -> Load:
        kinds = [self.stage.kinds.get(var) for var in tile if var.hi > 0]
        in_registers = (
            not self.lanes
            and all(kind == "unrolled" for kind in kinds[:-1])
            and kinds[-1:] in ([], ["unrolled"], ["vector"])
            and ir.estimate(ir.product(map(extent, tile))) <= _MOST_VALUES_IN_REGISTERS
        )
        scope: Scope = "register" if in_registers else "local"
        return self._tile("total", [*tile, *self.lanes], self.stage.total.dtype, scope)

    def _tile(self, role: str, loops: Sequence[Var], dtype: ir.DType, scope: Scope) -> Load:
        """An element of a new buffer with a dimension for each of `loops`."""

        def size(var: Var) -> ir.Dim:
            if self.stage.kinds.get(var) == "vector":
                return lane_count(var)
            return int(var.hi) + 1 if scope == "register" else extent(var)

        return Buffer(f"{self.stage.name}_{role}", tuple(map(size, loops)), dtype, scope)[loops]

    def _side_nest(self, loops: Sequence[Var], body: s.Stmt, rolled: Container[Var] = ()) -> s.Stmt:
        """Loops that set up or clear away a tile."""
        for var in reversed(loops):
            size = extent(var) if var in self.lanes else self.stage.extents[var]
            kind = "serial" if var in rolled else self.stage.kinds.get(var, "serial")
            body = loop(var, size, body, kind)
        return body

    def _main_nest(self, loops: Sequence[Var], body: s.Stmt) -> s.Stmt:
        """Loops that do the work, with the stages and prefetches that are placed in them."""
        stage = self.stage
        for var in reversed(loops):
            guests = [guest for guest in stage.attached if guest.parent == (stage, var)]
            hints = [
                s.Call("prefetch", (address,)) for at, address in stage.prefetches if at is var
            ]
            body = s.seq([*hints, *map(loop_nest, guests), body])
            for guest in guests:
                body = s.Allocate(guest.buffer, body)
            body = loop(var, stage.extents[var], body, stage.kinds.get(var, "serial"))
            if var in stage.marks:
                body = s.Marked(stage.marks[var], body)
        return body
