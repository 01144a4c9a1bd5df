"""Letting a kernel start before the one before it has ended.

Until it waits for that one, it can work out its addresses and fetch its weights. Every kernel
waits before it touches any other memory, so it also comes after all the earlier ones.
"""

from __future__ import annotations

import dataclasses

from tensmith import ir, tir
from tensmith.ir import Var
from tensmith.targets.cuda.ptx import ptx
from tensmith.targets.gpu.instructions import waits

_MOST_PREFETCHED = 8 << 20
_GRAIN = 64
"""Weights start on multiples of this many bytes."""


def overlapped(grid: tir.Grid) -> tir.Stmt:
    """The body of the grid's function."""
    # The next kernel is let in only after the wait, so that no more than two share the GPU.
    wait = ptx("griddepcontrol.wait; griddepcontrol.launch_dependents;")
    return _before_inputs(grid.function.body, tir.seq([_prefetch_weights(grid), wait]))


def _touches_tensors(stmt: tir.Stmt) -> bool:
    """A wait for the block counts, since lowering moves later loads to just before it."""
    steps = [x for x in tir.statements(stmt) if not isinstance(x, tir.Bind)]
    used = [buffer for x in steps for expr in tir.expressions(x) for buffer in tir.buffers(expr)]
    return any(buffer.scope == "global" for buffer in used) or tir.can_fail(stmt) or waits(stmt)


def _before_inputs(stmt: tir.Stmt, new: tir.Stmt) -> tir.Stmt:
    """Inserts a statement as late as all threads perform it, once, before touching a tensor."""
    if isinstance(stmt, tir.Allocate | tir.Marked):
        return dataclasses.replace(stmt, body=_before_inputs(stmt.body, new))
    if isinstance(stmt, tir.Seq):
        for at, part in enumerate(stmt.parts):
            if _touches_tensors(part):
                return tir.seq([*stmt.parts[:at], _before_inputs(part, new), *stmt.parts[at + 1 :]])
    return tir.seq([new, stmt])


def _prefetch_weights(grid: tir.Grid) -> tir.Stmt:
    """The blocks bring the weights into the second-level cache between them."""
    accesses = ir.find(tir.Access, *tir.all_expressions(grid.function.body))
    tables = {x.buffer for x in accesses if tir.buffers(x.position)}
    weights = dict.fromkeys(x.buffer for x in accesses if x.buffer.scope == "constant")
    blocks = ir.estimate(grid.blocks, 1)
    block, thread = Var("block", extent=2**31 - 1), Var("thread", extent=grid.threads)
    b = tir.Builder()
    b.emit(tir.Call("block_index", (), block))
    b.emit(tir.Call("thread_index", (), thread))
    for at, buffer in enumerate(x for x in weights if x not in tables and x.ndim):
        if isinstance(size := buffer.type.bytes, int) and 0 < size <= _MOST_PREFETCHED:
            size += -size % _GRAIN
            share = -(-size // max(blocks, 1) // _GRAIN) * _GRAIN
            first = buffer.address(*[0] * (buffer.ndim - 1), block * (share // buffer.dtype.bytes))
            count = ir.minimum(size - block * share, share)
            with b.when(ir.equal(thread, at * 32 % grid.threads) & (count > 0)):
                b.emit(ptx("cp.async.bulk.prefetch.L2.global [$0], $1;", first, count))
    return b.finish()
