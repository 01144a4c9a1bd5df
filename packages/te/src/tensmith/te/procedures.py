"""Tensors that are written as loops, for what has no formula for one element: sorts, scatters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from tensmith import ir, tir
from tensmith.ir import Dim, DTypeLike, Guard, Operand
from tensmith.te.tensor import Tensor, checked_shape, compute


@dataclass(frozen=True, eq=False, repr=False)
class Procedure(Tensor):
    """Holds what the statements that `write` builds leave in it."""

    write: Callable[[tir.Builder, Tensor], None] = field(kw_only=True, compare=False)

    @property
    def is_placeholder(self) -> bool:
        return False

    @property
    def operands(self) -> list[Tensor]:
        return [x for x in tir.captured(self.statement) if isinstance(x, Tensor) and x is not self]

    @cached_property
    def statement(self) -> tir.Stmt:
        b = tir.Builder()
        self.write(b, self)
        return b.finish()


def procedure(
    shape: Iterable[Dim],
    dtype: DTypeLike,
    write: Callable[[tir.Builder, Tensor], None],
    name: str = "procedure",
    guards: Iterable[Guard] = (),
) -> Tensor:
    """The tensor that `write(builder, result)` fills. It may read any tensor, and write only that.

    Schedules leave its loops as they are, but for a `fill` outside all of them.
    """
    sizes = checked_shape(shape, name)
    return Procedure(name, sizes, ir.as_dtype(dtype), guards=tuple(guards), write=write)


def fill(b: tir.Builder, buffer: tir.Buffer, element: Callable[..., Operand]) -> None:
    """Sets every element of a buffer, in an order that a schedule is free to choose."""
    values = compute(buffer.shape, lambda *at: ir.as_expr(element(*at), buffer.dtype))
    assert values.body is not None
    b.emit(tir.Block(buffer, values.axes, ir.cast(values.body, buffer.dtype)))
