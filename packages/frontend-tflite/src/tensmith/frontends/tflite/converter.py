"""What a converter is.

A converter is a function of a `Context`, then the operation's inputs by position, then its options
by keyword. An option that its signature lacks is refused. An option that names a subgraph arrives
as a `Callee`. An input is a `Value`, unless the parameter's annotation allows something else.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, get_type_hints

from tensmith import graph, ir
from tensmith.frontends.tflite.model import Subgraph, Tensor, element_type
from tensmith.graph import Builder, Value


@dataclass(frozen=True)
class Handle:
    """A variable, by its container and name."""

    key: tuple[str, str]


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value


@dataclass(frozen=True)
class State:
    """What a recurrent layer starts from: zeros, as in an interpreter that has just been made."""


Operand: TypeAlias = Value | Handle | Complex | State
_Results = Operand | Sequence[Operand]
_F = TypeVar("_F", bound=Callable[..., _Results])


@dataclass
class Variables:
    values: dict[Handle, Value]
    is_initializing: bool = False


@dataclass(frozen=True, slots=True)
class Context(graph.Context):
    outputs: tuple[Tensor, ...]
    variables: Variables

    def dtype(self, output: int = 0) -> ir.DType:
        """The type that the model declares for a result."""
        self.require(output < len(self.outputs), "it has too few outputs")
        return element_type(self.outputs[output].type)


class Callee(Protocol):
    subgraph: Subgraph

    def __call__(self, builder: Builder, inputs: Sequence[Operand]) -> list[Operand]:
        """Adds its nodes, and gives its outputs."""


class Converter:
    def __init__(self, function: Callable[..., _Results], *, exact: bool) -> None:
        self.function, self.signature, self.exact = function, inspect.signature(function), exact

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        return get_type_hints(getattr(self.function, "func", self.function))

    def unknown(self, options: Mapping[str, Any]) -> list[str]:
        formals = self.signature.parameters.values()
        return sorted(options.keys() - {x.name for x in formals if x.kind is x.KEYWORD_ONLY})

    def convert(
        self, c: Context, inputs: Sequence[Operand | None], options: Mapping[str, Any]
    ) -> Sequence[Operand]:
        try:
            bound = self.signature.bind(c, *inputs, **options)
        except TypeError as error:
            raise ir.CompileError(f"the operation is not valid: {error}") from None
        for name, given in list(bound.arguments.items())[1:]:
            for x in () if name in options else given if isinstance(given, tuple) else [given]:
                if not isinstance(x, self._annotations[name]):
                    raise _misfit(x, name, c.builder.span)
        results = self.function(*bound.args, **bound.kwargs)
        return results if isinstance(results, Sequence) else [results]


def _misfit(x: Operand | None, name: str, span: ir.Span) -> ir.CompileError:
    if isinstance(x, Complex | State):
        what = "complex numbers" if isinstance(x, Complex) else "state that lasts between runs"
        return ir.UnsupportedError(f"{span.operator} on {what}")
    return ir.TypeCheckError(f"its input {name!r} is {'of the wrong kind' if x else 'left out'}")


CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, exact: bool = False) -> Callable[[_F], _F]:
    """Registers a converter.

    Unless it is `exact`, it gets tensors of narrow types widened, and its results are narrowed.
    """

    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(operators, Converter(function, exact=exact)))
        return function

    return register


def on_parts(x: Value | Complex, move: Callable[[Value], Value]) -> Value | Complex:
    """An operator that only moves elements, on real numbers or on each part of complex ones."""
    return move(x) if isinstance(x, Value) else Complex(move(x.real), move(x.imaginary))
