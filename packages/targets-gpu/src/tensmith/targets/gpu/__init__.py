"""What the GPU back ends share: schedule rules, and lowering to the code of one thread."""

from __future__ import annotations

from tensmith import tir
from tensmith.ir import Dim, Target
from tensmith.targets.gpu.instructions import Asynchronous, MatrixProduct
from tensmith.targets.gpu.lowering import Workspace, grids, lower
from tensmith.targets.gpu.rules import default_schedule

__all__ = ["Asynchronous", "GpuBackend", "MatrixProduct", "default_schedule", "lower"]


class GpuBackend:
    """The part of `tensmith.compiler.DeviceBackend` that is the same for all devices."""

    def schedule(self, function: tir.Function, target: Target) -> tir.Function:
        return default_schedule(function, target).apply()

    def workspace(self, kernel: tir.Function) -> tuple[Dim, Dim]:
        return Workspace(kernel).size, 0

    def grids(self, kernel: tir.Function, target: Target) -> list[tir.Grid]:
        return grids(kernel, target, lambda body: self.select_instructions(body, target))

    def select_instructions(self, body: tir.Stmt, target: Target) -> tir.Stmt:
        """The code of a block, with the device's own instructions for each `MatrixProduct`."""
        return body
