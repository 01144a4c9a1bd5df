"""Taking barriers out of conditions.

OpenCL allows a barrier under a condition that all work-items agree on. But after one, PoCL 3.1 may
send all of them the way of the first at a condition that they do not agree on, or loop for ever.
"""

from __future__ import annotations

import dataclasses
import itertools

from tensmith import ir, tir
from tensmith.ir import Expr, Var
from tensmith.targets.gpu.instructions import BARRIER


def _has_barrier(root: tir.Stmt) -> bool:
    return any(isinstance(x, tir.Call) and x.callee == BARRIER for x in tir.statements(root))


def _can_be_skipped(stmt: tir.Stmt) -> bool:
    """Later statements need the definitions."""
    return not isinstance(stmt, tir.Let | tir.Bind | tir.Call) and not _has_barrier(stmt)


def hoist_barriers(stmt: tir.Stmt, guard: Expr = ir.TRUE) -> tir.Stmt:
    """`stmt` if `guard` holds. If it does not, its barriers alone."""
    if _can_be_skipped(stmt):
        return tir.branch(guard, stmt)
    match stmt:
        case tir.Seq():
            parts: list[tir.Stmt] = []
            for skippable, run in itertools.groupby(stmt.parts, _can_be_skipped):
                parts += [hoist_barriers(x, guard) for x in ([tir.seq(run)] if skippable else run)]
            return tir.seq(parts)
        case tir.If():
            taken = Var("taken", ir.BOOL)
            test = tir.Let(taken, ir.select(guard, stmt.condition, False))
            sides = hoist_barriers(stmt.then, taken), hoist_barriers(stmt.otherwise, guard & ~taken)
            return tir.seq([test, *sides])
        case tir.Allocate() | tir.For(extent=ir.Const()):
            return dataclasses.replace(stmt, body=hoist_barriers(stmt.body, guard))
        case tir.For():  # a loop that may not run is a condition too
            count = Var("count")
            body = hoist_barriers(tir.If(stmt.var < count, stmt.body))
            loop = tir.For(stmt.var, ir.maximum(count, 1), body, stmt.kind)
            return tir.seq([tir.Let(count, ir.select(guard, stmt.extent, 0)), loop])
        case tir.While():
            b = tir.Builder()
            again = b.allocate("again", (1,), ir.BOOL)[0]
            b.store(again, True)
            with b.repeat_while(again):
                b.store(again, ir.select(guard, stmt.condition, False))
                b.emit(hoist_barriers(tir.If(again, stmt.body)))
            return b.finish()
        case tir.Let() if tir.buffers(stmt.value):
            return tir.Let(stmt.var, ir.select(guard, stmt.value, 0))
    return stmt
