"""What every importer does around its operators: declare inputs, and list what it lacks."""

from __future__ import annotations

from collections.abc import Mapping

from tensmith import ir
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value

MOST_NODES = 2_000_000
"""Once every function is expanded."""
MOST_NESTING = 40
"""Of function calls and subgraphs together."""

Sizes = tuple[int | str, ...]
"""A shape in which a name stands for a symbol."""
Shapes = Mapping[str, Sizes]


class Inputs:
    """The inputs that a model declares, in the shapes that the user has given."""

    def __init__(self, b: Builder, declared: Mapping[str, Sizes | None], shapes: Shapes) -> None:
        self._b, self._declared, self._shapes = b, declared, shapes
        self._symbols: dict[str, ir.Symbol] = {}
        # Pinning a named dimension of one input pins it in the others, unless they are given too.
        self._pinned: dict[int | str, int | str] = {}
        for name, shape in shapes.items():
            if name not in declared:
                names = ", ".join(map(repr, declared))
                raise ir.CompileError(
                    f"a shape is given for {name!r}, but the model's inputs are {names}"
                )
            if (old := declared[name]) is None:
                continue
            if len(old) != len(shape) or any(
                isinstance(a, int) and a != b for a, b in zip(old, shape, strict=True)
            ):
                raise ir.CompileError(
                    f"the shape {list(shape)} does not fit the input {name!r}, which is {list(old)}"
                )
            self._pinned |= dict(zip(old, shape, strict=True))

    def sizes(self, name: str, declared: Sizes | None) -> Sizes | None:
        if name in self._shapes or declared is None:
            return self._shapes.get(name)
        return tuple(self._pinned.get(size, size) for size in declared)

    def input(self, name: str, dtype: ir.DType) -> Value:
        if (sizes := self.sizes(name, self._declared[name])) is None:
            raise ir.CompileError("the model gives this input no shape; pass one in `shapes`")
        return self._b.input(name, map(self._dimension, sizes), dtype)

    def _dimension(self, size: int | str) -> ir.Dim:
        return size if isinstance(size, int) else self._symbols.setdefault(size, ir.Symbol(size))


class Missing:
    """What could not be translated. An importer goes on, so that one message can list it all."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def note(self, what: str, where: str) -> None:
        self._places.setdefault(what, {})[where] = None

    def check(self) -> None:
        lines = [
            f"\n  {what} (at {first!r}{f' and {len(more)} more' if more else ''})"
            for what, (first, *more) in self._places.items()
        ]
        if lines:
            raise ir.UnsupportedError(
                f"the model uses what Tensmith cannot compile:{''.join(lines)}"
            )
