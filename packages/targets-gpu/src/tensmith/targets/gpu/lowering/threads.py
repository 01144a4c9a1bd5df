"""Giving the iterations of block and thread loops to the blocks and threads of a launch."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Expr, Var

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


def thread_count(loops: list[tir.For]) -> int:
    return math.prod(int(loop.var.hi) + 1 for loop in loops)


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
        self.index = Var("thread", extent=self.count)

    def bind(self, body: tir.Stmt) -> tir.Stmt:
        """The code of one thread."""
        body = self._bind(body, in_nest=False)
        return tir.seq([tir.Call("thread_index", (), self.index), body])

    def _bind(self, stmt: tir.Stmt, *, in_nest: bool) -> tir.Stmt:
        if loops := nest(stmt, "thread"):
            count = thread_count(loops)
            is_real = ir.all_of(loop.var < loop.extent for loop in loops)
            body = tir.branch(is_real, self._bind(loops[-1].body, in_nest=True))
            body = tir.substitute(body, _positions(loops, self.index % count))
            return tir.branch(self.index < count, body)
        if isinstance(stmt, tir.Store) and not in_nest and not stmt.target.buffer.is_private:
            return tir.branch(self.index < 1, stmt)
        return tir.rebuild(stmt, lambda child: self._bind(child, in_nest=in_nest))
