"""Running totals, whose order matters, and which are therefore written as loops."""

from __future__ import annotations

from dataclasses import dataclass, field

from tensmith import ir, tir
from tensmith.ir import ops
from tensmith.te.tensor import Tensor, compute


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Scan(Tensor):
    """Holds `body` combined by `op` with its values at all earlier points of one axis."""

    op: ir.Op = field(default=ops.ADD, compare=False)
    axis: int = field(default=0, compare=False)

    @property
    def statement(self) -> tir.Stmt:
        assert self.body is not None
        along = self.axes[self.axis]
        previous = self[[axis - 1 if axis is along else axis for axis in self.axes]]
        total = ir.select(along > 0, ir.apply(self.op, previous, self.body), self.body)
        loops: tir.Stmt = tir.Store(self[self.axes], total)
        for axis in reversed(self.axes):
            loops = tir.For(axis, ir.as_expr(tir.extent(axis)), loops)
        return loops


def scan(op: ir.Op, x: Tensor, axis: int, name: str = "scan") -> Tensor:
    """The running ADD, MUL, MIN or MAX of `x` along an axis, each element's own value included."""
    if op not in (ops.ADD, ops.MUL, ops.MIN, ops.MAX) or x.dtype.kind not in op.kinds:
        raise ir.TypeCheckError(f"cannot scan {x.dtype} values by {op}")
    if axis not in range(x.ndim):
        raise ir.TypeCheckError(f"there is no axis {axis} in `{x}`")
    wide = x.dtype.wide
    terms = compute(x.shape, lambda *at: x[at].astype(wide), name)
    totals = Scan(name, x.shape, wide, "global", terms.axes, terms.body, terms.guards, op, axis)
    if x.dtype.is_narrow:
        return compute(x.shape, lambda *at: totals[at].astype(x.dtype), name)
    return totals
