"""Matrix instructions in the place of the loops that are offered to them.

`mma.sync` multiplies fragments that a warp has loaded with `ldmatrix`. On Hopper, `wgmma` has four
warps multiply tiles straight from shared memory, while they go on with other work.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Const, Expr, Target, Var, ops
from tensmith.targets.cuda.ptx import operands, ptx
from tensmith.targets.gpu import MatrixProduct
from tensmith.targets.gpu.instructions import (
    COLUMN_LANES,
    FRAGMENT_BYTES,
    FRAGMENT_COLUMNS,
    FRAGMENT_ROWS,
    GROUP_FEATURE,
    ROW_LANES,
    WARPS_IN_A_GROUP,
)
from tensmith.targets.gpu.lowering.tiles import BANK_BYTES, CHUNK_BYTES, Tile

_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "int8": "s8", "uint8": "u8"}
_SWIZZLES = {128: 1, 64: 2, 32: 3}
"""A descriptor's code for the bytes in a row of a panel."""


def select_products(stmt: tir.Stmt, target: Target) -> tir.Stmt:
    if not isinstance(stmt, tir.Marked) or not isinstance(stmt.mark, tir.Pipeline):
        if isinstance(stmt, tir.Marked) and isinstance(stmt.mark, MatrixProduct):
            raise _refusal("they are not in a pipelined loop")
        return tir.rebuild(stmt, lambda child: select_products(child, target))
    b, endings = tir.Builder(), []

    def visit(inner: tir.Stmt) -> tir.Stmt:
        if not isinstance(inner, tir.Marked) or not isinstance(inner.mark, MatrixProduct):
            return tir.rebuild(inner, visit)
        product = _Product(inner.mark, inner.body, target)
        if not inner.mark.by_groups:
            return tir.Marked(inner.mark, product.by_warps())
        endings.append(ptx("wgmma.wait_group.sync.aligned 0;", *product.strip(0)))
        before, each_turn = product.by_groups(b.allocate("origins", (2,), ir.INT32, "register"))
        b.emit(before)
        return tir.Marked(inner.mark, each_turn)

    b.emit(tir.seq([visit(stmt), *endings]))
    return b.finish()


def _refusal(reason: str) -> tir.VerifyError:
    return tir.VerifyError(f"some loops are no matrix product for tensor cores: {reason}")


@dataclass(frozen=True, slots=True)
class _Side:
    """A warp's part of a shared tile, which starts at `own` rows or columns and `depth` terms."""

    tile: tir.Buffer
    own: Expr
    depth: Expr
    across: bool

    def address(self, own: ir.Operand, depth: ir.Operand) -> tir.Address:
        indices = self.own + own, self.depth + depth
        return self.tile.address(*(reversed(indices) if self.across else indices))

    def chunks(self, depth: int) -> Expr:
        """How many chunks of its tile come before a fragment, whose first row is not permuted."""
        tile = Tile.of(self.tile)
        position = tile.position(*self.address(0, depth).args)
        return position // (CHUNK_BYTES // tile.element_bytes)


