"""Combining the partial results of threads: by shuffles within a warp, then in shared memory."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Expr, Var, ops
from tensmith.targets.gpu.instructions import BARRIER, SHUFFLE
from tensmith.targets.gpu.lowering.threads import Threads

_COMBINERS = {f"all_reduce.{op}": op for op in (ops.ADD, ops.MUL, ops.MIN, ops.MAX)}
_MOST_COMBINED_AT_ONCE = 16


def expand_reductions(stmt: tir.Stmt, threads: Threads, target: ir.Target) -> tir.Stmt:
    if not isinstance(stmt, tir.Call) or stmt.callee not in _COMBINERS:
        return tir.rebuild(stmt, lambda child: expand_reductions(child, threads, target))
    address, var = stmt.args
    if var.hi == 0:
        return tir.NOTHING
    if (
        not isinstance(address, tir.Address)
        or not isinstance(var, Var)
        or var not in threads.strides
    ):
        raise tir.VerifyError(f"`{var}` is reduced over, and is not the variable of a thread loop")
    b, op, totals = tir.Builder(), _COMBINERS[str(stmt.callee)], address.buffer
    stride, count = threads.strides[var], int(var.hi) + 1
    has_whole_warps = threads.count % target.warp == 0
    while has_whole_warps and count % 2 == 0 and target.warp % (2 * stride) == 0:
        with b.loop("i", totals.type.size, "unrolled") as i:
            total = totals[ir.unravel(i, totals.shape)]
            other = b.evaluate(SHUFFLE, total, stride, returns=total.dtype)
            b.store(total, ir.apply(op, total, other))
        stride, count = stride * 2, count // 2
    while count > 1:
        divisors = [n for n in range(2, count + 1) if count % n == 0]
        radix = max([divisors[0], *(n for n in divisors if n <= _MOST_COMBINED_AT_ONCE)])
        b.emit(_exchange(op, totals, threads, stride, radix))
        stride, count = stride * radix, count // radix
    return b.finish()


def _exchange(op: ir.Op, totals: tir.Buffer, threads: Threads, stride: int, radix: int) -> tir.Stmt:
    """Each thread combines the totals of `radix` threads that lie `stride` apart, in one order."""
    b, size, me = tir.Builder(), totals.type.size, threads.index
    partial = b.allocate("partial", (size, threads.count), totals.dtype, "shared")
    with b.loop("i", size, "unrolled") as i:
        b.store(partial[i, me], totals[ir.unravel(i, totals.shape)])
    b.call(BARRIER)
    first = me // (stride * radix) * (stride * radix) + me % stride
    with b.loop("i", size, "unrolled") as i:
        total: Expr = partial[i, first]
        for other in range(1, radix):
            total = ir.apply(op, total, partial[i, first + other * stride])
        b.store(totals[ir.unravel(i, totals.shape)], total)
    return b.finish()
