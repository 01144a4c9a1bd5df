"""PyTorch's modules, compiled directly: how close their results are, and how fast they come."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark import cold, zoo
from benchmark.contests import Settings, attempt, build, check, new_report
from benchmark.report import Report
from tensmith.cli.engines import Engine, Inference, Inputs, Outputs, Tensmith
from tensmith.cli.race import race

_TORCH_PEERS = {"eager": None, "torch.compile": "inductor"}


@dataclass(frozen=True)
class Torch(Engine):
    """Runs the case that `path` names, eagerly or with a backend of `torch.compile`."""

    backend: str | None

    def import_library(self) -> Any:
        import torch

        return torch

    def load(self, library: Any, inputs: Inputs) -> Inference:
        library.set_num_threads(self.threads)
        library.set_grad_enabled(False)
        module, arguments = zoo.torch_module(self.path.name)
        if self.backend:
            options = {"threads": self.threads} if self.backend == "tensmith" else None
            module = library.compile(module, backend=self.backend, options=options)
        return lambda: [module(*arguments).numpy()]


class _ByPosition(Tensmith):
    """A module's inputs are named after the parameters of its `forward`."""

    def load(self, library: Any, inputs: Inputs) -> Inference:
        model, arrays = library.load(self.path, threads=self.threads), [*inputs.values()]
        return lambda: [model(*arrays)]


def _compile(name: str, settings: Settings, path: Path) -> tuple[float, Outputs]:
    """Saves the compiled module. Returns the seconds that took, and what PyTorch gives."""
    import torch

    from tensmith import compiler

    module, arguments = zoo.torch_module(name)
    start = time.perf_counter()
    artifact = compiler.build(module, example_inputs=arguments, target=settings.target)
    seconds = time.perf_counter() - start
    artifact.save(path)
    with torch.no_grad():
        return seconds, [module(*arguments).numpy()]


def against_eager(names: Sequence[str], settings: Settings) -> Report:
    from tensmith import runtime

    report = new_report(settings)
    table = report.table("Compiled directly")
    for name in names:
        with attempt(report, name), tempfile.TemporaryDirectory() as scratch:
            _, reference = _compile(name, settings, path := Path(scratch, "direct.tsm"))
            model = runtime.load(path, settings.threads)
            outputs = [model(*zoo.CASES[name].inputs().values())]
            error = check(outputs, reference, settings)
            table.rows[name] = {"error": error, "kernels": len(model.artifact.kernels)}
    return report


def against_other_routes(
    names: Sequence[str], settings: Settings, rounds: int, *, with_backend: bool
) -> Report:
    """Beside the same module through ONNX, in PyTorch, and under `torch.compile`."""
    report = new_report(settings)
    table = report.table("From PyTorch (ms)")
    backends = _TORCH_PEERS | ({"backend tensmith": "tensmith"} if with_backend else {})
    for name in names:
        with attempt(report, name), tempfile.TemporaryDirectory() as scratch:
            inputs, path = zoo.CASES[name].inputs(), Path(scratch, "direct.tsm")
            seconds, reference = cold.run(_compile, name, settings, path)
            exported, _ = build(zoo.onnx_file(name), cold.shapes_of(inputs), settings, path.parent)
            engines = {"direct": _ByPosition(path, settings.threads), "through ONNX": exported}
            engines |= {k: Torch(Path(name), settings.threads, x) for k, x in backends.items()}
            results = race(engines, inputs, rounds)
            error = max(check(result.outputs, reference, settings) for result in results.values())
            row = table.rows[name] = {engine: 1e3 * r.latency for engine, r in results.items()}
            row["direct / ONNX"] = row["direct"] / row["through ONNX"]
            row["speedup"] = min(row[peer] for peer in _TORCH_PEERS) / row["direct"]
            row |= {"cold compile (s)": seconds, "largest error": error}
    table.add_geometric_mean("speedup")
    return report