class _Product:
    def __init__(self, mark: MatrixProduct, body: tir.Stmt, target: Target) -> None:
        self.mark, loops = mark, {}
        while isinstance(body, tir.For) and isinstance(body.extent, Const):
            loops[body.var], body = int(body.extent.value), body.body
        if not isinstance(body, tir.Store) or not ir.is_op(body.value, ops.ADD):
            raise _refusal("they must be of fixed lengths, around one addition")
        self.total, term = body.target, body.value.args[1]
        loads = sorted(map(ir.narrowest, term.args), key=lambda x: mark.row not in x.free)
        tiles = [x for x in loads if isinstance(x, tir.Load) and x.buffer.scope == "shared"]
        if not ir.is_op(term, ops.MUL) or [x.buffer.ndim for x in tiles] != [2, 2]:
            raise _refusal("the term must be a product of elements of two shared matrices")
        names = {x.dtype.name.replace("uint", "int").replace("float32", "tfloat32") for x in tiles}
        if (
            len(names) > 1
            or names.isdisjoint(target.dot_types)
            or self.total.dtype.name not in ("float32", "int32")
        ):
            raise _refusal(f"{target.name} does not sum {' by '.join(names)} in {self.total.dtype}")
        if mark.by_groups and GROUP_FEATURE not in target.features:
            raise _refusal(f"{target.name} has no instruction for groups of warps")
        self.size = tiles[0].dtype.bytes
        self.types = ".".join(_TYPES[x.dtype.name] for x in tiles)
        self.sum = "f32" if self.total.dtype.is_float else "s32"
        taps = {var: count for var, count in loops.items() if var not in self.total.free}
        self.step, depth = FRAGMENT_BYTES // self.size, math.prod(taps.values())
        self.steps = depth // self.step

        origin = ir.Substitution(dict.fromkeys([*loops, mark.row, mark.column], 0))
        sides, offsets = [], []
        for load, lane in zip(tiles, (mark.row, 2 * mark.column), strict=True):
            across = not lane.free.isdisjoint(load.args[1].free)
            own, tap = load.args[across], load.args[not across]
            sides.append(side := _Side(load.buffer, origin(own), origin(tap), across))
            offsets.append(own - side.own - lane)
            in_order = tap - side.depth is ir.ravel([*taps], [*taps.values()])
            start = side.address(0, 0)
            is_aligned = all(
                ir.as_dim(n * self.size % CHUNK_BYTES) == 0
                for n in (start.args[1], load.buffer.shape[1])
            )
            if not in_order or not is_aligned or depth % self.step or (across and self.size != 2):
                raise _refusal(f"`{load}` is not read in whole fragments")
        self.left, self.right = sides

        self.sums: dict[tuple[ir.Dim, ...], Expr] = {}
        spatial = [var for var in loops if var not in taps]
        for point in itertools.product(*(range(loops[var]) for var in spatial)):
            here = ir.Substitution(dict(zip(spatial, point, strict=True)))
            place = [ir.as_dim(here(offset)) for offset in offsets]
            self.sums[*place] = self.total.buffer.address(*map(here, self.total.args))
        self.rows, self.columns = (
            max(ir.estimate(place[side]) for place in self.sums) // size + 1
            for side, size in enumerate((FRAGMENT_ROWS, FRAGMENT_COLUMNS))
        )
        wanted = {at for i in range(self.rows) for at in self._places(i, range(self.columns))}
        if wanted != set(self.sums) or (mark.by_groups and self.rows > 1):
            raise _refusal("the threads do not hold their results as the instructions do")

    @staticmethod
    def _places(row: int, columns: range) -> list[tuple[int, int]]:
        return [
            (row * FRAGMENT_ROWS + half * ROW_LANES, column * FRAGMENT_COLUMNS + pair)
            for column in columns
            for half in range(2)
            for pair in range(2)
        ]

    def strip(self, row: int, columns: range | None = None) -> list[Expr]:
        """A thread's sums in some fragments, in the order of an instruction's registers."""
        return [self.sums[at] for at in self._places(row, columns or range(self.columns))]

    def by_warps(self) -> tir.Stmt:
        b = tir.Builder()
        mma = f"mma.sync.aligned.m16n8k{self.step}.row.col.{self.sum}.{self.types}.{self.sum}"
        mma += f" {operands(0, 4)}, {operands(4, 4)}, {operands(8, 2)}, {operands(0, 4)};"
        with b.loop("step", self.steps, "unrolled") as step:
            left = self._load(b, self.left, step, 2 * self.rows)
            right = self._load(b, self.right, step, self.columns)
            for i, j in itertools.product(range(self.rows), range(self.columns)):
                words = [*(left[4 * i + n] for n in range(4)), right[2 * j], right[2 * j + 1]]
                b.emit(ptx(mma, *self.strip(i, range(j, j + 1)), *words))
        return b.finish()

    def _load(self, b: tir.Builder, side: _Side, step: Var, eights: int) -> tir.Buffer:
        """The words of so many times eight rows. One load takes up to four squares of them."""
        words = b.allocate("fragments", (2 * eights,), ir.UINT32, "register")
        lane = self.mark.row * COLUMN_LANES + self.mark.column  # each names one row of a square
        for first in range(0, eights, 2):
            count = min(eights - first, 2) * 2
            square = lane // 8 % count
            digits = (square % 2, square // 2) if side is self.left else (square // 2, square % 2)
            own, depth = (first + digits[0]) * 8, step * self.step + digits[1] * (self.step // 2)
            row = lane % 8
            address = (
                side.address(own, depth + row) if side.across else side.address(own + row, depth)
            )
            line = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * side.across}.shared.b16"
            targets = [words.address(2 * first + n) for n in range(count)]
            b.emit(ptx(f"{line} {operands(0, count)}, [${count}];", *targets, address))
            for target in targets if self.types.startswith("tf32") else ():
                b.emit(ptx("{ .reg .f32 x; mov.b32 x, $0; cvt.rna.tf32.f32 $0, x; }", target))
        return words

    def by_groups(self, origins: tir.Buffer) -> tuple[tir.Stmt, tir.Stmt]:
        """What goes before the pipeline, and what goes in each turn.

        Descriptors live in the registers that a warp has in common. The assembler computes them
        there only if it sees that they are the same for all lanes, which a shuffle shows it.
        """
        if self.size == 4:
            raise _refusal("groups of warps would cut float32 numbers short, and not round them")
        sums, group = self.strip(0), WARPS_IN_A_GROUP * FRAGMENT_ROWS
        sides = dataclasses.replace(self.left, own=self.left.own // group * group), self.right
        before: list[tir.Stmt] = []
        lines = ["{ .reg .b64 a, b, x, y; .reg .b32 low, high; .reg .pred p; setp.ne.b32 p, 1, 0;"]
        for at, (name, side) in enumerate(zip("ab", sides, strict=True)):
            before.append(tir.Store(origins[at], side.chunks(0).astype(ir.INT32)))
            if side.chunks(0).free:
                before.append(ptx("shfl.sync.idx.b32 $0, $0, 0, 31, -1;", origins.address(at)))
            lines.append(_descriptor(name, len(sums) + 2 * at, side))
        shape = f"m64n{self.columns * FRAGMENT_COLUMNS}k{self.step}.{self.sum}.{self.types}"
        options = f", 1, 1, {self.left.across:d}, {self.right.across:d}" if self.size == 2 else ""
        lines.append("wgmma.fence.sync.aligned;")
        for step in range(self.steps):
            a, b = (ir.as_dim(x.chunks(step * self.step) - x.chunks(0)) for x in sides)
            if not isinstance(a, int) or not isinstance(b, int):
                raise _refusal("a warp's terms do not lie evenly in the panels of a tile")
            lines.append(f"add.s64 x, a, {a}; add.s64 y, b, {b};")
            lines.append(
                f"wgmma.mma_async.sync.aligned.{shape} {operands(0, len(sums))}, x, y, p{options};"
            )
        lines.append("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1; }")
        tiles = [x for at, side in enumerate(sides) for x in (side.tile.address(), origins[at])]
        return tir.seq(before), ptx("\n".join(lines), *sums, *tiles)


def _descriptor(name: str, argument: int, side: _Side) -> str:
    """PTX that describes a tile: its start, the chunks between panels and between eight rows."""
    tile = Tile.of(side.tile)
    if tile.panel_bytes not in ((BANK_BYTES,) if side.across else _SWIZZLES):
        raise _refusal(f"the rows of `{side.tile}` are too short for groups of warps")
    panels = tile.rows * tile.panel_bytes // CHUNK_BYTES if side.across else 1
    high = _SWIZZLES[tile.panel_bytes] << 30 | 8 * tile.panel_bytes // CHUNK_BYTES
    return (
        f"bfe.u32 low, ${argument}, 4, 14; add.s32 low, low, ${argument + 1}; "
        f"add.s32 low, low, {panels << 16}; mov.b32 high, {high}; mov.b64 {name}, {{low, high}};"
    )
