"""How the steps of a recurrent layer map to time. Tensors start with `[time, direction, batch]`."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Dim, Expr
from tensmith.te import Tensor


def _time(step: Expr, direction: Expr, length: Dim, backward: tuple[bool, ...]) -> Expr:
    ir.require(len(backward) in (1, 2), "a recurrent layer has one or two directions")
    first, last = int(backward[0]), int(backward[-1])
    return step + (first + direction * (last - first)) * (length - 1 - 2 * step)


def mirror(x: Tensor, *, backward: tuple[bool, ...]) -> Tensor:
    """`x` reversed in time for the directions that go backward. All may share one of `x`."""
    length, directions = x.shape[:2]
    ir.require(directions in (1, len(backward)), f"{x.type} must have {len(backward)} directions")

    def element(step: Expr, direction: Expr, *at: Expr) -> Expr:
        return x[(_time(step, direction, length, backward), direction % directions, *at)]

    return te.compute((length, len(backward), *x.shape[2:]), element, "mirror")


def is_running(lengths: Tensor, *, length: Dim, backward: tuple[bool, ...]) -> Tensor:
    """Whether each step lies within its sequence. The run fails if one is longer than `length`."""

    def element(step: Expr, direction: Expr, item: Expr, _: Expr) -> Expr:
        own = lengths[item].astype(ir.INT64)
        time = _time(step, direction, length, backward).astype(ir.INT64)
        return ir.check((own >= 0) & (own <= ir.cast(length, ir.INT64)), time < own)

    return te.compute((length, len(backward), lengths.shape[0], 1), element, "is_running")
