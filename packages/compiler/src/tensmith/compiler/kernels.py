"""Scheduling each distinct function once, and binding it to the tensors of each step."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.compiler.plugins import Machine
from tensmith.compiler.steps import Launch, Program
from tensmith.graph import Value
from tensmith.ir import Dim, Expr, Symbol

_CPU_LINE, _DEVICE_LINE = 64, 128


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """`scheduled` computes `original`, and is named for its structure."""

    original: tir.Function
    scheduled: tir.Function
    workspace: tuple[Dim, Dim]
    """The bytes that all threads share, and those for each."""
    symbols: tuple[Symbol, ...]
    """Those that `scheduled` takes."""
    grids: tuple[tir.Grid, ...] | None = None
    """Its launches, if it runs on a device."""
    refusal: str = ""
    """Why it runs on the CPU, though the target is a device."""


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
    blocks: tuple[Expr, ...]
    """For each of the kernel's grids."""


@dataclass(frozen=True, slots=True, repr=False)
class ScheduledProgram:
    program: Program
    calls: tuple[Call, ...]
    alignment: int
    """That of the weights and of the tensors in the arena, in bytes."""

    @property
    def kernels(self) -> list[Kernel]:
        return list({call.kernel.scheduled.name: call.kernel for call in self.calls}.values())

    @property
    def functions(self) -> list[tir.Function]:
        """The distinct kernels that run on the CPU."""
        return [kernel.scheduled for kernel in self.kernels if kernel.grids is None]

    @property
    def grids(self) -> list[tir.Grid]:
        return [grid for kernel in self.kernels for grid in kernel.grids or ()]

    def __repr__(self) -> str:
        return "\n\n".join(
            (f"# On the CPU: {x.refusal}\n" if x.refusal else "") + str(x.scheduled)
            for x in self.kernels
        )


def schedule(program: Program, machine: Machine, *, trusted: bool) -> ScheduledProgram:
    """A function that is not `trusted` gets a check on each access that may be out of bounds."""
    kernels: dict[str, Kernel] = {}
    renamings: dict[int, tuple[Kernel, ir.Substitution]] = {}

    def kernel_for(original: tir.Function) -> Kernel:
        if (key := ir.structural_hash(original)) not in kernels:
            function = original if trusted else tir.check_bounds(original)
            kernels[key] = _place(original, function, machine)
        return kernels[key]

    calls = []
    for step in ir.tracked("Scheduling", program.launches):
        if id(step.function) not in renamings:
            kernel = kernel_for(step.function)
            pairs = zip(tir.symbols(kernel.original), tir.symbols(step.function), strict=True)
            renamings[id(step.function)] = kernel, ir.Substitution(dict(pairs))
        calls.append(_bind(step, *renamings[id(step.function)]))
    return ScheduledProgram(program, tuple(calls), _DEVICE_LINE if machine.device else _CPU_LINE)


def _place(original: tir.Function, function: tir.Function, machine: Machine) -> Kernel:
    """Schedules a kernel for the device if there is one and it can, and otherwise for the CPU."""
    refusal = ""
    if device := machine.device:
        try:
            function = _finished(device.schedule(function, machine.target))
        except ir.UnsupportedError as error:
            refusal = str(error) or "it has no schedule for the device"
        else:
            symbols, grids = tuple(tir.symbols(function)), device.grids(function, machine.target)
            return Kernel(original, function, device.workspace(function), symbols, tuple(grids))
    if tir.is_bound(function.body):
        cause = f"cannot run on {machine.target.name}: {refusal or 'it is no GPU'}"
        raise ir.UnsupportedError(f"a function with loops bound to blocks or threads {cause}")
    if any(isinstance(stmt, tir.Block) for stmt in tir.statements(function.body)):
        function = machine.cpu.schedule(function, machine.host)
    function = _finished(function)
    symbols = tuple(tir.symbols(function))
    return Kernel(original, function, machine.cpu.workspace(function), symbols, refusal=refusal)


def _finished(function: tir.Function) -> tir.Function:
    tir.verify(function)
    return dataclasses.replace(function, name=f"kernel_{ir.structural_hash(function)}")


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
        tuple(rename(ir.as_expr(grid.blocks)) for grid in kernel.grids or ()),
    )
