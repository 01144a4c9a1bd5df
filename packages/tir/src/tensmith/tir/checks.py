"""Run-time checks: adding them to reads that may leave a buffer, and finding when they fail."""

from __future__ import annotations

import dataclasses

from tensmith import ir
from tensmith.ir import FALSE, Expr, ops
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Load
from tensmith.tir.traversal import all_expressions, branch, rebuild
from tensmith.tir.verify import VerifyError


def can_fail(root: s.Stmt) -> bool:
    return any(ir.is_op(node, ops.CHECK) for node in ir.walk(*all_expressions(root)))


def without_checks(expr: Expr) -> tuple[Expr, Expr]:
    """`expr` with a failed check giving zero, and the condition under which one fails.

    If a reduction's term can fail, the condition depends on the reduction's axes.
    """
    safe: dict[Expr, Expr] = {}
    fails: dict[Expr, Expr] = {}
    for node in ir.walk(expr):
        args = tuple([safe[arg] for arg in node.args])
        causes = [fails[arg] for arg in node.args]
        if ir.is_op(node, ops.CHECK):
            safe[node] = ir.select(args[0], args[1], 0)
            causes = [causes[0], ir.select(args[0], causes[1], True)]
        else:
            safe[node] = node if args == node.args else node.rebuild(args)
            if ir.is_op(node, ops.SELECT):
                causes = [causes[0], ir.select(args[0], causes[1], causes[2])]
        fails[node] = FALSE
        for cause in causes:
            if cause is not FALSE:
                fails[node] |= cause
    return safe[expr], fails[expr]


def check_bounds(function: s.Function) -> s.Function:
    """Puts a check on every access that cannot be proven to lie within its buffer."""

    def checked(node: Expr) -> Expr:
        return ir.check(node.in_bounds, node) if isinstance(node, Load) else node

    def visit(stmt: s.Stmt) -> s.Stmt:
        if not isinstance(stmt, s.Store):
            return rebuild(stmt, visit, lambda expr: ir.rewrite(expr, checked))
        target = stmt.target.buffer[[ir.rewrite(i, checked) for i in stmt.target.args]]
        if target.in_bounds is FALSE:
            raise VerifyError(f"the store to `{target}` lies outside `{target.buffer}`")
        return branch(
            ir.check(target.in_bounds, True), s.Store(target, ir.rewrite(stmt.value, checked))
        )

    return dataclasses.replace(function, body=visit(function.body))
