"""Giving the independent iterations of hand-written loops, such as a scatter's, to threads.

An iteration gets one thread. Where it does all its storing in long vector loops it gets a block,
whose threads all take its scalar steps and share out the lanes. What has too few of either to be
worth a device is refused, and so runs on the CPU.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Dim, Expr, Target, Var, ops

_THREADS = 128
_BLOCKS_PER_CORE = 4
"""Of a launch whose iterations each need memory of their own."""
_LARGEST_PRIVATE = 512
_FEWEST_THREADS, _FEWEST_BLOCKS, _MOST_STEPS_OF_FEW = 64, 2, 2000
"""A thread is some fifty times slower than a core, which makes up for copies beyond those steps."""
_LEAST_GAIN_OF_A_BLOCK = 8
_GUESSED_TURNS = 16
"""Of a loop whose length depends on data."""
_FOREIGN = (tir.Call, tir.Bind, tir.Return, tir.Block)


def bind_handwritten(function: tir.Function, target: Target) -> tir.Function:
    """Leaves blocks to the other rules, and loops that are bound already as they are."""
    temporaries: list[tir.Buffer] = []
    steps = list(_steps(function.body, ir.TRUE, temporaries))
    parts = []
    for condition, stmt in steps:
        is_scheduled = isinstance(stmt, tir.Block) and condition is ir.TRUE
        launch = stmt if is_scheduled or tir.is_bound(stmt) else _launch(stmt, target, temporaries)
        parts.append(tir.branch(condition, launch))
    body = tir.seq(parts)
    for buffer in reversed(temporaries):
        body = tir.Allocate(buffer, body)
    return dataclasses.replace(function, body=body)


def _steps(
    stmt: tir.Stmt, condition: Expr, temporaries: list[tir.Buffer]
) -> Iterator[tuple[Expr, tir.Stmt]]:
    """The statements that each become a launch, with their conditions on sizes."""
    if isinstance(stmt, tir.Allocate) and stmt.buffer.scope != "shared":
        kept, body = stmt.buffer, stmt.body
        if kept.is_private and not _is_one_launch(body):
            kept = tir.Buffer(kept.name, kept.shape, kept.dtype)
            body = _moved(body, stmt.buffer, kept, lambda at: at)
        if kept.is_private:
            yield condition, stmt
        else:
            temporaries.append(kept)
            yield from _steps(body, condition, temporaries)
    elif isinstance(stmt, tir.Seq) and not any(isinstance(x, tir.Let) for x in stmt.parts):
        for part in stmt.parts:
            yield from _steps(part, condition, temporaries)
    elif isinstance(stmt, tir.If) and _is_of_sizes(stmt.condition):
        yield from _steps(stmt.then, condition & stmt.condition, temporaries)
        yield from _steps(stmt.otherwise, condition & ~stmt.condition, temporaries)
    else:
        yield condition, stmt


def _is_one_launch(stmt: tir.Stmt) -> bool:
    return not any(
        isinstance(x, tir.Block) or (isinstance(x, tir.For) and x.kind in ("parallel", "block"))
        for x in tir.statements(stmt)
    )


def _is_of_sizes(x: Dim) -> bool:
    return all(isinstance(thing, ir.Symbol) for thing in ir.as_expr(x).free)


def _moved(
    stmt: tir.Stmt,
    old: tir.Buffer,
    new: tir.Buffer,
    position: Callable[[tuple[Expr, ...]], tuple[Expr, ...]],
) -> tir.Stmt:
    def on_expr(expr: Expr) -> Expr:
        return tir.replace_loads(expr, old, lambda access: access.of(new, position(access.args)))

    def visit(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.Block) and stmt.buffer is old:
            stmt = dataclasses.replace(stmt, buffer=new)
        return tir.rebuild(stmt, visit, on_expr)

    return visit(stmt)


@dataclass(frozen=True)
class _Nest:
    """Loops of independent iterations, each the whole body of the one before. There may be none."""

    loops: list[tir.For]
    sizes: list[Dim]
    """For each loop, a bound on its extent that does not depend on the others."""
    body: tir.Stmt

    @staticmethod
    def of(stmt: tir.Stmt) -> _Nest:
        loops: list[tir.For] = []
        sizes: list[Dim] = []
        while loop := _independent(stmt):
            outer = [x.var for x in loops]
            bounds = [loop.extent, *(loop.extent.args if ir.is_op(loop.extent, ops.MIN) else ())]
            fixed = [x for x in bounds if x.free.isdisjoint(outer)]
            if not fixed and loop.kind != "vector":
                break
            loops.append(loop)
            most = tir.extent(loop.var)
            sizes.append(ir.as_dim(ir.minimum(fixed[0], most)) if fixed else most)
            stmt = loop.body
        return _Nest(loops, sizes, stmt)

    @property
    def count(self) -> Dim:
        return ir.product(ir.as_dim(ir.maximum(size, 0)) for size in self.sizes)

    @property
    def can_be_shared_out(self) -> bool:
        """Among a block's threads, which each have their own copy of a scalar, and of no array."""
        allocates = any(isinstance(x, tir.Allocate) for x in tir.statements(self.body))
        return bool(self.loops) and not allocates and all(x.ndim for x in tir.written(self.body))

    def iteration(self, index: Expr, body: tir.Stmt) -> tir.Stmt:
        """`body` at a row-major position, which may be beyond the last."""
        at = dict(zip([x.var for x in self.loops], ir.unravel(index, self.sizes), strict=True))
        exists = ir.all_of(at[x.var] < ir.substitute(x.extent, at) for x in self.loops)
        return tir.branch(index < self.count, tir.branch(exists, tir.substitute(body, at)))


