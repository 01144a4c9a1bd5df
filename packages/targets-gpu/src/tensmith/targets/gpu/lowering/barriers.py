"""Making threads wait wherever one may touch what another has touched, unless both only read."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from tensmith import ir, tir
from tensmith.targets.gpu.instructions import BARRIER, waits
from tensmith.targets.gpu.lowering.memory import SharedMemory
from tensmith.targets.gpu.lowering.threads import Threads, nest


class _Touched(NamedTuple):
    read: frozenset[tir.Buffer] = frozenset()
    written: frozenset[tir.Buffer] = frozenset()

    def joined(self, other: _Touched) -> _Touched:
        return _Touched(self.read | other.read, self.written | other.written)


def _touched(expressions: list[ir.Expr], written: set[tir.Buffer]) -> _Touched:
    read = {x for expr in expressions for x in tir.buffers(expr)}
    return _Touched(*(frozenset(x for x in some if not x.is_private) for some in (read, written)))


def insert_barriers(body: tir.Stmt, memory: SharedMemory, threads: Threads) -> tir.Stmt:
    return _Barriers(memory).visit(body, in_nest=False) if threads.count > 1 else body


class _Barriers:
    """Walks the code of a block in order, with what has been touched since the last barrier."""

    def __init__(self, memory: SharedMemory) -> None:
        self._memory, self._pending = memory, _Touched()

    def _before(self, access: _Touched) -> tir.Stmt:
        pending = self._pending
        pairs = [(a, b) for a in pending.written for b in access.read | access.written]
        pairs += [(a, b) for a in pending.read for b in access.written]
        must_wait = any(self._memory.overlap(*pair) for pair in pairs)
        self._pending = access if must_wait else pending.joined(access)
        return tir.Call(BARRIER) if must_wait else tir.NOTHING

    def visit(self, stmt: tir.Stmt, *, in_nest: bool) -> tir.Stmt:
        if isinstance(stmt, tir.Call) and stmt.callee == BARRIER:
            self._pending = _Touched()
            return stmt
        if _needs_none_inside(stmt, in_nest=in_nest):
            whole = _touched(tir.all_expressions(stmt), tir.written(stmt))
            return tir.seq([self._before(whole), stmt])
        if loops := nest(stmt, "thread"):
            body = self.visit(loops[-1].body, in_nest=True)
            for loop in reversed(loops):
                body = dataclasses.replace(loop, body=body)
            return body

        def inner(child: tir.Stmt) -> tir.Stmt:
            return self.visit(child, in_nest=in_nest)

        own = _touched([*tir.expressions(stmt)], set())
        first, entry = self._before(own), self._pending
        if isinstance(stmt, tir.If):
            then, taken, self._pending = inner(stmt.then), self._pending, entry
            stmt = tir.If(stmt.condition, then, inner(stmt.otherwise))
            self._pending = self._pending.joined(taken)
        elif isinstance(stmt, tir.For | tir.While):
            while True:  # until an iteration leaves nothing new to the next
                self._pending = entry
                body = tir.seq([inner(stmt.body), self._before(own)])
                if (both := entry.joined(self._pending)) == entry:
                    break
                entry = both
            stmt, self._pending = dataclasses.replace(stmt, body=body), entry
        else:
            stmt = tir.rebuild(stmt, inner)
        return tir.seq([first, stmt])


def _needs_none_inside(stmt: tir.Stmt, *, in_nest: bool) -> bool:
    """A pipeline has its own barriers, and the iterations of a thread nest are independent."""
    if isinstance(stmt, tir.Marked) and isinstance(stmt.mark, tir.Pipeline):
        return True
    if loops := nest(stmt, "thread"):
        stmt = loops[-1].body
    elif not in_nest:
        return not tir.children(stmt)
    return not waits(stmt) and not any(nest(x, "thread") for x in tir.statements(stmt))
