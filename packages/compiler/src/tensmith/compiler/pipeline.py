"""The way of a model, from its source to an artifact."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tensmith import graph, ir, runtime, tir
from tensmith.compiler import kernels, program, weights
from tensmith.compiler.cache import ObjectCache
from tensmith.compiler.host import Host
from tensmith.compiler.plugins import backend_for, resolve_target
from tensmith.compiler.sources import import_graph
from tensmith.compiler.steps import Program

ShapeOverrides = Mapping[str, Iterable[int | str]]
TargetLike = ir.Target | str | Mapping[str, Any]

PRECISIONS = ("float32", "bfloat16")
STAGES = ("imported", "optimized", "fused", "loops", "scheduled", "lowered", "llvm", "assembly")


class Pipeline:
    """Each stage is computed from the one before it when it is first asked for."""

    def __init__(
        self, source: object, shapes: ShapeOverrides | None, target: TargetLike, precision: str
    ) -> None:
        self.precision = str(precision).strip().lower()
        if self.precision not in PRECISIONS:
            raise ir.UnsupportedError(
                f"the precision {precision!r} is not supported; choose from {', '.join(PRECISIONS)}"
            )
        self.source, self.shapes = source, shapes or {}
        self.target = resolve_target(target)
        self.backend = backend_for(self.target)
        if self.shapes and isinstance(source, graph.Graph | tir.Function):
            raise ir.CompileError("a graph or function has its shapes already; leave `shapes` out")

    @functools.cached_property
    def imported(self) -> graph.Graph:
        if isinstance(self.source, tir.Function):
            raise ir.CompileError("a loop-IR function has no graph; its first stage is 'loops'")
        if isinstance(self.source, graph.Graph):
            return self.source
        return ir.timed("import", lambda: import_graph(self.source, self.shapes))

    @functools.cached_property
    def optimized(self) -> graph.Graph:
        return graph.optimize(self.imported, ir.PassContext(self.target, self.precision))

    @functools.cached_property
    def fused(self) -> graph.FusedGraph:
        return ir.timed("fuse", functools.partial(graph.fuse, self.optimized))

    @functools.cached_property
    def loops(self) -> Program:
        if isinstance(self.source, tir.Function):
            return program.from_function(self.source)
        return ir.timed("define_loops", functools.partial(program.from_graph, self.fused))

    @functools.cached_property
    def scheduled(self) -> kernels.ScheduledProgram:
        trusted = not isinstance(self.source, tir.Function)
        step = functools.partial(
            kernels.schedule, self.loops, self.backend, self.target, trusted=trusted
        )
        return ir.timed("schedule", step)

    def dump(self, stage: str) -> str:
        if stage not in STAGES:
            raise ir.CompileError(
                f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}"
            )
        if STAGES.index(stage) <= STAGES.index("scheduled"):
            return str(getattr(self, stage))
        host = Host(self.scheduled, weights.lay_out(self.scheduled)[0])
        modules = [
            *map(self.backend.lower_kernel, self.scheduled.functions),
            self.backend.lower_host(host.functions),
        ]
        if stage != "lowered":
            modules = [
                self.backend.emit_text(m, self.target, assembly=stage == "assembly")
                for m in modules
            ]
        return "\n\n".join(map(str, modules))

    def artifact(self) -> runtime.Artifact:
        offsets, size = weights.lay_out(self.scheduled)
        host = Host(self.scheduled, offsets)
        support, *objects = ir.timed("generate_code", lambda: self._objects(host))
        return runtime.Artifact(
            target=self.target.name,
            triple=self.target.triple,
            features=self.target.features,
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
        )

    def _objects(self, host: Host) -> list[bytes]:
        """The code of the support library, of each kernel, and of the host functions."""
        backend, target = self.backend, self.target
        cache = ObjectCache(target.to_json() + backend.toolchain())
        jobs: list[tuple[str, Callable[[], Any]]] = [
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
        objects = [
            cache.get(key, lambda: backend.emit_object(lower(), target))  # noqa: B023 (called at once)
            for key, lower in ir.tracked("Generating code", jobs)
        ]
        cache.trim()
        return objects
