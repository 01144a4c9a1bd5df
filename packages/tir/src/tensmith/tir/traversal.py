"""Walking and rewriting statements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from tensmith import ir
from tensmith.ir import Const, Expr, Operand, Symbol, Var
from tensmith.tir.buffer import Access, Buffer, Load, Reduce, extent
from tensmith.tir.stmt import (
    NOTHING,
    Allocate,
    Bind,
    Block,
    Call,
    For,
    Function,
    If,
    Let,
    LoopKind,
    Marked,
    Return,
    Seq,
    Stmt,
    Store,
    While,
    seq,
)

_E = TypeVar("_E", bound=Expr)


def children(stmt: Stmt) -> tuple[Stmt, ...]:
    match stmt:
        case Seq():
            return stmt.parts
        case For() | While() | Allocate() | Marked():
            return (stmt.body,)
        case If():
            return (stmt.then, stmt.otherwise)
    return ()


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that `stmt` holds itself, without those of its children."""
    match stmt:
        case Store():
            return (stmt.target, stmt.value)
        case For():
            return (stmt.extent,)
        case If() | While():
            return (stmt.condition,)
        case Block():
            return (stmt.buffer[stmt.axes], stmt.value)
        case Let() | Return() if stmt.value is not None:
            return (stmt.value,)
        case Bind():
            return (stmt.address,)
        case Call():
            return stmt.args if isinstance(stmt.callee, str) else (stmt.callee, *stmt.args)
    return ()


def statements(root: Stmt) -> Iterator[Stmt]:
    """`root` and all statements in it, in program order."""
    pending = [root]
    while pending:
        yield (stmt := pending.pop())
        pending.extend(reversed(children(stmt)))


def all_expressions(root: Stmt) -> list[Expr]:
    return [expr for stmt in statements(root) for expr in expressions(stmt)]


def defined(stmt: Stmt) -> tuple[Var | Buffer, ...]:
    """The variables and buffers that `stmt` itself brings into scope."""
    match stmt:
        case For() | Let():
            return (stmt.var,)
        case Allocate() | Bind():
            return (stmt.buffer,)
        case Block():
            return stmt.axes
        case Call(result=Var() as result):
            return (result,)
    return ()


def captured(root: Stmt) -> list[Var | Buffer]:
    """The variables and buffers that `root` uses and does not define, in order of first use."""
    sizes: list[ir.Dim] = []
    used: dict[Var | Buffer, None] = {}
    for node in ir.walk(*all_expressions(root)):
        if isinstance(node, Access):
            used[node.buffer] = None
            sizes += node.buffer.shape
        elif isinstance(node, Reduce):
            sizes += map(extent, node.axes)
            for axis in node.axes:
                used.pop(axis, None)
        elif isinstance(node, Var):
            used[node] = None
    used.update(dict.fromkeys(ir.symbols(sizes)))
    inner = {thing for stmt in statements(root) for thing in defined(stmt)}
    return [thing for thing in used if thing not in inner]


def symbols(function: Function) -> list[Symbol]:
    """The sizes that `function` needs at run time, in an order that follows its structure."""
    return [thing for thing in captured(function.body) if isinstance(thing, Symbol)]


def is_bound(root: Stmt) -> bool:
    """Whether it has loops for a device's blocks or threads."""
    return any(isinstance(x, For) and x.kind in ("block", "thread") for x in statements(root))


def written(root: Stmt) -> set[Buffer]:
    return {
        stmt.target.buffer if isinstance(stmt, Store) else stmt.buffer
        for stmt in statements(root)
        if isinstance(stmt, Store | Block)
    }


def loop(var: Var, size: ir.Dim, body: Stmt, kind: LoopKind = "serial") -> Stmt:
    """A `For`, or what is left of one that runs at most once."""
    count = ir.as_expr(size)
    if count.hi <= 0 or body == NOTHING:
        return NOTHING
    if var.hi == 0 or (count.hi == 1 and kind != "vector"):
        return branch(count > 0, substitute(body, {var: 0}))
    return For(var, count, body, kind)


def branch(condition: Expr, then: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    """An `If`, or the side that a constant condition takes."""
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return If(condition, then, otherwise)


def rebuild(
    stmt: Stmt,
    on_stmt: Callable[[Stmt], Stmt],
    on_expr: Callable[[Expr], Expr] = lambda expr: expr,
) -> Stmt:
    """`stmt` with its children and its own expressions transformed."""
    match stmt:
        case Store():
            target = on_expr(stmt.target)
            assert isinstance(target, Load)
            return Store(target, on_expr(stmt.value))
        case For():
            return loop(stmt.var, on_expr(stmt.extent), on_stmt(stmt.body), stmt.kind)
        case Seq():
            return seq(map(on_stmt, stmt.parts))
        case If():
            condition = on_expr(stmt.condition)
            if isinstance(condition, Const):
                return on_stmt(stmt.then if condition.value else stmt.otherwise)
            return If(condition, on_stmt(stmt.then), on_stmt(stmt.otherwise))
        case While():
            return While(on_expr(stmt.condition), on_stmt(stmt.body))
        case Allocate():
            return Allocate(stmt.buffer, on_stmt(stmt.body))
        case Marked():
            return Marked(stmt.mark, on_stmt(stmt.body))
        case Block():
            return Block(stmt.buffer, stmt.axes, on_expr(stmt.value))
        case Let():
            return Let(stmt.var, on_expr(stmt.value))
        case Bind():
            return Bind(stmt.buffer, on_expr(stmt.address))
        case Call():
            callee = stmt.callee if isinstance(stmt.callee, str) else on_expr(stmt.callee)
            return Call(callee, tuple(map(on_expr, stmt.args)), stmt.result)
        case Return():
            return stmt if stmt.value is None else Return(on_expr(stmt.value))


def map_expressions(root: Stmt, transform: Callable[[Expr], Expr]) -> Stmt:
    def visit(stmt: Stmt) -> Stmt:
        return rebuild(stmt, visit, transform)

    return visit(root)


def substitute(root: Stmt, replacements: Mapping[_E, Operand]) -> Stmt:
    return map_expressions(root, ir.Substitution(replacements))
