"""Shapes, and the types of tensors, tuples and functions."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensmith.ir import index
from tensmith.ir.dtype import INDEX, DType
from tensmith.ir.errors import TypeCheckError
from tensmith.ir.expr import Const, Dim, Expr, Operand, Symbol
from tensmith.ir.scalar import as_expr, prove
from tensmith.ir.traversal import find, substitute

Shape: TypeAlias = tuple[Dim, ...]

_ALIGNMENT = 64


def as_dim(size: Dim) -> Dim:
    """The canonical form of a size, so that equal sizes compare equal."""
    if not isinstance(size, Expr):
        return operator.index(size)
    if size.dtype is not INDEX:
        raise TypeCheckError(f"a size must be an index, not {size.dtype}; cast it to 'index'")
    return int(size.lo) if size.lo == size.hi else size


def as_shape(sizes: Iterable[Dim]) -> Shape:
    return tuple([as_dim(size) for size in sizes])


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return as_dim(total)


def ceildiv(size: Dim, divisor: Dim) -> Dim:
    return as_dim((size + divisor - 1) // divisor)


def aligned(size: Dim) -> Dim:
    """A number of bytes, rounded up so that what follows starts on a cache line."""
    return as_dim(ceildiv(size, _ALIGNMENT) * _ALIGNMENT)


def ravel(indices: Sequence[Operand], shape: Sequence[Dim]) -> Expr:
    """The row-major position of an element."""
    parts, step = [], as_expr(1)
    for position, size in zip(reversed(indices), reversed(shape), strict=True):
        if isinstance(step, Const):
            parts.append((as_expr(position), step.value))
        else:
            parts.append((step * position, 1))
        step = step * size
    return index.linear(parts)


def unravel(position: Expr, shape: Sequence[Dim]) -> tuple[Expr, ...]:
    """The indices of the element at a row-major position, which must lie within the shape."""
    indices = []
    for size in reversed(shape[1:]):
        indices.append(position % size)
        position = position // size
    return (position, *reversed(indices)) if shape else ()


def symbols(sizes: Iterable[Dim]) -> list[Symbol]:
    """The symbols in `sizes`, in order of first use."""
    return find(Symbol, *[size for size in sizes if isinstance(size, Expr)])


def estimate(size: Dim, typical: int = 96) -> int:
    """`size` if each symbol were `typical`. Heuristics may use it; correctness must not."""
    if isinstance(size, int):
        return size
    value = substitute(size, dict.fromkeys(symbols([size]), typical))
    return max(int(min(value.hi, 2**62)), 1)


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@dataclass(frozen=True, slots=True)
class Guard:
    """A condition on symbolic sizes that could not be proven, and is checked on each run."""

    condition: Expr
    message: str


def require(condition: Operand, message: str) -> tuple[Guard, ...]:
    """No guard if the condition is proven, an error if it is refuted, and otherwise a guard."""
    verdict = prove(condition)
    if verdict is False:
        raise TypeCheckError(message)
    return () if verdict else (Guard(as_expr(condition), message),)


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def bytes(self) -> Dim:
        return as_dim(self.size * self.dtype.bytes)

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


@dataclass(frozen=True, slots=True)
class TupleType:
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


@dataclass(frozen=True, slots=True)
class FunctionType:
    parameters: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"{TupleType(self.parameters)} -> {self.result}"


Type: TypeAlias = TensorType | TupleType | FunctionType
