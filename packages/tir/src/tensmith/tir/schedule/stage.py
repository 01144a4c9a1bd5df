"""One block's loop nest, and the primitives that reshape it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Literal

from tensmith import ir
from tensmith.ir import Expr, Operand, Var, ops
from tensmith.tir.buffer import Address, Buffer, Load, Reduce, buffers, extent, identity
from tensmith.tir.stmt import Block, LoopKind, Mark, Pipeline
from tensmith.tir.verify import MAX_LANES, MAX_UNROLL


class ScheduleError(ir.CompileError):
    """A schedule step would change what the function computes, or makes no sense."""


class Stage:
    """The loops of one block, outermost first, with what they compute.

    `target = value` is performed at every point of the spatial loops. If there are `reducing`
    loops, `value` is a function of `total`: `init`, combined by `combiner` with every `term`.
    Points at which `guard` is false only fill up the loops, and store nothing.
    Each primitive rewrites these expressions at once, so they always speak of the present loops.
    """

    def __init__(self, block: Block) -> None:
        self.name = block.buffer.name
        self.target: Load = block.buffer[block.axes]
        self.total = Var("total", block.value.dtype)
        self.value, self.term, self.init = block.value, ir.as_expr(0), ir.as_expr(0)
        self.combiner: ir.Op | None = None
        self.loops = list(block.axes)
        self.reducing: set[Var] = set()
        self.extents: dict[Var, Expr] = {axis: ir.as_expr(extent(axis)) for axis in block.axes}
        self.kinds: dict[Var, LoopKind] = {}
        self.guard: Expr = ir.TRUE
        self.marks: dict[Var, Mark] = {}
        self.rolled: set[Var] = set()
        self.prefetches: list[tuple[Var, Expr]] = []
        self.write_cache: tuple[Var, tuple[Var, ...]] | None = None
        self.parent: tuple[Stage, Var] | None = None
        self.attached: list[Stage] = []
        self.reshaped = False
        self.adopt_reduction()

    def adopt_reduction(self) -> None:
        """Turns a `Reduce` in `value` into loops of this stage."""
        for reduction in ir.find(Reduce, self.value):
            self.total = Var("total", reduction.dtype)
            self.value = ir.rewrite(self.value, lambda x: self.total if x is reduction else x)  # noqa: B023
            self.combiner, self.term, self.init = reduction.op, reduction.term, reduction.init
            self.loops += reduction.axes
            self.reducing.update(reduction.axes)
            self.extents |= {axis: ir.as_expr(extent(axis)) for axis in reduction.axes}

    @property
    def buffer(self) -> Buffer:
        return self.target.buffer

    @property
    def axes(self) -> list[Var]:
        """The spatial loops."""
        return [var for var in self.loops if var not in self.reducing]

    @property
    def reduce_axes(self) -> list[Var]:
        return [var for var in self.loops if var in self.reducing]

    def reads(self, buffer: Buffer) -> bool:
        return any(buffer in expr.free for expr in (self.value, self.term, self.init))

    def loads(self, buffer: Buffer | None = None) -> list[Load]:
        """The distinct reads that the stage makes, of one buffer or of all."""
        found = ir.find(Load, self.value, self.term, self.init)
        return [load for load in found if buffer is None or load.buffer is buffer]

    def block(self) -> Block:
        """The stage as a block again. Its loops must be the ones that it started with."""
        self.require_pristine("be moved")
        value = self.value
        if self.combiner is not None:
            total = Reduce.of(self.combiner, self.term, self.init, tuple(self.reduce_axes))
            value = ir.substitute(value, {self.total: total})
        return Block(self.buffer, tuple(self.axes), value)

    def transform(self, rewrite: Callable[[Expr], Expr]) -> None:
        """Rewrites every expression of the stage."""
        target = rewrite(self.target)
        assert isinstance(target, Load)
        self.target = target
        self.value, self.term, self.init = map(rewrite, (self.value, self.term, self.init))
        self.guard = rewrite(self.guard)
        self.extents = {var: rewrite(size) for var, size in self.extents.items()}
        self.prefetches = [(var, rewrite(address)) for var, address in self.prefetches]

    # Primitives

    def split(self, loop: Var, factor: int, *, even: bool = False) -> tuple[Var, Var]:
        """Replaces `loop` by an outer loop and an inner one of `factor` iterations.

        If `factor` does not divide the extent, the last run of the inner loop is shorter. With
        `even`, there are as many runs, each as short as that allows: 7 by 6 gives 4 and 3.
        """
        self._require_free(loop, "split")
        if not isinstance(factor, numbers.Integral) or factor < 1:
            raise self.refusal(f"split {loop.name}", f"{factor} is not a positive integer")
        size = self.extents[loop]
        outer = Var(f"{loop.name}o", extent=ir.ceildiv(extent(loop), factor))
        inner = Var(f"{loop.name}i", extent=int(min(factor, loop.hi + 1)))
        runs, length = ir.as_expr(ir.ceildiv(size, factor)), ir.as_expr(factor)
        if even and runs.hi > 0:
            length = ir.minimum(ir.ceildiv(size, ir.maximum(runs, 1)), factor)
        divides = isinstance(length, ir.Const) and ir.as_dim(size % length) == 0
        sizes = {
            outer: runs,
            inner: length if divides else ir.minimum(size - outer * length, length),
        }
        self.replace_loops({loop: outer * length + inner}, sizes)
        return outer, inner

    def round_up(self, loop: Var, multiple: int) -> Var:
        """Replaces `loop` by one that can be split by `multiple` with no tail.

        Its spare iterations have no effect, and read nothing.
        """
        self._require_free(loop, "round up")
        if not isinstance(multiple, numbers.Integral) or multiple < 1:
            raise self.refusal(f"round up {loop.name}", f"{multiple} is not a positive integer")
        if any(loop in size.free for size in self.extents.values()):
            raise self.refusal(f"round up {loop.name}", "the length of a tail depends on it")
        size = ir.as_dim(ir.ceildiv(extent(loop), multiple) * multiple)
        if size == extent(loop) and not self.has_tail(loop):
            return loop
        longer = Var(loop.name, extent=size)
        is_real = longer < self.extents[loop]
        self.replace_loops({loop: longer}, {longer: ir.as_expr(size)})
        if longer not in self.reducing:
            self.guard &= is_real
            self.init = ir.select(is_real, self.init, 0) if buffers(self.init) else self.init
        if self.combiner is not None:
            self.term = self.term_where(
                is_real, self.term, None if longer in self.reducing else longer
            )
        return longer

    def fuse(self, *loops: Var) -> Var:
        """Replaces adjacent loops by one that visits the same points in the same order."""
        step = f"fuse {', '.join(loop.name for loop in loops)}"
        if not loops:
            raise self.refusal("fuse", "no loops were given")
        for loop in loops:
            self._require_free(loop, "fuse")
        start = self.loops.index(loops[0])
        if tuple(self.loops[start : start + len(loops)]) != loops:
            raise self.refusal(step, "they are not adjacent and in this order; reorder them first")
        if len({loop in self.reducing for loop in loops}) > 1:
            raise self.refusal(step, "some are reduced over and some are not")
        # A tail's length is negative where there is nothing left, and two would multiply to work.
        sizes = [
            ir.as_dim(ir.maximum(self.extents[loop], 0)) if self.has_tail(loop) else extent(loop)
            for loop in loops
        ]
        if any(not self.extents[loop].free.isdisjoint(loops) for loop in loops):
            raise self.refusal(step, "the extent of one depends on another, through a split's tail")
        if len(loops) == 1:
            return loops[0]
        fused = Var("_".join(loop.name for loop in loops), extent=ir.product(map(extent, loops)))
        positions = dict(zip(loops, ir.unravel(fused, sizes), strict=True))
        is_still_a_block = not self.reshaped and loops[0] in self.reducing
        self.replace_loops(positions, {fused: ir.as_expr(ir.product(sizes))})
        self.reshaped = not is_still_a_block
        return fused

    def reorder(self, *loops: Var) -> None:
        """Puts `loops` in this order, in the places that they occupy between them."""
        if len(set(loops)) != len(loops):
            raise self.refusal("reorder", "a loop is named twice")
        for loop in loops:
            self._require_free(loop, "reorder", marked_ok=True)
        incoming = iter(loops)
        order = [next(incoming) if var in loops else var for var in self.loops]
        for depth, var in enumerate(order):
            for needed in self.extents[var].free.intersection(order[depth:]):
                reason = f"the length of {var.name}'s tail depends on {needed.name}"
                raise self.refusal(f"move {var.name} outside {needed.name}", reason)
        self._check_kinds(order, self.kinds, "reorder")
        self.loops, self.reshaped = order, True

    def vectorize(self, loop: Var) -> None:
        """Runs the innermost loop as the lanes of one vector; a tail masks the spare lanes.

        Over a reduction, each lane keeps its own partial result.
        """
        self._mark(loop, "vector", "vectorize")

    def unroll(self, *loops: Var) -> None:
        for loop in loops:
            self._mark(loop, "unrolled", "unroll")

    def parallel(self, loop: Var) -> None:
        """Shares the iterations of `loop` among the threads."""
        self._mark(loop, "parallel", "parallelise")

    def bind(self, kind: Literal["block", "thread"], *loops: Var) -> None:
        """Gives the iterations of adjacent loops to a device's blocks, or to a block's threads.

        The threads of a loop that is reduced over combine their results at the end.
        """
        step = f"bind {', '.join(loop.name for loop in loops)} to {kind}s"
        if kind not in ("block", "thread"):
            raise self.refusal("bind", f"loops are bound to 'block' or 'thread', not {kind!r}")
        around = [stage.kinds.get(var) for stage, var in self.enclosing()]
        if around and (kind == "block" or self.buffer.scope != "shared"):
            raise self.refusal(step, "it is computed within one block, or within one thread")
        for loop in loops:
            self.require_loop(loop, "bind")
            if kind == "thread" and (self.has_tail(loop) or not isinstance(loop.extent, int)):
                raise self.refusal(step, f"{loop.name} varies in length; round up before splitting")
            inside = self.loops[self.loops.index(loop) :]
            if kind == "thread" and any(x.parent and x.parent[1] in inside for x in self.attached):
                raise self.refusal(step, "other steps are placed inside; bind the loops first")
            self._mark(loop, kind, "bind")
        places = [at for at, var in enumerate(self.loops) if self.kinds.get(var) == kind]
        first = 0 if kind == "block" or not places else places[0]
        if places != list(range(first, first + len(places))):
            raise self.refusal(step, "they must be adjacent, and those of blocks outermost")

    def pipeline(self, loop: Var, ahead: int) -> None:
        """Fills what `Schedule.cache_shared` puts at `loop` this many iterations before its use."""
        if not isinstance(ahead, numbers.Integral) or ahead < 1:
            raise self.refusal(f"pipeline {loop.name}", f"{ahead} is not a positive integer")
        self._annotate(loop, Pipeline(ahead), "pipeline")

    def tensorize(self, loop: Var, instruction: Mark) -> None:
        """Offers `loop` and those inside it to an instruction. A target that lacks it runs them."""
        if loop in self.extents and loop not in self.reducing:
            raise self.refusal(f"tensorize {loop.name}", "it is not reduced over")
        self._annotate(loop, instruction, "tensorize")

    def cache_write(self, at: Var, layout: Sequence[Var] | None = None) -> None:
        """Gathers what one iteration of `at` writes in a local buffer, and copies it out after.

        The buffer has a dimension for each spatial loop inside `at`, in the order of `layout`.
        Inside a reduction it holds partial results, which lets them stay in registers while the
        reduction is blocked for the cache.
        """
        step = f"cache writes at {at.name}"
        self.require_loop(at, "cache writes at")
        inner = [var for var in self.loops[self.loops.index(at) + 1 :] if var not in self.reducing]
        if self.write_cache is not None:
            raise self.refusal(step, "it already has a write cache")
        if self.kinds.get(at) == "vector":
            raise self.refusal(step, "that loop is vectorised")
        if layout is not None and (set(layout) != set(inner) or len(layout) != len(inner)):
            names = ", ".join(var.name for var in inner)
            raise self.refusal(step, f"the layout must order exactly these loops: {names}")
        self.write_cache, self.reshaped = (at, tuple(inner if layout is None else layout)), True

    def roll_epilogue(self, loop: Var) -> None:
        """Keeps an unrolled loop of a reduction's tile as a loop where the results are finished.

        The sums then pass through memory, which frees their registers for a long epilogue.
        """
        self.require_loop(loop, "roll the epilogue over")
        outside = self.reducing.isdisjoint(self.loops[: self.loops.index(loop)])
        if self.kinds.get(loop) != "unrolled" or loop in self.reducing or outside:
            reason = "it must be an unrolled spatial loop inside a reduction"
            raise self.refusal(f"roll the epilogue over {loop.name}", reason)
        self.rolled.add(loop)

    def prefetch(self, buffer: Buffer, indices: Sequence[Operand], at: Var) -> None:
        """Starts fetching an element into the cache in each iteration of `at`.

        The element need not exist, so a loop can look ahead past the end of its data.
        """
        self.require_loop(at, "prefetch at")
        address = Address.of(buffer, indices)
        if not address.free.isdisjoint(self.loops[self.loops.index(at) + 1 :]):
            raise self.refusal(f"prefetch at {at.name}", "the indices use a loop inside it")
        if not self.reads(buffer) or self.kinds.get(at) == "vector":
            reason = f"it must read {buffer.name}, and the loop must not be vectorised"
            raise self.refusal(f"prefetch at {at.name}", reason)
        for guest in self.attached:
            if guest.buffer is buffer and guest.parent and self.is_inside(guest.parent[1], at):
                raise self.refusal(
                    f"prefetch at {at.name}", f"{guest.name!r} is computed inside it"
                )
        self.prefetches.append((at, address))
        self.reshaped = True

    # Shared by the primitives here and those of `Schedule`

    def replace_loops(self, positions: dict[Var, Expr], sizes: dict[Var, Expr]) -> None:
        """Puts the loops of `sizes` in the place of those of `positions`."""
        first = next(iter(positions), None)
        start = 0 if first is None else self.loops.index(first)
        if first in self.reducing:
            self.reducing.update(sizes)
        self.reducing.difference_update(positions)
        self.loops[start : start + len(positions)] = sizes
        self.extents = {v: size for v, size in self.extents.items() if v not in positions} | sizes
        self.transform(ir.Substitution(positions))
        self.reshaped = True

    def term_where(self, condition: Expr, term: Expr, spatial: Var | None = None) -> Expr:
        """A term that reads nothing unless the condition holds. A product stays a product.

        It is neutral where the condition fails, unless that is about a `spatial` loop.
        """
        assert self.combiner is not None
        if self.combiner is not ops.ADD or not ir.is_op(term, ops.MUL) or term.dtype is ir.INDEX:
            return ir.select(condition, term, identity(self.combiner, term.dtype))
        factors = [
            ir.select(condition, x, 0) if spatial is None or spatial in x.free else x
            for x in term.args
        ]
        return factors[0] * factors[1]

    def has_tail(self, loop: Var) -> bool:
        """Whether some runs of `loop` may be shorter than others."""
        return ir.as_dim(self.extents[loop]) != extent(loop)

    def is_inside(self, loop: Var, outer: Var) -> bool:
        return self.loops.index(loop) > self.loops.index(outer)

    def enclosing(self) -> list[tuple[Stage, Var]]:
        """The loops of other stages that this one runs inside, outermost first."""
        if self.parent is None:
            return []
        owner, at = self.parent
        own = owner.loops[: owner.loops.index(at) + 1]
        return owner.enclosing() + [(owner, var) for var in own]

    def refusal(self, step: str, reason: str) -> ScheduleError:
        return ScheduleError(f"stage {self.name!r}: cannot {step}: {reason}")

    def require_loop(self, loop: Var, verb: str) -> None:
        if loop not in self.extents:
            names = ", ".join(var.name for var in self.loops)
            raise self.refusal(f"{verb} {loop.name}", f"its loops are now {names}")

    def require_pristine(self, step: str) -> None:
        if self.reshaped or self.attached:
            raise self.refusal(step, "its loops have been scheduled; do this step first")

    def _require_free(self, loop: Var, verb: str, *, marked_ok: bool = False) -> None:
        self.require_loop(loop, verb)
        step = f"{verb} {loop.name}"
        if loop in self.kinds and not marked_ok:
            raise self.refusal(step, f"it is already {self.kinds[loop]}")
        pinned = [stage.parent[1] for stage in self.attached if stage.parent]
        pinned += [var for var, _ in self.prefetches]
        is_pinned = any(self.loops.index(loop) <= self.loops.index(v) for v in pinned)
        if self.write_cache or self.marks or is_pinned:
            raise self.refusal(step, "other steps are placed by it; shape the loops first")

    def _annotate(self, loop: Var, mark: Mark, verb: str) -> None:
        self.require_loop(loop, verb)
        if loop in self.marks or loop in self.kinds:
            raise self.refusal(f"{verb} {loop.name}", "it must be a plain loop")
        self.marks[loop], self.reshaped = mark, True

    def _mark(self, loop: Var, kind: LoopKind, verb: str) -> None:
        self.require_loop(loop, verb)
        step = f"{verb} {loop.name}"
        if loop in self.kinds or loop in self.marks:
            raise self.refusal(step, f"it is already {self.kinds.get(loop, 'marked')}")
        limit = {"vector": MAX_LANES, "unrolled": MAX_UNROLL}.get(kind, loop.hi + 1)
        if loop.hi + 1 > limit:
            reason = f"its extent {extent(loop)} may exceed {limit}; split it first"
            raise self.refusal(step, reason)
        hosts = [var for var, _ in self.prefetches] + [*(self.write_cache or ())[:1]]
        hosts += [stage.parent[1] for stage in self.attached if stage.parent]
        if kind == "vector" and loop in hosts:
            raise self.refusal(step, "other steps are placed inside it")
        if kind == "parallel" and self._shares_a_nest_with_a_parallel_loop():
            raise self.refusal(step, "parallel loops do not nest; fuse them into one")
        self._check_kinds(self.loops, self.kinds | {loop: kind}, step)
        self.kinds[loop], self.reshaped = kind, True

    def _shares_a_nest_with_a_parallel_loop(self) -> bool:
        def has_one(stage: Stage) -> bool:
            return "parallel" in stage.kinds.values() or any(map(has_one, stage.attached))

        return has_one(self) or any(s.kinds.get(var) == "parallel" for s, var in self.enclosing())

    def _check_kinds(self, order: list[Var], kinds: dict[Var, LoopKind], step: str) -> None:
        for var, kind in kinds.items():
            if kind == "vector" and var is not order[-1]:
                raise self.refusal(step, f"the vector loop {var.name} must be the innermost")
            around = order[: order.index(var) + 1]
            if kind == "thread":
                around = [other for other in around if kinds.get(other) != "thread"]
            if kind in ("parallel", "block", "thread") and not self.reducing.isdisjoint(around):
                reason = f"threads would race: {var.name} is reduced over, or inside a loop that is"
                raise self.refusal(step, reason)

    def __repr__(self) -> str:
        return f"<Stage {self.name}: {', '.join(var.name for var in self.loops)}>"
