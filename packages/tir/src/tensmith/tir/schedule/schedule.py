"""The schedule of a function: its stages, and the primitives that relate them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensmith import ir
from tensmith.ir import Expr, Var
from tensmith.tir import stmt as s
from tensmith.tir.buffer import (
    Access,
    Buffer,
    Reduce,
    Scope,
    buffers,
    extent,
    identity,
    replace_loads,
    unconditional,
)
from tensmith.tir.checks import check_loads
from tensmith.tir.schedule.layout import Layout
from tensmith.tir.schedule.nest import loop_nest
from tensmith.tir.schedule.region import Range, covering
from tensmith.tir.schedule.stage import ScheduleError, Stage
from tensmith.tir.traversal import captured, statements, written


class Schedule:
    """Decides how a function's blocks are computed, without changing what they compute.

    Work from the results towards the inputs: inline, then shape a stage's loops, then place its
    producers in them with `compute_at`, then shape theirs. `apply` gives the loops.
    Statements other than top-level blocks are kept as they were written.
    """

    def __init__(self, function: s.Function) -> None:
        self._function = function
        self._steps: list[Stage | s.Stmt] = []
        self._temporaries: list[Buffer] = []
        self._precomputed: list[s.Block] = []
        self._effects: dict[int, tuple[set[Var | Buffer], set[Buffer] | None]] = {}
        """What each hand-written statement uses, and what it writes, if that is known."""
        self._collect(function.body, set())

    def _collect(self, stmt: s.Stmt, seen: set[Var]) -> None:
        if isinstance(stmt, s.Allocate) and stmt.buffer.scope != "shared":
            self._temporaries.append(stmt.buffer)
            self._collect(stmt.body, seen)
        elif isinstance(stmt, s.Seq):
            for part in stmt.parts:
                self._collect(part, seen)
        elif isinstance(stmt, s.Block):
            stage = Stage(stmt)
            for shared in seen.intersection(stage.loops):  # stages may nest, so none shares a loop
                fresh = Var(shared.name, extent=shared.extent)
                stage.replace_loops({shared: fresh}, {fresh: stage.extents[shared]})
            stage.reshaped = False
            seen.update(stage.loops)
            self._steps.append(stage)
        else:
            self._steps.append(stmt)
            is_opaque = any(isinstance(part, s.Call | s.Bind) for part in statements(stmt))
            self._effects[id(stmt)] = set(captured(stmt)), None if is_opaque else written(stmt)

    @property
    def stages(self) -> list[Stage]:
        """The stages, producers first."""
        return [step for step in self._steps if isinstance(step, Stage)]

    def __getitem__(self, key: Buffer | str) -> Stage:
        """The stage that computes a buffer, or that has a name."""
        name = key if isinstance(key, str) else key.name
        found = [stage for stage in self.stages if stage.buffer is key]
        found = found or [stage for stage in self.stages if stage.name == name]
        if len(found) != 1:
            names = ", ".join(stage.name for stage in self.stages)
            raise ScheduleError(f"{name!r} does not name one stage; the stages are {names}")
        return found[0]

    def consumers(self, stage: Stage) -> list[Stage]:
        return [other for other in self.stages if other.reads(stage.buffer)]

    def is_private(self, stage: Stage) -> bool:
        """Whether only later stages see the result, so that it need not be stored whole."""
        if stage.buffer not in self._temporaries:
            return False
        position = self._steps.index(stage)
        for at, step in enumerate(self._steps):
            if not isinstance(step, Stage):
                # Hand-written statements may use the result, or overwrite what the stage reads.
                used, changed = self._effects[id(step)]
                overwrites = changed is None or any(map(stage.reads, changed))
                if stage.buffer in used or (at > position and overwrites):
                    return False
            elif step is not stage and (
                step.buffer is stage.buffer
                or (stage.reads(step.buffer) if at > position else step.reads(stage.buffer))
            ):
                return False
        return True

    def inline(self, stage: Stage) -> None:
        """Computes each element where it is read. A reduction's loops move into its reader."""
        self._require_movable(stage, "inline")
        block, readers = stage.block(), self.consumers(stage)
        if stage.combiner is not None and (reason := self.obstacle_to_absorbing(stage)):
            raise stage.refusal("inline", reason)

        def element(load: Access) -> Expr:
            return ir.substitute(block.value, dict(zip(block.axes, load.args, strict=True)))

        for reader in readers:
            if reader.attached or reader.prefetches:
                raise stage.refusal("inline", f"steps are already placed in {reader.name!r}")
        for reader in readers:
            reader.transform(lambda expr: replace_loads(expr, stage.buffer, element))
            reader.adopt_reduction()
        self._steps.remove(stage)
        self._temporaries.remove(stage.buffer)

    def obstacle_to_absorbing(self, stage: Stage) -> str | None:
        """Why the loops of a reduction cannot move into its reader, if they cannot."""
        readers = self.consumers(stage)
        if len(readers) != 1 or len(loads := readers[0].loads(stage.buffer)) != 1:
            return "a reduction must be read in exactly one place"
        if readers[0].combiner is not None or readers[0].reshaped:
            return f"its reader {readers[0].name!r} is a reduction too, or is already scheduled"
        if loads[0] not in unconditional(readers[0].value):
            return "a reduction cannot be read in a branch of a select"
        return None

    def region(self, stage: Stage, owner: Stage, loop: Var) -> list[Range] | None:
        """The part of a stage that one iteration of `loop` reads; None if it is read elsewhere."""
        outer = {var for _, var in owner.enclosing()} | {
            *owner.loops[: owner.loops.index(loop) + 1]
        }
        inner: set[Var] = set()
        loads = []
        for reader in self.consumers(stage):
            around = [var for _, var in reader.enclosing()]
            if reader is not owner and loop not in around:
                return None
            # What surrounds a reduction runs outside its loops.
            in_reduction = not outer.isdisjoint(owner.reducing)
            if (
                reader is owner
                and in_reduction
                and stage.buffer in owner.value.free | owner.init.free
            ):
                return None
            inner.update(around, reader.loops, [reader.total])
            loads += reader.loads(stage.buffer)
        return [
            covering([load.args[axis] for load in loads], frozenset(inner - outer), size)
            for axis, size in enumerate(stage.buffer.shape)
        ]

    def compute_at(self, stage: Stage, owner: Stage, loop: Var) -> None:
        """Computes, in each iteration of `owner`'s `loop`, just the part that is read there.

        The stage's buffer shrinks to that part and becomes local, or shared if the iteration is
        that of a whole block of threads.
        """
        step = f"compute it at {loop.name}"
        self._require_movable(stage, step)
        self._require_present(owner, "host a stage")
        owner.require_loop(loop, "host a stage at")
        if owner.kinds.get(loop) == "vector":
            raise stage.refusal(step, "that loop is vectorised")
        if self._steps.index(owner) <= self._steps.index(stage):
            raise stage.refusal(step, f"{owner.name!r} does not come after it")
        if (region := self.region(stage, owner, loop)) is None:
            raise stage.refusal(step, "it is also read outside that loop")
        for reader in self.consumers(stage):
            for at, address in reader.prefetches:
                if stage.buffer in address.free and reader is owner and owner.is_inside(loop, at):
                    raise stage.refusal(step, f"it is prefetched outside that loop, at {at.name}")

        whole = stage.buffer
        around = [
            *owner.enclosing(),
            *((owner, x) for x in owner.loops[: owner.loops.index(loop) + 1]),
        ]
        kinds = {other.kinds.get(var) for other, var in around}
        scope: Scope = "shared" if "block" in kinds and "thread" not in kinds else "local"
        if scope == "shared":
            region = [r.fixed() for r in region]
        part = Buffer(whole.name, tuple(r.size for r in region), whole.dtype, scope)
        self._move(stage, part, [r.start for r in region])
        positions, sizes = {}, {}
        for axis, r, size in zip(stage.axes, region, whole.shape, strict=True):
            var = Var(axis.name, extent=r.size)
            positions[axis], sizes[var] = r.start + var, ir.minimum(size - r.start, r.size)
        stage.replace_loops(positions, sizes)
        self._attach(stage, owner, loop)
        self._temporaries.remove(whole)

    def _attach(self, stage: Stage, owner: Stage, loop: Var) -> None:
        stage.parent = (owner, loop)
        owner.attached = [
            other for other in self.stages if other is stage or other in owner.attached
        ]

    def cache_read(
        self, reader: Stage, value: Expr, layout: Layout | None = None, *, narrow: bool = False
    ) -> Stage:
        """Moves `value`, a load or any other part of `reader`, into a new stage, and returns it.

        The copy has a dimension for each loop that `value` depends on, arranged by `layout`.
        With `narrow`, a value that was only widened is copied in the type that it had.
        """
        step = f"cache `{value}`"
        self._require_present(reader, step)
        loops = [var for var in reader.loops if var in value.free]
        layout = layout or Layout(loops)
        if reader.parent is not None or reader.attached:
            raise reader.refusal(step, "stages are already placed in it, or it in another")
        always = unconditional(reader.value) | unconditional(reader.term)
        if value not in always or reader.total in value.free:
            raise reader.refusal(step, "it is not a value that the stage always reads")
        if not set(loops) <= set(layout.loops) <= set(reader.loops):
            raise reader.refusal(step, "the layout must be made from the loops that it depends on")
        for var in layout.loops:
            if reader.has_tail(var):
                raise reader.refusal(step, f"{var.name} has a tail; cache before splitting")

        wanted = layout.occupied
        if check_loads(value) is not value:  # it may be safe to read only if the reader has work
            wanted &= ir.all_of(extent(var) > 0 for var in reader.loops if var not in layout.loops)
        stage, cached = self._copy(reader, value, layout, wanted, "global", narrow)
        reader.transform(lambda expr: ir.rewrite(expr, lambda x: cached if x is value else x))
        self._temporaries.append(stage.buffer)
        return stage

    def cache_shared(self, reader: Stage, factor: int, layout: Layout, at: Var) -> Stage:
        """Has a block copy one factor of a product to shared memory, in each iteration of `at`.

        `layout` is made from the loops inside `at` and the thread loops. Returns the new stage,
        whose own loops can be bound to the threads.
        """
        step = f"share factor {factor} at {at.name}"
        self._require_present(reader, step)
        reader.require_loop(at, "share a factor at")
        if not ir.is_op(reader.term, ir.ops.MUL) or factor not in range(len(reader.term.args)):
            raise reader.refusal(step, "its term has no such factor")
        if at not in reader.reducing or reader.kinds.get(at) in ("vector", "thread"):
            raise reader.refusal(step, "that must be a loop that each thread reduces over")
        factors = list(reader.term.args)
        inner = {
            x for x in reader.loops if reader.is_inside(x, at) or reader.kinds.get(x) == "thread"
        }
        if not inner & factors[factor].free <= set(layout.loops) <= inner:
            raise reader.refusal(step, "the layout must be made from the inner and thread loops")
        if any(map(reader.has_tail, (at, *inner))):
            raise reader.refusal(step, "a loop has a tail; round up before splitting")
        stage, factors[factor] = self._copy(
            reader, factors[factor], layout, layout.occupied, "shared"
        )
        reader.term = reader.term.rebuild(factors)
        self._attach(stage, reader, at)
        return stage

    def _copy(
        self,
        reader: Stage,
        value: Expr,
        layout: Layout,
        wanted: Expr,
        scope: Scope,
        narrow: bool = True,
    ) -> tuple[Stage, Expr]:
        """A new stage that holds `value`, and how `reader` gets it back."""
        axes = tuple(Var(var.name, extent=var.extent) for var in layout.dimensions)
        stored = ir.narrowest(value) if narrow else value
        element = ir.select(wanted, ir.substitute(stored, layout.source), 0)
        element = ir.substitute(element, dict(zip(layout.dimensions, axes, strict=True)))
        origin = min((buffer.name for buffer in buffers(value)), default=reader.name)
        role = "shared" if scope == "shared" else "cache"
        copy = Buffer(f"{origin}_{role}", tuple(map(extent, axes)), stored.dtype, scope)
        self._steps.insert(self._steps.index(reader), stage := Stage(s.Block(copy, axes, element)))
        return stage, copy[[layout.position[var] for var in layout.dimensions]].astype(value.dtype)

    def factor(self, stage: Stage, loop: Var, length: int, position: int) -> Stage:
        """Reduces in two steps. Returns a new stage of partial results, for `stage` to combine.

        Each covers `length` iterations of `loop`, which must be reduced over. They lie along a new
        axis at `position`, and are independent, so threads can share one long reduction.
        """
        step = f"factor {loop.name}"
        self._require_present(stage, step)
        stage.require_pristine(step)
        if loop not in stage.reducing or length < 1 or not 0 <= position <= len(stage.axes):
            raise stage.refusal(
                step, "it needs a reduced loop, a length, and a place among the axes"
            )
        assert stage.combiner is not None
        count, neutral = (
            ir.ceildiv(extent(loop), length),
            identity(stage.combiner, stage.total.dtype),
        )
        run, taken = Var(f"{loop.name}o", extent=count), Var(f"{loop.name}o", extent=count)
        fresh = {
            var: Var(var.name, extent=length if var is loop else var.extent) for var in stage.loops
        }
        source = run * length + fresh[loop]
        term = ir.substitute(stage.term, {**fresh, loop: source})
        taps = tuple(fresh[var] for var in stage.reduce_axes)
        term = stage.term_where(source < extent(loop), term)
        value = Reduce.of(stage.combiner, term, neutral, taps)
        axes, at = [fresh[var] for var in stage.axes], stage.axes
        axes.insert(position, run)
        at.insert(position, taken)
        partial = Buffer(f"{stage.name}_partial", tuple(map(extent, axes)), neutral.dtype)
        stage.replace_loops(dict.fromkeys(stage.reduce_axes, taken), {taken: ir.as_expr(count)})
        stage.term, stage.reshaped = partial[at], False
        self._steps.insert(
            self._steps.index(stage), first := Stage(s.Block(partial, (*axes,), value))
        )
        self._temporaries.append(partial)
        return first

    def pad(self, stage: Stage, shape: ir.Shape) -> None:
        """Stores a stage in a larger buffer, to keep its rows out of each other's cache sets."""
        old = stage.buffer
        if stage.parent is None and not self.is_private(stage):
            raise stage.refusal(
                "pad it", "its buffer is a result, or is used by hand-written loops"
            )
        if len(shape) != old.ndim or not all(
            ir.prove(ir.as_expr(new) >= size) for new, size in zip(shape, old.shape, strict=True)
        ):
            raise stage.refusal("pad it", f"{ir.format_shape(shape)} does not hold `{old}`")
        self._move(stage, Buffer(old.name, ir.as_shape(shape), old.dtype, old.scope))
        self._temporaries = [stage.buffer if x is old else x for x in self._temporaries]
        stage.reshaped = True

    def _move(self, stage: Stage, new: Buffer, origin: Sequence[Expr | int] = ()) -> None:
        """Keeps a stage's results in another buffer, which begins at `origin`."""
        old, starts = stage.buffer, origin or [0] * new.ndim

        def moved(access: Access) -> Expr:
            return access.of(new, [i - start for i, start in zip(access.args, starts, strict=True)])

        for user in (stage, *self.consumers(stage)):
            user.transform(lambda expr: replace_loads(expr, old, moved))

    def can_precompute(self, stage: Stage) -> bool:
        sizes = [*stage.extents.values(), stage.value, stage.term, stage.init]
        return (
            self.is_private(stage)
            and not ir.symbols(sizes)
            and all(load.buffer.scope == "constant" for load in stage.loads())
        )

    def precompute(self, stage: Stage) -> Buffer:
        """Moves a stage that reads only constants to compile time. Returns the new constant."""
        if not self.can_precompute(stage):
            raise stage.refusal("precompute", "it is a result, or depends on run-time values")
        block = stage.block()
        known = Buffer(stage.name, stage.buffer.shape, stage.buffer.dtype, "constant")
        self._move(stage, known)
        self._precomputed.append(s.Block(known, block.axes, block.value))
        self._steps.remove(stage)
        self._temporaries.remove(block.buffer)
        return known

    def apply(self) -> s.Function:
        """The function with every stage spelled out as loops."""
        body = s.seq(
            self._spell_out(step) if isinstance(step, Stage) else step
            for step in self._steps
            if not isinstance(step, Stage) or step.parent is None
        )
        for buffer in reversed(self._temporaries):
            body = s.Allocate(buffer, body)
        used = set(captured(body))
        params = [*self._function.params, *(block.buffer for block in self._precomputed)]
        return dataclasses.replace(
            self._function,
            params=tuple(p for p in params if p in used or getattr(p, "scope", "") != "constant"),
            body=body,
            precomputed=(*self._function.precomputed, *self._precomputed),
        )

    def _spell_out(self, stage: Stage) -> s.Stmt:
        if 0 not in stage.buffer.shape or stage.buffer in self._temporaries:
            return loop_nest(stage)
        # An empty result has no loops, but only being written marks a parameter as a result.
        axes = tuple(Var("i", extent=size) for size in stage.buffer.shape)
        return s.Block(stage.buffer, axes, ir.const(0, stage.buffer.dtype))

    def _require_present(self, stage: Stage, step: str) -> None:
        if stage not in self._steps:
            raise stage.refusal(step, "it has been inlined, or belongs to another schedule")

    def _require_movable(self, stage: Stage, step: str) -> None:
        stage.require_pristine(step)
        self._require_present(stage, step)
        if not self.is_private(stage):
            raise stage.refusal(step, "its buffer is a result, or is used by hand-written loops")
