"""Sequences and optionals, which exist only while a graph is built: tensors stand for them.

A sequence is a vector of all its elements' contents, and a table with a row for each element: where
it starts, its rank, and its sizes, followed by ones. One whose length is known needs neither until
it meets control flow or a position that depends on data. An optional is a flag and its content,
which is arbitrary if the flag is off.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.ir import Dim, DType

START, SIZES = 0, 2
MOST_AXES = 8
"""Of an element of a sequence."""

Pattern: TypeAlias = "tuple[Dim | None, ...]"
"""A shape, with None for each size that varies."""

UNKNOWN_SHAPES: tuple[Pattern, ...] = tuple((None,) * rank for rank in range(MOST_AXES + 1))


@dataclass(frozen=True, slots=True)
class Form:
    """What is known of an operand. `shapes` has a pattern for each rank that its tensors have."""

    dtype: DType
    shapes: tuple[Pattern, ...]
    is_sequence: bool = False
    is_optional: bool = False
    is_tentative: bool = False

    def join(self, other: Form) -> Form:
        """The most that is known of an operand that may have either form."""
        if (self.dtype, self.is_sequence) != (other.dtype, other.is_sequence):
            raise ir.TypeCheckError(f"a value cannot be both {self} and {other}")
        if self.clashes(other):
            raise ir.UnsupportedError("a tensor whose rank depends on data")
        ranks = {len(shape): shape for shape in self.shapes}
        for shape in other.shapes:
            pairs = zip(ranks.get(len(shape), shape), shape, strict=True)
            ranks[len(shape)] = tuple(p if p == q else None for p, q in pairs)
        flags = self.is_optional or other.is_optional, self.is_tentative or other.is_tentative
        return Form(self.dtype, tuple(ranks.values()), self.is_sequence, *flags)

    def clashes(self, other: Form) -> bool:
        """Whether they are tensors of different ranks."""
        return not self.is_sequence and len({*map(len, self.shapes + other.shapes)}) > 1

    def keeping(self, is_known: Callable[[Dim], bool]) -> Form:
        shapes = [tuple(n if n is None or is_known(n) else None for n in s) for s in self.shapes]
        return dataclasses.replace(self, shapes=tuple(shapes))

    @property
    def parts(self) -> list[tuple[Pattern, DType]]:
        """The tensors that stand for it."""
        flag: list[tuple[Pattern, DType]] = [((), ir.BOOL)] * self.is_optional
        if self.is_sequence:
            return [*flag, ((None,), self.dtype), ((None, SIZES + MOST_AXES), ir.INT64)]
        return [*flag, (next(iter(self.shapes), ()), self.dtype)]

    def __str__(self) -> str:
        return f"a {'sequence' if self.is_sequence else 'tensor'} of {self.dtype}"


@dataclass(frozen=True, slots=True)
class Listed:
    """A sequence whose elements are at hand."""

    items: tuple[Value, ...]
    dtype: DType


@dataclass(frozen=True, slots=True)
class Ragged:
    contents: Value
    table: Value
    shapes: tuple[Pattern, ...]

    @property
    def dtype(self) -> DType:
        return self.contents.dtype


@dataclass(frozen=True, slots=True)
class Optional:
    """`content` is only a form if it is known to be absent."""

    present: Value
    content: Value | Listed | Ragged | Form
    is_tentative: bool = False
    """Whether the source model means a plain tensor, which `control.confirmed` gives."""

    @property
    def dtype(self) -> DType:
        return self.content.dtype


Operand: TypeAlias = Value | Listed | Ragged | Optional


def form_of(x: Operand | Form) -> Form:
    match x:
        case Value():
            return Form(x.dtype, (x.shape,))
        case Listed():
            form = Form(x.dtype, (), is_sequence=True)
            for shape in dict.fromkeys(item.shape for item in x.items):
                form = form.join(Form(x.dtype, (shape,), is_sequence=True))
            return form
        case Ragged():
            return Form(x.dtype, x.shapes, is_sequence=True)
        case Optional():
            form = form_of(x.content)
            return dataclasses.replace(form, is_optional=True, is_tentative=x.is_tentative)
    return x


def ragged(b: Builder, x: Listed | Ragged) -> Ragged:
    if isinstance(x, Ragged):
        return x
    cells: list[Dim] = []
    start: Dim = 0
    for item in x.items:
        if item.ndim > MOST_AXES:
            raise ir.UnsupportedError(f"a sequence of tensors with more than {MOST_AXES} axes")
        cells += [start, item.ndim, *item.shape, *[1] * (MOST_AXES - item.ndim)]
        start += item.type.size
    vectors = [b.apply(topi.reshape, item, shape=(item.type.size,)) for item in x.items]
    contents = b.apply(topi.concatenate, *vectors, axis=0) if vectors else b.constant([], x.dtype)
    table = b.literal(map(ir.as_expr, cells), (len(vectors), SIZES + MOST_AXES), ir.INT64)
    return Ragged(contents, table, form_of(x).shapes)


def flatten(b: Builder, x: Operand | Form, form: Form) -> list[Value]:
    """The tensors that stand for `x` as an operand of a form that is at least as general."""
    if form.is_optional:
        x = x if isinstance(x, Optional) else Optional(b.constant(True), x)
        return [x.present, *flatten(b, x.content, dataclasses.replace(form, is_optional=False))]
    if isinstance(x, Form):
        return [
            b.apply(
                topi.full,
                shape=tuple(0 if n is None else n for n in shape),
                value=ir.const(0, dtype),
            )
            for shape, dtype in form.parts
        ]
    if isinstance(x, Listed | Ragged):
        x = ragged(b, x)
        return [x.contents, x.table]
    assert isinstance(x, Value)
    return [x]


def assemble(parts: Iterator[Value], form: Form) -> Operand:
    """The operand that the next tensors stand for."""
    present = next(parts) if form.is_optional else None
    content = Ragged(next(parts), next(parts), form.shapes) if form.is_sequence else next(parts)
    if present is None:
        return content
    if form.shapes or form.is_sequence:
        return Optional(present, content, form.is_tentative)
    return Optional(present, Form(form.dtype, ()), form.is_tentative)
