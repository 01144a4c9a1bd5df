"""Refusing the loops that would mean something else once threads run them side by side."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Var, index
from tensmith.targets.gpu.instructions import BARRIER, SHUFFLE
from tensmith.targets.gpu.lowering.threads import nest, thread_count

_DEVICE_CALLS = ("all_reduce", "prefetch", BARRIER, SHUFFLE)


def verify_block(body: tir.Stmt) -> None:
    """Checks the code of a block, as it was scheduled."""
    for call in tir.statements(body):
        if isinstance(call, tir.Call) and str(call.callee).partition(".")[0] not in _DEVICE_CALLS:
            names = [x.name for arg in call.args for x in tir.buffers(arg) if not x.is_private]
            reason = f"`{names[0]}` is in device memory" if names else "its loops on the device"
            raise tir.VerifyError(f"`{call.callee}` runs on the host, and {reason}")
    _require_cooperation(body, [], set(), frozenset())


def verify_thread(body: tir.Stmt, block: tir.Stmt, thread: Var) -> None:
    """Checks the code of one `thread`, which was made from that of a `block`."""
    varying: set[object] = {thread}
    known = 0
    while known < (known := len(varying)):  # a loop's condition may vary from its second turn
        _require_uniform(body, varying, "")
    nests = [stmt for stmt in tir.statements(block) if nest(stmt, "thread")]
    filled = {x for stmt in nests for x in tir.written(stmt).intersection(tir.captured(stmt))}
    owners: dict[tir.Buffer, dict[ir.Expr, int]] = {}
    for access in ir.find(tir.Load, *tir.all_expressions(body)):
        if access.buffer.is_private and access.buffer in filled:
            terms = index.terms(access.position)[0].items()
            owner = {term: c for term, c in terms if not varying.isdisjoint(term.free)}
            if owners.setdefault(access.buffer, owner) != owner:
                raise tir.VerifyError(
                    f"threads read each other's elements of `{access.buffer.name}`, and each has "
                    'its own copy of that; allocate it as "shared"'
                )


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
        if outer and thread_count(loops) > thread_count(outer):
            raise tir.VerifyError(
                f"the loops from `{name}` on have {thread_count(loops)} threads, and those around "
                f"them only {thread_count(outer)}; split off a serial loop"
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


def _require_uniform(stmt: tir.Stmt, varying: set[object], reason: str) -> None:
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
        _require_uniform(child, varying, reason)
