"""What a converter is.

A converter is a function of a `Context`, then the node's inputs by position, then its attributes
by keyword. Its signature says which attributes it understands, and any other is refused. An
attribute that holds a graph arrives as a `Subgraph`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, get_type_hints

import onnx
from tensmith import ir
from tensmith.frontends.onnx.context import Context
from tensmith.graph import Builder, Operand
from tensmith.graph.context import numbers, one_of

__all__ = [
    "CONVERTERS",
    "Context",
    "Converter",
    "Subgraph",
    "attributes_of",
    "converts",
    "numbers",
    "one_of",
]

Results = Operand | Sequence[Operand | None]
_F = TypeVar("_F", bound=Callable[..., Results])


class Subgraph(Protocol):
    proto: onnx.GraphProto

    def __call__(self, builder: Builder, inputs: Sequence[Operand]) -> list[Operand]:
        """Adds its nodes, and gives its outputs."""


class Converter:
    def __init__(self, function: Callable[..., Results], *, exact: bool) -> None:
        self.function, self.signature, self.exact = function, inspect.signature(function), exact
        # An attribute is a float32, and so is its default, which shows in float64.
        self._defaults = {
            name: ir.const(formal.default, ir.FLOAT32).value
            for name, formal in self.signature.parameters.items()
            if formal.kind is formal.KEYWORD_ONLY and isinstance(formal.default, float)
        }

    def refuse_unknown(self, operator: str, attributes: Iterable[str]) -> None:
        known = self.signature.parameters.keys() - {"c"}
        if unknown := [name for name in attributes if name not in known]:
            raise ir.UnsupportedError(f"the attribute {', '.join(unknown)} of {operator}")

    def convert(
        self, c: Context, inputs: Sequence[Operand | None], attributes: Mapping[str, Any]
    ) -> Sequence[Operand | None]:
        try:
            self.signature.bind(c, *inputs, **attributes)
        except TypeError as error:
            raise ir.CompileError(f"the node is not valid ONNX: {error}") from None
        results = self.function(c, *inputs, **{**self._defaults, **attributes})
        return results if isinstance(results, Sequence) else [results]


CONVERTERS: dict[str, Converter] = {}
"""By operator. One outside the standard domain has its domain and a dot before its name."""


def converts(*operators: str, exact: bool = False) -> Callable[[_F], _F]:
    """Registers a converter.

    Unless it is `exact`, it gets tensors of narrow types widened, and its results are narrowed.
    """

    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(operators, Converter(function, exact=exact)))
        return function

    return register


def attributes_of(other: Callable[..., Results]) -> Callable[[_F], _F]:
    """Declares that a converter's `**` parameter stands for the attributes of `other`, no more."""
    formals, hints = inspect.signature(other).parameters.values(), get_type_hints(other)
    attributes = [formal for formal in formals if formal.kind is formal.KEYWORD_ONLY]

    def declare(function: _F) -> _F:
        *own, rest = inspect.signature(function).parameters.values()
        del function.__annotations__[rest.name]
        function.__annotations__.update({formal.name: hints[formal.name] for formal in attributes})
        vars(function)["__signature__"] = inspect.Signature([*own, *attributes])
        return function

    return declare
