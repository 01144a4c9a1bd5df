"""A thread has no vector arithmetic. It gains only by moving several adjacent elements at once."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Expr, Var, index, ops


def is_whole_vector(access: tir.Access, lane: Var) -> bool:
    """Whether the lanes name adjacent elements, from a multiple of their number on."""
    start = access.position - lane
    return lane not in start.free and index.divisor(start) % tir.lane_count(lane) == 0


def plain_copy(value: Expr, lane: Var) -> tuple[Expr, tir.Load] | None:
    """A condition for all lanes and a load, if `value` is that whole vector or else zeros."""
    condition: Expr = ir.TRUE
    while ir.is_op(value, ops.SELECT) and value.args[2] is ir.const(0, value.dtype):
        condition, value = condition & value.args[0], value.args[1]
    if not isinstance(value, tir.Load) or lane in condition.free:
        return None
    is_plain = not tir.buffers(condition) and tir.buffers(value) == [value.buffer]
    return (condition, value) if is_plain and is_whole_vector(value, lane) else None


def unroll_scattered_vectors(stmt: tir.Stmt) -> tir.Stmt:
    if not isinstance(stmt, tir.For) or stmt.kind != "vector":
        return tir.rebuild(stmt, unroll_scattered_vectors)
    return stmt if _moves_vectors(stmt) else tir.For(stmt.var, stmt.extent, stmt.body, "unrolled")


def _moves_vectors(loop: tir.For) -> bool:
    lane, parts = loop.var, list(tir.statements(loop.body))
    accesses = ir.find(tir.Access, *tir.all_expressions(loop.body))
    return (
        ir.as_dim(loop.extent) == tir.lane_count(lane)
        and not tir.can_fail(loop)
        and not any(isinstance(x, tir.If) and lane in x.condition.free for x in parts)
        and all(is_whole_vector(x.target, lane) for x in parts if isinstance(x, tir.Store))
        and any(is_whole_vector(x, lane) for x in accesses if not x.buffer.is_private)
    )
