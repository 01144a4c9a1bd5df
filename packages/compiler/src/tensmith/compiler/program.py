"""A model as a list of calls to loop-IR functions, whatever it was written as."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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


def _step(kernel: Kernel) -> Step:
    culprits = " or ".join(dict.fromkeys(str(node.span) for node in kernel.checked_nodes()))
    return Step(
        kernel.function(),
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
    steps = [
        _step(kernel) for kernel in ir.tracked("Lowering", kernels) if kernel.result.type.size != 0
    ]
    guards = [
        Guard(test, f"at {span}, {guard.message}")
        for test, (guard, span) in fused.graph.guards.items()
    ]
    return Program(fused.graph.inputs, tuple(outputs), tuple(steps), tuple(guards))


def from_function(function: tir.Function) -> Program:
    """The buffers that the function writes are the outputs, and the others the inputs."""
    tir.verify(function)
    if len(function.buffers) < len(function.params) or function.returns or function.precomputed:
        raise ir.UnsupportedError(
            f"function {function.name!r} must take only buffers that are given at run time, "
            "and return nothing"
        )
    names = unique_names(buffer.name for buffer in function.buffers)
    tensors = [Value(x.type, Span(name)) for x, name in zip(function.buffers, names, strict=True)]
    written = tir.written(function.body)
    is_output = [buffer in written for buffer in function.buffers]
    step = Step(
        function,
        tuple(tensors),
        (Span(function.name),),
        f"an index is out of range in function {function.name!r}",
    )
    return Program(
        tuple(x for x, out in zip(tensors, is_output, strict=True) if not out),
        tuple((x.span.name, x.type, x) for x, out in zip(tensors, is_output, strict=True) if out),
        (step,),
        function.guards,
    )


def unique_names(names: Iterable[str]) -> Sequence[str]:
    taken: dict[str, None] = {}
    for name in names:
        taken[
            next(
                n
                for at in range(len(taken) + 1)
                if (n := f"{name}_{at}" if at else name) not in taken
            )
        ] = None
    return list(taken)
