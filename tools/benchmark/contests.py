"""What is measured. Each contest checks outputs in the same run that it times."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmark import cold, zoo
from benchmark.peers import OpenVino
from benchmark.report import Report, machine
from tensmith.cli.console import stderr
from tensmith.cli.engines import Engine, OnnxRuntime, Outputs, Tensmith
from tensmith.cli.options import Shape
from tensmith.cli.race import race, relative_error

TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}
"""The largest relative L2 error that counts as a right answer."""

_MINILM_SIZES = [(1, 1), (1, 7), (1, 16), (1, 37), (1, 128), (1, 512), (3, 37), (8, 128)]


@dataclass(frozen=True)
class Settings:
    threads: int
    target: str
    precision: str = "float32"


def against_peers(
    names: Sequence[str], settings: Settings, rounds: int, *, peers_only: bool = False
) -> Report:
    """Tensmith beside ONNX Runtime and OpenVINO, with every input shape pinned."""
    report = new_report(settings)
    latency = report.table("Latency (ms)")
    startup = report.table("Load and first inference (ms)")
    memory = report.table("Peak memory (MB)")
    for name in names:
        with attempt(report, name), tempfile.TemporaryDirectory() as scratch:
            source, inputs = zoo.onnx_file(name), zoo.CASES[name].inputs()
            peers: dict[str, Engine] = {
                "onnxruntime": OnnxRuntime(source, settings.threads),
                "openvino": OpenVino(source, settings.threads, settings.precision),
            }
            engines = peers
            if not peers_only:
                ours, seconds = build(source, cold.shapes_of(inputs), settings, Path(scratch))
                engines = {"tensmith": ours, **peers}
            results = race(engines, inputs, rounds)

            startup.rows[name] = {engine: 1e3 * r.startup for engine, r in results.items()}
            memory.rows[name] = {e: r.peak_bytes / 1e6 for e, r in results.items() if r.peak_bytes}
            row = latency.rows[name] = {engine: 1e3 * r.latency for engine, r in results.items()}
            reference = results["onnxruntime"].outputs
            if not peers_only:
                error = check(results["tensmith"].outputs, reference, settings)
                speedup = min(row[peer] for peer in peers) / row["tensmith"]
                row |= {"speedup": speedup, "cold compile (s)": seconds, "error": error}
            row["openvino's error"] = relative_error(results["openvino"].outputs, reference)
    latency.add_geometric_mean("speedup")
    return report


def against_torch_compile(names: Sequence[str], settings: Settings) -> Report:
    """The time to a first answer with nothing cached, beside `torch.compile`'s."""
    report = new_report(settings)
    table = report.table("Cold compile and first inference (s)")
    for name in names:
        with attempt(report, name):
            ours, outputs = cold.run(
                cold.tensmith_first_answer, name, settings.target, settings.threads
            )
            theirs, reference = cold.run(cold.torch_first_answer, name, settings.threads)
            table.rows[name] = {
                "tensmith": ours,
                "torch.compile": theirs,
                "speedup": theirs / ours,
                "error": check(outputs, reference, settings),
            }
    return report


def symbolic_against_static(settings: Settings, rounds: int) -> Report:
    """MiniLM compiled once for any batch and length, beside a build for each size."""
    report = new_report(settings)
    table = report.table("MiniLM by batch and length (ms)")
    source = zoo.onnx_file("minilm_s16")
    with attempt(report, "symbolic minilm"), tempfile.TemporaryDirectory() as scratch:
        shapes = dict.fromkeys(zoo.minilm(1, 1).inputs(), ("batch", "length"))
        symbolic, _ = build(source, shapes, settings, Path(scratch))
        peer = OnnxRuntime(source, settings.threads)
        for batch, length in _MINILM_SIZES:
            name, inputs = f"{batch}x{length}", zoo.minilm(batch, length).inputs()
            with attempt(report, name), tempfile.TemporaryDirectory() as folder:
                static, _ = build(source, cold.shapes_of(inputs), settings, Path(folder))
                engines = {"symbolic": symbolic, "static": static, "onnxruntime": peer}
                results = race(engines, inputs, rounds)
                row = table.rows[name] = {engine: 1e3 * r.latency for engine, r in results.items()}
                row["symbolic / static"] = row["symbolic"] / row["static"]
                for kind in ("symbolic", "static"):
                    outputs, reference = results[kind].outputs, results["onnxruntime"].outputs
                    row[f"{kind} error"] = check(outputs, reference, settings)
    return report


def new_report(settings: Settings) -> Report:
    return Report(machine() | asdict(settings))


def build(
    source: Path, shapes: Mapping[str, Shape], settings: Settings, folder: Path
) -> tuple[Engine, float]:
    path = folder / "model.tsm"
    seconds = cold.run(cold.build, source, shapes, settings.target, settings.precision, path)
    return Tensmith(path, settings.threads), seconds


def check(outputs: Outputs, reference: Outputs, settings: Settings) -> float:
    error = relative_error(outputs, reference)
    if error > TOLERANCES[settings.precision]:
        raise ValueError(f"wrong outputs, with a relative L2 error of {error:.1e}")
    return error


@contextmanager
def attempt(report: Report, name: str) -> Iterator[None]:
    """Records a failure, so that one broken model does not cost the results of the others."""
    stderr.print(f"measuring {name}")
    try:
        yield
    except Exception as error:
        report.failures.append(f"{name}: {type(error).__name__}: {error}")
