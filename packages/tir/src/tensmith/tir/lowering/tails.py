"""Specialising tiles for their tails.

A split that does not divide leaves an inner loop of `min(rest, factor)` iterations. Where such a
loop is unrolled or vectorised, the code around it gets one version for each length that can
occur, so that a full tile pays nothing for the tail and a short one does no spare work.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith import ir
from tensmith.ir import Expr, Sum, index, ops
from tensmith.tir import stmt as s
from tensmith.tir.buffer import buffers
from tensmith.tir.traversal import branch, defined, rebuild, statements, substitute, written

_MOST_VERSIONS = 8
_MOST_MASKED_VERSIONS = 2


def specialise_tails(stmt: s.Stmt, done: frozenset[Expr] = frozenset()) -> s.Stmt:
    is_tile = isinstance(stmt, s.Allocate) and stmt.buffer.scope == "register"
    if is_tile or (isinstance(stmt, s.For) and stmt.kind in ("unrolled", "vector")):
        for length, most in _variable_lengths(stmt):
            if length not in done:
                return _versions(stmt, length, most, done)
    return rebuild(stmt, lambda child: specialise_tails(child, done))


def _variable_lengths(root: s.Stmt) -> Iterator[tuple[Expr, int]]:
    """The tail lengths in `root` that are known outside it, and how many versions each is worth."""
    inner = {thing for stmt in statements(root) for thing in defined(stmt)}
    for stmt in statements(root):
        if isinstance(stmt, s.For) and stmt.kind in ("unrolled", "vector"):
            for node in reversed(ir.walk(stmt.extent)):
                is_tail = ir.is_op(node, ops.MIN) and node.hi < 2**16
                if is_tail and inner.isdisjoint(node.free) and not buffers(node):
                    counts_rows = stmt.kind == "unrolled" and node is stmt.extent
                    yield node, _MOST_VERSIONS if counts_rows else _MOST_MASKED_VERSIONS
                    break


def _versions(stmt: s.Stmt, length: Expr, most: int, done: frozenset[Expr]) -> s.Stmt:
    def version(size: int) -> s.Stmt:
        return specialise_tails(substitute(stmt, {length: size}), done)

    full = int(length.hi)
    possible = _residues(length, full) if full > 0 else set()
    tails = [size for size in range(int(max(length.lo, 1)), full) if size in possible]
    if len(tails) >= most or (length.lo < 1 and written(substitute(stmt, {length: 0}))):
        rest = specialise_tails(stmt, done | {length})
    else:
        rest = version(tails.pop(0)) if tails and length.lo >= 1 else s.NOTHING
        for size in tails:
            rest = branch(length >= size, version(size), rest)
    # Said this way, the condition is linear, and `split_boundaries` can lift it out of a loop.
    return branch(ir.all_of(arg >= full for arg in length.args), version(full), rest)


def _residues(x: Expr, modulus: int) -> set[int]:
    """All values that `x % modulus` may have."""
    if ir.is_op(x, ops.MIN) or ir.is_op(x, ops.MAX):
        return _residues(x.args[0], modulus) | _residues(x.args[1], modulus)
    if not isinstance(x, Sum | ir.Const):
        return (
            {v % modulus for v in range(int(x.lo), int(x.hi) + 1)}
            if x.hi - x.lo < modulus
            else set(range(modulus))
        )
    parts, offset = index.terms(x)
    found = {offset % modulus}
    for term, c in parts.items():
        if c % modulus:
            found = {(a + c * b) % modulus for a in found for b in _residues(term, modulus)}
    return found
