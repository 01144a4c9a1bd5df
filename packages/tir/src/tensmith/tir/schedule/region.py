"""Bounds inference: the box of a buffer that a set of loops reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensmith import ir
from tensmith.ir import Const, Dim, Expr, Var, index, ops
from tensmith.tir.buffer import Buffer, extent


@dataclass(frozen=True, slots=True)
class Range:
    """Along one axis, `size` elements from `start`. `size` is the same in every iteration."""

    start: Expr
    size: Dim

    def fixed(self) -> Range:
        """With the greatest size that it can have, if there is one."""
        most = ir.as_expr(self.size).hi
        return self if most == math.inf else Range(self.start, int(most))


def covering(indices: Sequence[Expr], inner: frozenset[Var], limit: Dim) -> Range:
    """A range that holds all that `indices` reach, in `0..limit`, while the `inner` loops run."""
    whole = Range(ir.as_expr(0), limit)
    spans = [_span(i, inner) for i in indices]
    if not spans or spans[0] is None:
        return whole
    origin = spans[0][0]
    lowest, highest = ir.as_expr(0), ir.as_expr(0)
    for span in spans:
        if span is None or not isinstance(offset := span[0] - origin, Const):
            return whole
        lowest, highest = ir.minimum(lowest, offset), ir.maximum(highest, offset + span[1])
    size = highest - lowest + 1
    if ir.prove(size >= limit):
        return whole
    return Range(ir.maximum(origin + lowest, 0), ir.as_dim(ir.minimum(size, limit)))


def _span(x: Expr, inner: frozenset[Var]) -> tuple[Expr, Expr] | None:
    """The least value of `x` over the inner loops, and at most how far it rises above that."""
    parts, offset = index.terms(x)
    least, rise = ir.as_expr(offset), ir.as_expr(0)
    for term, c in parts.items():
        if (span := _span_of_term(term, inner)) is None:
            return None
        least += c * (span[0] if c > 0 else span[0] + span[1])
        rise += abs(c) * span[1]
    return least, rise


def _span_of_term(term: Expr, inner: frozenset[Var]) -> tuple[Expr, Expr] | None:
    if inner.isdisjoint(term.free) and not any(isinstance(x, Buffer) for x in term.free):
        return term, ir.as_expr(0)
    if isinstance(term, Var):
        return ir.as_expr(0), ir.as_expr(extent(term)) - 1
    if ir.is_op(term, ops.FLOORDIV) and isinstance(d := term.args[1], Const):
        if (span := _span(term.args[0], inner)) is None:
            return None
        return span[0] // d, (span[1] + int((span[0] % d).hi)) // d
    if term.hi - term.lo < 2**62:
        return ir.as_expr(int(term.lo)), ir.as_expr(int(term.hi - term.lo))
    return None
