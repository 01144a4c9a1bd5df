"""Operators that make a tensor from no other."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, te
from tensmith.ir import Dim, Expr, Shape
from tensmith.te import Tensor


def choose(position: Expr, options: Sequence[Expr], starts: Sequence[Dim] | None = None) -> Expr:
    """The last option whose start is at most `position`, found by bisection."""
    starts = range(len(options)) if starts is None else starts
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    return ir.select(
        position < starts[half],
        choose(position, options[:half], starts[:half]),
        choose(position, options[half:], starts[half:]),
    )


def full(*, shape: Shape, value: Expr) -> Tensor:
    return te.compute(shape, lambda *_: value, "full")


def literal(*, shape: Shape, elements: tuple[Expr, ...]) -> Tensor:
    """A small tensor of the given elements, which may depend on symbolic sizes."""
    if not elements or len(elements) != ir.product(shape):
        raise ir.TypeCheckError(
            f"a literal of the shape {ir.format_shape(shape)} cannot hold {len(elements)} elements"
        )
    return te.compute(shape, lambda *at: choose(ir.ravel(at, shape), elements), "literal")


def arange(*, count: Dim, start: Expr, step: Expr) -> Tensor:
    return te.compute((count,), lambda i: start + i.astype(start.dtype) * step, "arange")
