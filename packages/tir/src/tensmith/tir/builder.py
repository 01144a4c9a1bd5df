"""Writing loop IR statement by statement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from tensmith import ir
from tensmith.ir import Dim, DType, Expr, Operand, Var
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Buffer, Load, Scope
from tensmith.tir.checks import size_guards

_TASK_CYCLES = 12_000


class Builder:
    """Collects statements; `with` blocks give the structure.

    >>> A, b = Buffer("A", (10,), ir.INDEX), Builder()
    >>> with b.loop("i", 10) as i:
    ...     b.store(A[i], i * i)
    >>> squares = b.function("squares", A)
    """

    def __init__(self) -> None:
        self._open: list[list[s.Stmt | Buffer]] = [[]]

    def emit(self, stmt: s.Stmt) -> None:
        self._open[-1].append(stmt)

    def store(self, target: Load, value: Operand) -> None:
        self.emit(s.Store(target, ir.as_expr(value, target.dtype)))

    def let(self, name: str, value: Operand) -> Var:
        value = ir.as_expr(value)
        self.emit(s.Let(var := Var(name, value.dtype), value))
        return var

    def allocate(self, name: str, shape: ir.Shape, dtype: DType, scope: Scope = "local") -> Buffer:
        """A buffer that lasts until the end of the current block."""
        self._open[-1].append(buffer := Buffer(name, ir.as_shape(shape), dtype, scope))
        return buffer

    def variable(self, name: str, value: Operand) -> Load:
        """A scalar that can be stored to."""
        cell = self.allocate(name, (), ir.as_expr(value).dtype)[()]
        self.store(cell, value)
        return cell

    def bind(self, name: str, shape: ir.Shape, dtype: DType, address: Expr) -> Buffer:
        self.emit(s.Bind(buffer := Buffer(name, shape, dtype), address))
        return buffer

    def call(self, callee: str | Expr, *args: Operand) -> None:
        self.emit(s.Call(callee, tuple(map(ir.as_expr, args))))

    def evaluate(self, callee: str, *args: Operand, returns: DType = ir.INDEX) -> Var:
        """Calls a function for its result."""
        self.emit(s.Call(callee, tuple(map(ir.as_expr, args)), result := Var("result", returns)))
        return result

    def leave(self, value: Operand | None = None) -> None:
        self.emit(s.Return(None if value is None else ir.as_expr(value)))

    @contextmanager
    def loop(self, name: str, extent: Dim, kind: s.LoopKind = "serial") -> Iterator[Var]:
        count = ir.as_expr(extent)
        invariant = all(isinstance(thing, ir.Symbol) for thing in count.free)
        var = Var(name, extent=ir.as_dim(count) if invariant else int(min(count.hi, 2**62)))
        with self._block(lambda body: s.For(var, count, body, kind)):
            yield var

    @contextmanager
    def grid(self, *extents: Dim) -> Iterator[list[Var]]:
        """A nest of serial loops."""
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop("i", extent)) for extent in extents]

    @contextmanager
    def lanes(self, name: str, extent: Dim, width: int = 16) -> Iterator[Expr]:
        """A loop of independent iterations, run `width` at a time as the lanes of a vector."""
        width = int(max(min(width, ir.as_expr(extent).hi), 1))
        with self._independent(name, ir.ceildiv(extent, width)) as run:
            lane, count = Var("lane", extent=width), ir.minimum(extent - run * width, width)
            with self._block(lambda body: s.For(lane, count, body, "vector")):
                yield run * width + lane

    @contextmanager
    def tasks(self, name: str, extent: Dim, cycles: Dim) -> Iterator[Expr]:
        """A loop of independent iterations of about `cycles` each, shared among the threads."""
        length = ir.ceildiv(_TASK_CYCLES, ir.maximum(cycles, 1))
        with (
            self.loop(name, ir.ceildiv(extent, length), "parallel") as task,
            self._independent(name, ir.minimum(extent - task * length, length)) as offset,
        ):
            yield task * length + offset

    @contextmanager
    def _independent(self, name: str, extent: Dim) -> Iterator[Var]:
        with self.loop(name, extent) as var:
            yield var
        loop = self._open[-1].pop()
        assert isinstance(loop, s.For)
        self.emit(s.Marked(s.Independent(var), loop))

    def checking(self, condition: Expr) -> AbstractContextManager[None]:
        """Statements that run only if the condition holds. If it does not, the run fails."""
        return self.when(ir.check(condition, True))

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return self._block(lambda body: s.If(condition, body))

    def otherwise(self) -> AbstractContextManager[None]:
        """The other side of the `when` block that has just ended."""
        previous = self._open[-1].pop() if self._open[-1] else None
        if not isinstance(previous, s.If):
            raise ir.CompileError("otherwise() must directly follow a when() block")
        return self._block(lambda body: s.If(previous.condition, previous.then, body))

    def repeat_while(self, condition: Expr) -> AbstractContextManager[None]:
        return self._block(lambda body: s.While(condition, body))

    def function(
        self, name: str, *params: Buffer | Var, returns: DType | None = None
    ) -> s.Function:
        body = self.finish()
        return s.Function(name, params, body, returns, size_guards(body))

    def finish(self) -> s.Stmt:
        """The statements of the current block, as one."""
        tail: list[s.Stmt] = []
        for item in reversed(self._open.pop()):
            if isinstance(item, Buffer):
                tail = [s.Allocate(item, s.seq(reversed(tail)))]
            else:
                tail.append(item)
        return s.seq(reversed(tail))

    @contextmanager
    def _block(self, close: Callable[[s.Stmt], s.Stmt]) -> Iterator[None]:
        self._open.append([])
        yield
        self.emit(close(self.finish()))