def _independent(stmt: tir.Stmt) -> tir.For | None:
    if isinstance(stmt, tir.Marked) and isinstance(loop := stmt.body, tir.For):
        is_marked = isinstance(stmt.mark, tir.Independent) and stmt.mark.var is loop.var
        return loop if is_marked and not _accumulates(loop.body) else None
    if isinstance(stmt, tir.For) and stmt.kind in ("parallel", "vector") and not _accumulates(stmt):
        return stmt
    return None


def _accumulates(stmt: tir.Stmt) -> bool:
    """Whether it is a vector loop whose lanes all store to one element."""
    if not isinstance(stmt, tir.For) or stmt.kind != "vector":
        return False
    stores = [x for x in tir.statements(stmt) if isinstance(x, tir.Store)]
    return any(stmt.var not in store.target.free for store in stores)


def _guess(count: Dim) -> int:
    turns = ir.estimate(count)
    return turns if _is_of_sizes(count) or turns < 1 << 16 else _GUESSED_TURNS


def _work(stmt: tir.Stmt, threads: int = 1) -> int:
    """About how many statements a thread performs, if so many share the independent loops."""
    if threads > 1 and (nest := _Nest.of(stmt)).can_be_shared_out:
        return -(-_guess(nest.count) // threads) * _work(nest.body)
    inner = sum(_work(child, threads) for child in tir.children(stmt))
    if isinstance(stmt, tir.For):
        return _guess(stmt.extent) * inner
    return _GUESSED_TURNS * inner if isinstance(stmt, tir.While) else inner or 1


def _launch(stmt: tir.Stmt, target: Target, temporaries: list[tir.Buffer]) -> tir.Stmt:
    """Each worker, which is a thread or a block, takes every so many iterations."""
    if any(isinstance(x, _FOREIGN) for x in tir.statements(stmt)):
        raise ir.UnsupportedError("its loops hold calls, addresses or unscheduled blocks")
    nest = _Nest.of(stmt)
    if not all(map(_is_of_sizes, nest.sizes)):
        nest = _Nest([], [], stmt)
    threads = min(_THREADS, target.most_threads)
    team = _team(nest, threads)
    per_block, scratch = threads // team, _scratch(nest.body, is_of_block=team > 1)
    blocks, turns = ir.as_expr(ir.ceildiv(nest.count, per_block)), ir.as_expr(1)
    if scratch:
        most = _BLOCKS_PER_CORE * target.cores
        blocks, turns = ir.minimum(blocks, most), ir.as_expr(ir.ceildiv(blocks, most))
    block, turn = Var("block", extent=ir.as_dim(blocks)), Var("turn", extent=ir.as_dim(turns))
    thread = Var("thread", extent=per_block)
    worker = block * per_block + (thread if team == 1 else 0)
    workers = ir.as_dim(ir.minimum(blocks * per_block, nest.count))
    body = _without_allocations(nest.body, scratch)
    for buffer in scratch:
        # Threads that are in step then touch neighbouring elements.
        shape = (*buffer.shape, workers) if team == 1 else (workers, *buffer.shape)
        temporaries.append(slots := tir.Buffer(buffer.name, shape, buffer.dtype))
        body = _moved(body, buffer, slots, lambda at: (*at, worker) if team == 1 else (worker, *at))
    body = nest.iteration(turn * blocks * per_block + worker, _shared_out(body, team))
    body = tir.loop(thread, per_block, tir.loop(turn, turns, body), "thread")
    return tir.loop(block, blocks, body, "block")


def _team(nest: _Nest, threads: int) -> int:
    """How many threads work on each iteration."""
    alone, together = _work(nest.body), _work(nest.body, threads)
    is_shared = alone >= _LEAST_GAIN_OF_A_BLOCK * together and not _stores_alone(nest.body)
    steps, fewest = (together, _FEWEST_BLOCKS) if is_shared else (alone, _FEWEST_THREADS)
    if ir.estimate(nest.count) < fewest and steps > _MOST_STEPS_OF_FEW:
        raise ir.UnsupportedError("too little of its work can be done in parallel")
    return threads if is_shared else 1


def _stores_alone(stmt: tir.Stmt) -> bool:
    """Whether it sets single elements of an array, for each of which a block would have to wait."""
    if isinstance(stmt, tir.Store):
        return stmt.target.buffer.ndim > 0 or not stmt.target.buffer.is_private
    return not _Nest.of(stmt).can_be_shared_out and any(map(_stores_alone, tir.children(stmt)))


def _scratch(body: tir.Stmt, *, is_of_block: bool) -> list[tir.Buffer]:
    """An iteration's buffers that a thread cannot keep to itself."""
    found = []
    for buffer in (x.buffer for x in tir.statements(body) if isinstance(x, tir.Allocate)):
        size = buffer.type.bytes
        if not _is_of_sizes(size):
            raise ir.UnsupportedError(f"the size of `{buffer}` is not known before its launch")
        is_small = isinstance(size, int) and size <= _LARGEST_PRIVATE
        if not (is_small and buffer.is_private) or (is_of_block and buffer.ndim > 0):
            found.append(buffer)
    return found


def _without_allocations(stmt: tir.Stmt, buffers: list[tir.Buffer]) -> tir.Stmt:
    if isinstance(stmt, tir.Allocate) and stmt.buffer in buffers:
        return _without_allocations(stmt.body, buffers)
    return tir.rebuild(stmt, lambda child: _without_allocations(child, buffers))


def _shared_out(stmt: tir.Stmt, team: int) -> tir.Stmt:
    """With its independent loops given to a team of threads, and all other loops serial."""
    if team > 1 and (nest := _Nest.of(stmt)).can_be_shared_out:
        turns = ir.as_expr(ir.ceildiv(nest.count, team))
        most = ir.as_dim(turns) if _is_of_sizes(turns) else int(min(turns.hi, 2**48))
        thread, turn = Var("thread", extent=team), Var("turn", extent=most)
        body = nest.iteration(turn * team + thread, _shared_out(nest.body, 1))
        return tir.loop(thread, team, tir.loop(turn, turns, body), "thread")
    if isinstance(stmt, tir.Marked):
        return _shared_out(stmt.body, team)
    if isinstance(stmt, tir.For) and stmt.kind in ("parallel", "vector"):
        stmt = dataclasses.replace(stmt, kind="serial")
    return tir.rebuild(stmt, lambda child: _shared_out(child, team))
