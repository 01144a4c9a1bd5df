"""A model as the steps of its host function, whatever it was written as.

Here a `Value` names a place in memory, which steps may write more than once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tensmith import ir, tir
from tensmith.graph import Merge, Port, Value
from tensmith.ir import Dim, Expr, Guard, Span, Symbol
from tensmith.ir.pairs import Dot

_FEWEST_SHARED_TERMS = 1 << 17
_TERMS_PER_ELEMENT = 3
"""Making and storing an element takes as long as adding this many terms to a sum."""


@dataclass(frozen=True, slots=True, eq=False)
class Launch:
    """One call. `tensors` has the value for each of the function's parameters."""

    function: tir.Function
    tensors: tuple[Value, ...]
    spans: tuple[Span, ...]
    failure: str
    """What it means if one of the function's checks fails."""

    @property
    def flops(self) -> Dim:
        """The arithmetic that the function's blocks ask for, counting one for a plain element."""
        total: Dim = 0
        for block in tir.statements(self.function.body):
            if isinstance(block, tir.Block) and block.value.dtype.is_float:
                totals = ir.find(tir.Reduce, block.value)
                known = all(x.scope == "constant" for x in tir.buffers(block.value))
                if totals and not known:
                    term = totals[0].term
                    per_term = 4 if isinstance(term, Dot) else 1 + ir.is_op(term, ir.ops.MUL)
                    taps = ir.product(map(tir.extent, totals[0].axes))
                    total += block.buffer.type.size * taps * per_term
                elif not known and not isinstance(block.value, tir.Load):
                    total += block.buffer.type.size
        return total

    @property
    def is_brief(self) -> Expr:
        """Whether waking other threads would take longer than the work that it could spare."""
        terms: Dim = 0
        for block in tir.statements(self.function.body):
            if not isinstance(block, tir.Block | tir.Seq | tir.Allocate):
                return ir.FALSE  # loops that are written by hand cut their own tasks
            if isinstance(block, tir.Block) and any(
                x.scope != "constant" for x in tir.buffers(block.value)
            ):
                taps = [tir.extent(k) for x in ir.find(tir.Reduce, block.value) for k in x.axes]
                terms += block.buffer.type.size * (_TERMS_PER_ELEMENT + ir.product(taps))
        return ir.FALSE if isinstance(terms, int) else terms < _FEWEST_SHARED_TERMS


@dataclass(frozen=True, slots=True, eq=False)
class Define:
    """Gives symbols the elements of a tensor, or else `values`, as `graph.Measure` describes."""

    symbols: tuple[Symbol, ...]
    tensors: tuple[Value, ...]
    values: tuple[Expr, ...]
    failure: str


@dataclass(frozen=True, slots=True, eq=False)
class Transfer:
    """Puts `size` bytes from the start of `source` into `target`, after `kept` bytes of its own."""

    source: Value
    target: Value
    size: Dim
    kept: Dim | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Choose:
    span: Span
    condition: Expr
    merges: tuple[Merge, ...]
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    span: Span
    condition: Expr
    merges: tuple[Merge, ...]
    body: tuple[Step, ...]


Step: TypeAlias = Launch | Guard | Define | Transfer | Choose | Repeat


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps and all those inside them, in the order of the code."""
    for step in steps:
        yield step
        if isinstance(step, Choose | Repeat):
            yield from walk(step.body if isinstance(step, Repeat) else step.then + step.otherwise)


def tensors_of(step: Step) -> tuple[Value, ...]:
    """The tensors that a step itself reads or writes."""
    if isinstance(step, Transfer):
        return step.source, step.target
    return step.tensors if isinstance(step, Launch | Define) else ()


class Output(NamedTuple):
    name: str
    type: ir.TensorType
    tensor: Value
    """Its own, which a launch writes, unless its shape depends on data."""


@dataclass(frozen=True, slots=True, repr=False)
class Program:
    inputs: tuple[Value, ...]
    outputs: tuple[Output, ...]
    steps: tuple[Step, ...]
    late: frozenset[Symbol] = frozenset()
    """The symbols that do not follow from the shapes of the inputs."""
    ports: tuple[tuple[Port, ...], tuple[Port, ...]] | None = None

    @property
    def launches(self) -> list[Launch]:
        return [step for step in walk(self.steps) if isinstance(step, Launch)]

    def is_early(self, *sizes: Dim) -> bool:
        """Whether the sizes are known before anything runs."""
        return all(isinstance(size, int) or self.late.isdisjoint(size.free) for size in sizes)

    def __repr__(self) -> str:
        distinct = {ir.structural_hash(step.function): step.function for step in self.launches}
        return "\n\n".join(map(str, distinct.values()))
