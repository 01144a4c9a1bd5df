"""OpenCL C as it is written: types, literals, and nested scopes of values that never change."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tensmith import ir
from tensmith.ir import DType, Expr, narrow

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_SUFFIXES = {"uint": "U", "long": "L", "ulong": "UL", "float": "f"}


@dataclass(slots=True, eq=False)
class Scope:
    """What lies between two braces."""

    depth: int = 0
    lines: list[str | Scope] = field(default_factory=list)
    is_open: bool = True

    def text(self) -> Iterator[str]:
        for line in self.lines:
            if isinstance(line, Scope):
                yield from line.text()
            else:
                yield "  " * (self.depth + 1) + line


class Value(NamedTuple):
    """A variable of `scope`, or else a literal."""

    text: str
    type: str
    scope: Scope | None = None

    @property
    def is_visible(self) -> bool:
        return self.scope is None or self.scope.is_open

    def to(self, type: str) -> str:
        return self.text if type == self.type else f"({type}){self.text}"

    def __str__(self) -> str:
        return self.text


def type_of(dtype: DType) -> str:
    """A narrow type is held as its bits."""
    if dtype is ir.HANDLE:
        raise ir.UnsupportedError("an OpenCL kernel cannot compute with addresses")
    if dtype is ir.BOOL:
        return "bool"
    if dtype.is_narrow or dtype.kind == "uint":
        return f"u{_INTEGERS[dtype.bytes]}"
    return ("float", "double")[dtype is ir.FLOAT64] if dtype.is_float else _INTEGERS[dtype.bytes]


def stored_as(dtype: DType) -> str:
    return "uchar" if dtype is ir.BOOL else type_of(dtype)


def index_type(size: float) -> str:
    """The type for indices up to `size` either side of 0. A loop counter goes one further."""
    return "int" if size < 2**31 - 1 else "long"


def magnitude(index: Expr) -> float:
    """Arithmetic on data can overflow, so its bounds prove nothing."""
    is_data = any(not isinstance(x, ir.Var) or x.lo == -math.inf for x in index.free)
    return math.inf if is_data else max(-index.lo, index.hi)


def type_for(node: Expr) -> str:
    return index_type(magnitude(node)) if node.dtype is ir.INDEX else type_of(node.dtype)


def literal(number: float, dtype: DType) -> Value:
    type = index_type(abs(number)) if dtype is ir.INDEX else type_of(dtype)
    suffix = _SUFFIXES.get(type, "")
    if dtype.is_narrow:
        text = hex(narrow.encoding(number, dtype))
    elif not dtype.is_float:
        whole = int(number)
        if dtype is ir.INDEX:  # a bound that nothing reaches may not fit
            whole = (whole + 2**63) % 2**64 - 2**63
        # C has no negative literals, and the least integer has no positive twin.
        text = f"{whole + 1}{suffix} - 1" if whole in (-(2**31), -(2**63)) else f"{whole}{suffix}"
    elif math.isfinite(number):
        digits, _, exponent = float(number).hex().partition("p")
        text = f"{digits.rstrip('0')}p{exponent}{suffix}"
    else:
        text = f"as_{type}({literal(narrow.encoding(number, dtype), narrow.storage(dtype))})"
    return Value(f"({text})" if text.startswith("-") else text, type)


class Writer:
    """Names everything itself, so that no text of a model reaches the source."""

    def __init__(self) -> None:
        self.outermost = self.scope = Scope()
        self.types: set[str] = set()
        self._numbers = itertools.count()
        self._defined: dict[Hashable, Value] = {}

    def variable(self, prefix: str, type: str, scope: Scope | None = None) -> Value:
        self.types.add(type)
        return Value(f"{prefix}{next(self._numbers)}", type, scope or self.scope)

    def write(self, *lines: str | Scope) -> None:
        self.scope.lines += lines

    @contextmanager
    def nested(self) -> Iterator[Scope]:
        """A scope for the caller to `write` afterwards: what is hoisted meanwhile comes first."""
        outer = self.scope
        self.scope = inner = Scope(outer.depth + 1)
        yield inner
        inner.is_open, self.scope = False, outer

    def define(self, type: str, text: str, operands: Iterable[Value] = ()) -> Value:
        """An expression that cannot trap, computed once and as far out as its operands allow."""
        scopes = [x.scope for x in operands if x.scope is not None]
        scope = max(scopes, key=lambda scope: scope.depth, default=self.outermost)
        return self._once((type, text), type, text, scope)

    def read(self, type: str, element: str, version: Hashable) -> Value:
        """An element of memory, which is read again only for another `version` of its contents."""
        return self._once((type, element, version), type, element, self.scope)

    def _once(self, key: Hashable, type: str, text: str, scope: Scope) -> Value:
        value = self._defined.get(key)
        if value is None or not value.is_visible:
            value = self._defined[key] = self.variable("v", type, scope)
            scope.lines.append(f"{type} {value} = {text};")
        return value
