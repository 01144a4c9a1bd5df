"""Software pipelining: a loop's tiles get a ring of slots, and are filled ahead of use."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Expr, Var
from tensmith.targets.gpu.instructions import AWAIT, BARRIER, COMMIT, Asynchronous, MatrixProduct
from tensmith.targets.gpu.lowering.tiles import Tile


def slot_count(ahead: int, turns: float, *, lags: bool) -> int:
    return int(min(ahead + 1 + lags, turns))


def expand_pipelines(stmt: tir.Stmt) -> tir.Stmt:
    """The mark stays on the loops, which have their own barriers."""
    if not isinstance(stmt, tir.Marked) or not isinstance(stmt.mark, tir.Pipeline):
        return tir.rebuild(stmt, expand_pipelines)
    loop = stmt.body
    if not isinstance(loop, tir.For):  # it had one iteration
        loop = tir.For(Var("turn", extent=1), ir.as_expr(1), loop)
    return _Pipeline(loop, stmt.mark).expanded()


class _Pipeline:
    def __init__(self, loop: tir.For, mark: tir.Pipeline) -> None:
        self.loop, self.mark, body = loop, mark, loop.body
        tiles = []
        while isinstance(body, tir.Allocate) and body.buffer.scope == "shared":
            tiles.append(body.buffer)
            body = body.body
        parts = body.parts if isinstance(body, tir.Seq) else (body,)
        self.fills, self.use = parts[: len(tiles)], tir.seq(parts[len(tiles) :])
        filled = [tir.written(fill) for fill in self.fills]
        read = {x for fill in self.fills for x in _sources(fill)}
        if (
            any(len(some) != 1 for some in filled)
            or set().union(*filled) != set(tiles)
            or not read.isdisjoint(tir.written(loop))
            or not tir.written(self.use).isdisjoint(tiles)
        ):
            raise tir.VerifyError(
                f"the pipelined loop `{loop.var.name}` must start with one statement to fill each "
                "of its shared buffers, from buffers that it does not write"
            )
        marks = [x.mark for x in tir.statements(self.use) if isinstance(x, tir.Marked)]
        self.lags = any(isinstance(x, MatrixProduct) and x.by_groups for x in marks)
        self.slots = slot_count(mark.ahead, max(loop.extent.hi, 1), lags=self.lags)
        self.rings = {
            x: tir.Buffer(x.name, (self.slots, x.type.size), x.dtype, "shared") for x in tiles
        }

    def _turn(self, stmt: tir.Stmt, turn: Expr) -> tir.Stmt:
        def in_slot(node: Expr) -> Expr:
            if not isinstance(node, tir.Access) or (tile := node.buffer) not in self.rings:
                return node
            *rows, column = node.args or (ir.as_expr(0),)
            position = Tile.of(tile).position(ir.ravel(rows, tile.shape[:-1]), column)
            return node.of(self.rings[tile], [turn % self.slots, position])

        stmt = tir.substitute(stmt, {self.loop.var: turn})
        return tir.map_expressions(stmt, lambda expr: ir.rewrite(expr, in_slot))

    def _fill(self, fills: list[tir.Stmt], turn: Expr) -> tir.Stmt:
        copies = tir.Marked(Asynchronous(), self._turn(tir.seq(fills), turn))
        return tir.branch(turn < self.loop.extent, copies) if fills else tir.NOTHING

    def expanded(self) -> tir.Stmt:
        b, turns = tir.Builder(), self.loop.extent
        ahead = int(min(self.mark.ahead, max(turns.hi, 1)))
        # Weights come first: they can be on their way before the kernel's inputs are ready.
        weights = [x for x in self.fills if all(y.scope == "constant" for y in _sources(x))]
        inputs = [x for x in self.fills if not any(x is other for other in weights)]
        for fills, commit in ((weights, tir.NOTHING), (inputs, tir.Call(COMMIT))):
            early = Var("early", extent=ahead)
            b.emit(tir.loop(early, ahead, tir.seq([self._fill(fills, early), commit])))
        turn = Var(self.loop.var.name, extent=self.loop.var.extent)
        steps = [self._fill([*self.fills], turn + ahead), self._turn(self.use, turn)]
        if self.lags:  # the product is started first, and covers the time to start the copies
            steps.reverse()
        wait = [tir.Call(AWAIT, (ir.as_expr(ahead - 1),)), tir.Call(BARRIER)]
        b.emit(tir.loop(turn, turns, tir.seq([*wait, *steps, tir.Call(COMMIT)])))
        body: tir.Stmt = tir.Marked(self.mark, b.finish())
        for ring in self.rings.values():
            body = tir.Allocate(ring, body)
        return body


def _sources(fill: tir.Stmt) -> set[tir.Buffer]:
    stores = [x for x in tir.statements(fill) if isinstance(x, tir.Store)]
    return {buffer for store in stores for buffer in tir.buffers(store.value)}
