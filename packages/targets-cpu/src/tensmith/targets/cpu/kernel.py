"""From a scheduled function to a kernel that the host function can call.

A kernel takes the pool, its workspace and the failure flag, then its buffers, then its symbols.
"""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.codegen import Module
from tensmith.ir import HANDLE, INDEX, Expr, Var
from tensmith.targets.cpu.pool import PARALLEL_FOR

_LARGEST_ON_STACK = 4096


class Workspace:
    """Places a function's temporaries, but for the small ones that stay on the stack.

    The `shared` bytes come first. Each thread's `private` bytes follow them.
    """

    def __init__(self, function: tir.Function) -> None:
        self.base, self.thread = Var("workspace", HANDLE), Var("thread")
        self._origin = Var("private_origin")
        self._peaks = {False: ir.as_expr(0), True: ir.as_expr(0)}
        body = self._place(function.body, ir.as_expr(0), in_parallel=False)
        self.shared, self.private = ir.as_dim(self._peaks[False]), ir.as_dim(self._peaks[True])
        self.body = tir.substitute(body, {self._origin: self.shared + self.thread * self.private})

    def _place(self, stmt: tir.Stmt, top: Expr, *, in_parallel: bool) -> tir.Stmt:
        if isinstance(stmt, tir.For) and stmt.kind == "parallel":
            top, in_parallel = ir.as_expr(0), True
        if not isinstance(stmt, tir.Allocate) or _fits_on_stack(stmt.buffer):
            return tir.rebuild(stmt, lambda child: self._place(child, top, in_parallel=in_parallel))
        address = self.base.astype(INDEX) + top + (self._origin if in_parallel else 0)
        top += ir.aligned(stmt.buffer.type.bytes)
        self._peaks[in_parallel] = ir.maximum(self._peaks[in_parallel], top)
        body = self._place(stmt.body, top, in_parallel=in_parallel)
        return tir.seq([tir.Bind(stmt.buffer, address.astype(HANDLE)), body])


def _fits_on_stack(buffer: tir.Buffer) -> bool:
    size = buffer.type.bytes
    return buffer.scope == "register" or (
        buffer.scope == "local" and isinstance(size, int) and size <= _LARGEST_ON_STACK
    )


def lower_kernel(function: tir.Function) -> Module:
    """The kernel, with a private function for the body of each of its parallel loops."""
    workspace, pool = Workspace(function), Var("pool", HANDLE)
    failed = tir.Buffer("failed", (1,), INDEX)
    params = (pool, workspace.base, failed, *function.params, *tir.symbols(function))
    lowered = tir.lower(tir.Function(function.name, params, workspace.body), failed[0])
    tasks: list[tir.Function] = []

    def outline(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.For) or stmt.kind != "parallel":
            return tir.rebuild(stmt, outline)
        shared = [x for x in tir.captured(stmt.body) if x not in (stmt.var, workspace.thread)]
        name = f"{function.name}_task{len(tasks)}"
        tasks.append(_task(name, stmt, workspace.thread, shared))
        b = tir.Builder()
        closure = b.allocate("closure", (len(shared),), INDEX)
        for at, thing in enumerate(shared):
            value = thing.address() if isinstance(thing, tir.Buffer) else thing
            b.store(_field(b, closure, at, value.dtype), value)
        task = b.evaluate(f"function_address.{name}", returns=HANDLE)
        b.call(PARALLEL_FOR, pool, task, closure.address(), stmt.extent)
        return b.finish()

    # A parallel loop of one iteration has become plain code, which the calling thread runs.
    body = tir.seq([tir.Let(workspace.thread, ir.as_expr(0)), outline(lowered.body)])
    return Module([tir.Function(function.name, lowered.params, body)], tasks)


def _field(b: tir.Builder, closure: tir.Buffer, at: int, dtype: ir.DType) -> tir.Load:
    return b.bind("field", (1,), dtype, closure.address(at))[0]


def _task(name: str, loop: tir.For, thread: Var, shared: list[Var | tir.Buffer]) -> tir.Function:
    b, closure = tir.Builder(), tir.Buffer("closure", (len(shared),), INDEX)
    for at, thing in enumerate(shared):
        if isinstance(thing, tir.Buffer):
            b.emit(tir.Bind(thing, _field(b, closure, at, HANDLE)))
        else:
            b.emit(tir.Let(thing, _field(b, closure, at, thing.dtype)))
    b.emit(loop.body)
    return b.function(name, closure, loop.var, thread)
