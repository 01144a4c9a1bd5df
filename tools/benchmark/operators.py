"""Operators alone, beside ONNX Runtime.

There are too many for a process each, so the two engines take turns in this one. The pause between
turns outlasts the spinning of either's idle threads.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import onnx

from benchmark import families
from benchmark.contests import Settings, attempt, new_report
from benchmark.report import Report
from tensmith import compiler
from tensmith.cli.engines import Inference, OnnxRuntime
from tensmith.cli.race import median_latency, relative_error

_TURN_SECONDS, _PAUSE_SECONDS = 0.04, 0.06


def against_onnx_runtime(names: Sequence[str], settings: Settings, rounds: int) -> Report:
    report = new_report(settings)
    table, worst = report.table("Operators (µs)"), report.table("Families")
    for family, case in families.cases():
        label = f"{family}: {case.name}"
        if not any(name.lower() in label.lower() for name in names):
            continue
        with attempt(report, label), tempfile.TemporaryDirectory() as scratch:
            onnx.save(case.model(), path := Path(scratch, "model.onnx"))
            inputs, peer = dict(case.inputs), OnnxRuntime(path, settings.threads)
            model = compiler.compile(path, target=settings.target, threads=settings.threads)
            engines: list[Inference] = [
                partial(model.run, inputs),
                peer.load(peer.import_library(), inputs),
            ]
            if (error := relative_error(engines[0](), engines[1]())) > case.tolerance:
                raise ValueError(f"wrong outputs, with a relative L2 error of {error:.1e}")
            turns: tuple[list[float], list[float]] = [], []
            for _ in range(rounds):
                for infer, latencies in zip(engines, turns, strict=True):
                    time.sleep(_PAUSE_SECONDS)
                    latencies.append(median_latency(infer, _TURN_SECONDS))
            ours, theirs = (1e6 * median(latencies) for latencies in turns)
            table.rows[label] = {"tensmith": ours, "onnxruntime": theirs, "ratio": ours / theirs}
            row = worst.rows.setdefault(family, {"best": ours / theirs, "worst": 0})
            row |= {
                "best": min(row["best"], ours / theirs),
                "worst": max(row["worst"], ours / theirs),
            }
    return report
