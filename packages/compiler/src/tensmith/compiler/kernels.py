"""Scheduling each distinct function once, and binding it to the tensors of each step."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.compiler.plugins import Backend
from tensmith.compiler.steps import Launch, Program
from tensmith.graph import Value
from tensmith.ir import Dim, Expr, Symbol


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """`scheduled` computes `original`, and is named for its structure."""

    original: tir.Function
    scheduled: tir.Function
    workspace: tuple[Dim, Dim]
    """The bytes that all threads share, and those for each."""
    symbols: tuple[Symbol, ...]
    """Those that `scheduled` takes."""


@dataclass(frozen=True, slots=True)
class Packed:
    """A constant that a kernel's schedule computes from the constants among `sources`."""

    kernel: Kernel
    buffer: tir.Buffer
    sources: tuple[Value | None, ...]

    @property
    def type(self) -> ir.TensorType:
        return self.buffer.type


@dataclass(frozen=True, slots=True)
class Call:
    step: Launch
    kernel: Kernel
    tensors: tuple[Value | Packed, ...]
    sizes: tuple[Expr, ...]
    workspace: tuple[Expr, Expr]


@dataclass(frozen=True, slots=True, repr=False)
class ScheduledProgram:
    program: Program
    calls: tuple[Call, ...]

    @property
    def functions(self) -> list[tir.Function]:
        return list(
            {call.kernel.scheduled.name: call.kernel.scheduled for call in self.calls}.values()
        )

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.functions))


def schedule(
    program: Program, backend: Backend, target: ir.Target, *, trusted: bool
) -> ScheduledProgram:
    """A function that is not `trusted` gets a check on each access that may be out of bounds."""
    kernels: dict[str, Kernel] = {}
    renamings: dict[int, tuple[Kernel, ir.Substitution]] = {}

    def kernel_for(original: tir.Function) -> Kernel:
        if (key := ir.structural_hash(original)) not in kernels:
            function = original if trusted else tir.check_bounds(original)
            if any(isinstance(stmt, tir.Block) for stmt in tir.statements(function.body)):
                function = backend.schedule(function, target)
            tir.verify(function)
            function = dataclasses.replace(function, name=f"kernel_{ir.structural_hash(function)}")
            symbols = tuple(tir.symbols(function))
            kernels[key] = Kernel(original, function, backend.workspace(function), symbols)
        return kernels[key]

    calls = []
    for step in ir.tracked("Scheduling", program.launches):
        if id(step.function) not in renamings:
            kernel = kernel_for(step.function)
            pairs = zip(tir.symbols(kernel.original), tir.symbols(step.function), strict=True)
            renamings[id(step.function)] = kernel, ir.Substitution(dict(pairs))
        calls.append(_bind(step, *renamings[id(step.function)]))
    return ScheduledProgram(program, tuple(calls))


def _bind(step: Launch, kernel: Kernel, rename: ir.Substitution) -> Call:
    tensors = dict(zip(kernel.original.buffers, step.tensors, strict=True))
    sources = tuple(x if x.data is not None else None for x in step.tensors)
    shared, private = (rename(ir.as_expr(size)) for size in kernel.workspace)
    return Call(
        step,
        kernel,
        tuple(tensors.get(x) or Packed(kernel, x, sources) for x in kernel.scheduled.buffers),
        tuple(map(rename, kernel.symbols)),
        (shared, private),
    )
