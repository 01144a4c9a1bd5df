"""Giving the iterations of block and thread loops to the blocks and threads of a launch."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Expr, Var
from tensmith.targets.gpu.instructions import BARRIER, SHUFFLE

MOST_BLOCKS = 2**31 - 1


def nest(stmt: tir.Stmt, kind: tir.LoopKind) -> list[tir.For]:
    """The loops of one kind that start at `stmt`, each the whole body of the one before."""
    loops = []
    while isinstance(stmt, tir.For) and stmt.kind == kind:
        loops.append(stmt)
        stmt = stmt.body
    return loops


def _positions(loops: list[tir.For], index: Expr) -> dict[Var, Expr]:
    variables = [loop.var for loop in loops]
    return dict(zip(variables, ir.unravel(index, [*map(tir.extent, variables)]), strict=True))


@dataclass(frozen=True, slots=True)
class Launch:
    """`body` is what one block does. A statement with no block loops has one block."""

    loops: list[tir.For]
    body: tir.Stmt
    condition: Expr

    @staticmethod
    def of(stmt: tir.Stmt) -> Launch:
        condition: Expr = ir.TRUE
        while isinstance(stmt, tir.If) and stmt.otherwise == tir.NOTHING:
            if tir.buffers(stmt.condition):
                break
            condition, stmt = condition & stmt.condition, stmt.then
        loops = nest(stmt, "block")
        body = loops[-1].body if loops else stmt
        for loop in tir.statements(body):
            if isinstance(loop, tir.For) and loop.kind in ("block", "parallel"):
                raise tir.VerifyError(
                    f"the {loop.kind} loop `{loop.var.name}` is not among the outermost block "
                    "loops; bind it to blocks or threads"
                )
        condition &= ir.all_of(loop.var < loop.extent for loop in loops)
        launch = Launch(loops, body, condition)
        if ir.as_expr(launch.blocks).lo > MOST_BLOCKS:
            raise tir.VerifyError(f"it has {launch.blocks} blocks, and the limit is {MOST_BLOCKS}")
        return launch

    @property
    def blocks(self) -> ir.Dim:
        return ir.product(tir.extent(loop.var) for loop in self.loops)

    def enter(self, body: tir.Stmt) -> tir.Stmt:
        """`body`, after the statements that tell a block which iteration it has."""
        index = Var("block", extent=int(min(ir.as_expr(self.blocks).hi, MOST_BLOCKS)))
        lets = [tir.Let(var, at) for var, at in _positions(self.loops, index).items()]
        return tir.seq(
            [tir.Call("block_index", (), index), *lets, tir.branch(self.condition, body)]
        )


def _count(loops: list[tir.For]) -> int:
    return math.prod(int(loop.var.hi) + 1 for loop in loops)


def _require_cooperation(
    stmt: tir.Stmt, outer: list[tir.For], own: set[object], around: frozenset[object]
) -> None:
    """Refuses what the threads of an `outer` nest would each do, where the block must do it once.

    `own` has what may differ among them, and `around` what decides whether `stmt` is reached.
    """
    if loops := nest(stmt, "thread"):
        name = loops[0].var.name
        if outer and not own.isdisjoint([*around, *tir.captured(stmt)]):
            raise tir.VerifyError(
                f"the thread loop `{name}` is performed once by the whole block, and depends on "
                f"the thread loop `{outer[-1].var.name}` around it; make the two adjacent"
            )
        if outer and _count(loops) > _count(outer):
            raise tir.VerifyError(
                f"the loops from `{name}` on have {_count(loops)} threads, and those around them "
                f"only {_count(outer)}; split off a serial loop"
            )
        _require_cooperation(loops[-1].body, loops, {x.var for x in loops}, frozenset())
        return
    if outer and isinstance(stmt, tir.Store) and stmt.target.buffer.scope == "shared":
        if own.isdisjoint(around | stmt.target.free):
            raise tir.VerifyError(
                f"all the threads of `{outer[-1].var.name}` store to the same elements of "
                f"`{stmt.target.buffer.name}`; bind the loops that fill it to threads"
            )
    elif isinstance(stmt, tir.Let):
        own.add(stmt.var)
    elif isinstance(stmt, tir.Store) and stmt.target.buffer.is_private:
        own.add(stmt.target.buffer)
    around = around.union(*(x.free for x in tir.expressions(stmt)))
    for child in tir.children(stmt):
        _require_cooperation(child, outer, own, around)


class Threads:
    """The threads of a block, which are as many as its largest nest of thread loops has."""

    def __init__(self, body: tir.Stmt, target: ir.Target) -> None:
        self.strides: dict[Var, int] = {}
        """How many threads lie between two neighbouring iterations of each thread loop."""
        self.count = 1
        for stmt in tir.statements(body):
            if (loops := nest(stmt, "thread")) and loops[0].var not in self.strides:
                count = 1
                for loop in reversed(loops):
                    self.strides[loop.var] = count
                    count *= int(loop.var.hi) + 1
                self.count = max(self.count, count)
        if self.count > target.most_threads:
            raise tir.VerifyError(
                f"a block has {self.count} threads, and the limit is {target.most_threads}"
            )
        _require_cooperation(body, [], set(), frozenset())
        self.index = Var("thread", extent=self.count)

    def bind(self, body: tir.Stmt) -> tir.Stmt:
        """The code of one thread."""
        body = self._bind(body, in_nest=False)
        varying: set[object] = {self.index}
        known = 0
        while known < (known := len(varying)):  # a loop's condition may vary from its second turn
            self._require_uniform(body, varying, "")
        return tir.seq([tir.Call("thread_index", (), self.index), body])

    def _bind(self, stmt: tir.Stmt, *, in_nest: bool) -> tir.Stmt:
        if loops := nest(stmt, "thread"):
            count = _count(loops)
            is_real = ir.all_of(loop.var < loop.extent for loop in loops)
            body = tir.branch(is_real, self._bind(loops[-1].body, in_nest=True))
            body = tir.substitute(body, _positions(loops, self.index % count))
            return tir.branch(self.index < count, body)
        if isinstance(stmt, tir.Store) and not in_nest and not stmt.target.buffer.is_private:
            return tir.branch(self.index < 1, stmt)
        return tir.rebuild(stmt, lambda child: self._bind(child, in_nest=in_nest))

    def _require_uniform(self, stmt: tir.Stmt, varying: set[object], reason: str) -> None:
        """Refuses a barrier that some threads might not reach, where the others would wait."""
        if isinstance(stmt, tir.Call) and stmt.callee in (BARRIER, SHUFFLE) and reason:
            raise tir.VerifyError(
                f"the threads must wait for each other under `{reason}`, which differs among them"
            )
        varies = any(not varying.isdisjoint(x.free) for x in tir.expressions(stmt))
        if isinstance(stmt, tir.Let) and varies:
            varying.add(stmt.var)
        elif isinstance(stmt, tir.Store) and stmt.target.buffer.is_private and (varies or reason):
            varying.add(stmt.target.buffer)
        elif isinstance(stmt, tir.If | tir.While | tir.For) and varies:
            reason = str(tir.expressions(stmt)[0])
        for child in tir.children(stmt):
            self._require_uniform(child, varying, reason)
