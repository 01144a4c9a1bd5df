"""Run-time checks: adding them to reads that may leave a buffer, and finding when they fail."""

from __future__ import annotations

import dataclasses
from typing import TypeAlias

from tensmith import ir
from tensmith.ir import FALSE, Expr, Symbol, Var, index, ops
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Load, Reduce, extent
from tensmith.tir.traversal import all_expressions, branch, rebuild, statements

Facts: TypeAlias = frozenset[Expr]
"""Conditions that are known to hold."""


def can_fail(root: s.Stmt) -> bool:
    return any(ir.is_op(node, ops.CHECK) for node in ir.walk(*all_expressions(root)))


def without_checks(expr: Expr) -> tuple[Expr, Expr]:
    """`expr` with a failed check giving zero, and the condition under which one fails.

    If a reduction's term can fail, the condition depends on the reduction's axes.
    """
    safe: dict[Expr, Expr] = {}
    fails: dict[Expr, Expr] = {}
    for node in ir.walk(expr):
        args = tuple([safe[arg] for arg in node.args])
        causes = [fails[arg] for arg in node.args]
        if ir.is_op(node, ops.CHECK):
            safe[node] = ir.select(args[0], args[1], 0)
            causes = [causes[0], ir.select(args[0], causes[1], True)]
        else:
            safe[node] = node if args == node.args else node.rebuild(args)
            if ir.is_op(node, ops.SELECT):
                causes = [causes[0], ir.select(args[0], causes[1], causes[2])]
        fails[node] = FALSE
        for cause in causes:
            if cause is not FALSE:
                fails[node] |= cause
    return safe[expr], fails[expr]


def size_guards(root: s.Stmt) -> tuple[ir.Guard, ...]:
    """The conditions on symbols under which no buffer or reduction has a negative size."""
    sizes: list[ir.Dim] = []
    for stmt in statements(root):
        if isinstance(stmt, s.Allocate | s.Block):
            sizes += stmt.buffer.shape
        if isinstance(stmt, s.Block):
            sizes += [extent(k) for total in ir.find(Reduce, stmt.value) for k in total.axes]
    return tuple(
        guard
        for size in dict.fromkeys(sizes)
        for guard in ir.require(size >= 0, f"the size {size} must not be negative")
    )


def check_bounds(function: s.Function) -> s.Function:
    """Puts a check on every access that cannot be proven to lie within its buffer."""
    return dataclasses.replace(function, body=_check_statement(function.body, frozenset()))


def _check_statement(stmt: s.Stmt, facts: Facts) -> s.Stmt:
    needed: Expr = ir.TRUE
    match stmt:
        case s.If():
            return branch(
                check_loads(stmt.condition, facts),
                _check_statement(stmt.then, facts | _facts(stmt.condition)),
                _check_statement(stmt.otherwise, facts | _facts(~stmt.condition)),
            )
        case s.Store():
            target = stmt.target.buffer[[check_loads(i, facts) for i in stmt.target.args]]
            needed = _unproven(target, facts)
            value = check_loads(stmt.value, facts.union(ir.conjuncts(needed)))
            stmt = s.Store(target, value)
        case s.For():
            # Every proof about the variable rests on its declared extent.
            count = check_loads(stmt.extent, facts)
            needed = count <= extent(stmt.var)
            body = _check_statement(stmt.body, facts | _facts(stmt.var < stmt.extent))
            stmt = s.For(stmt.var, count, body, stmt.kind)
        case _:
            stmt = rebuild(
                stmt, lambda child: _check_statement(child, facts), lambda x: check_loads(x, facts)
            )
    return branch(ir.check(needed, True), stmt)


def check_loads(expr: Expr, facts: Facts = frozenset()) -> Expr:
    """`expr` with a check on each load that neither `facts` nor its selects keep in bounds."""
    nodes, known = ir.walk(expr), {expr: facts}
    for node in reversed(nodes):
        for at, arg in enumerate(node.args):
            here = known[node]
            if at and ir.is_op(node, ops.SELECT):
                here |= _facts(node.args[0] if at == 1 else ~node.args[0])
            known[arg] = here & known.get(arg, here)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        args = tuple([done[arg] for arg in node.args])
        new = node if args == node.args else node.rebuild(args)
        done[node] = ir.check(_unproven(new, known[node]), new) if isinstance(node, Load) else new
    return done[expr]


def is_data(x: Expr) -> bool:
    """Whether `x` depends on more than sizes and loop variables."""
    return not all(
        isinstance(thing, Symbol) or (isinstance(thing, Var) and thing.extent is not None)
        for thing in x.free
    )


def _facts(condition: Expr) -> Facts:
    return frozenset(test for test in ir.conjuncts(condition) if not is_data(test))


def _unproven(access: Expr, facts: Facts) -> Expr:
    """What must be tested at run time to know that an access lies within its buffer."""
    assert isinstance(access, Load)
    tests: list[Expr] = []
    for i, size in zip(access.args, access.buffer.shape, strict=True):
        if is_data(i):  # arithmetic on data can overflow, so its bounds prove nothing
            tests.append(i.astype("uint64") < ir.cast(size, "uint64"))
            continue
        tests += [i >= 0, i < size]
        for node in ir.walk(i):  # the bounds of a division assume a positive divisor
            if ir.is_op(node, ops.FLOORDIV) or ir.is_op(node, ops.MOD):
                tests.append(node.args[1] > 0)
    return ir.all_of(test for test in dict.fromkeys(tests) if not _follows(test, facts))


def _follows(test: Expr, facts: Facts) -> bool:
    def margin(condition: Expr) -> Expr | None:
        is_inequality = ir.is_op(condition, ops.LE) and condition.args[1].dtype is ir.INDEX
        return condition.args[1] if is_inequality else None

    if test in facts:
        return True
    if (x := margin(test)) is None:
        return False
    goals = [x]
    for term, c in index.terms(x)[0].items():
        if c == -1 and ir.is_op(term, ops.FLOORDIV):  # y // d <= rest if y < (rest + 1) * d
            y, d = term.args
            goals.append((x + term + 1) * d - y - 1)
    known = [m for m in map(margin, facts) if m is not None]
    return any(index.is_nonnegative(goal - m) for goal in goals for m in known)
