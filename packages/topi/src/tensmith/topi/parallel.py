"""Scans and sorts with work for one thread at each element, however long or short the rows are.

They do more arithmetic than `te.scan` and `sorting.argsort`, so they pay only on a device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from tensmith import ir, te, tir
from tensmith.ir import Dim, Expr, ops
from tensmith.te import Tensor
from tensmith.topi.shapes import replaced, resolve_axis
from tensmith.topi.sorting import selection_guards, sort_key

_CHUNK, _LONGEST_UNCUT = 32, 128
_TILE, _FAN = 128, 8
_MOST_LEVELS = 4
"""A symbolic length has no last level of its own, so the last of these takes all that is left."""


@contextmanager
def _each(b: tir.Builder, shape: ir.Shape) -> Iterator[tuple[Expr, ...]]:
    with b.loop("element", ir.product(shape), "parallel") as element:
        yield ir.unravel(element, shape)


def chunked_scan(x: Tensor, *, by: ir.Op, axis: int) -> Tensor:
    """Running sums or products: those within each chunk, combined with a scan of chunks' totals."""
    axis, wide = resolve_axis(axis, x.ndim), x.dtype.wide
    neutral = ir.const(-0.0, wide) if by is ops.ADD and wide.is_float else tir.identity(by, wide)

    def total(
        b: tir.Builder, terms: tir.Buffer, at: Sequence[Dim], count: Dim, start: Expr
    ) -> Expr:
        """`start`, combined in order with `count` terms from `at` on."""
        running = b.variable("total", start)
        with b.loop("step", count) as step:
            term = terms[replaced(at, axis, at[axis] + step)].astype(wide)
            b.store(running, ir.apply(by, running, term))
        return running

    def scan(b: tir.Builder, terms: tir.Buffer, result: tir.Buffer, level: int = 1) -> None:
        length = terms.shape[axis]
        if ir.as_expr(length).hi <= _LONGEST_UNCUT or level == _MOST_LEVELS:
            with _each(b, terms.shape) as at:
                value = total(b, terms, replaced(at, axis, 0), at[axis] + 1, neutral)
                b.store(result[at], value.astype(result.dtype))
            return
        shape = ir.as_shape(replaced(terms.shape, axis, ir.ceildiv(length, _CHUNK)))
        totals, carries = (
            b.allocate(name, shape, wide, "global") for name in ("totals", "carries")
        )
        with _each(b, shape) as at:
            first = at[axis] * _CHUNK
            count = ir.minimum(length - first, _CHUNK)
            b.store(totals[at], total(b, terms, replaced(at, axis, first), count, neutral))
        scan(b, totals, carries, level + 1)
        with _each(b, terms.shape) as at:
            chunk, count = at[axis] // _CHUNK, at[axis] % _CHUNK + 1
            carry = ir.select(chunk > 0, carries[replaced(at, axis, chunk - 1)], neutral)
            value = total(b, terms, replaced(at, axis, chunk * _CHUNK), count, carry)
            b.store(result[at], value.astype(result.dtype))

    return te.procedure(x.shape, x.dtype, lambda b, result: scan(b, x, result), "scan")


_Put: TypeAlias = Callable[[Expr, Expr, Expr, Expr, Expr], None]
"""Takes a row, a run, a rank in that run, and the key and position that have it."""


