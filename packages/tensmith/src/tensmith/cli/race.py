"""Times engines side by side.

Each engine has a process to itself, so that none shares a heap or a thread pool with another.
They take turns in short rounds, so that a machine whose speed drifts slows them all alike.
"""

from __future__ import annotations

import multiprocessing
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

from tensmith.cli.containers import spread
from tensmith.cli.engines import Engine, Inference, Inputs, Outputs
from tensmith.cli.errors import CommandError

T = TypeVar("T")

_TURN_SECONDS = 0.25
_LEAST_CALLS_PER_TURN = 2
_PAUSE_SECONDS = 0.15  # Idle workers spin for a while, and would take cores from the next engine.


@dataclass(frozen=True)
class Result:
    """How one engine did. Times are in seconds."""

    rounds: tuple[float, ...]
    """The median latency in each round."""
    startup: float
    """Loading the model and running it once."""
    peak_bytes: int | None
    """The most memory that its process held, where the system tells."""
    outputs: Outputs

    @property
    def latency(self) -> float:
        return median(self.rounds)


def race(engines: Mapping[str, Engine], inputs: Inputs, rounds: int) -> dict[str, Result]:
    """Runs every engine on the same inputs, in alternating rounds."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(fresh_process()) for name in engines}

        def turn(name: str, task: Callable[..., T], *arguments: object) -> T:
            try:
                return processes[name].submit(task, *arguments).result()
            except Exception as error:
                raise CommandError(f"{name} failed: {error}") from error
            finally:
                time.sleep(_PAUSE_SECONDS)

        startups = {name: turn(name, _start, engine, inputs) for name, engine in engines.items()}
        latencies: dict[str, list[float]] = {name: [] for name in engines}
        for _ in range(rounds):
            for name in engines:
                latencies[name].append(turn(name, _turn))
        return {
            name: Result(tuple(latencies[name]), startups[name], *turn(name, _finish))
            for name in engines
        }


def fresh_process() -> ProcessPoolExecutor:
    """A new interpreter, which inherits neither this one's modules nor its memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def median_latency(infer: Inference, seconds: float) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < _LEAST_CALLS_PER_TURN:
        infer()
        samples.append(time.perf_counter() - start)
    return median(samples)


def relative_error(outputs: Outputs, reference: Outputs) -> float:
    """The largest relative L2 error of any output: infinite if shapes or non-finites differ."""
    ours, theirs = (spread((str(at), x) for at, x in enumerate(xs)) for xs in (outputs, reference))
    if ours.keys() != theirs.keys():
        return np.inf
    return max(map(_relative_error, ours.values(), theirs.values()), default=0.0)


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    scale = np.linalg.norm(expected[finite]) or 1.0
    return float(np.linalg.norm(actual[finite] - expected[finite]) / scale)


# The rest runs in an engine's process, where this holds the loaded model between turns.
_infer: Inference


def _start(engine: Engine, inputs: Inputs) -> float:
    global _infer
    library = engine.import_library()
    start = time.perf_counter()
    _infer = engine.load(library, inputs)
    _infer()
    return time.perf_counter() - start


def _turn() -> float:
    return median_latency(_infer, _TURN_SECONDS)


def _finish() -> tuple[int | None, Outputs]:
    # Outputs are taken last, so that a model which corrupts its own state is caught.
    return _peak_bytes(), _infer()


def _peak_bytes() -> int | None:
    # getrusage will not do: its figure starts at the peak of the parent process.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else None
