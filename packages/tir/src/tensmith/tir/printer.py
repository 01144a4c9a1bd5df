"""The loop IR as Python-like text."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator

from tensmith import ir
from tensmith.ir import Expr, Var
from tensmith.tir import stmt as s
from tensmith.tir.buffer import Buffer, Load, Reduce, extent
from tensmith.tir.traversal import expressions


def format_function(function: s.Function) -> str:
    printer = _Printer()
    params = ", ".join(map(printer.declare, function.params))
    returns = f" -> {function.returns}" if function.returns else ""
    lines = [f"def {printer.name(function.name, function.name)}({params}){returns}:"]
    for guard in function.guards:
        lines.append(f"    assert {printer.expression(guard.condition)}, {guard.message!r}")
    if function.precomputed:
        lines += _indent(printer.suite("with compile_time():", s.Seq(function.precomputed)))
    return "\n".join([*lines, *_indent(printer.lines(function.body))])


def _indent(lines: Iterator[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


class _Printer(ir.Printer):
    def declare(self, thing: Buffer | Var) -> str:
        name = self.name(thing, thing.name)
        if isinstance(thing, Var):
            return f"{name}: {thing.dtype}"
        shape = ", ".join(map(self.expression, thing.shape))
        scope = "" if thing.scope == "global" else f" @ {thing.scope}"
        return f"{name}: {thing.dtype}[{shape}]{scope}"

    def suite(self, header: str, body: s.Stmt) -> Iterator[str]:
        yield header
        yield from _indent(self.lines(body))

    def lines(self, stmt: s.Stmt) -> Iterator[str]:
        show = self.expression
        match stmt:
            case s.Seq():
                for part in stmt.parts:
                    yield from self.lines(part)
            case s.Store():
                yield from self._assignment(stmt)
            case s.Block():
                axes = ", ".join(map(show, stmt.axes)) or "()"
                grid = ", ".join(show(extent(axis)) for axis in stmt.axes)
                yield f"for {axes} in grid({grid}):"
                yield from _indent(self._assignment(stmt))
            case s.For():
                kind = "range" if stmt.kind == "serial" else stmt.kind
                header = f"for {show(stmt.var)} in {kind}({show(stmt.extent)}):"
                yield from self.suite(header, stmt.body)
            case s.If():
                yield from self.suite(f"if {show(stmt.condition)}:", stmt.then)
                if stmt.otherwise != s.NOTHING:
                    yield from self.suite("else:", stmt.otherwise)
            case s.While():
                yield from self.suite(f"while {show(stmt.condition)}:", stmt.body)
            case s.Allocate():
                yield self.declare(stmt.buffer)
                yield from self.lines(stmt.body)
            case s.Marked():
                values = [getattr(stmt.mark, x.name) for x in dataclasses.fields(stmt.mark)]
                shown = ", ".join(show(x) if isinstance(x, Expr) else repr(x) for x in values)
                yield from self.suite(f"with {type(stmt.mark).__name__}({shown}):", stmt.body)
            case s.Let():
                yield f"{self.declare(stmt.var)} = {show(stmt.value)}"
            case s.Bind():
                yield f"{self.declare(stmt.buffer)} = at({show(stmt.address)})"
            case s.Call():
                callee = stmt.callee if isinstance(stmt.callee, str) else show(stmt.callee)
                call = self.call(callee, *stmt.args)
                yield call if stmt.result is None else f"{self.declare(stmt.result)} = {call}"
            case s.Return():
                yield "return" if stmt.value is None else f"return {show(stmt.value)}"

    def _assignment(self, stmt: s.Store | s.Block) -> Iterator[str]:
        """Names the values that are used twice, or the text would grow exponentially."""
        target, value = expressions(stmt)
        nodes = ir.walk(value)
        uses = Counter(arg for node in nodes for arg in node.args)
        bound = {axis for node in nodes if isinstance(node, Reduce) for axis in node.axes}
        shared: list[Expr] = []
        for node in nodes:
            if uses[node] > 1 and node.args and not isinstance(node, Load | ir.Sum):
                parameters = sorted(map(self.expression, bound & node.free))
                text = self.expression(node)
                name = self.name(node, "t") + (f"({', '.join(parameters)})" if parameters else "")
                self.names[node] = name
                shared.append(node)
                yield f"{name} = {text}"
        yield f"{self.expression(target)} = {self.expression(value)}"
        for node in shared:
            del self.names[node]
