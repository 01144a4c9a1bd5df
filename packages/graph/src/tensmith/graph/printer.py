"""Graphs as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tensmith import ir
from tensmith.graph.core import Graph, Value


class GraphPrinter(ir.Printer):
    def operand(self, value: Value) -> str:
        if value.data is None:
            return f"%{self.name(value, value.span.name)}"
        if value.data.size <= 4:
            return f"{value.dtype}({value.data.tolist()})"
        return f"${self.name(value, value.span.name)}{ir.format_shape(value.shape)}"

    def nodes(self, nodes: Iterable[Value], indent: str) -> Iterator[str]:
        for node in nodes:
            assert node.op is not None
            arguments = [*map(self.operand, node.inputs)]
            arguments += [f"{name}={value}" for name, value in node.attributes.items()]
            call = f"{node.op.__name__}({', '.join(arguments)})"
            yield f"{indent}{self.operand(node)}: {node.type} = {call}"

    def graph(self, graph: Graph, body: Iterable[str]) -> str:
        inputs = ", ".join(f"{self.operand(value)}: {value.type}" for value in graph.inputs)
        guards = [
            f"    assert {test}, {guard.message!r}" for test, (guard, _) in graph.guards.items()
        ]
        lines = [f"graph({inputs}):", *guards, *body]
        outputs = ", ".join(f"{name!r}: {self.operand(value)}" for name, value in graph.outputs)
        return "\n".join([*lines, f"    return {outputs}"])


def format_graph(graph: Graph) -> str:
    printer = GraphPrinter()
    return printer.graph(graph, printer.nodes(graph.nodes, "    "))