@dataclass(frozen=True)
class _Runs:
    """For each `span` elements of each row, the least keys in order, and where they came from."""

    b: tir.Builder
    keys: tir.Buffer
    positions: tir.Buffer
    span: int
    size: Dim

    def put(self, row: Expr, run: Expr, rank: Expr, key: Expr, position: Expr) -> None:
        with self.b.when(rank < self.keys.shape[2]):
            self.b.store(self.keys[row, run, rank], key)
            self.b.store(self.positions[row, run, rank], position)

    def _filled(self, run: Expr) -> Expr:
        return ir.minimum(self.size - run * self.span, self.keys.shape[2])

    def merge(self, fan: int | None, put: _Put) -> None:
        """Joins each `fan` runs, or all. A key's rank is the sum of those it has in each."""
        b, runs = self.b, self.keys.shape[1]
        with _each(b, self.keys.shape) as (row, run, at):
            group = run // fan if fan else ir.as_expr(0)
            first = group * (fan or 0)
            with b.when(at < self._filled(run)):
                key, rank = b.let("key", self.keys[row, run, at]), b.variable("rank", at)
                with (
                    b.loop(
                        "other", ir.minimum(runs - first, runs if fan is None else fan)
                    ) as other,
                    b.when(~ir.equal(first + other, run)),
                ):
                    b.store(rank, rank + self._rank(row, first + other, key, first + other < run))
                put(row, group, b.let("rank", rank), key, self.positions[row, run, at])

    def _rank(self, row: Expr, run: Expr, key: Expr, wins_ties: Expr) -> Expr:
        b = self.b
        low, high = b.variable("low", 0), b.variable("high", self._filled(run))
        with b.repeat_while(low < high):
            middle = b.let("middle", (low + high) // 2)
            is_before = b.let("before", _precedes(self.keys[row, run, middle], key, wins_ties))
            b.store(low, ir.select(is_before, middle + 1, low))
            b.store(high, ir.select(is_before, high, middle))
        return low


def _precedes(other: Expr, key: Expr, wins_ties: Expr) -> Expr:
    return (other < key) | (ir.equal(other, key) & wins_ties)


def ranked_argsort(
    x: Tensor, *, axis: int = -1, descending: bool = False, count: Dim | None = None
) -> Tensor:
    """As `sorting.argsort`. Each element counts those before it, in its tile and then by merges.

    Every level keeps only the first `count` of each run.
    """
    axis = resolve_axis(axis, x.ndim)
    size, others = x.shape[axis], replaced(x.shape, axis)
    wanted, rows = size if count is None else count, ir.product(others)

    def along(row: Expr, i: Expr) -> list[Expr]:
        at = ir.unravel(row, others)
        return [*at[:axis], i, *at[axis:]]

    def key_of(row: Expr, i: Expr) -> Expr:
        return sort_key(x[along(row, i)], descending=descending)

    def sort_tiles(b: tir.Builder, put: _Put) -> None:
        with _each(b, (rows, size)) as (row, i):
            key, rank = b.let("key", key_of(row, i)), b.variable("rank", ir.const(0, ir.INT32))
            first = i // _TILE * _TILE
            with b.loop("other", ir.minimum(size - first, _TILE)) as other:
                is_before = _precedes(key_of(row, first + other), key, first + other < i)
                b.store(rank, rank + is_before.astype(ir.INT32))
            put(row, i // _TILE, b.let("rank", rank.astype(ir.INDEX)), key, i)

    def write(b: tir.Builder, result: Tensor) -> None:
        def finish(row: Expr, run: Expr, rank: Expr, key: Expr, position: Expr) -> None:
            with b.when(rank < wanted):
                b.store(result[along(row, rank)], position.astype(ir.INT64))

        def allocate(span: int) -> _Runs:
            shape = ir.as_shape([rows, ir.ceildiv(size, span), ir.minimum(wanted, span)])
            keys = b.allocate("keys", shape, sort_key(ir.const(0, x.dtype)).dtype, "global")
            return _Runs(b, keys, b.allocate("positions", shape, ir.INDEX, "global"), span, size)

        if ir.as_expr(size).hi <= _TILE:
            return sort_tiles(b, finish)
        runs = allocate(_TILE)
        sort_tiles(b, runs.put)
        for _ in range(_MOST_LEVELS):
            if ir.as_expr(size).hi > runs.span * _FAN:
                shorter, runs = runs, allocate(runs.span * _FAN)
                shorter.merge(_FAN, runs.put)
        return runs.merge(None, finish)

    guards = selection_guards(x, axis, wanted)
    return te.procedure(replaced(x.shape, axis, wanted), ir.INT64, write, "argsort", guards)
