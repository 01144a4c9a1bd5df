"""The lowering steps that spell a compact form out."""

from __future__ import annotations

import functools

from tensmith import ir
from tensmith.ir import Expr, Var
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Access, Buffer, Load, buffers
from tensmith.tir.checks import can_fail, without_checks
from tensmith.tir.schedule.nest import loop_nest
from tensmith.tir.schedule.stage import Stage
from tensmith.tir.traversal import branch, expressions, rebuild, substitute, written
from tensmith.tir.verify import VerifyError


def expand_blocks(stmt: s.Stmt) -> s.Stmt:
    """Gives their plain loops to blocks that no schedule has touched, and to marked loops."""
    if isinstance(stmt, s.Marked):
        return expand_blocks(stmt.body)
    return loop_nest(Stage(stmt)) if isinstance(stmt, s.Block) else rebuild(stmt, expand_blocks)


def report_failures(root: s.Stmt, failed: Load | None) -> s.Stmt:
    """Replaces each check by a select, and a store to `failed` before its statement."""
    if not can_fail(root):
        return root
    if failed is None:
        raise VerifyError("the function holds run-time checks, and has nowhere to report them")
    report = s.Store(failed, ir.const(1, failed.dtype))

    def visit(stmt: s.Stmt) -> s.Stmt:
        reports = [branch(without_checks(expr)[1], report) for expr in expressions(stmt)]
        stmt = rebuild(stmt, visit, lambda expr: without_checks(expr)[0])
        if isinstance(stmt, s.While):
            # After a failure, the values that would have ended the loop may never come.
            stmt = s.While(stmt.condition & ir.equal(failed, 0), s.seq([stmt.body, *reports]))
        return s.seq([*reports, stmt])

    return visit(root)


def hold_extents(stmt: s.Stmt) -> s.Stmt:
    """Reads an extent before its loop, if the body can change it: later steps copy extents."""
    stmt = rebuild(stmt, hold_extents)
    if not isinstance(stmt, s.For) or not (read := buffers(stmt.extent)):
        return stmt
    if written(stmt.body).isdisjoint(read):
        return stmt
    count = Var("count")
    return s.seq([s.Let(count, stmt.extent), s.For(stmt.var, count, stmt.body, stmt.kind)])


def flatten_buffers(
    params: tuple[Buffer | Var, ...], root: s.Stmt
) -> tuple[tuple[Buffer | Var, ...], s.Stmt]:
    """Gives every buffer one dimension."""

    @functools.cache
    def flat(buffer: Buffer) -> Buffer:
        return Buffer(buffer.name, (buffer.type.size,), buffer.dtype, buffer.scope)

    @functools.cache
    def flatten(expr: Expr) -> Expr:
        if not any(isinstance(thing, Buffer) for thing in expr.free):
            return expr
        args = [flatten(arg) for arg in expr.args]
        if isinstance(expr, Access):
            return expr.of(flat(expr.buffer), [ir.ravel(args, expr.buffer.shape)])
        return expr.rebuild(args)

    def visit(stmt: s.Stmt) -> s.Stmt:
        if isinstance(stmt, s.Allocate):
            return s.Allocate(flat(stmt.buffer), visit(stmt.body))
        if isinstance(stmt, s.Bind):
            return s.Bind(flat(stmt.buffer), flatten(stmt.address))
        return rebuild(stmt, visit, flatten)

    return tuple(flat(p) if isinstance(p, Buffer) else p for p in params), visit(root)


def unroll(stmt: s.Stmt) -> s.Stmt:
    if not isinstance(stmt, s.For) or stmt.kind != "unrolled":
        return rebuild(stmt, unroll)
    count = int(min(stmt.extent.hi, stmt.var.hi + 1))
    return s.seq(
        branch(stmt.extent > i, unroll(substitute(stmt.body, {stmt.var: i}))) for i in range(count)
    )
