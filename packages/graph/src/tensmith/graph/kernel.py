"""Fused groups of nodes, and their translation to the loop IR."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass

from tensmith import ir, te, tir, topi
from tensmith.graph.core import Graph, Statement, Value
from tensmith.graph.definition import Kind, definition_of, kind_of
from tensmith.graph.printer import GraphPrinter, indented


def storage(value: Value, computed: Container[Value] = ()) -> Value:
    """The value whose bytes `value` is, seen through any reshapes that are not `computed`."""
    while len(value.inputs) == 1 and value not in computed and kind_of(value) is Kind.RESHAPE:
        value = value.inputs[0]
    return value


def _is_immediate(value: Value) -> bool:
    return value.data is not None and value.data.size == 1


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """Nodes that become one native function. It reads `operands` and stores the last node."""

    nodes: tuple[Value, ...]
    operands: tuple[Value, ...]

    @property
    def result(self) -> Value:
        return self.nodes[-1]

    @property
    def arguments(self) -> list[Value]:
        """The operands that are passed in memory. Constants of one element become literals."""
        return [value for value in self.operands if not _is_immediate(value)]

    @property
    def name(self) -> str:
        """The operators that do the work."""
        working = [node for node in self.nodes if kind_of(node) > Kind.VIEW] or self.nodes
        return "+".join(dict.fromkeys(node.op.__name__ for node in working if node.op))

    @property
    def recipe(self) -> Hashable:
        """Equal for kernels that have the same `function`, and quicker to find than that."""
        position = {value: at for at, value in enumerate((*self.operands, *self.nodes))}
        operands = [
            (x.type, x.data is not None and (not _is_immediate(x) or x.data.tobytes()))
            for x in self.operands
        ]
        nodes = [(definition_of(node), *[position[x] for x in node.inputs]) for node in self.nodes]
        return (*operands, *nodes)

    def checked_nodes(self) -> list[Value]:
        """The nodes that can fail at run time."""
        return [
            node
            for node in self.nodes
            if any(tir.can_fail(stage.statement) for stage in definition_of(node).stages)
        ]

    def function(self) -> tir.Function:
        """The unscheduled function from `arguments` to `result`."""
        tensors: dict[Value, te.Tensor] = {}
        for value in self.operands:
            if value.data is not None and _is_immediate(value):
                number = ir.const(value.data.flat[0], value.dtype)
                tensors[value] = topi.full(shape=value.shape, value=number)
            else:
                known = value.data is not None
                name = "weights" if known else "x"
                tensors[value] = te.placeholder(value.shape, value.dtype, name, constant=known)
        for node in self.nodes:
            assert node.op is not None
            tensors[node] = node.op(*[tensors[x] for x in node.inputs], **node.attributes)
        return te.function([tensors[x] for x in self.arguments], [tensors[self.result]], self.name)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class FusedGraph:
    """A graph, with kernels that compute it in order, and the same for its statements' regions."""

    graph: Graph
    kernels: tuple[Kernel, ...]
    regions: Mapping[Graph, FusedGraph]

    @property
    def steps(self) -> list[Kernel | Statement]:
        kernels = {kernel.result: kernel for kernel in self.kernels}
        return [
            step if isinstance(step, Statement) else kernels[step]
            for step in self.graph.steps
            if isinstance(step, Statement) or step in kernels
        ]

    def __repr__(self) -> str:
        return _Printer(self).graph(self.graph)


class _Printer(GraphPrinter):
    def __init__(self, fused: FusedGraph) -> None:
        super().__init__()
        self._fused = {fused.graph: fused}

    def body(self, graph: Graph) -> Iterator[str]:
        self._fused |= self._fused[graph].regions
        for step in self._fused[graph].steps:
            if isinstance(step, Statement):
                yield from self.statement(step)
            else:
                yield f"kernel {step.name}:"
                yield from indented(map(self.node, step.nodes))
