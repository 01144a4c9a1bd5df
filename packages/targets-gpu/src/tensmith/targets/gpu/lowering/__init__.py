"""From a scheduled kernel to its launches, and from each to the plain code of one thread."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tensmith import ir, tir
from tensmith.targets.gpu.lowering.barriers import insert_barriers
from tensmith.targets.gpu.lowering.early import load_early
from tensmith.targets.gpu.lowering.memory import SharedMemory, Workspace
from tensmith.targets.gpu.lowering.pipelines import expand_pipelines
from tensmith.targets.gpu.lowering.reductions import expand_reductions
from tensmith.targets.gpu.lowering.threads import Launch, Threads
from tensmith.targets.gpu.lowering.vectors import unroll_scattered_vectors
from tensmith.targets.gpu.lowering.verify import verify_block, verify_thread

__all__ = ["Workspace", "grids", "lower"]


def grids(
    kernel: tir.Function, target: ir.Target, select: Callable[[tir.Stmt], tir.Stmt]
) -> list[tir.Grid]:
    """A launch for each outermost statement. Only between those do blocks wait for each other.

    `select` puts a device's instructions in the place of the loops that are offered to them.
    """
    workspace, failed = Workspace(kernel), tir.Buffer("failed", (1,), ir.INDEX)
    params = (workspace.pool, failed, *kernel.params, *tir.symbols(kernel))
    found = []
    for at, stmt in enumerate(workspace.steps):
        try:
            launch = Launch.of(stmt)
            threads = Threads(launch.body, target)
            verify_block(launch.body)
            body = expand_pipelines(select(launch.body))
            body = expand_reductions(body, threads, target)
            shared = SharedMemory(body, target)
            body = insert_barriers(body, shared, threads)
            body = threads.bind(shared.place(body))
            verify_thread(body, launch.body, threads.index)
        except tir.VerifyError as error:
            raise tir.VerifyError(f"the kernel does not fit {target.name}: {error}") from None
        function = tir.Function(f"{kernel.name}_{at}", params, workspace.place(launch.enter(body)))
        found.append(tir.Grid(function, launch.blocks, threads.count, shared.size))
    return found


def lower(grid: tir.Grid, target: ir.Target) -> tir.Function:
    """As `tir.lower`. Each vector loop that is left moves whole, aligned vectors."""
    function, failed = grid.function, grid.function.buffers[1]
    body = unroll_scattered_vectors(function.body)
    function = tir.lower(dataclasses.replace(function, body=body), failed[0], versions=False)
    return dataclasses.replace(function, body=load_early(function))
