"""What a program takes and gives: how its tensors are nested, and which sizes it is valid for."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tensmith import ir
from tensmith.frontends.torch.sizes import UnknownNameError, evaluate
from tensmith.graph import Context, Value
from tensmith.runtime.nesting import Tree, nest

TENSOR: Tree = ["tensor", None]

Formulas: TypeAlias = tuple[int | str, ...] | str
"""A tensor's shape, or an integer that may vary, in terms of PyTorch's symbols."""

_LEAST_TRACED_SIZE = 2
"""PyTorch traces a dimension as if it were no smaller, and then lets it be."""


def container(kind: str, context: Any, items: list[Tree]) -> Tree:
    """The tree for a node of one of PyTorch's, from the name of its class and its context."""
    keys = context[-1] if kind == "defaultdict" else context
    if isinstance(keys, list) and len(keys) == 2 and isinstance(keys[0], list):
        keys = keys[0]  # a dataclass lists its fields, and then those that are None
    if not isinstance(keys, list) or len(keys) != len(items):
        return ["list" if kind == "list" else "tuple", items]
    if not all(isinstance(key, str | int) for key in keys):
        raise ir.UnsupportedError("an input or output is a dict whose keys are not str or int")
    return ["dict", [[key, item] for key, item in zip(keys, items, strict=True)]]


def tree_of(spec: Any, leaves: Iterator[Tree]) -> Tree:
    if spec.is_leaf():
        return next(leaves)
    items = [tree_of(child, leaves) for child in spec.children()]
    return container(spec.type.__name__, spec.context, items)


def arguments_of(tree: Tree, names: Sequence[str] | None) -> Tree:
    """Pairs of a name and a tree, from the tree of `(args, kwargs)`."""
    (_, positional), (_, keywords) = tree[1]
    labels = itertools.chain(names or (), map("input_{}".format, itertools.count(len(names or ()))))
    return [*([name, item] for item, name in zip(positional, labels, strict=False)), *keywords]


def tensor_names(tree: Tree, prefix: str = "") -> Iterator[str]:
    """For each tensor, the keys and positions that lead to it, joined by dots."""
    kind, content = tree
    if kind == "tensor":
        yield prefix
    elif kind != "constant":
        for key, item in content if kind == "dict" else enumerate(content):
            yield from tensor_names(item, f"{prefix}.{key}" if prefix else str(key))


class Limit(NamedTuple):
    """A condition on sizes that tracing does not record."""

    formula: str
    places: Mapping[str, tuple[str, int]]
    """The input and the axis for each name in the formula."""
    message: str

    def enforce(self, c: Context, inputs: Mapping[str, Value]) -> None:
        sizes = {x: inputs[name].shape[axis] for x, (name, axis) in self.places.items()}
        with contextlib.suppress(UnknownNameError):  # as in `Interface.enforce`
            c.require(evaluate(self.formula, sizes), self.message)


@dataclass(frozen=True)
class Interface:
    arguments: Tree
    result: Tree
    sizes: Sequence[Formulas]
    """Of each input."""
    ranges: Mapping[str, tuple[int | None, int | None]]
    conditions: Sequence[str]
    """What tracing assumed: of symbols, or of the arguments, which are `L`."""

    @property
    def input_names(self) -> list[str]:
        return list(tensor_names(["dict", self.arguments]))

    @property
    def output_names(self) -> list[str]:
        return list(tensor_names(self.result, "" if self.result[0] == "dict" else "output"))

    @property
    def nesting(self) -> dict[str, Any] | None:
        """None if a call takes and gives its tensors as any model's does."""
        count = len(self.output_names)
        is_plain = self.result == (TENSOR if count == 1 else ["tuple", [TENSOR] * count])
        if is_plain and all(tree == TENSOR for _, tree in self.arguments):
            return None
        return {"arguments": self.arguments, "result": self.result}

    def enforce(self, c: Context, inputs: Sequence[Value | ir.Dim]) -> None:
        """Adds guards, so that the model refuses the sizes for which the trace does not hold."""
        symbols = self._symbols(c, inputs)
        for name, (least, most) in self.ranges.items():
            if (size := symbols.get(name)) is not None:
                low = least if least is not None and least > _LEAST_TRACED_SIZE else None
                _require(c, low is None or size >= low, f"{size} must be at least {low}")
                _require(c, most is None or size <= most, f"{size} must be at most {most}")
        names = {**symbols, "L": self._locals(inputs)}
        for text in self.conditions:
            if ".stride()" in text or ".storage_offset()" in text:
                continue  # inputs are made dense
            try:
                condition = evaluate(text, names)
            except UnknownNameError:
                continue  # it is of a size that depends on data, and a node checks it
            _require(c, condition, f"{condition} must hold")

    def _symbols(self, c: Context, inputs: Sequence[Value | ir.Dim]) -> dict[str, ir.Expr]:
        formulas = [n for x in self.sizes for n in ((x,) if isinstance(x, str) else x)]
        sizes = [n for x in inputs for n in (x.shape if isinstance(x, Value) else (x,))]
        pairs = zip(formulas, sizes, strict=True)
        symbols: dict[str, ir.Expr] = {}
        for formula, size in sorted(pairs, key=lambda pair: len(str(pair[0]))):
            try:
                evaluate(str(formula), symbols)
            except UnknownNameError as unknown:  # a dimension is linear in one symbol
                name = unknown.name
                zero, one = (evaluate(str(formula), {**symbols, name: n}) for n in (0, 1))
                symbols[name] = (size - zero) // (one - zero)
            expected = evaluate(str(formula), symbols)
            _require(c, ir.equal(expected, size), f"{size} must be {expected}")
        return symbols

    def _locals(self, inputs: Sequence[Value | ir.Dim]) -> dict[str, Any]:
        """The arguments under each name that PyTorch's ways of tracing give them."""
        named: dict[str, Any] = nest(["dict", self.arguments], inputs)
        starred: dict[str, list[Any]] = {}
        for name, x in named.items():
            stem, _, number = name.rpartition("_")
            if number.isdecimal():
                starred.setdefault(stem, []).append(x)
        leaves = _leaves([*named.values()])
        return {"args": [*named.values()], "kwargs": named, "flat_args": leaves} | starred | named


def _leaves(x: Any) -> list[Any]:
    if not isinstance(x, dict | list | tuple):
        return [x]
    return [leaf for item in (x.values() if isinstance(x, dict) else x) for leaf in _leaves(item)]


def _require(c: Context, condition: ir.Operand, what: str) -> None:
    c.require(condition, f"{what}, as PyTorch assumed when it traced the model")
