"""Graphs as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tensmith import ir
from tensmith.graph.core import Branch, Graph, Loop, Measure, Statement, Value


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


class GraphPrinter(ir.Printer):
    def graph(self, graph: Graph) -> str:
        return "\n".join(self._region("graph", graph))

    def operand(self, value: Value) -> str:
        if value.data is None:
            return f"%{self.name(value, value.span.name)}"
        if value.data.size <= 4:
            return f"{value.dtype}({value.data.tolist()})"
        return f"${self.name(value, value.span.name)}{ir.format_shape(value.shape)}"

    def body(self, graph: Graph) -> Iterator[str]:
        for step in graph.steps:
            yield from self.statement(step) if isinstance(step, Statement) else [self.node(step)]

    def node(self, node: Value) -> str:
        assert node.op is not None
        arguments = [*map(self.operand, node.inputs)]
        arguments += [f"{name}={value}" for name, value in node.attributes.items()]
        return f"{self._declared(node)} = {node.op.__name__}({', '.join(arguments)})"

    def statement(self, statement: Statement) -> Iterator[str]:
        show = self.expression
        defined = [*map(self._declared, statement.results), *map(show, statement.symbols)]
        arguments = [*map(self.operand, statement.inputs)]
        if isinstance(statement, Measure):
            arguments += map(show, statement.values)
        elif isinstance(statement, Branch | Loop):
            arguments.append(f"condition={show(statement.condition)}")
            arguments += [f"{show(x)}=({show(a)}, {show(b)})" for x, a, b in statement.merges]
        yield f"{', '.join(defined)} = {type(statement).__name__.lower()}({', '.join(arguments)})"
        for region in statement.regions:
            yield from indented(self._region("region", region))

    def _declared(self, value: Value) -> str:
        shape = ", ".join(map(self.expression, value.shape))
        return f"{self.operand(value)}: {value.dtype}[{shape}]"

    def _region(self, keyword: str, graph: Graph) -> Iterator[str]:
        yield f"{keyword}({', '.join(map(self._declared, graph.inputs))}):"
        for test, (guard, _) in graph.guards.items():
            yield f"    assert {self.expression(test)}, {guard.message!r}"
        yield from indented(self.body(graph))
        outputs = ", ".join(f"{name!r}: {self.operand(value)}" for name, value in graph.outputs)
        yield f"    return {outputs}"
