"""The way of a model, from its source to an artifact."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tensmith import graph, ir, runtime, tir
from tensmith.compiler import kernels, program, weights
from tensmith.compiler.cache import ObjectCache
from tensmith.compiler.device import DeviceHost
from tensmith.compiler.host import Host
from tensmith.compiler.plugins import Backend, DeviceBackend, Machine, resolve_target
from tensmith.compiler.sources import check_options, import_graph
from tensmith.compiler.steps import Program

ShapeOverrides = Mapping[str, Iterable[int | str]]
TargetLike = ir.Target | str | Mapping[str, Any]
_Job = tuple[str, Callable[[], Any]]
"""A key in the cache, and what gives the module that belongs under it."""

PRECISIONS = ("float32", "bfloat16", "float16", "tf32")
STAGES = ("imported", "optimized", "fused", "loops", "scheduled", "lowered", "llvm", "assembly")


class Pipeline:
    """Each stage is computed from the one before it when it is first asked for."""

    def __init__(
        self,
        source: object,
        shapes: ShapeOverrides | None,
        target: TargetLike,
        precision: str,
        **options: object,
    ) -> None:
        self.precision = str(precision).strip().lower()
        if self.precision not in PRECISIONS:
            raise ir.UnsupportedError(
                f"the precision {precision!r} is not supported; choose from {', '.join(PRECISIONS)}"
            )
        self.source, self.shapes = source, shapes or {}
        self.options = {name: value for name, value in options.items() if value is not None}
        self.target = _at_precision(resolve_target(target), self.precision)
        self.machine = Machine(self.target)
        if self.shapes and isinstance(source, graph.Graph | tir.Function):
            raise ir.CompileError("a graph or function has its shapes already; leave `shapes` out")
        if isinstance(source, graph.Graph | tir.Function):
            check_options(self.options, (), "a graph or function")

    @functools.cached_property
    def imported(self) -> graph.Graph:
        if isinstance(self.source, tir.Function):
            raise ir.CompileError("a loop-IR function has no graph; its first stage is 'loops'")
        if isinstance(self.source, graph.Graph):
            return self.source
        return ir.timed("import", lambda: import_graph(self.source, self.shapes, self.options))

    @functools.cached_property
    def optimized(self) -> graph.Graph:
        return graph.optimize(self.imported, ir.PassContext(self.target, self.precision))

    @functools.cached_property
    def fused(self) -> graph.FusedGraph:
        return ir.timed("fuse", functools.partial(graph.fuse, self.optimized, self.target))

    @functools.cached_property
    def loops(self) -> Program:
        if isinstance(self.source, tir.Function):
            return program.from_function(self.source)
        return ir.timed("define_loops", functools.partial(program.from_graph, self.fused))

    @functools.cached_property
    def scheduled(self) -> kernels.ScheduledProgram:
        trusted = not isinstance(self.source, tir.Function)
        step = functools.partial(kernels.schedule, self.loops, self.machine, trusted=trusted)
        return ir.timed("schedule", step)

    def dump(self, stage: str) -> str:
        if stage not in STAGES:
            raise ir.CompileError(
                f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}"
            )
        if STAGES.index(stage) <= STAGES.index("scheduled"):
            return str(getattr(self, stage))
        host, cpu = self._host(weights.lay_out(self.scheduled)[0]), self.machine.cpu
        texts = []

        def show(module: Any, emit: Callable[..., str], target: ir.Target) -> None:
            is_plain = stage == "lowered"
            texts.append(module if is_plain else emit(module, target, assembly=stage == "assembly"))

        if device := self.machine.device:
            for grid in self.scheduled.grids:
                show(device.lower_grid(grid, self.target), device.emit_text, self.target)
        for module in (
            *map(cpu.lower_kernel, self.scheduled.functions),
            cpu.lower_host(host.functions),
        ):
            show(module, cpu.emit_text, self.machine.host)
        return "\n\n".join(map(str, texts))

    def _host(self, offsets: Mapping[weights.Constant, int]) -> Host:
        return (DeviceHost if self.machine.device else Host)(self.scheduled, offsets)

    def artifact(self) -> runtime.Artifact:
        offsets, size = weights.lay_out(self.scheduled)
        host, device = self._host(offsets), None
        if isinstance(host, DeviceHost):
            device = host.describe(self.target, ir.timed("generate_device_code", self._texts))
        support, *objects = ir.timed("generate_code", lambda: self._objects(host))
        return runtime.Artifact(
            target=self.target.name,
            triple=self.machine.host.triple,
            features=self.machine.host.features,
            inputs=host.interface.inputs,
            outputs=host.interface.outputs,
            kernels=tuple(host.kernels),
            failures=tuple(host.failures),
            support=support,
            objects=tuple(objects),
            weights=ir.timed("pack_weights", lambda: weights.pack(offsets, size)),
            late_outputs=host.interface.late_outputs,
            slots=host.slots,
            draws=host.interface.draws,
            ports=host.interface.ports,
            frozen=() if isinstance(self.source, tir.Function) else self.imported.frozen,
            device=device,
            nesting=None if isinstance(self.source, tir.Function) else self.imported.nesting,
        )

    def _objects(self, host: Host) -> list[bytes]:
        """The code of the support library, of each kernel, and of the host functions."""
        backend = self.machine.cpu
        jobs: list[_Job] = [
            ("support", backend.lower_support),
            *[
                (f.name, functools.partial(backend.lower_kernel, f))
                for f in self.scheduled.functions
            ],
            (
                ir.structural_hash(host.functions),
                functools.partial(backend.lower_host, host.functions),
            ),
        ]
        return _generate(backend, self.machine.host, ir.tracked("Generating code", jobs))

    def _texts(self) -> list[bytes]:
        """The code of each grid."""
        device = self.machine.device
        assert device is not None
        jobs: list[_Job] = [
            (grid.function.name, functools.partial(device.lower_grid, grid, self.target))
            for grid in self.scheduled.grids
        ]
        return _generate(device, self.target, ir.tracked("Generating device code", jobs))


def _generate(
    backend: Backend | DeviceBackend, target: ir.Target, jobs: Iterable[_Job]
) -> list[bytes]:
    cache = ObjectCache(target.to_json() + backend.toolchain())
    objects = [
        cache.get(key, lambda: backend.emit_object(lower(), target))  # noqa: B023 (called at once)
        for key, lower in jobs
    ]
    cache.trim()
    return objects


def _at_precision(target: ir.Target, precision: str) -> ir.Target:
    if precision == "float16" and not target.host:
        raise ir.UnsupportedError(
            f"the target {target.name!r} has no use for the precision 'float16', which is for "
            "GPUs; choose float32 or bfloat16"
        )
    if precision != "tf32":
        return target
    if not (target.host and target.dot_types):
        raise ir.UnsupportedError(
            f"the target {target.name!r} has no use for the precision 'tf32', which needs tensor "
            "cores; choose float32 or bfloat16"
        )
    return dataclasses.replace(target, dot_types=(*target.dot_types, "tfloat32"))
