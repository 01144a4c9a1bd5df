"""Running totals, whose order matters, and which are therefore written as loops."""

from __future__ import annotations

from dataclasses import dataclass, field

from tensmith import ir, tir
from tensmith.ir import ops
from tensmith.te.tensor import Tensor, compute

_LONGEST_RUN = 512
"""Of neighbouring totals that one task keeps."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Scan(Tensor):
    """Holds `body` combined by `op` with its values at all earlier points of one axis."""

    op: ir.Op = field(default=ops.ADD, compare=False)
    axis: int = field(default=0, compare=False)

    @property
    def statement(self) -> tir.Stmt:
        assert self.body is not None
        b, body = tir.Builder(), self.body
        outer, length, inner = (
            self.shape[: self.axis],
            self.shape[self.axis],
            self.shape[self.axis + 1 :],
        )
        width = ir.product(inner)
        run = ir.as_dim(ir.minimum(width, _LONGEST_RUN))
        runs = ir.ceildiv(width, _LONGEST_RUN)
        with b.tasks("task", ir.product([*outer, runs]), length * (run // 4 + 4)) as task:
            *at, part = ir.unravel(task, (*outer, runs))
            totals = b.allocate("totals", (run,), self.dtype)
            count = ir.minimum(width - part * _LONGEST_RUN, run)
            with b.lanes("j", count) as j:
                b.store(
                    totals[j],
                    -0.0
                    if self.op is ops.ADD and self.dtype.is_float
                    else tir.identity(self.op, self.dtype),
                )
            with b.loop("step", length) as step, b.lanes("j", count) as j:
                point = (*at, step, *ir.unravel(part * _LONGEST_RUN + j, inner))
                term = ir.substitute(body, dict(zip(self.axes, point, strict=True)))
                b.store(totals[j], ir.apply(self.op, totals[j], term))
                b.store(self[point], totals[j])
        return b.finish()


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
