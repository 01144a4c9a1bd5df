"""The arrangement of a cached copy in memory."""

from __future__ import annotations

from collections.abc import Iterable

from tensmith import ir
from tensmith.ir import Expr, Var
from tensmith.tir.buffer import extent
from tensmith.tir.schedule.stage import ScheduleError


class Layout:
    """The dimensions of a buffer, made by splitting and reordering the loops of its reader.

    To pack `B[k, j]` in panels of 16 columns:

    >>> k, j = Var("k", extent=64), Var("j", extent=100)
    >>> layout = Layout([k, j])
    >>> panel, column = layout.split(j, 16)
    >>> layout.reorder(panel, k, column)
    """

    def __init__(self, loops: Iterable[Var]) -> None:
        self.loops = tuple(loops)
        self.dimensions = list(self.loops)
        self.position: dict[Var, Expr] = {var: var for var in self.loops}
        """Each dimension's index, in terms of the loops."""
        self.source: dict[Var, Expr] = {var: var for var in self.loops}
        """Each loop's value, in terms of the dimensions."""
        self.occupied: Expr = ir.TRUE
        """Whether a point holds an element, and not the zeros that pad a split's tail."""

    def split(self, dimension: Var, factor: int) -> tuple[Var, Var]:
        if dimension not in self.dimensions or factor < 1:
            raise ScheduleError(f"cannot split {dimension.name} by {factor} in this layout")
        outer = Var(f"{dimension.name}o", extent=ir.ceildiv(extent(dimension), factor))
        inner = Var(f"{dimension.name}i", extent=factor)
        at = self.dimensions.index(dimension)
        self.dimensions[at : at + 1] = outer, inner
        whole = self.position.pop(dimension)
        self.position |= {outer: whole // factor, inner: whole % factor}
        joined = outer * factor + inner
        replace = ir.Substitution({dimension: joined})
        self.source = {loop: replace(value) for loop, value in self.source.items()}
        self.occupied = replace(self.occupied) & (joined < extent(dimension))
        return outer, inner

    def fuse(self, *dimensions: Var) -> Var:
        """Replaces dimensions by one that takes them in this order, in the place of the first."""
        if not dimensions or len(set(dimensions).intersection(self.dimensions)) != len(dimensions):
            raise ScheduleError("a layout can fuse only dimensions of its own, each named once")
        sizes = list(map(extent, dimensions))
        fused = Var("_".join(var.name for var in dimensions), extent=ir.product(sizes))
        self.dimensions[self.dimensions.index(dimensions[0])] = fused
        self.dimensions = [var for var in self.dimensions if var not in dimensions]
        self.position[fused] = ir.ravel([self.position.pop(var) for var in dimensions], sizes)
        replace = ir.Substitution(dict(zip(dimensions, ir.unravel(fused, sizes), strict=True)))
        self.source = {loop: replace(value) for loop, value in self.source.items()}
        self.occupied = replace(self.occupied)
        return fused

    def reorder(self, *dimensions: Var) -> None:
        if len(dimensions) != len(self.dimensions) or set(dimensions) != set(self.dimensions):
            names = ", ".join(var.name for var in self.dimensions)
            raise ScheduleError(f"a layout's order must name each of {names} once")
        self.dimensions = list(dimensions)
