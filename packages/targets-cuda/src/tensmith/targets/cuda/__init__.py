"""The CUDA target: PTX for NVIDIA's GPUs, which their driver assembles."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensmith import codegen, ir, tir
from tensmith.ir import Target, elementary
from tensmith.targets import gpu
from tensmith.targets.cuda import machines
from tensmith.targets.cuda.copies import select_copies, select_waits
from tensmith.targets.cuda.overlap import overlapped
from tensmith.targets.cuda.tensor_cores import select_products

__all__ = ["BACKEND", "CudaBackend"]


@dataclass(frozen=True, slots=True)
class Kernel:
    function: tir.Function
    threads: int

    def __str__(self) -> str:
        return str(self.function)


class CudaBackend(gpu.GpuBackend):
    """What `tensmith.compiler.DeviceBackend` asks for."""

    def targets(self) -> dict[str, Target]:
        return {"cuda": machines.present(), **machines.PRESETS}

    def validate(self, target: Target) -> None:
        machines.validate(target)

    def toolchain(self) -> str:
        return codegen.toolchain()

    def schedule(self, function: tir.Function, target: Target) -> tir.Function:
        for node in ir.find(ir.Apply, *tir.all_expressions(function.body)):
            if elementary.needs_library(node):
                raise ir.UnsupportedError(f"{node.op} of {node.dtype} needs the C library")
        return super().schedule(function, target)

    def select_instructions(self, body: tir.Stmt, target: Target) -> tir.Stmt:
        return select_products(body, target)

    def lower_grid(self, grid: tir.Grid, target: Target) -> Kernel:
        body = overlapped(grid) if machines.OVERLAP in target.features else grid.function.body
        function = replace(grid.function, body=select_copies(body))
        function = gpu.lower(replace(grid, function=function), target)
        return Kernel(replace(function, body=select_waits(function.body)), grid.threads)

    def emit_object(self, module: Kernel, target: Target) -> bytes:
        return self.emit_text(module, target, assembly=True).encode()

    def emit_text(self, module: Kernel, target: Target, *, assembly: bool) -> str:
        emit = codegen.emit_ptx if assembly else codegen.emit_kernel_llvm
        return emit(module.function, module.threads, target)


BACKEND = CudaBackend()
