"""The graph IR: immutable values in SSA form, and the few statements that order them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from tensmith import ir, te
from tensmith.ir import Array, Dim, Expr, Guard, Span, Symbol, TensorType

Operator: TypeAlias = Callable[..., te.Tensor]

RUN, ENTROPY = Symbol("run"), Symbol("entropy")
"""What random numbers are made from: how often the model has run before, and fresh noise."""

LARGEST_SIZE = 1 << 48
"""No machine addresses more elements, and offsets into so many are still far from overflowing."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value:
    """A tensor: the result of `op`, a constant with `data`, an input, or a statement's result."""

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


class Merge(NamedTuple):
    """A symbol that has one of two values, according to the way by which control arrives."""

    symbol: Symbol
    first: Dim
    second: Dim


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    """What the host does between kernels. It defines `results` and `symbols` for all that follows.

    To the nodes around it, its inputs are like outputs of the graph and its results like inputs,
    so a pass need not know of statements at all.
    """

    span: Span
    inputs: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()
    symbols: tuple[Symbol, ...] = ()
    regions: tuple[Graph, ...] = ()
    """Graphs that see the symbols defined so far, and are given the statement's `inputs`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Measure(Statement):
    """Gives each symbol an element of an int64 tensor, or else one of `values`.

    A number beyond `LARGEST_SIZE` becomes that. One below its symbol's bound fails the run.
    """

    values: tuple[Expr, ...] = ()
    complaint: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Append(Statement):
    """Joins two vectors, in time that is proportional to the second where the first has room."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Branch(Statement):
    """Runs the first region if the condition holds, and the second if not."""

    condition: Expr
    merges: tuple[Merge, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Statement):
    """Runs its region while the condition holds.

    The first inputs, as many as there are results, are replaced by the region's outputs after each
    iteration, as each merge's first value is by its second. The results are what they are at last.
    """

    condition: Expr
    merges: tuple[Merge, ...]


class Port(NamedTuple):
    """An input or output as its caller sees it. `containers` says which tensors stand for it."""

    name: str
    is_optional: bool = False
    is_sequence: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A model. It holds only the nodes that its statements and outputs need.

    An input's name is that of its span. `guards` are the conditions on symbolic sizes that each
    run must meet, with the node that made each. `ports` groups the inputs and the outputs, if
    some are not plain tensors.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[tuple[str, Value], ...]
    guards: Mapping[Expr, tuple[Guard, Span]] = field(default_factory=dict)
    statements: tuple[Statement, ...] = ()
    ports: tuple[tuple[Port, ...], tuple[Port, ...]] | None = None
    frozen: tuple[str, ...] = ()
    """The source model's inputs that became constants, because it has values for them."""
    nesting: Mapping[str, Any] | None = None
    """How a call's arguments and result hold the tensors, as `tensmith.runtime.nesting` says."""

    @cached_property
    def results(self) -> list[Value]:
        return [value for _, value in self.outputs]

    @cached_property
    def roots(self) -> list[Value]:
        """The values that something other than a node reads."""
        return [*(x for statement in self.statements for x in statement.inputs), *self.results]

    @cached_property
    def steps(self) -> list[Value | Statement]:
        """The computed values and the statements, in an order in which they can run."""
        roots: list[Value | Statement] = [*self.statements, *self.results]
        steps = ir.postorder(roots, lambda step: step.inputs)
        return [step for step in steps if isinstance(step, Statement) or step.op is not None]

    @cached_property
    def nodes(self) -> list[Value]:
        return [step for step in self.steps if isinstance(step, Value)]

    @cached_property
    def users(self) -> dict[Value, list[Value | None]]:
        """The nodes that read each value. None stands for a statement, or for the caller."""
        users: dict[Value, list[Value | None]] = {value: [None] for value in self.roots}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users.setdefault(operand, []).append(node)
        return users

    @property
    def type(self) -> ir.FunctionType:
        results = ir.TupleType(tuple(value.type for value in self.results))
        return ir.FunctionType(tuple(value.type for value in self.inputs), results)

    def with_regions(self, change: Callable[[Graph], Graph]) -> Graph:
        statements = tuple(
            dataclasses.replace(statement, regions=tuple(map(change, statement.regions)))
            for statement in self.statements
        )
        return dataclasses.replace(self, statements=statements) if statements else self

    def __repr__(self) -> str:
        from tensmith.graph.printer import GraphPrinter  # which needs these classes

        return GraphPrinter().graph(self)
