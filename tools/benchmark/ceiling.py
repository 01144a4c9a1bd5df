"""How close models come to the most that an instruction set can multiply and add."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmark import cold, zoo
from benchmark.contests import Settings, attempt, check, new_report
from benchmark.report import Report
from tensmith import compiler, te, tir
from tensmith.cli.engines import OnnxRuntime
from tensmith.cli.race import median_latency

_ROWS, _VECTORS, _STEPS, _TASKS = 6, 2, 200_000, 16


def peak_rate(settings: Settings) -> float:
    """Operations a second, of a register tile that reads the same few cached values for ever."""
    lanes = compiler.resolve_target(settings.target).lanes(4)
    A, B = te.placeholder((_ROWS,), name="A"), te.placeholder((_VECTORS * lanes,), name="B")
    k = te.reduce_axis(_STEPS)
    shape = (_TASKS * settings.threads, *A.shape, *B.shape)
    C = te.compute(shape, lambda _, i, j: te.sum(A[i] * B[j], k))
    schedule = tir.Schedule(te.function([A, B], [C]))
    stage = schedule[C]
    task, row, column = stage.axes
    vector, lane = stage.split(column, lanes)
    stage.reorder(task, k, row, vector, lane)
    stage.unroll(row, vector)
    stage.vectorize(lane)
    stage.parallel(task)
    model = compiler.compile(schedule.apply(), target=settings.target, threads=settings.threads)
    ones = {"A": np.ones(_ROWS, np.float32), "B": np.ones(_VECTORS * lanes, np.float32)}
    [sums] = model.run(ones)
    return float(2 * sums.sum(dtype=np.float64) / median_latency(partial(model.run, ones), 1))


def against_the_ceiling(names: Sequence[str], settings: Settings) -> Report:
    """The operations are those that the kernels perform, so Winograd's savings do not count."""
    report, peak = new_report(settings), peak_rate(settings)
    table = report.table("Arithmetic")
    table.rows["ceiling"] = {"GFLOP/s": peak / 1e9}
    for name in names:
        with attempt(report, name):
            source, inputs = zoo.onnx_file(name), zoo.CASES[name].inputs()
            peer = OnnxRuntime(source, 1)
            reference = peer.load(peer.import_library(), inputs)()
            shapes, threads = cold.shapes_of(inputs), settings.threads
            model = compiler.compile(source, shapes=shapes, target=settings.target, threads=threads)
            seconds = median_latency(partial(model.run, inputs), 1)
            rate = sum(kernel.flops for kernel in model.profile(inputs, 1)) / seconds
            table.rows[name] = {
                "GFLOP/s": rate / 1e9,
                "% of the ceiling": 100 * rate / peak,
                "ms": 1e3 * seconds,
                "error": check(model.run(inputs), reference, settings),
            }
    return report
