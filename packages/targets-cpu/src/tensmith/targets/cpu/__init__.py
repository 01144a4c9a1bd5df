"""The CPU target: machine descriptions, schedule rules, kernels and the thread pool."""

from __future__ import annotations

from tensmith import codegen, tir
from tensmith.ir import Dim, Target
from tensmith.targets.cpu import machines
from tensmith.targets.cpu.kernel import Workspace, lower_kernel
from tensmith.targets.cpu.pool import thread_pool
from tensmith.targets.cpu.rules import default_schedule

__all__ = ["BACKEND", "CpuBackend", "default_schedule"]


class CpuBackend:
    """What `tensmith.compiler.Backend` asks for."""

    def targets(self) -> dict[str, Target]:
        return {"native": machines.native(), "baseline": machines.baseline(), **machines.presets()}

    def validate(self, target: Target) -> None:
        machines.validate(target)

    def toolchain(self) -> str:
        return codegen.toolchain()

    def schedule(self, function: tir.Function, target: Target) -> tir.Function:
        return default_schedule(function, target).apply()

    def workspace(self, kernel: tir.Function) -> tuple[Dim, Dim]:
        workspace = Workspace(kernel)
        return workspace.shared, workspace.private

    def lower_kernel(self, kernel: tir.Function) -> codegen.Module:
        return lower_kernel(kernel)

    def lower_host(self, functions: list[tir.Function]) -> codegen.Module:
        return codegen.Module([tir.lower(function) for function in functions], hot=False)

    def lower_support(self) -> codegen.Module:
        return thread_pool()

    def emit_object(self, module: codegen.Module, target: Target) -> bytes:
        return codegen.emit_object(module, target)

    def emit_text(self, module: codegen.Module, target: Target, *, assembly: bool) -> str:
        return (codegen.emit_assembly if assembly else codegen.emit_llvm)(module, target)


BACKEND = CpuBackend()
