"""Making the steps of a program, from a fused graph or from a loop-IR function."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tensmith import graph, ir, te, tir
from tensmith.compiler.steps import (
    Choose,
    Define,
    Launch,
    Output,
    Program,
    Repeat,
    Step,
    Transfer,
)
from tensmith.graph import FusedGraph, Kernel, Statement, Value
from tensmith.ir import Guard, Span


def from_graph(fused: FusedGraph) -> Program:
    lowering, model = _Lowering(), fused.graph
    steps = [*lowering.region(fused, fused.steps)]
    late = {graph.RUN, graph.ENTROPY}
    for statement in model.statements:
        values = statement.values if isinstance(statement, graph.Measure) else ()
        if not values or any(late & value.free for value in values):
            late.update(statement.symbols)
    late.update(_inner_symbols(model))

    def is_early(value: Value) -> bool:
        return late.isdisjoint(ir.symbols(value.shape))

    outputs, unclaimed = [], {k.result for k in fused.kernels if is_early(k.result)}
    for name, value in model.outputs:
        tensor = lowering.place(value)
        if is_early(value):
            if tensor not in unclaimed:  # an input, a constant, or another output
                tensor = Value(value.type, Span(name), te.copy, (value,))
                steps += lowering.launch(Kernel((tensor,), (value,)))
            unclaimed.discard(tensor)
        outputs.append(Output(name, value.type, tensor))
    return Program(model.inputs, tuple(outputs), tuple(steps), frozenset(late), model.ports)


def _inner_symbols(outer: graph.Graph) -> Iterator[ir.Symbol]:
    for region in (region for statement in outer.statements for region in statement.regions):
        yield from (symbol for statement in region.statements for symbol in statement.symbols)
        yield from _inner_symbols(region)


class _Lowering:
    def __init__(self) -> None:
        self._functions: dict[Hashable, tir.Function] = {}
        self._computed: set[Value] = set()
        self._given: dict[Value, Value] = {}
        """What each input of a region is."""
        self._homes: dict[Value, Value] = {}
        """The place that a statement's result is in, and perhaps shares with what it extends."""
        self._extended: ChainMap[Value, None] = ChainMap()
        """The results whose places hold something else after them."""

    def _source(self, value: Value) -> Value:
        while (value := graph.storage(value, self._computed)) in self._given:
            value = self._given[value]
        return value

    def place(self, value: Value) -> Value:
        return self._homes.get(source := self._source(value), source)

    def _function(self, kernel: Kernel) -> tir.Function:
        if (recipe := kernel.recipe) not in self._functions:
            self._functions[recipe] = kernel.function()
        return self._functions[recipe]

    def launch(self, kernel: Kernel) -> Iterator[Launch]:
        self._computed.add(kernel.result)
        if kernel.result.type.size == 0:
            return
        culprits = " or ".join(dict.fromkeys(str(node.span) for node in kernel.checked_nodes()))
        yield Launch(
            self._function(kernel),
            (*map(self.place, kernel.arguments), kernel.result),
            tuple(dict.fromkeys(node.span for node in kernel.nodes)),
            f"an index is out of range in {culprits}" if culprits else "",
        )

    def _eagerly(self, fused: FusedGraph) -> list[Kernel | Statement]:
        """The steps, with each kernel right after the last statement that it needs.

        A loop's state is so read before a branch takes it, which can then move it without a copy.
        """
        moments: dict[Hashable, int] = {}
        for at, statement in enumerate(fused.graph.statements, 1):
            moments |= dict.fromkeys([statement, *statement.results, *statement.symbols], at)
        kernels = {kernel.result: kernel for kernel in fused.kernels}
        for node in fused.graph.nodes:
            needs: list[Hashable] = [*node.inputs, *ir.symbols(node.shape)]
            if node in kernels and node.type.size != 0:
                needs += tir.symbols(self._function(kernels[node]))
            moments[node] = max((moments.get(x, 0) for x in needs), default=0)
        moments |= {kernel: moments[node] for node, kernel in kernels.items()}
        return sorted(fused.steps, key=lambda step: (moments[step], isinstance(step, Kernel)))

    def region(self, fused: FusedGraph, steps: Sequence[Kernel | Statement]) -> Iterator[Step]:
        """Each guard is checked as soon as its symbols are known, so before any node needs it."""
        statements = fused.graph.statements
        moments = {x: at for at, statement in enumerate(statements, 1) for x in statement.symbols}
        guards: dict[Statement | None, list[Guard]] = defaultdict(list)
        for test, (guard, span) in fused.graph.guards.items():
            at = max((moments.get(symbol, 0) for symbol in test.free), default=0)
            check = Guard(test, f"at {span}, {guard.message}")
            guards[statements[at - 1] if at else None].append(check)
        yield from guards[None]
        for step in ir.tracked("Lowering", steps):
            if isinstance(step, Kernel):
                yield from self.launch(step)
            else:
                yield from self._statement(step, [fused.regions[x] for x in step.regions])
                yield from guards[step]

    def _statement(self, statement: Statement, regions: Sequence[FusedGraph]) -> Iterator[Step]:
        inputs, results, span = statement.inputs, statement.results, statement.span
        self._homes.update(zip(results, results, strict=True))
        match statement:
            case graph.Measure():
                failure = f"at {span}, {statement.complaint}"
                tensors = tuple(map(self.place, inputs))
                yield Define(statement.symbols, tensors, statement.values, failure)
            case graph.Append():
                (head, tail), source = inputs, self._source(inputs[0])
                if source in self._homes and source not in self._extended:
                    self._extended[source] = None
                    self._homes[results[0]] = self._homes[source]
                else:
                    yield from self._transfers([head], results)
                home = self._homes[results[0]]
                yield Transfer(self.place(tail), home, tail.type.bytes, kept=head.type.bytes)
            case graph.Branch():
                arms = [self._enter(region, inputs, results) for region in regions]
                yield Choose(span, statement.condition, statement.merges, *arms)
            case graph.Loop():
                yield from self._transfers(inputs[: len(results)], results)
                # The next state is set aside until all of it is known: its parts may change places.
                [region], captured = regions, inputs[len(results) :]
                aside = [Value(x.type, span) for x in region.graph.results]
                carried = [Value(x.type, span) for x in results]
                self._homes.update(zip(carried, results, strict=True))
                body = self._enter(region, (*carried, *captured), aside)
                body += (*self._transfers(aside, results),)
                yield Repeat(span, statement.condition, statement.merges, body)

    def _enter(
        self, region: FusedGraph, inputs: Sequence[Value], targets: Sequence[Value]
    ) -> tuple[Step, ...]:
        self._given.update(zip(region.graph.inputs, inputs, strict=True))
        # What a region appends is passed on when it ends, so the room is free again after it.
        self._extended = self._extended.new_child()
        steps = (*self.region(region, self._eagerly(region)),)
        steps += (*self._transfers(region.graph.results, targets),)
        self._extended = self._extended.parents
        return steps

    def _transfers(self, sources: Sequence[Value], targets: Sequence[Value]) -> Iterator[Transfer]:
        for source, target in zip(sources, targets, strict=True):
            yield Transfer(self.place(source), target, source.type.bytes)


