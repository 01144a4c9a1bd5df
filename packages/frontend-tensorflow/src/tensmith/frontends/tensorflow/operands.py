"""What flows along a TensorFlow graph besides tensors. None of it outlasts the import."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tensmith import ir
from tensmith.graph import Builder, Value
from tensmith.ir import Array, Dim


@dataclass(eq=False)
class Variable:
    """It is read when it is first needed, so an optimizer's state never is."""

    name: str
    load: Callable[[], Array] | None = None
    _value: Value | None = None

    def read(self, b: Builder) -> Value:
        if self.load is None:
            raise ir.CompileError(
                f"the variable {self.name!r} has no value; freeze the graph, or give its SavedModel"
            )
        self._value = self._value or b.constant(self.load())
        return self._value


@dataclass(eq=False)
class Table:
    """A hash table. `export` gives its keys and its values, from the codes of their types."""

    export: Callable[[int, int], tuple[Array, Array]] | None = None


@dataclass(frozen=True)
class Checkpoint:
    """It stands for the name of the file that a SavedModel restores its variables from."""

    read: Callable[[str], Array]


@dataclass(frozen=True)
class Opaque:
    """What may be passed around, like an assertion's message, but not computed with."""

    kind: str
    texts: tuple[str, ...] = ()
    """Its elements, if it is a constant."""


@dataclass(frozen=True)
class Complex:
    parts: Value
    """Its last axis holds the real and the imaginary part."""


@dataclass(frozen=True)
class TensorList:
    """Tensors of one shape. One that has not been set is zeros."""

    dtype: ir.DType
    length: Dim
    stack: Value | None = None
    """None if nothing has been set, in which case the shape may not be known yet."""


@dataclass(frozen=True)
class Sink:
    """A list in a loop that is assumed to do nothing with it but set one element after another."""

    loop: object
    place: int
    """In the loop's state."""
    region: Builder
    before: TensorList
    first: Dim = 0
    item: Value | None = None
    grows: bool = False


class NoSinkError(Exception):
    """The assumption about the sink that is its argument does not hold."""


Operand: TypeAlias = Value | Variable | Table | Checkpoint | Opaque | Complex | TensorList | Sink


def tensor(b: Builder, x: Operand) -> Value:
    match x:
        case Value():
            return x
        case Variable():
            return x.read(b)
        case Opaque():
            raise ir.UnsupportedError(x.kind)
        case Complex():
            raise ir.UnsupportedError("complex numbers, other than to and from a Fourier transform")
        case Sink():
            raise NoSinkError(x)
    raise ir.UnsupportedError("a list or a table in the place of a tensor")
