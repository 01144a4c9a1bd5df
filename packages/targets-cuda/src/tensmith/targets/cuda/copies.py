"""Copies from global to shared memory that pass through no register, and waiting for them."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.targets.cuda.ptx import ptx
from tensmith.targets.gpu import Asynchronous
from tensmith.targets.gpu.instructions import AWAIT, BARRIER, COMMIT
from tensmith.targets.gpu.lowering.vectors import is_whole_vector, plain_copy

_SIZES = {4: "ca", 8: "ca", 16: "cg"}
"""The bytes that one copy can move, and the caches that it goes through."""


def select_copies(stmt: tir.Stmt) -> tir.Stmt:
    if isinstance(stmt, tir.Marked) and isinstance(stmt.mark, Asynchronous):
        return _asynchronous(stmt.body)
    return tir.rebuild(stmt, select_copies)


def select_waits(body: tir.Stmt) -> tir.Stmt:
    # The matrix instructions of groups read memory by a path that must be told of new contents.
    by_groups = any(
        "wgmma" in str(x.callee) for x in tir.statements(body) if isinstance(x, tir.Call)
    )
    fence = " fence.proxy.async.shared::cta;" if by_groups else ""
    lines = {
        COMMIT: "cp.async.commit_group;",
        AWAIT: f"cp.async.wait_group $0;{fence}",
        BARRIER: "bar.sync 0;",
        "prefetch": "prefetch.global.L2 [$0];",
    }

    def visit(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.Call) and stmt.callee in lines:
            return ptx(lines[str(stmt.callee)], *stmt.args)
        return tir.rebuild(stmt, visit)

    return visit(body)


def _asynchronous(stmt: tir.Stmt) -> tir.Stmt:
    lane, store = ir.Var("lane", extent=1), stmt
    if isinstance(stmt, tir.For) and stmt.kind == "vector":
        lane, store = stmt.var, stmt.body
        if ir.as_dim(stmt.extent) != tir.lane_count(lane):
            return stmt
    guard: ir.Expr = ir.TRUE
    if store is not stmt and isinstance(store, tir.If) and store.otherwise == tir.NOTHING:
        guard, store = store.condition, store.then
    if not isinstance(store, tir.Store):
        return stmt if lane.hi else tir.rebuild(stmt, _asynchronous)
    size, copy = tir.lane_count(lane) * store.value.dtype.bytes, plain_copy(store.value, lane)
    if size not in _SIZES or copy is None or lane in guard.free:
        return stmt
    (condition, source), target = copy, store.target
    is_inward = source.buffer.scope in ("global", "constant") and target.buffer.scope == "shared"
    if not is_inward or not is_whole_vector(target, lane):
        return stmt
    addresses = [ir.substitute(x.buffer.address(*x.args), {lane: 0}) for x in (target, source)]
    line = f"cp.async.{_SIZES[size]}.shared.global [$0], [$1], {size}"
    if condition is ir.TRUE:
        return tir.branch(guard, ptx(f"{line};", *addresses))
    # The bytes that it does not read become zeros.
    return tir.branch(guard, ptx(f"{line}, $2;", *addresses, ir.select(condition, size, 0)))
