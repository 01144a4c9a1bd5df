"""Checks that a function is well formed."""

from __future__ import annotations

from tensmith import ir
from tensmith.ir import Symbol, Var
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Buffer, Reduce, extent, unconditional
from tensmith.tir.traversal import children, defined, expressions, statements

MAX_LANES = 256
MAX_UNROLL = 1024
_MAX_REGISTER_BYTES = 1 << 16


class VerifyError(ir.CompileError):
    """A loop-IR function breaks a rule of the IR."""


def verify(function: s.Function) -> None:
    try:
        _demand(len(set(function.params)) == len(function.params), "a parameter is repeated")
        _verify(function.body, set(function.params), ())
        for stmt in statements(function.body):
            if isinstance(stmt, s.Return):
                given = None if stmt.value is None else stmt.value.dtype
                _demand(given is function.returns, f"it returns {given}, not {function.returns}")
    except VerifyError as error:
        raise VerifyError(f"function {function.name!r} is malformed: {error}") from None


def _demand(holds: bool, complaint: str) -> None:
    if not holds:
        raise VerifyError(complaint)


def _verify(stmt: s.Stmt, scope: set[Var | Buffer], loops: tuple[s.LoopKind, ...]) -> None:
    """Adds to `scope` what `stmt` defines for the statements after it."""
    new = defined(stmt)
    for thing in () if isinstance(stmt, s.Let | s.Bind | s.Call) else new:
        _demand(thing not in scope, f"`{thing.name}` is defined inside its own scope")
    for expr in expressions(stmt):
        for thing in expr.free:
            known = thing in scope or isinstance(thing, Symbol)
            _demand(
                known or (isinstance(stmt, s.Block) and thing in new),
                f"`{thing.name}` is used outside its scope",
            )
        if not isinstance(stmt, s.Block):
            _demand(not ir.find(Reduce, expr), "only a block may hold a reduction")
    if "vector" in loops:
        allowed = isinstance(stmt, s.Store | s.If | s.Seq)
        _demand(
            allowed, f"a vector loop may hold stores and conditions, not a {type(stmt).__name__}"
        )
    if not {"parallel", "block", "thread"}.isdisjoint(loops):
        _demand(not isinstance(stmt, s.Return), "a parallel loop cannot be left by returning")
    _verify_fields(stmt, loops)

    if isinstance(stmt, s.Seq):
        inner = set(scope)
        for part in stmt.parts:
            _verify(part, inner, loops)
    elif isinstance(stmt, s.Let | s.Bind | s.Call):
        scope.update(new)
    else:
        inner_loops = (*loops, stmt.kind) if isinstance(stmt, s.For) else loops
        for child in children(stmt):
            _verify(child, scope.union(new), inner_loops)


def _verify_fields(stmt: s.Stmt, loops: tuple[s.LoopKind, ...]) -> None:
    match stmt:
        case s.Store() | s.Block():
            buffer = stmt.target.buffer if isinstance(stmt, s.Store) else stmt.buffer
            given = stmt.value.dtype
            _demand(given is buffer.dtype, f"a {given} is stored in `{buffer}`; cast it")
            _demand(buffer.scope != "constant", f"the constant `{buffer.name}` is written")
            if isinstance(stmt, s.Block):
                _verify_block(stmt)
        case s.For():
            name, count = stmt.var.name, stmt.var.hi + 1
            _demand(stmt.extent.dtype is ir.INDEX, f"the extent of `{name}` is not an index")
            _demand(
                stmt.var.extent is not None and stmt.extent.lo <= count,
                f"the loop over `{name}` runs past the extent declared for it",
            )
            limit = {"vector": MAX_LANES, "unrolled": MAX_UNROLL}.get(stmt.kind, count)
            _demand(count <= limit, f"the {stmt.kind} loop `{name}` may exceed {limit} iterations")
            nested = stmt.kind == "parallel" and "parallel" in loops
            _demand(not nested, f"the parallel loop `{name}` is inside another")
            if stmt.kind == "block":
                _demand(
                    set(loops) <= {"block"}, f"the block loop `{name}` is in a loop of another kind"
                )
            if stmt.kind == "thread":
                _demand(
                    isinstance(stmt.var.extent, int), f"the number of threads `{name}` is not fixed"
                )
        case s.If() | s.While():
            _demand(stmt.condition.dtype is ir.BOOL, f"`{stmt.condition}` is not a condition")
        case s.Allocate():
            buffer, size = stmt.buffer, ir.as_expr(stmt.buffer.type.bytes)
            planned = all(isinstance(thing, Symbol) for thing in size.free)
            _demand(planned, f"the size of `{buffer}` may depend only on symbols")
            _demand(
                buffer.scope != "register" or (not size.free and size.hi <= _MAX_REGISTER_BYTES),
                f"`{buffer}` is not small and fixed enough in size to be held in registers",
            )
            _demand(
                buffer.scope != "shared" or not size.free, f"the size of `{buffer}` is not fixed"
            )
        case s.Let():
            _demand(stmt.var.dtype is stmt.value.dtype, f"`{stmt.var.name}` has the wrong type")
        case s.Bind():
            _demand(stmt.address.dtype is ir.HANDLE, f"`{stmt.address}` is not an address")


def _verify_block(block: s.Block) -> None:
    name = block.buffer.name
    covers = tuple(map(extent, block.axes)) == block.buffer.shape
    _demand(covers, f"the axes of block `{name}` do not match its buffer's shape")
    _demand(block.buffer not in block.value.free, f"block `{name}` reads its own buffer")
    reductions = ir.find(Reduce, block.value)
    _demand(len(reductions) <= 1, f"block `{name}` holds more than one reduction")
    always = unconditional(block.value).issuperset(reductions)
    _demand(always, f"block `{name}` holds a reduction in a branch of a select")
