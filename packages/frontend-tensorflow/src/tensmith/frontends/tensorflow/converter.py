"""What a converter is.

A converter is a function of a `Context`, then the node's inputs by position, then its attributes
by keyword. Any other attribute must have its default, or be one that cannot change a result. Its
results are cast to the types that the node declares.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tensmith import graph
from tensmith.frontends.tensorflow.nodes import Body, Node
from tensmith.frontends.tensorflow.operands import Operand, Table, Variable
from tensmith.graph import Builder

Results = Operand | Sequence[Operand]
_F = TypeVar("_F", bound=Callable[..., Results])


@dataclass(frozen=True, slots=True)
class Context(graph.Context):
    node: Node
    resources: dict[str, Variable | Table]
    """By the names of the nodes that make them."""
    is_restoring: bool
    """Whether this is the part of a SavedModel that gives its variables their values."""


class Function(Protocol):
    """An attribute that names a function."""

    @property
    def body(self) -> Body: ...

    def __call__(self, b: Builder, inputs: Sequence[Operand]) -> list[Operand]:
        """Adds its nodes, and gives its results."""


class Converter:
    def __init__(self, function: Callable[..., Results], *, raw: bool) -> None:
        self.function, self.raw = function, raw
        formals = inspect.signature(function).parameters.values()
        self.attributes = {x.name for x in formals if x.kind is x.KEYWORD_ONLY}


CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, raw: bool = False) -> Callable[[_F], _F]:
    """Registers a converter. Unless it is `raw`, it gets only tensors, with narrow ones widened."""

    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(operators, Converter(function, raw=raw)))
        return function

    return register
