"""Getting the columns of a square of memory from its rows, by transposing in registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensmith import ir, tir
from tensmith.codegen.text import Value, Writer, vector_literal
from tensmith.ir import Const, Expr, index


class Square(NamedTuple):
    """Strided vector loads of neighbouring elements, as many as each has lanes."""

    loop: tir.For
    columns: list[tir.Load]

    @property
    def rows(self) -> list[Expr]:
        """Contiguous loads of the same elements."""
        first, lane = self.columns[0], self.loop.var
        starts = [ir.substitute(first.args[0], {lane: row}) for row in range(len(self.columns))]
        return [first.buffer[start + lane] for start in starts]


def squares(parts: Sequence[tir.Stmt]) -> Iterator[Square]:
    """Those that a run of whole vector loops is sure to read. `loop` is the first to need each."""
    found: dict[tuple[ir.Var, tir.Buffer, Expr], dict[int, tuple[int, tir.Load]]] = defaultdict(
        dict
    )
    loops = [part for part in parts if isinstance(part, tir.For) and part.kind == "vector"]
    if len(loops) < len(parts):
        return
    written = tir.written(tir.seq(loops))
    for at, loop in enumerate(loops):
        lanes = tir.lane_count(loop.var)
        if not isinstance(loop.body, tir.Store) or loop.extent is not index.constant(lanes):
            continue
        always = tir.unconditional(loop.body.value)
        for load in ir.find(tir.Load, loop.body.value):
            step = ir.stride(position := load.args[0], loop.var)
            is_strided = step is not None and not (
                isinstance(step, Const) and abs(step.value) < lanes
            )
            if (
                is_strided
                and load in always
                and load.buffer not in written
                and not tir.buffers(position)
            ):
                offset = index.terms(position)[1]
                found[loop.var, load.buffer, position - offset].setdefault(offset, (at, load))
    for (lane, _, _), loads in found.items():
        for first in sorted(loads):
            offsets = range(first, first + tir.lane_count(lane))
            if len(offsets) > 1 and all(offset in loads for offset in offsets):
                places, columns = zip(*map(loads.pop, offsets), strict=True)
                yield Square(loops[min(places)], list(columns))


def transpose(w: Writer, rows: Sequence[Value]) -> list[Value]:
    """Exchanges blocks across the diagonal, of each size that is a power of two."""
    vectors, lanes = list(rows), range(len(rows))
    for block in (1 << level for level in range(len(rows).bit_length() - 1)):
        for upper in (row for row in lanes if not row & block):
            a, b = vectors[upper], vectors[upper + block]
            for half in (0, block):
                picks = [i & ~block | half | (len(rows) if i & block else 0) for i in lanes]
                order = vector_literal(picks, ir.INT32)
                vectors[upper + half] = w.define(
                    f"shufflevector {a}, {b}, {order}", a.dtype, a.lanes
                )
    return vectors
