"""Loading what a kernel ends with, such as a bias or a residual, before it first has to wait.

Nothing is moved across a barrier by a device's own compiler, and a small kernel would spend a
tenth of its time on these loads.
"""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Expr, Var
from tensmith.targets.gpu.instructions import waits
from tensmith.targets.gpu.lowering.vectors import is_whole_vector

_MOST_WORDS = 40
"""Of each thread's registers."""


def load_early(function: tir.Function) -> tir.Stmt:
    """The body of a lowered function."""
    mover = _Mover(function)
    body = mover.visit(function.body)
    body = _replaced(body, mover.place, tir.seq(mover.fills))
    for fill in mover.fills:
        [held] = tir.written(fill)
        body = tir.Allocate(held, body)
    return body


def _replaced(stmt: tir.Stmt, old: tir.Stmt, new: tir.Stmt) -> tir.Stmt:
    if isinstance(stmt, tir.Seq | tir.Allocate):
        return tir.rebuild(stmt, lambda child: _replaced(child, old, new))
    return new if stmt is old else stmt


class _Mover:
    def __init__(self, function: tir.Function) -> None:
        self.place = tir.Call("early_loads")
        self.fills: list[tir.Stmt] = []
        self._known: set[object] = set(function.params)
        """What is defined at `place`."""
        self._written = tir.written(function.body)
        self._is_placed, self._words = False, 0
        self._held: dict[tuple[Expr, int], tir.Buffer] = {}

    def visit(self, stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.Seq | tir.Allocate):
            return tir.rebuild(stmt, self.visit)
        if self._is_placed:
            return self._later(stmt, Var("lane", extent=1))
        if waits(stmt):
            self._is_placed = True
            return tir.seq([self.place, stmt])
        if isinstance(stmt, tir.Let | tir.Bind | tir.Call):
            self._known.update(tir.defined(stmt))
        return stmt

    def _later(self, stmt: tir.Stmt, lane: Var) -> tir.Stmt:
        if isinstance(stmt, tir.Store):
            return tir.Store(stmt.target, ir.rewrite(stmt.value, lambda x: self._early(x, lane)))
        if isinstance(stmt, tir.While) or (isinstance(stmt, tir.For) and stmt.kind != "vector"):
            return stmt
        inner = stmt.var if isinstance(stmt, tir.For) else lane
        return tir.rebuild(stmt, lambda child: self._later(child, inner))

    def _early(self, node: Expr, lane: Var) -> Expr:
        if not isinstance(node, tir.Load) or node.buffer.scope not in ("global", "constant"):
            return node
        source, start = node.buffer, ir.substitute(node.position, {lane: 0})
        lanes = tir.lane_count(lane) if lane in node.free else 1
        is_whole = (
            is_whole_vector(node, lane) and ir.as_dim(source.shape[0] % ir.as_expr(lanes)) == 0
        )
        is_fixed = self._known >= start.free | {source} and not tir.buffers(start)
        if source in self._written or not is_fixed or not (lanes == 1 or is_whole):
            return node
        if (key := (source[start], lanes)) not in self._held:
            words = -(-lanes * source.dtype.bytes // 4)
            if self._words + words > _MOST_WORDS:
                return node
            self._words += words
            self._held[key] = held = tir.Buffer("early", (lanes,), source.dtype, "register")
            at = Var("lane", extent=lanes)
            value = ir.select(source[start].in_bounds, source[start + at], 0)
            self.fills.append(tir.loop(at, lanes, tir.Store(held[at], value), "vector"))
        return self._held[key][lane if lanes > 1 else 0]
