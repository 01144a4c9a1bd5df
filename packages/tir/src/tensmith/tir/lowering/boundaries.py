"""Taking conditions out of innermost loops.

Padding, concatenation and tails put conditions on indices inside loops. One that does not depend
on the loop is tested once, before it. For the others the loop is cut where they change, which
leaves an interior with no tests.
"""

from __future__ import annotations

import functools
import itertools

from tensmith import ir
from tensmith.ir import FALSE, TRUE, Const, Expr, Var, index, ops
from tensmith.tir import stmt as s
from tensmith.tir.buffer import buffers
from tensmith.tir.traversal import (
    all_expressions,
    branch,
    defined,
    loop,
    rebuild,
    statements,
    substitute,
)

_MOST_PIECES = 16


def split_boundaries(stmt: s.Stmt) -> s.Stmt:
    if not isinstance(stmt, s.For) or stmt.kind != "serial" or not _is_innermost(stmt):
        return rebuild(stmt, split_boundaries)
    invariant = {test: m for test, m in _margins(stmt).items() if stmt.var not in m[0].free}
    if not invariant:
        return _partition(stmt)
    interior = ir.all_of(dict.fromkeys(least >= 0 for least, _ in invariant.values()))
    edge = substitute(stmt, {interior: FALSE}) if interior in invariant else stmt
    return branch(interior, _partition(substitute(stmt, dict.fromkeys(invariant, TRUE))), edge)


def _is_innermost(outer: s.For) -> bool:
    """Whether the loop's body is straight-line code once it is unrolled and vectorised."""
    return not any(
        isinstance(stmt, s.While)
        or (isinstance(stmt, s.For) and stmt.kind in ("serial", "parallel"))
        for stmt in statements(outer.body)
    )


def _margins(outer: s.For) -> dict[Expr, tuple[Expr, Expr]]:
    """For each test `0 <= x` in the loop, the least and greatest `x` within one iteration."""
    inner = {thing for stmt in statements(outer.body) for thing in defined(stmt)}
    margins = {}
    for test in ir.walk(*all_expressions(outer.body)):
        if ir.is_op(test, ops.LE) and test.args[1].dtype is ir.INDEX and not buffers(test):
            x = test.args[1]
            varying = index.linear(
                (term, c)
                for term, c in index.terms(x)[0].items()
                if not inner.isdisjoint(term.free)
            )
            if varying.hi - varying.lo < 2**62:
                least, greatest = x - varying + int(varying.lo), x - varying + int(varying.hi)
                if isinstance(ir.stride(least, outer.var), Const) and (least >= 0) is not FALSE:
                    margins[test] = least, greatest
    return margins


def _crossing(x: Expr, var: Var) -> tuple[Expr, bool]:
    """The value of `var` from which the truth of `0 <= x` changes, and whether it turns true."""
    slope = ir.stride(x, var)
    assert isinstance(slope, Const)
    rest = x - slope * var
    if slope.value > 0:
        return (slope - 1 - rest) // slope, True
    return rest // -slope + 1, False


def _partition(outer: s.Stmt) -> s.Stmt:
    if not isinstance(outer, s.For) or outer.kind != "serial":
        return outer
    margins = {test: m for test, m in _margins(outer).items() if outer.var in m[0].free}
    if not margins:
        return outer

    def piece(start: Expr, stop: Expr, body: s.Stmt = outer.body) -> s.Stmt:
        count = stop - start
        var = Var(
            outer.var.name, extent=count.value if isinstance(count, Const) else outer.var.extent
        )
        return loop(var, count, substitute(body, {outer.var: start + var}))

    zero, end = ir.as_expr(0), outer.extent
    cuts = {ir.clamp(_crossing(x, outer.var)[0], 0, end) for m in margins.values() for x in m}
    cuts |= {zero, end}
    if all(isinstance(cut, Const) for cut in cuts) and len(cuts) <= _MOST_PIECES:
        # The bounds of each piece's variable are enough to decide its tests.
        return s.seq(itertools.starmap(piece, itertools.pairwise(sorted(cuts, key=lambda c: c.lo))))
    crossings = [_crossing(least, outer.var) for least, _ in margins.values()]
    first = ir.minimum(functools.reduce(ir.maximum, [at for at, up in crossings if up], zero), end)
    last = functools.reduce(ir.minimum, [at for at, up in crossings if not up], end)
    first = ir.maximum(first, 0)
    last = ir.maximum(last, first)
    interior = substitute(outer.body, dict.fromkeys(margins, TRUE))
    return s.seq([piece(zero, first), piece(first, last, interior), piece(last, end)])
