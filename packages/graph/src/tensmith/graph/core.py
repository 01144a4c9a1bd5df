"""The graph IR: immutable values in SSA form, each the result of one operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from tensmith import ir, te
from tensmith.ir import Array, Expr, Guard, Span, TensorType

Operator: TypeAlias = Callable[..., te.Tensor]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value:
    """A tensor: the result of `op`, a constant with `data`, or else an input of the graph."""

    type: TensorType
    span: Span
    op: Operator | None = None
    inputs: tuple[Value, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    data: Array | None = None

    @property
    def shape(self) -> ir.Shape:
        return self.type.shape

    @property
    def dtype(self) -> ir.DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    def __repr__(self) -> str:
        return f"<{self.span.name}: {self.type}>"


def postorder(
    roots: Iterable[Value], enter: Callable[[Value], bool] = lambda _: True
) -> list[Value]:
    """The values that `roots` need, operands first, looking only into those to `enter`."""
    return ir.postorder(roots, lambda value: value.inputs if enter(value) else ())


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A model. It holds only what its outputs need, so dead code never exists.

    An input's name is that of its span. `guards` are the conditions on symbolic sizes that each
    run must meet, with the node that made each.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[tuple[str, Value], ...]
    guards: Mapping[Expr, tuple[Guard, Span]] = field(default_factory=dict)

    @cached_property
    def results(self) -> list[Value]:
        return [value for _, value in self.outputs]

    @cached_property
    def nodes(self) -> list[Value]:
        """The computed values, in an order in which they can run."""
        return [value for value in postorder(self.results) if value.op is not None]

    @cached_property
    def users(self) -> dict[Value, list[Value | None]]:
        """The nodes that read each value. None stands for the caller, who reads the outputs."""
        users: dict[Value, list[Value | None]] = {value: [None] for value in self.results}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users.setdefault(operand, []).append(node)
        return users

    @property
    def type(self) -> ir.FunctionType:
        results = ir.TupleType(tuple(value.type for value in self.results))
        return ir.FunctionType(tuple(value.type for value in self.inputs), results)

    def __repr__(self) -> str:
        from tensmith.graph.printer import format_graph  # which needs these classes

        return format_graph(self)
