"""The race: every engine is prepared at once, and then each row is timed with the GPU to itself."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from statistics import median

from benchmark.report import Report, Table
from gpu_race import engines, tasks
from gpu_race.engines import Setting
from gpu_race.rows import Gemm, Network, Row
from gpu_race.workers import Worker, WorkerError

_STEP_SECONDS = 30
"""For a step that runs Tensmith's kernels, so that one which hangs costs little."""


@dataclass(frozen=True)
class Rules:
    without: Collection[str]
    rounds: int
    patience: float
    """The seconds that a step of preparation may take."""
    profile: bool


@dataclass(eq=False)
class _Entry:
    """An engine in a row."""

    name: str
    row: Row
    worker: Worker
    error: float = 0.0
    latencies: list[float] = field(default_factory=list)
    failure: str = ""


def race(rows: list[Row], setting: Setting, rules: Rules) -> Report:
    with ExitStack() as stack:
        return _Race(setting, rules, stack).run(rows)


class _Race:
    def __init__(self, setting: Setting, rules: Rules, stack: ExitStack) -> None:
        self.setting, self.rules, self.stack = setting, rules, stack
        self.began = time.perf_counter()

    def run(self, rows: list[Row]) -> Report:
        report = Report({"target": self.setting.target} | tasks.machine(self.setting.device))
        tables = {Network: Table("Networks"), Gemm: Table("Matrix products, M x N x K")}
        prepared = self._prepared(rows)
        for row, entries in prepared.items():
            self._time(entries)
            figures = tables[type(row)].rows[row.name] = _figures(row, entries)
            self._log(row.name + "".join(f"; {key} {x:.4g}" for key, x in figures.items()))
            if self.rules.profile and entries[0].latencies:
                report.tables.append(self._profile(entries[0]))
        for entry in itertools.chain(*prepared.values()):
            entry.worker.dismiss()  # only now, since taking a context down may stall the GPU
            if entry.failure:
                report.failures.append(f"{entry.row.name}, {entry.name}: {entry.failure}")
        report.tables += tables.values()
        return report

    def _log(self, text: str) -> None:
        print(f"[{time.perf_counter() - self.began:3.0f} s] {text}", file=sys.stderr, flush=True)

    def _worker(self) -> Worker:
        return self.stack.enter_context(closing(Worker()))

    def _prepared(self, rows: list[Row]) -> dict[Row, list[_Entry]]:
        cases = {row.case for row in rows if isinstance(row, Network)}
        missing = [x for x in cases if not (self.setting.folder / f"{x}.npy").exists()]
        exporters = {case: self._worker() for case in missing}
        entries: dict[Row, list[_Entry]] = {}
        teams: dict[Worker, list[_Entry]] = {}
        for row in rows:
            shared = self._worker() if isinstance(row, Gemm) else None
            names = ["tensmith", *(x for x in row.peers if x not in self.rules.without)]
            entries[row] = [_Entry(name, row, shared or self._worker()) for name in names]
            for entry in entries[row]:
                teams.setdefault(entry.worker, []).append(entry)
        with ThreadPoolExecutor(len(exporters) + len(teams) or 1) as threads:
            exports = {x: threads.submit(self._export, x, exporters[x]) for x in exporters}
            list(threads.map(lambda team: self._prepare(team, exports), teams.values()))
        return entries

    def _export(self, case: str, worker: Worker) -> None:
        with closing(worker):
            worker.call(self.rules.patience, tasks.enter, "cpu")
            worker.call(self.rules.patience, engines.export, case, self.setting.folder)
        self._log(f"{case} is exported")

    def _prepare(self, team: list[_Entry], exports: dict[str, Future[None]]) -> None:
        for entry in team:
            name, row, patience = entry.name, entry.row, self.rules.patience
            try:
                entry.worker.call(patience, tasks.enter, self.setting.device)
                if name == "tensmith" and isinstance(row, Network) and row.case in exports:
                    exports[row.case].result()
                entry.worker.call(patience, tasks.prepare, name, row, self.setting)
            except WorkerError as error:
                self._fail(entry, str(error))
            else:
                if isinstance(row, Network):
                    self._log(f"{row.name}, {name} is prepared")

    def _fail(self, entry: _Entry, reason: str) -> None:
        entry.failure = reason
        self._log(f"FAILED {entry.row.name}, {entry.name}: {reason[:160]}")

    def _time(self, entries: list[_Entry]) -> None:
        """Results are checked before and after, which catches a model that spoils its own state."""
        for task in (tasks.start, *[tasks.turn] * self.rules.rounds, tasks.error):
            for entry in entries:
                if entry.failure:
                    continue
                seconds = _STEP_SECONDS if entry is entries[0] else self.rules.patience
                try:
                    figure = entry.worker.call(seconds, task, entry.name)
                except WorkerError as error:
                    self._fail(entry, str(error))
                    continue
                if task is tasks.turn:
                    entry.latencies.append(figure)
                else:
                    entry.error = max(entry.error, figure)
        ours = entries[0]
        if not ours.failure and ours.error > (limit := ours.row.most_error):
            self._fail(ours, f"the error {ours.error:.1e} is over {limit:.0e}")

    def _profile(self, entry: _Entry) -> Table:
        table = Table(f"Kernels of {entry.row.name}")
        try:
            kernels = entry.worker.call(_STEP_SECONDS, tasks.profile)
        except WorkerError as error:
            self._fail(entry, entry.failure or str(error))
            return table
        for at, kernel in enumerate(kernels):
            figures = {"µs": kernel.seconds * 1e6, "MFLOP": kernel.flops / 1e6}
            table.rows[f"{at} {kernel.name[:28]}"] = figures
        return table


def _figures(row: Row, entries: list[_Entry]) -> dict[str, float]:
    """Only a right result gets a speedup."""
    times = {entry.name: median(entry.latencies) for entry in entries if entry.latencies}
    figures = {f"{name} µs": seconds * 1e6 for name, seconds in times.items()}
    rivals = [times[name] for name in ("eager", "compile", "cublas") if name in times]
    if not entries[0].failure:
        if rivals:
            figures["speedup"] = min(rivals) / times["tensmith"]
        if isinstance(row, Gemm):
            figures["TFLOP/s"] = 2 * row.m * row.n * row.k / times["tensmith"] / 1e12
    for entry, column in zip(entries, ("error", "PyTorch's error"), strict=False):
        if entry.latencies:
            figures[column] = entry.error
    return figures