def from_function(function: tir.Function) -> Program:
    """The buffers that the function writes are the outputs, and the others the inputs.

    An output holds zeros until the function writes to it.
    """
    tir.verify(function)
    buffers = function.buffers
    given = [x for x in buffers if x.scope == "global"]
    if len(given) < len(function.params) or function.returns:
        raise ir.UnsupportedError(
            f"function {function.name!r} must take only buffers that are given at run time, "
            "and return nothing"
        )
    names = unique_names(buffer.name for buffer in buffers)
    tensors = {x: Value(x.type, Span(name)) for x, name in zip(buffers, names, strict=True)}
    written, filled = tir.written(function.body), filled_before_use(function.body)
    spans = (Span(function.name),)
    steps = [
        Launch(_zeros(x.type), (tensors[x],), spans, "") for x in buffers if x in written - filled
    ]
    failure = f"an index is out of range in function {function.name!r}"
    return Program(
        tuple(tensors[x] for x in buffers if x not in written),
        tuple(Output(tensors[x].span.name, x.type, tensors[x]) for x in buffers if x in written),
        (*function.guards, *steps, Launch(function, tuple(tensors.values()), spans, failure)),
    )


def filled_before_use(body: tir.Stmt) -> set[tir.Buffer]:
    """The buffers that a block is sure to set before anything else touches them."""
    filled: set[tir.Buffer] = set()
    touched: set[object] = set()
    for stmt in tir.statements(body):
        if isinstance(stmt, tir.Block):
            filled |= {stmt.buffer} - touched
            touched |= stmt.value.free
        elif not isinstance(stmt, tir.Seq | tir.Allocate):
            break  # hand-written code may skip whatever follows
    return filled


def _zeros(kind: ir.TensorType) -> tir.Function:
    return te.function([], [te.compute(kind.shape, lambda *_: ir.const(0, kind.dtype))], "zeros")


def unique_names(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    wanted = list(names)
    taken, repeats, unique = set(wanted), Counter[str](), {}
    for stem in wanted:
        name = stem
        while name in unique or (name != stem and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        unique[name] = stem
    return list(unique)
