"""A model as a list of calls to loop-IR functions, whatever it was written as."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from tensmith import graph, ir, te, tir
from tensmith.graph import FusedGraph, Kernel, Value
from tensmith.ir import Dim, Guard, Span


@dataclass(frozen=True, slots=True)
class Step:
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
                    per_term = 1 + ir.is_op(totals[0].term, ir.ops.MUL)
                    taps = ir.product(map(tir.extent, totals[0].axes))
                    total += block.buffer.type.size * taps * per_term
                elif not known and not isinstance(block.value, tir.Load):
                    total += block.buffer.type.size
        return total


@dataclass(frozen=True, slots=True, repr=False)
class Program:
    """An output has a name, a type, and a tensor of its own that some step writes."""

    inputs: tuple[Value, ...]
    outputs: tuple[tuple[str, ir.TensorType, Value], ...]
    steps: tuple[Step, ...]
    guards: tuple[Guard, ...]

    def __repr__(self) -> str:
        distinct = {ir.structural_hash(step.function): step.function for step in self.steps}
        return "\n\n".join(map(str, distinct.values()))


def _step(kernel: Kernel, functions: dict[Hashable, tir.Function]) -> Step:
    if (recipe := kernel.recipe) not in functions:
        functions[recipe] = kernel.function()
    culprits = " or ".join(dict.fromkeys(str(node.span) for node in kernel.checked_nodes()))
    return Step(
        functions[recipe],
        (*kernel.arguments, kernel.result),
        tuple(dict.fromkeys(node.span for node in kernel.nodes)),
        f"an index is out of range in {culprits}" if culprits else "",
    )


def from_graph(fused: FusedGraph) -> Program:
    kernels, outputs = list(fused.kernels), []
    unclaimed = {kernel.result for kernel in kernels}
    for name, value in fused.graph.outputs:
        tensor = graph.storage(value)
        if tensor not in unclaimed:  # an input, a constant, or another output
            source, tensor = tensor, Value(tensor.type, Span(name), te.copy, (tensor,))
            kernels.append(Kernel((tensor,), (source,)))
        unclaimed.discard(tensor)
        outputs.append((name, value.type, tensor))
    functions: dict[Hashable, tir.Function] = {}
    steps = [
        _step(kernel, functions)
        for kernel in ir.tracked("Lowering", kernels)
        if kernel.result.type.size != 0
    ]
    guards = [
        Guard(test, f"at {span}, {guard.message}")
        for test, (guard, span) in fused.graph.guards.items()
    ]
    return Program(fused.graph.inputs, tuple(outputs), tuple(steps), tuple(guards))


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
    written, filled = tir.written(function.body), _filled_before_use(function.body)
    spans = (Span(function.name),)
    steps = [
        Step(_zeros(x.type), (tensors[x],), spans, "") for x in buffers if x in written - filled
    ]
    failure = f"an index is out of range in function {function.name!r}"
    return Program(
        tuple(tensors[x] for x in buffers if x not in written),
        tuple((tensors[x].span.name, x.type, tensors[x]) for x in buffers if x in written),
        (*steps, Step(function, tuple(tensors.values()), spans, failure)),
        function.guards,
    )


def _filled_before_use(body: tir.Stmt) -> set[tir.Buffer]:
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
