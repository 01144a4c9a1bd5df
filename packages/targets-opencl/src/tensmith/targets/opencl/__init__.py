"""The OpenCL target: the GPU schedules, as OpenCL C."""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.ir import Target
from tensmith.targets import gpu
from tensmith.targets.opencl import machine
from tensmith.targets.opencl.expressions import needs_float64
from tensmith.targets.opencl.kernel import Kernel, emit_source

__all__ = ["BACKEND", "OpenClBackend"]


class OpenClBackend(gpu.GpuBackend):
    """What `tensmith.compiler.DeviceBackend` asks for."""

    def targets(self) -> dict[str, Target]:
        return {machine.OPENCL.name: machine.OPENCL}

    def validate(self, target: Target) -> None:
        machine.validate(target)

    def toolchain(self) -> str:
        return "OpenCL C 1.2"

    def schedule(self, function: tir.Function, target: Target) -> tir.Function:
        has_float64 = machine.FLOAT64_FEATURE in target.features
        if not has_float64 and needs_float64(tir.all_expressions(function.body)):
            raise ir.UnsupportedError("it needs float64, and the target lacks the feature fp64")
        return super().schedule(function, target)

    def lower_grid(self, grid: tir.Grid, target: Target) -> Kernel:
        return Kernel(gpu.lower(grid, target), grid.threads)

    def emit_object(self, module: Kernel, target: Target) -> bytes:
        return emit_source(module, target).encode()

    def emit_text(self, module: Kernel, target: Target, *, assembly: bool) -> str:
        return emit_source(module, target)


BACKEND = OpenClBackend()
